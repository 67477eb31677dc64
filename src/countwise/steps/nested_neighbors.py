"""Exact neighbours in the first few dimensions, then in more, for about the work of one search.

A point's squared distances to all others stay in cache, and each further dimension adds to them.
"""

from collections.abc import Sequence

import numpy as np

from countwise.core.instructions import lowest_bit
from countwise.core.jit import inline, kernel
from countwise.core.lanes import (
    LANES,
    at_least,
    greater,
    less_squared_gap,
    load_row,
    new_panel,
    store_row,
)
from countwise.core.parallel import for_each, pieces
from countwise.steps.matches import INDEX_BITS, NO_MATCH, match_of, reached_by, replace_worst
from countwise.steps.neighbors import standardise

_QUERIES_PER_TASK = 256


def nested_neighbors(points: np.ndarray, dims: Sequence[int], k: int) -> np.ndarray:
    """For each of the rising `dims`, points x `k`: the nearest others, nearest first.

    Ties go to the lower index. The work grows as the square of the number of points.

    >>> nested_neighbors(np.array([[0.0, 0], [1, 5], [2, 0]]), [1, 2], 1)[:, 0].tolist()
    [[1], [2]]
    """
    if not 0 < k < len(points) or list(dims) != sorted(dims) or dims[-1] > points.shape[1]:
        raise ValueError(f"Cannot find {k} neighbours in {dims} dimensions of {points.shape}.")
    points, stops = standardise(points[:, : dims[-1]])[0], np.array(dims)
    n_tiles, width = -(-len(points) // LANES), points.shape[1]
    padded = np.full((n_tiles * LANES, width), np.inf, np.float32)
    padded[: len(points)] = points
    tiles = new_panel(n_tiles * width)
    tiles[:] = padded.reshape(n_tiles, LANES, width).mT.reshape(-1, LANES)
    found = np.empty((len(dims), len(points), k), np.int32)

    def search(queries: slice) -> None:
        scratch = new_panel(n_tiles), new_panel(n_tiles), new_panel(2), np.empty(k, np.int64)
        _search(points, tiles, stops, queries.start, queries.stop, *scratch, found)

    for_each(search, pieces(len(points), _QUERIES_PER_TASK))
    return found


@kernel
def _search(
    points: np.ndarray,
    tiles: np.ndarray,
    stops: np.ndarray,
    first: int,
    last: int,
    to_one: np.ndarray,
    to_other: np.ndarray,
    closest: np.ndarray,
    matches: np.ndarray,
    found: np.ndarray,
) -> None:
    """Two queries share each load. `to_one` and `to_other` are their squared distances, negated."""
    width = points.shape[1]
    for one in range(first, last, 2):
        other, start = min(one + 1, last - 1), 0
        to_one[:] = to_other[:] = 0
        to_one[one // LANES, one % LANES] = to_other[other // LANES, other % LANES] = -np.inf
        for stage, stop in enumerate(stops):
            closest[:] = -np.inf
            for tile in range(len(to_one)):
                ones, others = load_row(to_one, tile), load_row(to_other, tile)
                for dimension in range(start, stop):
                    lanes = load_row(tiles, tile * width + dimension)
                    ones = less_squared_gap(ones, lanes, points[one, np.uint64(dimension)])
                    others = less_squared_gap(others, lanes, points[other, np.uint64(dimension)])
                store_row(to_one, tile, ones)
                store_row(to_other, tile, others)
                store_row(closest, 0, greater(ones, load_row(closest, 0)))
                store_row(closest, 1, greater(others, load_row(closest, 1)))
            _keep_nearest(to_one, closest[:1], matches, found[stage, one])
            _keep_nearest(to_other, closest[1:], matches, found[stage, other])
            start = stop


@inline
def _keep_nearest(
    closeness: np.ndarray, closest: np.ndarray, matches: np.ndarray, nearest: np.ndarray
) -> None:
    """`closest` has the best of each lane, which tells what the nearest must at least reach."""
    matches[:] = NO_MATCH
    needed = max(reached_by(closest, len(matches)), np.finfo(np.float32).min)
    for tile in range(len(closeness)):
        hopeful = at_least(load_row(closeness, tile), needed)
        while hopeful:
            lane = lowest_bit(hopeful)
            hopeful &= hopeful - 1
            replace_worst(matches, match_of(abs(closeness[tile, lane]), tile * LANES + lane))
    for rank in range(len(matches)):
        nearest[rank] = matches[-1 - rank] & INDEX_BITS
