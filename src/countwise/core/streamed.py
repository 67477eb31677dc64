"""A finished cells x genes matrix on its way, block by block, to memory or to a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from countwise.core.counts import PIECE_CELLS, Counts
from countwise.core.memory import require_memory

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


@dataclass(frozen=True)
class Streamed:
    """`blocks()` makes the rows, all dense or all CSR. `n_bytes` estimates their size."""

    shape: tuple[int, int]
    dtype: type
    is_sparse: bool
    n_bytes: int
    blocks: Callable[[], Iterator[Matrix]]

    @classmethod
    def of_counts(cls, counts: Counts) -> "Streamed":
        """The counts themselves, as `int32` if they surely fit."""
        bound = min(counts.margins.cell_totals.max(), counts.margins.gene_totals.max())
        dtype = np.int32 if bound <= np.iinfo(np.int32).max else np.int64

        def blocks() -> Iterator[Matrix]:
            return counts.map(
                lambda block: block.to_csr(block.data.astype(dtype)),
                "Writing counts",
                max_cells=PIECE_CELLS,
            )

        return cls(counts.shape, dtype, True, (4 + dtype().itemsize) * counts.n_entries, blocks)

    @classmethod
    def of_matrix(cls, matrix: sparse.csr_matrix) -> "Streamed":
        """A matrix that is in memory already."""
        n_bytes = (4 + matrix.dtype.itemsize) * matrix.nnz
        return cls(matrix.shape, matrix.dtype.type, True, n_bytes, lambda: iter([matrix]))

    @classmethod
    def in_columns(
        cls,
        blocks: Callable[[], Iterator[Matrix]],
        columns: np.ndarray,
        shape: tuple[int, int],
        n_stored: int | None,
        dtype: type = np.float32,
    ) -> "Streamed":
        """Spread blocks over some columns of a wider matrix, which is zero elsewhere.

        `n_stored` is the number of entries of sparse blocks, and None for dense ones. Those stay
        dense unless they fill under half of the columns, when CSR is the smaller form.
        """
        if n_stored is None and 2 * len(columns) < shape[1]:
            n_stored = shape[0] * len(columns)
        in_place = np.array_equal(columns, np.arange(shape[1]))

        def spread(block: Matrix) -> Matrix:
            if in_place:
                return block
            if n_stored is None:
                wide: np.ndarray = np.zeros((len(block), shape[1]), dtype)
                wide[:, columns] = block
                return wide
            narrow = sparse.csr_matrix(block)
            arrays = narrow.data, columns[narrow.indices], narrow.indptr
            return sparse.csr_matrix(arrays, (narrow.shape[0], shape[1])).sorted_indices()

        size = np.dtype(dtype).itemsize
        n_bytes = size * shape[0] * shape[1] if n_stored is None else (size + 4) * n_stored
        return cls(shape, dtype, n_stored is not None, n_bytes, lambda: map(spread, blocks()))

    def to_memory(self, what: str, alternative: str) -> Matrix:
        """The whole matrix, unless it cannot fit: then an error offers the `alternative`."""
        # Joining sparse blocks holds them twice for a moment.
        require_memory(self.n_bytes * (2 if self.is_sparse else 1), what, alternative)
        if self.is_sparse:
            return sparse.vstack(list(self.blocks()), format="csr")
        matrix: np.ndarray = np.empty(self.shape, self.dtype)
        start = 0
        for block in self.blocks():
            matrix[start : start + len(block)] = block
            start += len(block)
        return matrix
