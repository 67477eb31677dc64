"""The one gate between a user's matrix and the kernels, which check nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.counts import Counts, CountsInMemory
from countwise.core.parallel import ordered_map, pieces
from countwise.errors import InputError, plural

MAX_COUNT = 2**32 - 1
MAX_GENES = 1_000_000  # Keeps a block's entries within 31 bits.

_ROWS_PER_SCAN = 512
_CELLS_TO_DIAGNOSE = 200


class NotCountsError(InputError):
    """The matrix is sound, but its values are not counts."""


class _Scan(NamedTuple):
    smallest: float
    largest: float
    whole: bool
    in_order: bool


def as_counts(
    matrix: Any,
    name: str = "The matrix",
    cell_names: Sequence[str] | None = None,
    gene_names: Sequence[str] | None = None,
) -> Counts:
    """Check that a dense or sparse cells x genes matrix holds counts.

    A tidy CSR matrix is used in place; any other is copied once. Neither is changed.

    Raises
    ------
    InputError
        Naming how many values are at fault, and the first one's cell and gene.
    """
    csr = _as_csr(matrix, name)
    scans = list(
        ordered_map(lambda rows: _scan(csr, rows, name), pieces(csr.shape[0], _ROWS_PER_SCAN))
    )
    smallest = np.min([scan.smallest for scan in scans])
    largest = np.max([scan.largest for scan in scans])

    def refuse(is_bad: Callable[[np.ndarray], np.ndarray], kind: str, advice: str) -> InputError:
        bad = is_bad(csr.data[: csr.nnz])
        entry = int(bad.argmax())
        cell, gene = int(np.searchsorted(csr.indptr, entry, "right")) - 1, int(csr.indices[entry])
        return NotCountsError(
            f"{name} holds {plural(int(bad.sum()), kind)}; the first is {csr.data[entry]:.6g}, "
            f"for cell {cell if cell_names is None else cell_names[cell]!r} "
            f"and gene {gene if gene_names is None else gene_names[gene]!r}. {advice}"
        )

    whole = all(scan.whole for scan in scans)
    if not np.isfinite([smallest, largest]).all():
        advice = "Raw counts are needed: set these to 0 if they mean 'not detected'."
        raise refuse(lambda values: ~np.isfinite(values), "missing or infinite value", advice)
    if smallest < 0:
        advice = (
            "Counts cannot be negative: set these to 0 if a background correction made them."
            if whole
            else "The values look scaled or centred, and raw counts are needed."
        )
        raise refuse(lambda values: values < 0, "negative value", advice)
    if not whole:
        raise refuse(lambda values: values % 1 != 0, "fractional value", _diagnose(csr))
    if largest > MAX_COUNT:
        advice = f"The largest count that countwise takes is {MAX_COUNT:,}."
        raise refuse(lambda values: values >= 2.0**32, "oversized value", advice)
    if smallest == 0 or not all(scan.in_order for scan in scans):
        return as_counts(_tidied(csr), name, cell_names, gene_names)
    return CountsInMemory(csr, int(largest))


def _as_csr(matrix: Any, name: str) -> sparse.csr_matrix:
    if not (sparse.issparse(matrix) or isinstance(matrix, np.ndarray)):
        raise InputError(
            f"{name} is a {type(matrix).__name__}; a NumPy array or SciPy sparse matrix is needed. "
            "Load a backed or lazy AnnData with `.to_memory()`."
        )
    if matrix.dtype.kind not in "biuf":
        raise NotCountsError(f"{name} holds {matrix.dtype} values; counts are needed.")
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"{name} has shape {matrix.shape}; at least one cell and gene are needed.")
    if matrix.shape[1] > MAX_GENES:
        raise InputError(
            f"{name} has {matrix.shape[1]:,} genes, and the limit is {MAX_GENES:,}. "
            "Cells must be in rows: is it transposed?"
        )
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
    arrays = csr.data.astype(np.int64), csr.indices.copy(), csr.indptr.copy()
    tidy = sparse.csr_matrix(arrays, shape=csr.shape)
    tidy.sum_duplicates()
    tidy.eliminate_zeros()
    if tidy.data.max(initial=0) <= np.iinfo(np.int32).max:
        tidy.data = tidy.data.astype(np.int32)
    return tidy


def _diagnose(csr: sparse.csr_matrix) -> str:
    """Say what non-negative, fractional values look like."""
    sample = csr[:: max(1, csr.shape[0] // _CELLS_TO_DIAGNOSE)].astype(np.float64)
    sample.eliminate_zeros()
    rows = [row for row in np.split(sample.data, sample.indptr[1:-1]) if len(row) > 1]

    def are_scaled_counts(values: np.ndarray) -> bool:
        multiples = values / values.min()
        return bool((np.abs(multiples - np.rint(multiples)) < 1e-3 * multiples).all())

    def most_cells(undo: Callable[[np.ndarray], np.ndarray]) -> bool:
        return sum(are_scaled_counts(undo(row)) for row in rows) > len(rows) / 2

    if rows and np.mean(sample.data % 1 != 0) > 0.5:
        if most_cells(lambda values: values):
            return "The values look normalised for depth, and raw counts are needed."
        if sample.data.max() < 50 and (most_cells(np.expm1) or most_cells(lambda v: 2**v - 1)):
            return "The values look log-normalised, and raw counts are needed."
        return "The values look normalised or corrected, and raw counts are needed."
    return "Whole counts are needed: round them first if they are estimates of counts."
