"""The one gate between a user's matrix and the kernels, which check nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from countwise.core.counts import Counts
from countwise.core.csr import (
    MAX_COUNT,
    ROWS_PER_SCAN,
    NotCountsError,
    as_csr,
    check_form,
    tidied,
)
from countwise.core.diagnosis import processed_look
from countwise.core.fractions import Rounded, fixed_point
from countwise.core.in_memory import CountsInMemory
from countwise.core.memory import require_memory
from countwise.core.on_disk import CountsOnDisk, NotWholeCountsError
from countwise.core.packed import PackedCounts
from countwise.core.parallel import ordered_map, pieces
from countwise.core.rows import Rows
from countwise.core.scan import Scan
from countwise.errors import plural

_BYTES_PER_FRACTION = 24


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
        n_entries = matrix.n_entries
        return _from_rows(matrix, names, lambda rows: PackedCounts(rows, n_entries, "Reading"))
    csr = as_csr(matrix, name)
    parts = pieces(csr.shape[0], ROWS_PER_SCAN)
    scan = Scan.joined(ordered_map(lambda rows: Scan.of(csr, rows, name), parts))
    _refuse_unless_counts(scan, lambda: [(0, csr)], names)
    if not scan.whole:
        csr = csr if scan.is_tidy else tidied(csr)
        counts = Rounded(exact := fixed_point(csr, float(csr.data.max())), seed=0)
        counts.fractions = exact
        return counts
    return CountsInMemory(csr, int(scan.largest)) if scan.is_tidy else _tidy_counts(csr, names)


def _tidy_counts(csr: sparse.csr_matrix, names: _Names) -> Counts:
    # Checked again, as repeated entries may add up to too much.
    return as_counts(tidied(csr), *names)


def counts_on_disk(
    matrix: Rows, name: str, cell_names: Sequence[str] | None, gene_names: Sequence[str] | None
) -> Counts:
    """Like `as_counts`, but whole counts stay where they are. The check also finds the margins."""

    def surveyed(counts: Counts) -> Counts:
        _ = counts.margins
        return counts

    return _from_rows(matrix, _Names(name, cell_names, gene_names), surveyed)


def _from_rows(matrix: Rows, names: _Names, read_through: Callable[[Counts], Counts]) -> Counts:
    check_form(matrix, names.matrix)
    with suppress(NotWholeCountsError):
        return read_through(CountsOnDisk(matrix, names.matrix))

    def parts() -> Iterator[tuple[int, sparse.csr_matrix]]:
        for rows in pieces(matrix.shape[0], ROWS_PER_SCAN):
            yield rows.start, as_csr(matrix.fetch(rows), names.matrix)

    scan = Scan.joined(Scan.of(csr, slice(0, csr.shape[0]), names.matrix) for _, csr in parts())
    _refuse_unless_counts(scan, parts, names)
    require_memory(
        _BYTES_PER_FRACTION * matrix.n_entries,
        f"{names.matrix} holds fractional counts, which cannot stay on disk and",
        "Round them first, or use a machine with more memory.",
    )
    return as_counts(matrix.whole(), *names)


def _refuse_unless_counts(
    scan: Scan, parts: Callable[[], Iterable[tuple[int, sparse.csr_matrix]]], names: _Names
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
