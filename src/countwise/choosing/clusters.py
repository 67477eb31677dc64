"""Which clusters the counts support."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from countwise.choosing.held_out import Fold

RESOLUTIONS = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0, 1.5)

# Any gradient lets finer clusters explain a little more, so each must add this share.
_PRICE = 0.02


def stability(labels: np.ndarray, again: np.ndarray) -> np.ndarray:
    """For each cluster, its largest Jaccard index with one of a second clustering."""
    shared = sparse.coo_array((np.ones(len(labels)), (labels, again)))
    shared.sum_duplicates()
    unions = np.bincount(labels)[shared.row] + np.bincount(again)[shared.col] - shared.data
    best = np.zeros(labels.max() + 1)
    np.maximum.at(best, shared.row, shared.data / unions)
    return best


def explained(clusterings: Sequence[np.ndarray], folds: Sequence[Fold]) -> np.ndarray:
    """How much of the held-out genes' variance each clustering explains, as a share of the most."""
    shares = np.array(
        [np.mean([f.explained_by(own[f.cells]) for f in folds], 0) for own in clusterings]
    )
    return (shares / shares.max(axis=0).clip(1e-12)).mean(axis=1)


def worth_its_clusters(n_clusters: np.ndarray, shares: np.ndarray) -> int:
    """The clustering of several clusters that explains most, once each has paid its price."""
    return int(np.where(n_clusters > 1, shares - _PRICE * n_clusters, -np.inf).argmax())
