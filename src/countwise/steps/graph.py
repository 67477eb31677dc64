"""Sparse graphs from nearest neighbours."""

import numpy as np
from scipy import sparse

from countwise.core.parallel import ordered_map, pieces
from countwise.steps.neighbors import Neighbors

_BLOCK = 4096
_MAX_NEWTON_STEPS = 50
_TOLERANCE = 1e-6
# UMAP's floor on a cell's bandwidth, as a share of its mean distance.
_MIN_BANDWIDTH = 1e-3


def distance_graph(neighbors: Neighbors) -> sparse.csr_matrix:
    """Cells x cells, with each cell's distances to its neighbours in its row, nearest first.

    The distance to a copy of a cell is a stored zero, so every row has the same length.
    """
    return _rows_of(neighbors.distances, neighbors.indices)


def connectivities(neighbors: Neighbors) -> sparse.csr_matrix:
    """UMAP's fuzzy graph (McInnes, Healy and Melville 2018): symmetric float32 weights in (0, 1].

    A cell's weight for a neighbour is ``exp(-(distance - nearest distance) / bandwidth)``, with
    the bandwidth that makes its k weights sum to ``log2(k + 1)``. The two weights of a pair of
    cells combine as the probabilities of independent events do.
    """
    distances = neighbors.distances
    blocks = (distances[rows] for rows in pieces(len(distances), _BLOCK))
    directed = _rows_of(np.concatenate(list(ordered_map(_memberships, blocks))), neighbors.indices)
    directed.sort_indices()
    reverse = directed.T.tocsr()
    return directed + reverse - directed.multiply(reverse)


def _memberships(distances: np.ndarray) -> np.ndarray:
    distances = distances.astype(np.float64)
    size = distances.shape[1] + 1  # UMAP counts a cell among its own neighbours.
    nearest = np.min(distances, axis=1, where=distances > 0, initial=np.inf, keepdims=True)
    mean = distances.sum(axis=1, keepdims=True) / size
    gaps = np.maximum(distances - nearest, 0) / np.where(mean > 0, mean, 1)

    # The sum of weights is convex in 1 / bandwidth, so Newton's steps from zero never overshoot.
    rate = np.zeros(len(gaps))
    for _ in range(_MAX_NEWTON_STEPS):
        weights = np.exp(-rate[:, None] * gaps)
        excess = np.einsum("ij->i", weights) - np.log2(size)
        unsettled = (excess > _TOLERANCE) & (rate < 1 / _MIN_BANDWIDTH)
        if not unsettled.any():
            break
        slope = np.maximum(np.einsum("ij,ij->i", weights, gaps), 1e-30)
        rate = np.minimum(rate + unsettled * excess / slope, 1 / _MIN_BANDWIDTH)
    return weights


def _rows_of(values: np.ndarray, indices: np.ndarray) -> sparse.csr_matrix:
    cells, k = indices.shape
    starts = np.arange(0, cells * k + 1, k)
    return sparse.csr_matrix(
        (values.astype(np.float32).ravel(), indices.flatten(), starts), shape=(cells, cells)
    )
