"""The rough clusters within which Dino measures how expression grows with depth."""

import numpy as np
from scipy import sparse

from countwise.core import elementwise
from countwise.core.counts import Counts
from countwise.core.packed import PackedCounts
from countwise.methods.delta import Curve
from countwise.steps.graph import connectivities
from countwise.steps.leiden import leiden
from countwise.steps.neighbors import nearest_neighbors
from countwise.steps.pca import max_components, pca

_LEAST_CELLS, _GENES, _COMPONENTS, _NEIGHBORS = 100, 500, 10, 10


def quick_clusters(counts: Counts, totals: np.ndarray, seed: int) -> np.ndarray:
    """Leiden clusters of log-normalised PCA scores, merged until each has 100 cells."""
    together = np.zeros(counts.n_cells, np.int64)
    if counts.n_cells < 2 * _LEAST_CELLS:
        return together
    size_factors = totals / totals.mean()
    variance = Curve(counts, size_factors, elementwise.log1p).moments.variance
    if not variance.any():
        return together
    variable = counts.select(genes=np.sort(np.argsort(-variance, kind="stable")[:_GENES]))
    variable = PackedCounts(variable, counts.n_entries, "Selecting genes")
    logs = Curve(variable, size_factors, elementwise.log1p)
    scores = pca(logs, min(_COMPONENTS, max_components(logs.shape)), seed=seed).scores
    graph = connectivities(nearest_neighbors(scores, _NEIGHBORS, seed=seed))
    return _merge_small(leiden(graph, seed=seed).labels.astype(np.int64), graph)


def _merge_small(labels: np.ndarray, graph: sparse.csr_matrix) -> np.ndarray:
    """Join the smallest cluster to the one that is best for modularity, again and again."""
    degrees = np.asarray(graph.sum(axis=1)).ravel()
    while True:
        labels = np.unique(labels, return_inverse=True)[1]
        sizes = np.bincount(labels)
        smallest = sizes.argmin()
        if sizes[smallest] >= _LEAST_CELLS:
            return labels
        volumes = np.bincount(labels, degrees)
        gain = np.bincount(labels, graph @ (labels == smallest).astype(np.float32))
        gain -= volumes * volumes[smallest] / volumes.sum()
        gain[smallest] = -np.inf
        labels[labels == smallest] = gain.argmax()
