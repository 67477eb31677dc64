"""Nearest cells by Sanity Distance: among all pairs, or from a shortlist that is then widened."""

from functools import partial

import numpy as np

from countwise.core.jit import kernel
from countwise.core.parallel import for_each, ordered_map, pieces, serial_blas
from countwise.core.progress import tracked
from countwise.errors import warn
from countwise.models.sanity.distance import TILE, Profiles, gather, to_tile
from countwise.steps.neighbors import Neighbors, nearest_neighbors

_ACTIVITY = "Finding neighbours"
# A pair costs its genes, and about as much as this many more for the average over scales.
_OVERHEAD_IN_GENES, _EXACT_WORK = 150, 2.5e9
_SHORTLIST_DIMENSIONS, _SAMPLED_CELLS, _CELLS_FOR_MEDIANS = 128, 4000, 20_000
_LEAST_WIDTH, _ROUNDS = 32, 2
_TYPICAL_SCALE, _LEAST_RECALL = 0.3, 0.9


def nearest_cells(profiles: Profiles, k: int, exact: bool | None, seed: int) -> Neighbors:
    """Each cell's `k` nearest others. The distances are the real ones, even from a shortlist."""
    n_cells, n_genes = profiles.value.shape
    width = max(_LEAST_WIDTH, 3 * k // 2)
    if exact is None:
        exact = n_cells * (n_cells - 1) / 2 * (n_genes + _OVERHEAD_IN_GENES) <= _EXACT_WORK
    exact = exact or n_cells <= 8 * width
    with serial_blas():
        found = _among_all(profiles, k) if exact else _from_shortlist(profiles, width, seed)
        recall = 1.0 if exact else _recall(profiles, found[0][:, :k], seed)
    if recall < _LEAST_RECALL:
        warn(
            f"The shortlist found about {recall:.0%} of the true neighbours by Sanity Distance. "
            "cw.neighbors with exact=True compares all pairs, which is slower."
        )
    return Neighbors(found[0][:, :k].copy(), found[1][:, :k].copy(), exact)


@serial_blas()
def all_distances(profiles: Profiles) -> np.ndarray:
    """Cells x cells."""
    n_cells = len(profiles.value)
    distances, strips = np.zeros((n_cells, n_cells), np.float32), pieces(n_cells, TILE)
    for cells, strip in zip(strips, ordered_map(partial(_strip, profiles), strips), strict=True):
        distances[: cells.stop, cells] = strip[:, : cells.stop - cells.start]
    distances = np.triu(distances, 1)
    return distances + distances.T


def _no_matches(n_cells: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n_cells, k), -1, np.int32), np.full((n_cells, k), np.inf, np.float32)


def _among_all(profiles: Profiles, k: int) -> tuple[np.ndarray, np.ndarray]:
    found, strips = _no_matches(len(profiles.value), k), pieces(len(profiles.value), TILE)
    results = tracked(ordered_map(partial(_strip, profiles), strips), _ACTIVITY, len(strips))
    for cells, strip in zip(strips, results, strict=True):
        _offer_strip(strip, cells.start, *found)
    return found


def _strip(profiles: Profiles, cells: slice) -> np.ndarray:
    """The distances to a tile of cells from every cell up to its last."""
    return _to_cells(profiles, np.arange(cells.start, cells.stop, dtype=np.int32), cells.stop)


@kernel
def _to_cells(profiles: Profiles, cells: np.ndarray, n_sources: int) -> np.ndarray:
    tile = np.empty((2, len(profiles.variance), TILE), np.float32)
    gather(profiles, cells, tile)
    distances = np.empty((n_sources, TILE), np.float32)
    for cell in range(n_sources):
        measured = to_tile(profiles, cell, tile)
        for lane in range(TILE):
            distances[cell, lane] = measured[lane]
    return distances


def _from_shortlist(profiles: Profiles, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rank the cells that are near in a cheap distance, and then the neighbours' neighbours."""
    shortlist = nearest_neighbors(_coordinates(profiles, seed), 2 * width, seed=seed).indices
    found, tasks = _no_matches(len(shortlist), width), pieces(len(shortlist), 256)

    def improve(graph: np.ndarray, cells: slice) -> None:
        _improve(profiles, shortlist, graph, cells.start, cells.stop, *found)

    for _ in tracked(iter(range(1 + _ROUNDS)), _ACTIVITY, 1 + _ROUNDS):
        graph = found[0].copy()
        for_each(partial(improve, graph), tasks)
        _offer_back(found[0].copy(), found[1].copy(), *found)
    return found


def _recall(profiles: Profiles, indices: np.ndarray, seed: int) -> float:
    """The share of true neighbours found, for a random tile of cells."""
    sample = np.random.default_rng(seed).choice(len(indices), TILE, replace=False).astype(np.int32)
    distances = _to_cells(profiles, sample, len(indices)).T
    distances[np.arange(TILE), sample] = np.inf
    k = indices.shape[1]
    furthest = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    return float((np.take_along_axis(distances, indices[sample], axis=1) <= furthest).mean())


def _coordinates(profiles: Profiles, seed: int) -> np.ndarray:
    """The shrunken log fold changes in units of their noise, on roughly their leading axes."""
    n_cells, n_genes = profiles.value.shape
    rng = np.random.default_rng(seed)
    sampled = rng.permutation(n_cells)[:_SAMPLED_CELLS]
    typical_noise = np.median(profiles.noise[:: -(-n_cells // _CELLS_FOR_MEDIANS)], axis=0)
    unit = np.sqrt(2 * typical_noise + _TYPICAL_SCALE)

    def points(cells: slice | np.ndarray) -> np.ndarray:
        return profiles.value[cells] / (1 + profiles.noise[cells]) / unit

    if n_genes <= _SHORTLIST_DIMENSIONS:
        return points(slice(None))
    sample = points(sampled)
    sample -= sample.mean(axis=0)
    axes = rng.standard_normal((n_genes, _SHORTLIST_DIMENSIONS), np.float32)
    for _ in range(4):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return np.vstack([points(cells) @ axes for cells in pieces(n_cells, _SAMPLED_CELLS)])


@kernel
def _improve(
    profiles: Profiles,
    shortlist: np.ndarray,
    graph: np.ndarray,
    start: int,
    stop: int,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Try each cell's shortlist if `graph` is still empty, or else its neighbours' neighbours."""
    tile = np.empty((2, len(profiles.variance), TILE), np.float32)
    seen_by, width = np.full(len(graph), -1, np.int32), graph.shape[1]
    room = np.empty(width * width, np.int32)
    for cell in range(start, stop):
        candidates = shortlist[cell]
        if graph[cell, 0] >= 0:
            seen_by[cell], filled = cell, 0
            for other in shortlist[cell]:
                seen_by[other] = cell
            for other in graph[cell]:
                seen_by[other] = cell
            for near in graph[cell]:
                for other in graph[near]:
                    if seen_by[other] != cell:
                        seen_by[other], room[filled] = cell, other
                        filled += 1
            # The nearest neighbours' lists come first, and the cap keeps the cost linear in k.
            candidates = room[: min(filled, 4 * width)]
        for first in range(0, len(candidates), TILE):
            others = candidates[first : first + TILE]
            gather(profiles, others, tile)
            measured = to_tile(profiles, cell, tile)
            for lane in range(len(others)):
                _offer(indices[cell], distances[cell], others[lane], measured[lane])


@kernel
def _offer_strip(strip: np.ndarray, start: int, indices: np.ndarray, distances: np.ndarray) -> None:
    for cell in range(len(strip)):
        for other in range(max(start, cell + 1), len(strip)):
            distance = strip[cell, other - start]
            if distance < distances[cell, -1]:
                _offer(indices[cell], distances[cell], np.int32(other), distance)
            if distance < distances[other, -1]:
                _offer(indices[other], distances[other], np.int32(cell), distance)


@kernel
def _offer_back(
    graph: np.ndarray, lengths: np.ndarray, indices: np.ndarray, distances: np.ndarray
) -> None:
    for cell in range(len(graph)):
        for rank, other in enumerate(graph[cell]):
            _offer(indices[other], distances[other], np.int32(cell), lengths[cell, rank])


@kernel
def _offer(
    indices: np.ndarray, distances: np.ndarray, other: np.int32, distance: np.float32
) -> None:
    """Insert a cell into a sorted list, if it is near enough and not yet there."""
    if distance >= distances[-1]:
        return
    for present in indices:
        if present == other:
            return
    place = len(indices) - 1
    while place > 0 and distances[place - 1] > distance:
        indices[place], distances[place] = indices[place - 1], distances[place - 1]
        place -= 1
    indices[place], distances[place] = other, distance
