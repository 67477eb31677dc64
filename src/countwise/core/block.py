"""A block of consecutive cells, in the one layout that every kernel takes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from countwise.core.jit import kernel


@dataclass(frozen=True)
class Block:
    """Some cells' counts, as compressed sparse rows.

    All three arrays are `uint32`, so each kernel compiles once and Numba need not allow for
    negative indices. They may be views of the user's matrix: never write to them.
    """

    cells: slice
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    n_genes: int

    @property
    def n_cells(self) -> int:
        return len(self.indptr) - 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`indptr`, `indices` and `data`: the leading arguments of most kernels."""
        return self.indptr, self.indices, self.data

    def entry_rows(self) -> np.ndarray:
        """The row, within the block, of each stored count."""
        return np.repeat(np.arange(self.n_cells), np.diff(self.indptr))

    def to_csr(self, values: np.ndarray | None = None) -> sparse.csr_matrix:
        """A SciPy copy. If `values` are given it holds those, uncopied, in place of the counts."""
        values = self.data.copy() if values is None else values
        return sparse.csr_matrix(
            (values, self.indices.astype(np.int32), self.indptr.astype(np.int32)),
            shape=(self.n_cells, self.n_genes),
        )

    def with_genes(self, destination: np.ndarray, n_genes: int) -> "Block":
        """Move gene `g` to column `destination[g]`, dropping it if that is `n_genes`."""
        indptr = np.empty_like(self.indptr)
        indices = np.empty(len(self.indices) + 1, np.uint32)
        data = np.empty_like(indices)
        _move_genes(*self.arrays, destination, n_genes, indptr, indices, data)
        return Block(self.cells, indptr, indices[: indptr[-1]], data[: indptr[-1]], n_genes)

    def with_counts(self, data: np.ndarray) -> "Block":
        """The same pattern with other counts, less the entries that are now zero."""
        indptr = np.empty_like(self.indptr)
        indices = np.empty(len(data) + 1, np.uint32)
        kept = np.empty_like(indices)
        _drop_zeros(self.indptr, self.indices, data, indptr, indices, kept)
        return replace(self, indptr=indptr, indices=indices[: indptr[-1]], data=kept[: indptr[-1]])

    def with_stored_zeros(self, rows: np.ndarray, genes: np.ndarray) -> "Block":
        """The same counts, with an entry stored at each of these places even if it is zero."""
        places = sparse.csr_matrix(
            (np.ones(len(rows)), (rows, genes)), (self.n_cells, self.n_genes)
        )
        # Odd where a place was asked for, so that SciPy keeps the entry.
        marked = self.to_csr(2.0 * self.data) + places
        arrays = marked.indptr, marked.indices, marked.data // 2
        indptr, indices, data = (array.astype(np.uint32) for array in arrays)
        return replace(self, indptr=indptr, indices=indices, data=data)


# Both kernels write every entry and advance only past those they keep: a branch would be
# mispredicted about every third entry. Hence the spare slot at the end of their outputs.


@kernel
def _move_genes(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    destination: np.ndarray,
    n_genes: int,
    new_indptr: np.ndarray,
    new_indices: np.ndarray,
    new_data: np.ndarray,
) -> None:
    filled = np.uint64(0)
    new_indptr[0] = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            column = destination[indices[entry]]
            new_indices[filled] = column
            new_data[filled] = data[entry]
            filled += np.uint64(column != n_genes)
        new_indptr[row + 1] = filled


@kernel
def _drop_zeros(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    new_indptr: np.ndarray,
    new_indices: np.ndarray,
    new_data: np.ndarray,
) -> None:
    filled = np.uint64(0)
    new_indptr[0] = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            new_indices[filled] = indices[entry]
            new_data[filled] = data[entry]
            filled += np.uint64(data[entry] != 0)
        new_indptr[row + 1] = filled
