"""One of Sanity's quantities at every count of any block of cells.

A count that many cells share is evaluated once, at nodes in log depth, and then interpolated. The
few others are evaluated where they stand. So what is kept does not grow with the cells.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.jit import fast_kernel
from countwise.core.parallel import ordered_map, pieces
from countwise.models.sanity.points import POOLED_BELOW, depth_grid

Quantity = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""A function of equally long arrays of genes, log depths and counts."""

_ROWS_AT_ONCE = 4096


class Table:
    """For the cells that have these `totals` and this `count_histogram`.

    Attributes
    ----------
    at_zero
        Genes x nodes: the quantity for a count of 0.
    """

    def __init__(self, quantity: Quantity, totals: np.ndarray, histogram: sparse.csr_array) -> None:
        self._quantity, self._log_depth = quantity, np.log(totals, dtype=np.float64)
        self._grid = grid = depth_grid(self._log_depth)
        self._sizes = 1 + _highest_shared(histogram, grid.size)
        self._starts = self._sizes.cumsum() - self._sizes
        genes = np.arange(len(self._sizes)).repeat(self._sizes)
        counts = np.arange(len(genes), dtype=np.float64) - self._starts[genes]

        def tabulate(rows: slice) -> np.ndarray:
            nodes = np.tile(grid.nodes, rows.stop - rows.start)
            values = quantity(genes[rows].repeat(grid.size), nodes, counts[rows].repeat(grid.size))
            return values.reshape(-1, grid.size)

        # Gene g's row for the count y is starts[g] + y, and holds its excess over a zero.
        self._rows = np.vstack(list(ordered_map(tabulate, pieces(len(genes), _ROWS_AT_ONCE))))
        self.at_zero = self._rows[self._starts]
        self._rows -= self.at_zero[genes]
        # A count without a row takes a zero's, which leaves its own value to be added.
        self._rows[self._starts] = -self.at_zero

    def basis(self, block: Block) -> Basis:
        """The weights that take values at the nodes to the block's cells."""
        return self._grid.basis(self._log_depth[block.cells])

    def excess(self, block: Block) -> np.ndarray:
        """Each stored count's value, less that of a zero in its place."""
        excess, has_row = np.empty(len(block.data)), np.empty(len(block.data), bool)
        weights = np.ascontiguousarray(self.basis(block).weights)
        _interpolate(*block.arrays, weights, self._starts, self._sizes, self._rows, excess, has_row)
        rare = np.flatnonzero(~has_row)
        rare = rare[np.argsort(block.indices[rare], kind="stable")]
        log_depth = self._log_depth[block.cells][block.entry_rows()[rare]]
        genes, counts = block.indices[rare].astype(np.int64), block.data[rare].astype(np.float64)
        excess[rare] += self._quantity(genes, log_depth, counts)
        return excess

    def dense(self, block: Block, excess: np.ndarray) -> np.ndarray:
        """Cells x genes, given the block's `excess`."""
        values = self.basis(block).weights @ self.at_zero.T
        values[block.entry_rows(), block.indices] += excess
        return values


def _highest_shared(histogram: sparse.csr_array, n_nodes: int) -> np.ndarray:
    """Each gene's highest count that more cells share than there are nodes, or 0."""
    tally, highest = histogram.tocoo(), np.zeros(histogram.shape[0], np.int64)
    shared = (tally.data > n_nodes) & (tally.col < POOLED_BELOW)
    np.maximum.at(highest, tally.row[shared], tally.col[shared])
    return highest


@fast_kernel
def _interpolate(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    has_row: np.ndarray,
) -> None:
    for cell in range(len(indptr) - 1):
        for entry in range(indptr[cell], indptr[cell + 1]):
            gene, total = indices[entry], 0.0
            has_row[entry] = data[entry] < sizes[gene]
            row = np.uint64(starts[gene] + data[entry] * has_row[entry])
            for node in range(weights.shape[1]):
                total += weights[cell, node] * rows[row, node]
            values[entry] = total
