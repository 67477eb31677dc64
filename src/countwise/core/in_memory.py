"""Counts that stay in the user's own matrix."""

from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Cells, Counts
from countwise.core.scan import block_of


class CountsInMemory(Counts):
    """Counts in a tidy CSR matrix of any numeric type, which is neither copied nor changed."""

    def __init__(self, matrix: sparse.csr_matrix, largest: int) -> None:
        self._matrix, self._largest = matrix, largest
        self.n_cells, self.n_genes = matrix.shape

    def read(self, cells: Cells) -> Block:
        if isinstance(cells, slice):
            return block_of(self._matrix, cells, self._largest)
        return block_of(self._matrix[cells], slice(0, len(cells)), self._largest)
