"""The UMAP layout of a graph (McInnes, Healy and Melville 2018).

Edges pull their ends together as often as their weights say, and each pull is followed by pushes
from random cells. The original moves both ends of one edge at a time, so its threads race. Here
every pull is measured where the last epoch left the cells, and moves only the edge's head. Blocks
of cells are then independent, and the forces on many edges are computed side by side.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.jit import fast_inline, fast_kernel
from countwise.core.parallel import for_each, pieces, threads
from countwise.core.progress import tracked
from countwise.core.random import random_below, random_bits
from countwise.steps.graph_layout import spectral_layout

_CELLS_PER_TASK = 8192
_BATCH = 2048

# Half the original's rate, because a cell's steps in an epoch add up without seeing each other.
_LEARNING_RATE = 0.5
# For the same reason a hub of thousands of edges would be flung away, were the sum not limited.
_MAX_TOTAL_FORCE = 32
_NEGATIVE_SAMPLES = 5
_START_WIDTH = 10.0
_START_JITTER = 1e-3
_MAX_FORCE = np.float32(4)
_REPULSION_SOFTENING = np.float32(1e-3)
_MIN_SQUARED_DISTANCE = np.float32(1e-12)

# Highest power first: log2(x) for x in [1, 2) and 2^x for x in [0, 1), each within 2e-4.
_LOG2 = tuple(map(np.float32, [-0.07915037, 0.62881573, -2.08106020, 4.02837277, -2.49677377]))
_EXP2 = tuple(map(np.float32, [0.07896726, 0.22469316, 0.69632477, 0.99990029]))


def umap_layout(
    graph: sparse.csr_matrix,
    start: np.ndarray | None = None,
    *,
    min_dist: float = 0.5,
    spread: float = 1.0,
    seed: int = 0,
) -> np.ndarray:
    """Lay a graph out in the plane.

    Parameters
    ----------
    graph
        Symmetric, with positive weights, at least one edge and no loops.
    start
        Cells x 2, finite, on any scale. By default, the graph's spectral layout.
    min_dist, spread
        See `similarity_curve`.
    seed
        Seeds the order of the cells and the pushes.

    Returns
    -------
    Cells x 2, float32.
    """
    size = graph.shape[0]
    epochs = 500 if size <= 10_000 else 200
    rng = np.random.default_rng(seed)
    a, b = map(np.float32, similarity_curve(min_dist, spread))
    start = _fill_square(spectral_layout(graph, rng) if start is None else start, rng)

    # Once shuffled, any run of cells is a random sample, and all tasks are about as much work.
    order = rng.permutation(size)
    tasks = _edges_by_task(graph, order, epochs, rng)
    # Rows of x and y. The first cells are repeated at the end, so that a run can start anywhere.
    positions = np.ascontiguousarray(start[np.resize(order, size + _BATCH)].T, dtype=np.float32)
    repeated = np.arange(_BATCH) % size

    def advance(epoch: int, rate: np.float32, before: np.ndarray, edges: _Edges) -> None:
        moving, partners = np.empty((2, 2, _BATCH), np.float32)
        due = np.empty(_BATCH, np.uint64)
        _advance(edges, before, positions, epoch, rate, a, b, moving, partners, due)

    with threads(1 if len(tasks) == 1 else None):
        for epoch in tracked(range(epochs), "Laying out the UMAP", epochs):
            rate = np.float32(_LEARNING_RATE * (1 - epoch / epochs))
            before, reach = positions.copy(), _MAX_TOTAL_FORCE * rate
            for_each(partial(advance, epoch, rate, before), tasks)
            np.clip(positions, before - reach, before + reach, out=positions)
            positions[:, size:] = positions[:, repeated]
    return np.ascontiguousarray(positions.T[np.argsort(order)])


def similarity_curve(min_dist: float, spread: float) -> tuple[float, float]:
    """UMAP's `a` and `b`, where cells `d` apart have similarity ``1 / (1 + a * d^(2b))``.

    They are the least-squares fit to a curve that is 1 up to `min_dist`, and from there decays
    exponentially on the scale of `spread`, which is at least `min_dist`.

    >>> np.round(similarity_curve(0.5, 1.0), 3).tolist()
    [0.583, 1.334]
    """
    distances = np.linspace(0, 3, 300)[1:]
    wanted = np.exp(-np.maximum(distances - min_dist / spread, 0))
    design = np.column_stack([np.ones_like(distances), 2 * np.log(distances)])
    log_a_and_b = np.array([0.0, 1.0])
    for _ in range(30):  # Gauss-Newton steps, in units of `spread`.
        fitted = 1 / (1 + np.exp(design @ log_a_and_b))
        jacobian = design * (fitted * (fitted - 1))[:, None]
        log_a_and_b += np.linalg.solve(jacobian.T @ jacobian, jacobian.T @ (wanted - fitted))
    log_a, b = log_a_and_b
    return float(np.exp(log_a) / spread ** (2 * b)), float(b)


def _fill_square(start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stretch a layout to UMAP's starting square, and part the cells that coincide."""
    start = start.astype(np.float64)
    extent = np.ptp(start, axis=0)
    stretched = _START_WIDTH * (start - start.min(axis=0)) / np.where(extent > 0, extent, 1)
    return stretched + rng.normal(scale=_START_JITTER, size=start.shape)


class _Edges(NamedTuple):
    """The edges out of some cells, the share of epochs in which each pulls, and a random key."""

    heads: np.ndarray
    tails: np.ndarray
    frequencies: np.ndarray
    key: int


def _edges_by_task(
    graph: sparse.csr_matrix, order: np.ndarray, epochs: int, rng: np.random.Generator
) -> list[_Edges]:
    """The edges heavy enough ever to pull, with the cells numbered as in `order`."""
    place = np.argsort(order).astype(np.uint32)
    heaviest = graph.data.max()
    tasks = []
    for cells in pieces(len(order), _CELLS_PER_TASK):
        edges = graph[order[cells]].tocoo()
        frequencies = (edges.data / heaviest).astype(np.float32)
        used = frequencies >= 1 / epochs
        heads = (cells.start + edges.row[used]).astype(np.uint32)
        key = int(rng.integers(2**63))
        tasks.append(_Edges(heads, place[edges.col[used]], frequencies[used], key))
    return tasks


@fast_kernel
def _advance(
    edges: _Edges,
    before: np.ndarray,
    after: np.ndarray,
    epoch: int,
    rate: np.float32,
    a: np.float32,
    b: np.float32,
    moving: np.ndarray,
    partners: np.ndarray,
    due: np.ndarray,
) -> None:
    """Add one epoch's steps to the heads of `edges` in `after`."""
    heads, tails, frequencies, key = edges
    size = before.shape[1] - _BATCH
    epoch_key = random_bits(key, epoch)
    elapsed, elapsed_next = np.float32(epoch), np.float32(epoch + 1)
    zero = np.float32(0)
    for first in range(0, len(heads), _BATCH):
        count = np.int64(0)
        for edge in range(np.uint64(first), np.uint64(min(first + _BATCH, len(heads)))):
            frequency = frequencies[edge]
            due[np.uint64(count)] = edge
            count += np.floor(frequency * elapsed_next) > frequency * elapsed
        for slot in range(count):
            head, tail = heads[due[slot]], tails[due[slot]]
            moving[0, slot], moving[1, slot] = before[0, head], before[1, head]
            partners[0, slot], partners[1, slot] = before[0, tail], before[1, tail]

        # Doubled, for the pull that the head would get as the tail of the reverse edge. Starting
        # from `before` keeps the pulls on two ends equal and opposite; if not, clusters tear.
        _move(moving, partners, np.int64(0), count, a, b, -b - b, zero, zero, rate + rate)
        for sample in range(_NEGATIVE_SAMPLES):
            run = random_below(epoch_key, first + sample, size)
            _move(moving, before, run, count, a, b, zero, b + b, _REPULSION_SOFTENING, rate)

        for slot in range(count):
            head = heads[due[slot]]
            after[0, head] += moving[0, slot] - before[0, head]
            after[1, head] += moving[1, slot] - before[1, head]


@fast_inline
def _move(
    moving: np.ndarray,
    others: np.ndarray,
    first_other: int | np.int64,
    count: np.int64,
    a: np.float32,
    b: np.float32,
    pull: np.float32,
    push: np.float32,
    softening: np.float32,
    rate: np.float32,
) -> None:
    """Move each cell by the force from its counterpart in a run of `others`."""
    for slot in range(count):
        other = np.uint64(first_other + slot)
        dx, dy = moving[0, slot] - others[0, other], moving[1, slot] - others[1, other]
        squared = dx * dx + dy * dy + _MIN_SQUARED_DISTANCE
        odds = a * _power(squared, b)
        force = (pull * odds + push) / ((softening + squared) * (np.float32(1) + odds))
        moving[0, slot] += rate * _clip(force * dx)
        moving[1, slot] += rate * _clip(force * dy)


@fast_inline
def _clip(force: np.float32) -> np.float32:
    force = force if force < _MAX_FORCE else _MAX_FORCE
    return force if force > -_MAX_FORCE else -_MAX_FORCE


@fast_inline
def _power(base: np.float32, exponent: np.float32) -> np.float32:
    """`base ** exponent` to 0.05%, from float32's bits: the library's power does not vectorise."""
    bits = np.float32(base).view(np.int32)
    m = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    log_mantissa = (((_LOG2[0] * m + _LOG2[1]) * m + _LOG2[2]) * m + _LOG2[3]) * m + _LOG2[4]
    log_power = exponent * (np.float32(np.int32((bits >> 23) - 127)) + log_mantissa)
    whole = np.floor(log_power)
    f = log_power - whole
    fraction_power = ((_EXP2[0] * f + _EXP2[1]) * f + _EXP2[2]) * f + _EXP2[3]
    return fraction_power * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
