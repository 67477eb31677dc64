"""Undoing the splits between clusters that held-out genes do not support."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from countwise.choosing.held_out import Fold, Links, pooled
from countwise.core.groups import links_between, membership
from countwise.steps.labels import by_size

_ADJOINING = 0.01
# A split must explain this multiple of the share of the smaller side's links that it cuts. Rare
# types explain little of the whole, so no side counts as less than a share of all links.
_PRICE_OF_LINKS, _LEAST_SIDE = 0.5, 0.05
_FEWEST_JUDGED = 20
_DISTINCT = 3.0

_Support = Callable[[np.ndarray, np.ndarray], float]
"""For two sides, as masks of the clusters: how well their split is supported, where 1 is enough."""


def merge_alike(
    labels: np.ndarray, graph: sparse.csr_matrix, folds: Sequence[Fold], links: Sequence[Links]
) -> np.ndarray:
    """Join adjoining clusters that are one continuum, or differ only by depth or noise.

    The weakest split goes first, and two clusters are always left.
    """
    between = links_between(graph, labels, labels.max() + 1)
    group = np.arange(len(between))
    for support in (_worth_its_links(labels, between, folds), _has_structure(labels, folds, links)):
        known: dict[tuple[bytes, bytes], float] = {}
        while len(np.unique(group)) > 2 and len(pairs := _adjoining(between, group)):
            scores = []
            for one, other in group == pairs[:, :, None]:
                if (key := (one.tobytes(), other.tobytes())) not in known:
                    known[key] = support(one, other)
                scores.append(known[key])
            if min(scores) >= 1:
                break
            kept, joined = pairs[np.argmin(scores)]
            group[group == joined] = kept
    return by_size(group[labels])


def _adjoining(between: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The pairs of groups of clusters that share enough links."""
    members = membership(group, len(group))
    shared = members.T @ between @ members
    volume = shared.sum(axis=1)
    return np.argwhere(np.triu(shared > _ADJOINING * np.minimum.outer(volume, volume), 1))


def _worth_its_links(labels: np.ndarray, between: np.ndarray, folds: Sequence[Fold]) -> _Support:
    """Any cut through a gradient explains something, but cuts many links. A gap cuts few."""
    volume = between.sum(axis=1)
    gains = [fold.gain_of_splits(labels) for fold in folds]

    def support(one: np.ndarray, other: np.ndarray) -> float:
        side = max(min(volume[one].sum(), volume[other].sum()), _LEAST_SIDE * volume.sum())
        price = _PRICE_OF_LINKS * between[one][:, other].sum() / side
        return float(np.mean([gain(one, other) for gain in gains]) / price)

    return support


def _has_structure(labels: np.ndarray, folds: Sequence[Fold], links: Sequence[Links]) -> _Support:
    """Whether the cells of both sides, taken together, agree with their neighbours beyond depth."""

    def support(one: np.ndarray, other: np.ndarray) -> float:
        if min(side[labels[folds[0].cells]].sum() for side in (one, other)) < _FEWEST_JUDGED:
            return np.inf
        both = one | other
        pairs = zip(folds, links, strict=True)
        evidence = pooled([fold.evidence(its, both[labels[fold.cells]]) for fold, its in pairs])
        return evidence / _DISTINCT

    return support
