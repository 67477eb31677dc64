"""The three phases of a Leiden iteration: moving nodes, refining clusters and aggregating them.

Joining two sets of nodes gains the weight between them, less `penalty` times the product of their
strengths.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.instructions import prefetch
from countwise.core.jit import inline, kernel
from countwise.core.parallel import pieces
from countwise.core.random import random_uniform

# The paper's theta, in units of the heaviest edge: merges this close to the best are drawn too.
_RANDOMNESS = 0.01
# A move must gain this share of the node's strength, or rounding could move it to and fro forever.
_MIN_GAIN = 1e-10
_LOOK_AHEAD = 4
NODES_IN_CACHE = 2**15


class Network(NamedTuple):
    """A graph in CSR form. A node's strength includes the edges that were merged into it."""

    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    strengths: np.ndarray

    @classmethod
    def of(cls, graph: sparse.csr_matrix) -> "Network":
        weights = np.divide(graph.data, graph.data.max(), dtype=np.float64)
        scaled = sparse.csr_matrix((weights, graph.indices, graph.indptr), graph.shape)
        strengths = scaled @ np.ones(graph.shape[0])
        # Unsigned indices spare the kernels a test for negative ones at every edge.
        targets = np.require(graph.indices, np.int32, ["C", "W"]).view(np.uint32)
        return cls(graph.indptr.astype(np.uint64), targets, weights, strengths)

    @property
    def size(self) -> int:
        return len(self.strengths)

    def aggregate(self, groups: np.ndarray) -> "Network":
        """The graph with a node for each group, and without the edges inside groups."""
        strengths = np.bincount(groups, self.strengths)
        starts = np.zeros(len(strengths) + 1, np.uint64)
        targets, weights = np.empty_like(self.targets), np.empty_like(self.weights)
        members = unsigned(np.argsort(groups, kind="stable"))
        _sum_edges(self, groups, members, starts, targets, weights, _Links.among(len(strengths)))
        return Network(starts, targets[: starts[-1]], weights[: starts[-1]], strengths)


class _Links(NamedTuple):
    """Scratch space for summing edges by group: the sums, zero between uses, and those in use."""

    weights: np.ndarray
    groups: np.ndarray

    @classmethod
    def among(cls, count: int) -> "_Links":
        return cls(np.zeros(count), np.empty(count + 1, np.uint32))


def move_nodes(
    network: Network, labels: np.ndarray, penalty: float, rng: np.random.Generator
) -> np.ndarray:
    """Move nodes to their best clusters, revisiting those whose neighbours have moved."""
    labels = labels.copy()
    sizes = np.bincount(labels, minlength=network.size)
    totals = np.bincount(labels, network.strengths, minlength=network.size)
    vacant = unsigned(np.argsort(sizes > 0, kind="stable"))
    queue = _visiting_order(network.size, rng)
    queued = np.ones(network.size, np.bool_)
    links = _Links.among(network.size)
    _drain_queue(network, penalty, labels, sizes, totals, vacant, queue, queued, links)
    return renumber(labels)


def refine(
    network: Network, labels: np.ndarray, penalty: float, rng: np.random.Generator
) -> np.ndarray:
    """Split each cluster into well-connected groups, grown from single nodes."""
    groups = np.arange(network.size, dtype=np.uint32)
    _merge_singletons(
        network,
        penalty,
        labels,
        np.bincount(labels, network.strengths),
        groups,
        network.strengths.copy(),
        np.zeros(network.size),
        np.ones(network.size, np.bool_),
        _visiting_order(network.size, rng),
        int(rng.integers(2**63)),
        _Links.among(network.size),
    )
    return renumber(groups)


def _visiting_order(size: int, rng: np.random.Generator) -> np.ndarray:
    """Random, but a stretch of nodes at a time."""
    stretches = pieces(size, NODES_IN_CACHE)
    shuffled = (stretches[number] for number in rng.permutation(len(stretches)))
    return unsigned(np.concatenate([s.start + rng.permutation(s.stop - s.start) for s in shuffled]))


@kernel
def _drain_queue(
    network: Network,
    penalty: float,
    labels: np.ndarray,
    sizes: np.ndarray,
    totals: np.ndarray,
    vacant: np.ndarray,
    queue: np.ndarray,
    queued: np.ndarray,
    links: _Links,
) -> None:
    starts, targets, weights, strengths = network
    link_weights, linked = links
    size = len(queue)
    vacancies = 0
    for cluster in range(size):
        vacancies += sizes[cluster] == 0
    front, waiting = 0, size
    while waiting:
        node = queue[front]
        _look_ahead(starts, targets, weights, labels, queue, front)
        front = front + 1 if front + 1 < size else 0
        waiting -= 1
        queued[node] = False

        home, strength = labels[node], strengths[node]
        sizes[home] -= 1
        totals[home] = totals[home] - strength if sizes[home] else 0.0
        count = _add_links(starts, targets, weights, node, labels, link_weights, linked, 0)
        best = home
        best_gain = link_weights[home] - penalty * strength * totals[home] + _MIN_GAIN * strength
        if best_gain < 0:
            best, best_gain = vacant[vacancies - 1], 0.0
        for link in range(count):
            cluster = linked[link]
            gain = link_weights[cluster] - penalty * strength * totals[cluster]
            link_weights[cluster] = 0.0
            if gain > best_gain:
                best, best_gain = cluster, gain
        labels[node] = best
        sizes[best] += 1
        totals[best] += strength
        if best == home:
            continue

        vacancies -= sizes[best] == 1
        if sizes[home] == 0:
            vacant[vacancies] = home
            vacancies += 1
        for edge in range(starts[node], starts[node + 1]):
            neighbor = targets[edge]
            if not queued[neighbor] and labels[neighbor] != best:
                back = front + waiting
                queue[back if back < size else back - size] = neighbor
                queued[neighbor] = True
                waiting += 1


@kernel
def _merge_singletons(
    network: Network,
    penalty: float,
    labels: np.ndarray,
    cluster_totals: np.ndarray,
    groups: np.ndarray,
    totals: np.ndarray,
    outward: np.ndarray,
    alone: np.ndarray,
    order: np.ndarray,
    key: int,
    links: _Links,
) -> None:
    """`outward` holds the weight from each group to the rest of its cluster."""
    starts, targets, weights, strengths = network
    link_weights, linked = links
    for node in range(len(order)):
        for edge in range(starts[node], starts[node + 1]):
            outward[node] += weights[edge] * (labels[targets[edge]] == labels[node])

    draws = 0
    for place, node in enumerate(order):
        _look_ahead(starts, targets, weights, groups, order, place)
        strength, cluster_total = strengths[node], cluster_totals[labels[node]]
        if not alone[node] or outward[node] < penalty * strength * (cluster_total - strength):
            continue
        count = _add_links(starts, targets, weights, node, groups, link_weights, linked, 0)
        # Taking the best gain plus Gumbel noise draws in proportion to exp(gain / theta).
        best, best_weight, best_score = node, 0.0, _RANDOMNESS * _gumbel(key, draws)
        draws += 1
        for link in range(count):
            group = linked[link]
            weight, total = link_weights[group], totals[group]
            link_weights[group] = 0.0
            gain = weight - penalty * strength * total
            well_connected = outward[group] >= penalty * total * (cluster_total - total)
            if labels[group] == labels[node] and well_connected and gain >= 0:
                score = gain + _RANDOMNESS * _gumbel(key, draws)
                draws += 1
                if score > best_score:
                    best, best_weight, best_score = group, weight, score
        if best != node:
            groups[node] = best
            totals[best] += strength
            outward[best] += outward[node] - 2 * best_weight
            alone[best] = False


@kernel
def _sum_edges(
    network: Network,
    groups: np.ndarray,
    members: np.ndarray,
    new_starts: np.ndarray,
    new_targets: np.ndarray,
    new_weights: np.ndarray,
    links: _Links,
) -> None:
    starts, targets, weights, _ = network
    link_weights, linked = links
    member, written = 0, 0
    for group in range(len(new_starts) - 1):
        count = 0
        while member < len(members) and groups[members[member]] == group:
            node = members[member]
            _look_ahead(starts, targets, weights, groups, members, member)
            count = _add_links(starts, targets, weights, node, groups, link_weights, linked, count)
            member += 1
        for link in range(count):
            other = linked[link]
            if other != group:
                new_targets[written], new_weights[written] = other, link_weights[other]
                written += 1
            link_weights[other] = 0.0
        new_starts[group + 1] = written


@inline
def _add_links(
    starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    node: int,
    groups: np.ndarray,
    link_weights: np.ndarray,
    linked: np.ndarray,
    count: int,
) -> int:
    """Add a node's edges to the sums by group, and return how many groups are now linked."""
    for edge in range(starts[node], starts[node + 1]):
        group = groups[targets[edge]]
        # Always writing, and counting only a new group, avoids a branch that cannot be predicted.
        linked[count] = group
        count += link_weights[group] == 0
        link_weights[group] += weights[edge]
    return count


@inline
def _look_ahead(
    starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    order: np.ndarray,
    place: int,
) -> None:
    """Nodes come in random order, so in a large graph each would otherwise wait for memory."""
    if place + 2 * _LOOK_AHEAD < len(order):
        later, sooner = order[place + 2 * _LOOK_AHEAD], order[place + _LOOK_AHEAD]
        prefetch(starts, later)
        prefetch(groups, later)
        for edge in range(starts[sooner], starts[sooner] + np.uint64(24), np.uint64(8)):
            prefetch(targets, edge)
            prefetch(weights, edge)


@inline
def _gumbel(key: int, counter: int) -> float:
    return -np.log(-np.log(random_uniform(key, counter)))


def renumber(labels: np.ndarray) -> np.ndarray:
    """Close the gaps between the numbers in use."""
    return unsigned(np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def unsigned(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.uint32)
