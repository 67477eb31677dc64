"""Clusters of a weighted graph by the Leiden algorithm (Traag, Waltman and van Eck 2019).

The quality maximised is modularity: the share of edge weight inside clusters, less `resolution`
times the share expected from the nodes' strengths alone. Graphs are symmetric CSR matrices with
positive weights, at least one edge and no loops.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from countwise.core.parallel import ordered_map
from countwise.core.progress import announce
from countwise.errors import InputError, plural, warn
from countwise.steps.labels import by_size
from countwise.steps.leiden_phases import (
    NODES_IN_CACHE,
    Network,
    move_nodes,
    refine,
    renumber,
    unsigned,
)

ITERATIONS = 2
_MAX_IDLE_ROUNDS = 20

_SEARCH_FACTOR = 4.0
_MIN_RESOLUTION = 1e-6
_MAX_RESOLUTION = 1e15
_SEARCH_PRECISION = 1.02


@dataclass(frozen=True)
class Clustering:
    """A cluster for each node.

    Attributes
    ----------
    labels
        Numbered from 0 by falling size; of equal clusters, the one with the first node is first.
    resolution
        The resolution used.
    modularity
        The modularity of `labels` at that resolution.
    """

    labels: np.ndarray
    resolution: float
    modularity: float

    @property
    def count(self) -> int:
        """The number of clusters."""
        return int(self.labels.max()) + 1

    def of_nodes(self, places: np.ndarray) -> "Clustering":
        """The same clusters, for the nodes in another order."""
        return replace(self, labels=by_size(self.labels[places]).astype(np.int32))


def leiden(graph: sparse.csr_matrix, *, resolution: float = 1.0, seed: int = 0) -> Clustering:
    """Cluster a graph by two iterations of the Leiden algorithm. Every cluster is connected.

    Examples
    --------
    >>> triangle = sparse.csr_matrix(1 - np.eye(3))
    >>> found = leiden(sparse.block_diag([triangle, triangle], format="csr"))
    >>> found.labels.tolist(), found.modularity
    ([0, 0, 0, 1, 1, 1], 0.5)
    """
    return leiden_at(graph, [resolution], seed=seed)[0]


def leiden_at(
    graph: sparse.csr_matrix, resolutions: Sequence[float], *, seed: int = 0
) -> list[Clustering]:
    """Like `leiden`, at several resolutions side by side."""
    network, places = _local_network(graph)
    found = ordered_map(lambda resolution: _cluster(network, resolution, seed), resolutions)
    return [clustering.of_nodes(places) for clustering in found]


def leiden_with_count(graph: sparse.csr_matrix, count: int, *, seed: int = 0) -> Clustering:
    """Cluster a graph into exactly `count` clusters, by bisecting the resolution.

    Where no resolution tried gives that number, the nearest finer clustering is taken, and the
    pairs of clusters whose union is best for modularity are merged. A warning says so if that
    joins clusters with no edge between them.
    """
    network, places = _local_network(graph)
    if not 1 <= count <= network.size:
        raise InputError(f"Cannot make {count:,} clusters of {plural(network.size, 'cell')}.")
    finer: Clustering | None = None
    low, high, resolution = 0.0, np.inf, 1.0
    while high > max(low * _SEARCH_PRECISION, _MIN_RESOLUTION) and low < _MAX_RESOLUTION:
        found = _cluster(network, resolution, seed)
        if found.count == count:
            return found.of_nodes(places)
        if found.count < count:
            low = resolution
        else:
            high = resolution
            if finer is None or found.count <= finer.count:
                finer = found
        resolution = _between(low, high)
    if finer is None:
        raise InputError(f"No resolution splits this graph into {count:,} clusters; ask for fewer.")
    return _merge_down(network, finer, count).of_nodes(places)


def _local_network(graph: sparse.csr_matrix) -> tuple[Network, np.ndarray]:
    """A large graph is renumbered so that neighbours lie near in memory. Also each node's place."""
    if graph.shape[0] <= NODES_IN_CACHE:
        return Network.of(graph), np.arange(graph.shape[0])
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    places = np.argsort(order).astype(np.int32)
    rows = graph[order]
    local = sparse.csr_matrix((rows.data, places[rows.indices], rows.indptr), graph.shape)
    return Network.of(local), places


def _cluster(network: Network, resolution: float, seed: int) -> Clustering:
    rng = np.random.default_rng(seed)
    labels = np.arange(network.size, dtype=np.uint32)
    for iteration in range(ITERATIONS):
        announce("Clustering", iteration, ITERATIONS)
        labels = _iterate(network, labels, resolution / network.strengths.sum(), rng)
    return _describe(network, labels, resolution)


def _iterate(
    network: Network, labels: np.ndarray, penalty: float, rng: np.random.Generator
) -> np.ndarray:
    """Improve `labels` by moving, refining and aggregating until each cluster is a single node.

    Joining two sets of nodes gains the weight between them, less `penalty` times the product of
    their strengths.
    """
    node_of = np.arange(network.size, dtype=np.uint32)
    idle_rounds = 0
    while idle_rounds < _MAX_IDLE_ROUNDS:
        labels = move_nodes(network, labels, penalty, rng)
        if labels.max() + 1 == network.size:
            break
        groups = refine(network, labels, penalty, rng)
        coarse = network.aggregate(groups)
        # Refinement merges nothing only by chance, or when no merge gains anything.
        idle_rounds = idle_rounds + 1 if coarse.size == network.size else 0
        group_labels = np.empty(coarse.size, np.uint32)
        group_labels[groups] = labels
        network, labels, node_of = coarse, group_labels, groups[node_of]
    return node_of


def _between(low: float, high: float) -> float:
    """The next resolution to try, where `low` may still be zero or `high` infinite."""
    if low == 0:
        return high / _SEARCH_FACTOR
    if high == np.inf:
        return low * _SEARCH_FACTOR
    return (low * high) ** 0.5


def _merge_down(network: Network, finer: Clustering, count: int) -> Clustering:
    penalty = finer.resolution / network.strengths.sum()
    labels = unsigned(finer.labels)
    clusters = network.aggregate(labels)
    merged_into = np.arange(clusters.size)
    joined_unlinked = False
    while clusters.size > count:
        starts, targets, weights, strengths = clusters
        if len(targets):
            sources = np.repeat(np.arange(clusters.size), np.diff(starts).astype(np.int64))
            best = np.argmax(weights - penalty * strengths[sources] * strengths[targets])
            kept, absorbed = sources[best], targets[best]
        else:
            kept, absorbed = np.argsort(strengths, kind="stable")[:2]
            joined_unlinked = True
        groups = np.arange(clusters.size)
        groups[absorbed] = kept
        groups = renumber(groups)
        clusters, merged_into = clusters.aggregate(groups), groups[merged_into]
    if joined_unlinked and count > 1:
        warn(
            f"The neighbour graph falls into more than {count:,} unconnected parts, so the "
            "smallest were merged, whether or not they are alike. Ask for more clusters, or use "
            "more neighbours."
        )
    return _describe(network, unsigned(merged_into[labels]), finer.resolution)


def _describe(network: Network, labels: np.ndarray, resolution: float) -> Clustering:
    clusters = network.aggregate(labels)
    total = network.strengths.sum()
    inside = 1 - clusters.weights.sum() / total
    expected = np.sum((clusters.strengths / total) ** 2)
    return Clustering(
        by_size(labels).astype(np.int32), resolution, float(inside - resolution * expected)
    )
