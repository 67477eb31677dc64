"""The one gate between a user's matrix and the kernels, which check nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts, CountsInMemory
from countwise.core.diagnosis import processed_look
from countwise.core.fractions import Rounded, fixed_point
from countwise.core.packed import PackedCounts
from countwise.core.parallel import ordered_map, pieces
from countwise.core.progress import tracked
from countwise.core.rows import Rows
from countwise.errors import InputError, plural

MAX_COUNT = 2**32 - 1
MAX_GENES = 1_000_000  # Keeps a block's entries within 31 bits.

_ROWS_PER_SCAN = 512


class NotCountsError(InputError):
    """The matrix is sound, but its values are not counts."""


class _Scan(NamedTuple):
    smallest: float
    largest: float
    whole: bool
    in_order: bool

    @classmethod
    def joined(cls, scans: Iterable["_Scan"]) -> "_Scan":
        smallest, largest, whole, in_order = zip(*scans, strict=True)
        return cls(np.min(smallest), np.max(largest), all(whole), all(in_order))

    @property
    def holds_counts(self) -> bool:
        return self.whole and 0 <= self.smallest <= self.largest <= MAX_COUNT

    @property
    def is_tidy(self) -> bool:
        return self.smallest > 0 and self.in_order


class _Names(NamedTuple):
    matrix: str
    cells: Sequence[str] | None
    genes: Sequence[str] | None

    def of_entry(self, csr: sparse.csr_matrix, entry: int, first_row: int) -> str:
        cell = first_row + int(np.searchsorted(csr.indptr, entry, "right")) - 1
        gene = int(csr.indices[entry])
        return (
            f"{csr.data[entry]:.6g}, for cell {cell if self.cells is None else self.cells[cell]!r} "
            f"and gene {gene if self.genes is None else self.genes[gene]!r}"
        )


def as_counts(
    matrix: Any,
    name: str = "The matrix",
    cell_names: Sequence[str] | None = None,
    gene_names: Sequence[str] | None = None,
) -> Counts:
    """Check that a dense or sparse cells x genes matrix holds counts.

    A tidy CSR matrix is used in place. Any other, or `Rows`, is copied once. None is changed.

    Slightly fractional counts come back rounded, with the values as given in `fractions`.

    Raises
    ------
    InputError
        Naming how many values are at fault, and the first one's cell and gene.
    """
    names = _Names(name, cell_names, gene_names)
    if isinstance(matrix, Rows):
        return _loaded(matrix, names)
    csr = _as_csr(matrix, name)
    parts = pieces(csr.shape[0], _ROWS_PER_SCAN)
    scan = _Scan.joined(ordered_map(lambda rows: _scan(csr, rows, name), parts))
    _refuse_unless_counts(scan, lambda: [(0, csr)], names)
    if not scan.whole:
        csr = csr if scan.is_tidy else _tidied(csr)
        counts = Rounded(exact := fixed_point(csr, float(csr.data.max())), seed=0)
        counts.fractions = exact
        return counts
    return CountsInMemory(csr, int(scan.largest)) if scan.is_tidy else _tidy_counts(csr, names)


def _tidy_counts(csr: sparse.csr_matrix, names: _Names) -> Counts:
    # Checked again, as repeated entries may add up to too much.
    return as_counts(_tidied(csr), *names)


def _loaded(matrix: Rows, names: _Names) -> Counts:
    """Check and pack the rows in one pass."""
    _check_form(matrix, names.matrix)
    bounds = pieces(matrix.shape[0], _ROWS_PER_SCAN)

    def fetch(rows: slice) -> sparse.csr_matrix:
        return _as_csr(matrix.fetch(rows), names.matrix)

    def scanned(rows: slice) -> tuple[_Scan, sparse.csr_matrix]:
        csr = fetch(rows)
        return _scan(csr, slice(0, csr.shape[0]), names.matrix), csr

    def block(rows: slice) -> Block | None:
        scan, csr = scanned(rows)
        if not scan.holds_counts:
            return None
        counts = (
            CountsInMemory(csr, int(scan.largest)) if scan.is_tidy else _tidy_counts(csr, names)
        )
        return replace(counts.read(slice(0, counts.n_cells)), cells=rows)

    def blocks() -> Iterator[Block]:
        for found in tracked(ordered_map(block, bounds), "Reading", len(bounds)):
            if found is None:
                scan = _Scan.joined(scanned(rows)[0] for rows in bounds)
                _refuse_unless_counts(scan, lambda: ((r.start, fetch(r)) for r in bounds), names)
                raise _FractionalError
            yield found

    try:
        return PackedCounts(blocks(), matrix.shape, matrix.n_entries)
    except _FractionalError:
        return as_counts(matrix.whole(), *names)


class _FractionalError(Exception):
    """The rows hold estimates of counts, which are not packed."""


def _refuse_unless_counts(
    scan: _Scan, parts: Callable[[], Iterable[tuple[int, sparse.csr_matrix]]], names: _Names
) -> None:
    """`parts` gives the matrix again, as some rows at a time with the number of the first."""

    def refuse(is_bad: Callable[[np.ndarray], np.ndarray], kind: str, advice: str) -> NoReturn:
        n_bad, first = 0, ""
        for start, csr in parts():
            bad = is_bad(csr.data[: csr.nnz])
            n_bad += int(bad.sum())
            if n_bad and not first:
                first = f"{names.of_entry(csr, int(bad.argmax()), start)}. {advice}"
        raise NotCountsError(f"{names.matrix} holds {plural(n_bad, kind)}; the first is {first}")

    if not np.isfinite([scan.smallest, scan.largest]).all():
        advice = "Raw counts are needed: set these to 0 if they mean 'not detected'."
        refuse(lambda values: ~np.isfinite(values), "missing or infinite value", advice)
    if scan.smallest < 0:
        advice = (
            "Counts cannot be negative: set these to 0 if a background correction made them."
            if scan.whole
            else "The values look scaled or centred, and raw counts are needed."
        )
        refuse(lambda values: values < 0, "negative value", advice)
    if not scan.whole and (look := processed_look(next(iter(parts()))[1])):
        advice = f"The values look {look}, and raw counts are needed."
        refuse(lambda values: values % 1 != 0, "fractional value", advice)
    if scan.largest > MAX_COUNT:
        advice = f"The largest count that countwise takes is {MAX_COUNT:,}."
        refuse(lambda values: values >= 2.0**32, "oversized value", advice)


def _as_csr(matrix: Any, name: str) -> sparse.csr_matrix:
    if not (sparse.issparse(matrix) or isinstance(matrix, np.ndarray)):
        raise InputError(
            f"{name} is a {type(matrix).__name__}; a NumPy array or SciPy sparse matrix is needed. "
            "Load a backed or lazy AnnData with `.to_memory()`."
        )
    _check_form(matrix, name)
    if not sparse.issparse(matrix):
        # SciPy holds neither half precision nor a foreign byte order.
        dtype = np.float32 if matrix.dtype == np.float16 else matrix.dtype.newbyteorder("=")
        rows = pieces(len(matrix), _ROWS_PER_SCAN)
        parts = ordered_map(lambda r: sparse.csr_matrix(np.asarray(matrix[r], dtype)), rows)
        return sparse.vstack(list(parts), format="csr")
    if matrix.format == "csr":
        _check_pointers(matrix, matrix.shape[0], name)
        if matrix.indptr.dtype == matrix.indices.dtype:
            return matrix
    elif matrix.format == "csc":
        _check_pointers(matrix, matrix.shape[1], name)
        _check_indices(matrix.indices, matrix.shape[0], name)
    else:
        return sparse.csr_matrix(matrix)
    # The constructor brings indices of mixed width to one, which SciPy's own routines need.
    rebuilt = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
    return rebuilt.tocsr()


def _check_form(matrix: Any, name: str) -> None:
    if matrix.dtype.kind not in "biuf":
        raise NotCountsError(f"{name} holds {matrix.dtype} values; counts are needed.")
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"{name} has shape {matrix.shape}; at least one cell and gene are needed.")
    if matrix.shape[1] > MAX_GENES:
        raise InputError(
            f"{name} has {matrix.shape[1]:,} genes, and the limit is {MAX_GENES:,}. "
            "Cells must be in rows: is it transposed?"
        )


def _check_pointers(matrix: Any, n_lines: int, name: str) -> None:
    indptr = matrix.indptr
    if (
        len(indptr) != n_lines + 1
        or indptr[0] != 0
        or (indptr[1:] < indptr[:-1]).any()
        or indptr[-1] > min(len(matrix.indices), len(matrix.data))
    ):
        raise InputError(f"{name} is damaged: its index pointers do not fit its stored values.")


def _check_indices(indices: np.ndarray, limit: int, name: str) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= limit):
        raise InputError(f"{name} is damaged: it has entries outside its own shape.")


def _scan(csr: sparse.csr_matrix, rows: slice, name: str) -> _Scan:
    indptr = csr.indptr[rows.start : rows.stop + 1]
    indices, values = csr.indices[indptr[0] : indptr[-1]], csr.data[indptr[0] : indptr[-1]]
    if len(values) == 0:
        return _Scan(1.0, 1.0, True, True)
    _check_indices(indices, csr.shape[1], name)
    descents = np.flatnonzero(indices[1:] <= indices[:-1]) + 1 + indptr[0]
    return _Scan(
        float(values.min()),
        float(values.max()),
        whole=values.dtype.kind != "f" or bool((np.floor(values) == values).all()),
        in_order=bool(np.isin(descents, indptr).all()),
    )


def _tidied(csr: sparse.csr_matrix) -> sparse.csr_matrix:
    """A copy with sorted indices, repeated entries added up, and no stored zeros."""
    # Widened, so that repeated entries cannot overflow.
    arrays = csr.data.astype(np.float64), csr.indices.copy(), csr.indptr.copy()
    tidy = sparse.csr_matrix(arrays, shape=csr.shape)
    tidy.sum_duplicates()
    tidy.eliminate_zeros()
    if tidy.data.max(initial=0) <= np.iinfo(np.int32).max and not (tidy.data % 1).any():
        tidy.data = tidy.data.astype(np.int32)
    return tidy
