"""Everything that a gamma-Poisson fit needs of the counts, as sums over cells.

A cell's mean depends on it only through its depth and batch. So any sum over cells of
`f(depth)` or `y * f(depth)`, for smooth `f`, is a short weighted sum over nodes in log depth.
What is not linear in `y` does not involve the depth, and follows from a histogram.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.depth_grid import ChebyshevGrid
from countwise.core.groups import members
from countwise.core.histogram import count_histogram
from countwise.core.products import precise_transposed_product

_ACCURACY = 1e-11


@dataclass(frozen=True)
class GeneStatistics:
    """Sums over cells, spread onto K nodes. Interpolation weights may be negative.

    Attributes
    ----------
    log_depth
        The K nodes.
    cells
        Batches x K: the cells.
    counts
        Genes x batches x K: their counts.
    totals
        Genes x batches: the exact total counts.
    histogram
        Genes x values: how many cells have each non-zero count.
    """

    n_cells: int
    mean_depth: float
    log_depth: np.ndarray
    cells: np.ndarray
    counts: np.ndarray
    totals: np.ndarray
    histogram: sparse.csr_array

    @property
    def n_genes(self) -> int:
        return len(self.totals)

    def of_genes(self, genes: np.ndarray | slice) -> "GeneStatistics":
        return replace(
            self,
            counts=self.counts[genes],
            totals=self.totals[genes],
            histogram=self.histogram[genes],
        )


def gene_statistics(
    counts: Counts, size_factors: np.ndarray, batch: np.ndarray | None = None
) -> GeneStatistics:
    """Gather the statistics in two passes. `batch` holds codes from 0, each of them in use."""
    log_depth = np.log(size_factors)
    grid = _grid_for_likelihoods(float(log_depth.min()), float(log_depth.max()))
    batches = [np.arange(counts.n_cells)] if batch is None else members(batch)
    cells = np.empty((len(batches), grid.size))
    by_node = np.empty((counts.n_genes, len(batches), grid.size))
    for code, own in enumerate(batches):
        cells[code], by_node[:, code] = _spread(counts.select(cells=own), log_depth[own], grid)
    return GeneStatistics(
        counts.n_cells,
        float(size_factors.mean()),
        grid.nodes,
        cells,
        by_node,
        np.rint(by_node.sum(axis=2)),
        count_histogram(counts),
    )


def sum_over_counts(histogram: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Per gene, the sum over cells of `values`, which has one item for each histogram entry."""
    n_genes = histogram.shape[0]
    genes = np.repeat(np.arange(n_genes), np.diff(histogram.indptr))
    return np.bincount(genes, histogram.data * values, n_genes).astype(np.float64)


def count_moments(histogram: sparse.csr_array, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and variance of the raw counts."""
    values = histogram.indices.astype(np.float64)
    total, squares = sum_over_counts(histogram, values), sum_over_counts(histogram, values**2)
    # Whole numbers until the one division, so that a variance equal to the mean is exactly so.
    variance = (n_cells * squares - total**2) / (n_cells * max(n_cells - 1, 1))
    return total / n_cells, variance.clip(0)


def _grid_for_likelihoods(low: float, high: float) -> ChebyshevGrid:
    """Functions of `1 + a mu` have poles at a distance of pi from the real axis of log depth."""
    if high == low:
        return ChebyshevGrid(low, high, 1)
    digits_per_node = np.arcsinh(np.pi / ((high - low) / 2))
    return ChebyshevGrid(low, high, int(-np.log(_ACCURACY) / digits_per_node) + 4)


def _spread(counts: Counts, log_depth: np.ndarray, grid: ChebyshevGrid) -> list[np.ndarray]:
    def onto_nodes(block: Block) -> tuple:
        weights = grid.basis(log_depth[block.cells]).weights
        return weights.sum(axis=0), precise_transposed_product(block, block.data, weights)

    return counts.sum(onto_nodes, "Summing counts by depth")
