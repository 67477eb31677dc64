"""Which clusters the counts support."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from countwise.api.labels import membership
from countwise.choosing.held_out import Fold, Links, pooled
from countwise.steps.labels import by_size

RESOLUTIONS = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0, 1.5)

# Any gradient lets finer clusters explain a little more, so each must add this share.
_PRICE = 0.02
_ADJOINING = 0.01
_FEWEST_JUDGED = 20
_DISTINCT = 3.0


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


def merge_alike(
    labels: np.ndarray, graph: sparse.csr_matrix, folds: Sequence[Fold], links: Sequence[Links]
) -> np.ndarray:
    """Join adjoining clusters whose cells, taken together, show no structure in held-out genes.

    Such a split follows depth or noise. Two clusters are always left.
    """
    members = membership(labels, labels.max() + 1)
    between = (members.T @ sparse.csr_array(graph) @ members).toarray()
    group = np.arange(len(between))
    known: dict[bytes, float] = {}

    def evidence(one: int, other: int) -> float:
        sides = [[(group == side)[labels[fold.cells]] for side in (one, other)] for fold in folds]
        if min(side.sum() for side in sides[0]) < _FEWEST_JUDGED:
            return np.inf
        key = np.isin(group, (one, other)).tobytes()
        if key not in known:
            each = zip(folds, links, sides, strict=True)
            known[key] = pooled([f.evidence(its, a | b) for f, its, (a, b) in each])
        return known[key]

    while len(np.unique(group)) > 2:
        volume = between.sum(axis=1)
        adjoining = np.argwhere(np.triu(between > _ADJOINING * np.minimum.outer(volume, volume), 1))
        scores = [evidence(one, other) for one, other in adjoining]
        if min(scores, default=np.inf) >= _DISTINCT:
            break
        one, other = adjoining[np.argmin(scores)]
        group[group == other] = one
        between[one] += between[other]
        between[:, one] += between[:, other]
        between[other] = between[:, other] = 0
    return by_size(group[labels])
