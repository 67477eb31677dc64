"""Scores of neighbour graphs and clusterings.

A graph is a cells x k array of each cell's neighbours, itself excluded, as `neighbors_of` gives.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.embeddings import checked_points
from countwise.core.options import whole
from countwise.errors import InputError
from countwise.steps.neighbors import nearest_neighbors

__all__ = [
    "adjusted_mutual_information",
    "adjusted_rand_index",
    "label_purity",
    "neighbors_of",
    "overlap",
    "relative_overlap",
    "reliable_neighbors",
    "reliable_overlap",
    "same_label",
    "walktrap",
]

Labels: TypeAlias = Sequence[Any] | np.ndarray | pd.Series

LEAST_RELIABLE = 2
"""A cell with fewer reliable neighbours is not scored."""

_NONE = -1
_WALK_STEPS = 4


def neighbors_of(source: AnnData | np.ndarray, k: int | None = None) -> np.ndarray:
    """The graph of an AnnData's ``obsp["distances"]``, or the exact one of cells x coordinates.

    Parameters
    ----------
    source
        An AnnData with a neighbour graph, or an array of coordinates.
    k
        The number of neighbours. It is needed for coordinates, and keeps the nearest of a stored
        graph.
    """
    if not isinstance(source, AnnData):
        points = checked_points(source, "The array")
        k = whole("k", k)
        if k >= len(points):
            raise InputError(f"{len(points):,} cells have fewer than {k} neighbours each.")
        return nearest_neighbors(points, k, exact=True).indices
    if keys.DISTANCES not in source.obsp:
        raise InputError("There is no neighbour graph. Call cw.neighbors first.")
    graph = source.obsp[keys.DISTANCES].tocsr()
    rows = np.repeat(np.arange(source.n_obs), np.diff(graph.indptr))
    others = np.flatnonzero(graph.indices != rows)
    others = others[np.lexsort((graph.data[others], rows[others]))]
    sizes = np.bincount(rows[others], minlength=source.n_obs)
    k = int(sizes.min()) if k is None else whole("k", k)
    if k > sizes.min():
        raise InputError(f"Some cells have only {sizes.min()} neighbours in this graph, not {k}.")
    return graph.indices[others[(sizes.cumsum() - sizes)[:, None] + np.arange(k)]]


def overlap(one: np.ndarray, other: np.ndarray, *, per_cell: bool = False) -> Any:
    """The number of neighbours that a cell has in both graphs: the mean, or one for each cell.

    Parameters
    ----------
    one, other
        Graphs over the same cells.
    per_cell
        Give an array with each cell's score, in place of their mean.

    Examples
    --------
    >>> overlap([[1, 2], [0, 2], [0, 1], [0, 1]], [[1, 3], [0, 2], [3, 1], [2, 1]])
    1.25
    """
    shared = _is_in(*_graphs([one, other])).sum(axis=1)
    return shared if per_cell else float(shared.mean())


def relative_overlap(
    overlaps: Mapping[str, Any], compared: Iterable[str] | None = None
) -> dict[str, Any]:
    """Each method's overlap, whole or per cell, over the mean of those `compared` (by default all).

    Parameters
    ----------
    overlaps
        Each method's overlap, by name.
    compared
        The names of the methods that make up the mean.

    Examples
    --------
    >>> relative_overlap({"a": 30, "b": 10})
    {'a': 1.5, 'b': 0.5}
    """
    names = overlaps if compared is None else compared
    mean = np.mean([overlaps[name] for name in names], axis=0)
    divisor = np.where(mean > 0, mean, np.nan)
    ratios = {name: value / divisor for name, value in overlaps.items()}
    return {name: ratio if np.ndim(ratio) else float(ratio) for name, ratio in ratios.items()}


def reliable_neighbors(graphs: Iterable[np.ndarray]) -> np.ndarray:
    """The neighbours that a cell has in every graph, as a graph with -1 in place of the others.

    Parameters
    ----------
    graphs
        Graphs over the same cells.
    """
    first, *others = _graphs(graphs)
    for other in others:
        first = np.where(_is_in(first, other), first, _NONE)
    return first


def reliable_overlap(graph: np.ndarray, reliable: np.ndarray, *, per_cell: bool = False) -> Any:
    """How many of its reliable neighbours a cell has in `graph`; NaN if it has fewer than two.

    Parameters
    ----------
    graph
        A graph, as `neighbors_of` gives.
    reliable
        What `reliable_neighbors` returned.
    per_cell
        Give an array with each cell's score, in place of their mean.
    """
    scored = (np.asarray(reliable) != _NONE).sum(axis=1) >= LEAST_RELIABLE
    found = np.where(scored, overlap(reliable, graph, per_cell=True), np.nan)
    if per_cell:
        return found
    return float(found[scored].mean()) if scored.any() else np.nan


def same_label(graph: np.ndarray, labels: Labels, *, per_cell: bool = False) -> Any:
    """The share of a cell's neighbours that have its label; NaN for a cell with none.

    Parameters
    ----------
    graph
        A graph, as `neighbors_of` gives.
    labels
        A label for each cell; None or NaN for a cell without one.
    per_cell
        Give an array with each cell's score, in place of their mean.
    """
    (graph,) = _graphs([graph])
    codes = _codes(labels)
    if len(codes) != len(graph):
        raise InputError(f"There are {len(codes):,} labels for {len(graph):,} cells.")
    shares = pd.Series((codes[graph] == codes[:, None]).mean(axis=1)).where(codes >= 0)
    return shares.to_numpy() if per_cell else float(shares.mean())


def label_purity(graph: np.ndarray, labels: Labels, *, min_cells: int = 10) -> float:
    """`same_label` in percent, averaged within labels of `min_cells` or more, then over them.

    Parameters
    ----------
    graph, labels
        As for `same_label`.
    min_cells
        Labels with fewer cells are left out.
    """
    by_label = pd.Series(same_label(graph, labels, per_cell=True)).groupby(np.asarray(labels))
    return 100 * float(by_label.mean()[by_label.size() >= min_cells].mean())


def walktrap(graph: np.ndarray) -> np.ndarray:
    """igraph's walktrap clusters of the undirected, unweighted graph, at the best modularity.

    Parameters
    ----------
    graph
        A graph, as `neighbors_of` gives.
    """
    import igraph

    (graph,) = _graphs([graph])
    edges = np.column_stack([np.repeat(np.arange(len(graph)), graph.shape[1]), graph.ravel()])
    network = igraph.Graph(len(graph), edges[edges[:, 1] != _NONE]).simplify()
    return np.array(network.community_walktrap(steps=_WALK_STEPS).as_clustering().membership)


def adjusted_rand_index(one: Labels, other: Labels) -> float:
    """The agreement of two labellings: 1 if they are the same, and about 0 by chance.

    Parameters
    ----------
    one, other
        A label for each cell, in the same order.
    """
    from sklearn.metrics import adjusted_rand_score

    return float(adjusted_rand_score(*_labellings(one, other)))


def adjusted_mutual_information(one: Labels, other: Labels) -> float:
    """The agreement of two labellings by information, normalised by the larger entropy.

    Parameters
    ----------
    one, other
        A label for each cell, in the same order.
    """
    from sklearn.metrics import adjusted_mutual_info_score

    return float(adjusted_mutual_info_score(*_labellings(one, other), average_method="max"))


def _labellings(one: Labels, other: Labels) -> list[np.ndarray]:
    if len(one) != len(other):
        raise InputError(f"One labelling has {len(one):,} cells, and the other {len(other):,}.")
    return [_codes(one), _codes(other)]


def _codes(labels: Labels) -> np.ndarray:
    """From 0, with -1 for a cell without a label."""
    return pd.factorize(pd.Series(labels))[0]


def _graphs(graphs: Iterable[Any]) -> list[np.ndarray]:
    arrays = [np.asarray(graph) for graph in graphs]
    for array in arrays:
        if array.ndim != 2 or array.dtype.kind not in "iu" or len(array) != len(arrays[0]):
            raise InputError("Graphs must be cells x k arrays of positions, over the same cells.")
        if array.size and not _NONE <= array.min() <= array.max() < len(array):
            raise InputError(f"A graph of {len(array):,} cells names a cell outside them.")
    return arrays


def _is_in(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether each entry of `one` is a neighbour that the same row of `other` has too."""
    starts = (len(one) + 1) * np.arange(len(one))[:, None]
    known = (np.sort(other, axis=1) + starts).ravel()
    sought = one + starts
    places = np.searchsorted(known, sought).clip(max=len(known) - 1)
    return (known[places] == sought) & (one != _NONE)
