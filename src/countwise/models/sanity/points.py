"""A gene's cells as a few weighted points.

Given its count, all that Sanity computes for a cell is smooth in log depth. So the cells that share
a count, the zeros above all, are replaced by Chebyshev nodes with interpolation weights. The work
for a gene then follows its number of distinct counts, not the number of cells.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countwise.core.depth_grid import ChebyshevGrid
from countwise.core.gene_major import GeneBlock
from countwise.core.jit import fast_kernel

POOLED_BELOW = 1024

_INTERPOLATION_ERROR = 1e-8
_MIN_NODES = 6


class Points(NamedTuple):
    """Gene `g` has the points from `indptr[g]`, starting with the nodes of its zeros."""

    indptr: np.ndarray
    log_depth: np.ndarray
    counts: np.ndarray
    weight: np.ndarray


def depth_grid(log_depth: np.ndarray) -> ChebyshevGrid:
    """Enough nodes to span these cells."""
    low, high = float(log_depth.min()), float(log_depth.max())
    # The omega function is analytic within pi of the real line, which sets the convergence.
    rate = np.arcsinh(2 * np.pi / max(high - low, 1e-3))
    size = int(np.ceil(-np.log(_INTERPOLATION_ERROR) / rate))
    return ChebyshevGrid(low, high, max(_MIN_NODES, size))


@dataclass(frozen=True)
class Depths:
    """Cells' log totals, with nodes that span them and the weights, cells x nodes."""

    log_depth: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray
    weight_sums: np.ndarray

    @classmethod
    def of(cls, totals: np.ndarray) -> "Depths":
        log_depth = np.log(totals, dtype=np.float64)
        grid = depth_grid(log_depth)
        weights = np.ascontiguousarray(grid.basis(log_depth).weights)
        return cls(log_depth, grid.nodes, weights, weights.sum(axis=0))

    def points(self, block: GeneBlock) -> Points:
        room = len(block.data) + block.n_genes * len(self.nodes)
        indptr, columns = np.zeros(block.n_genes + 1, np.int64), np.zeros((3, room))
        cells = self.log_depth, self.nodes, self.weights, self.weight_sums
        _pool(*block.arrays, *cells, indptr, columns)
        return Points(indptr, *columns[:, : indptr[-1]])


@fast_kernel
def _pool(
    indptr: np.ndarray,
    cells: np.ndarray,
    data: np.ndarray,
    log_depth: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    weight_sums: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
) -> None:
    depth, count, weight = columns[0], columns[1], columns[2]
    sharing, first_node = np.zeros(POOLED_BELOW, np.int64), np.full(POOLED_BELOW, -1, np.int64)
    size = len(nodes)
    for gene in range(len(indptr) - 1):
        zeros, begin, end = starts[gene], np.int64(indptr[gene]), np.int64(indptr[gene + 1])
        filled, has_zeros = zeros + size, end - begin < len(log_depth)
        for node in range(size):
            depth[zeros + node], weight[zeros + node] = nodes[node], weight_sums[node] * has_zeros
        for entry in range(begin, end):
            if data[entry] < POOLED_BELOW:
                sharing[data[entry]] += 1
        for entry in range(begin, end):
            y, cell = data[entry], cells[entry]
            if has_zeros:
                for node in range(size):
                    weight[np.uint64(zeros + node)] -= weights[cell, node]
            if y >= POOLED_BELOW or sharing[y] <= size:
                depth[filled], count[filled], weight[filled] = log_depth[cell], y, 1
                filled += 1
                continue
            if first_node[y] < 0:
                first_node[y] = filled
                for node in range(size):
                    depth[filled + node], count[filled + node] = nodes[node], y
                filled += size
            first = first_node[y]
            for node in range(size):
                weight[np.uint64(first + node)] += weights[cell, node]
        for entry in range(begin, end):
            if data[entry] < POOLED_BELOW:
                sharing[data[entry]], first_node[data[entry]] = 0, -1
        starts[gene + 1] = filled
