"""Each point's nearest neighbours by Euclidean distance.

The exact search compares all pairs of blocks. The approximate search splits the points by k-means
and looks only in the parts nearest each point.
"""

from dataclasses import dataclass

import numpy as np

from countwise.core.parallel import ordered_map, pieces, serial_blas
from countwise.core.progress import announce, tracked
from countwise.steps.matches import INDEX_BITS, NO_MATCH, Points, compare

_ACTIVITY = "Finding neighbours"
_EXACT_UP_TO = 10_000
# Coordinates are scaled up to 2^40: their squares fit float32, with most of its range below them.
_LARGEST_EXPONENT = 40

_QUERY_BLOCK, _CANDIDATE_BLOCK, _PROBING_BLOCK = 256, 4096, 4096
_TARGET_RECALL = 0.975
_CALIBRATION_QUERIES = 512
_TRAINING_POINTS_PER_PART = 40
_KMEANS_ROUNDS = 8
# Gathering each part's queries costs enough that probing more than this saves no time.
_MAX_PROBED_SHARE = 0.6


@dataclass(frozen=True)
class Neighbors:
    """The k nearest other points of each point, nearest first.

    Attributes
    ----------
    indices
        Points x k, int32.
    distances
        Points x k, float32.
    exact
        Whether every pair of points was considered.
    """

    indices: np.ndarray
    distances: np.ndarray
    exact: bool


@serial_blas()
def nearest_neighbors(
    points: np.ndarray, k: int, *, exact: bool | None = None, seed: int = 0
) -> Neighbors:
    """Find the `k` nearest other points of each point. Ties go to the lower index.

    Parameters
    ----------
    points
        Points x dimensions, finite.
    k
        At least 1, and less than the number of points.
    exact
        By default the search is exact up to 10,000 points. An approximate search is tuned on
        these points to find 97.5% of the true neighbours, and turns exact if that is as fast.
    seed
        Seeds the approximate search.

    Examples
    --------
    >>> nearest_neighbors(np.array([[0.0], [1.0], [3.0]]), 1).indices.ravel().tolist()
    [1, 0, 1]
    """
    if not 0 < k < len(points):
        raise ValueError(f"Cannot find {k} neighbours among {len(points)} points.")
    announce(_ACTIVITY)
    standard, exponent = standardise(points)
    everyone = Points.of(standard)
    if exact is None:
        exact = len(points) <= _EXACT_UP_TO
    matches = None if exact else _search_nearby_parts(everyone, k, np.random.default_rng(seed))
    if matches is None:
        exact, matches = True, _search_all(everyone, everyone, k)
    squared = (matches >> 32).astype(np.int32).view(np.float32)
    distances = np.ldexp(np.sqrt(squared), exponent)
    return Neighbors((matches & INDEX_BITS).astype(np.int32), distances, exact)


class Search:
    """Exact neighbours of some points among some others, for callers that thread it themselves."""

    def __init__(self, points: np.ndarray, candidates: np.ndarray) -> None:
        self._points = Points.of(standardise(points)[0])
        self._candidates = self._points[candidates]

    def nearest(self, rows: slice, k: int) -> np.ndarray:
        """The positions of the `k` nearest candidates of each of these points, but itself."""
        return _search_all(self._points[rows], self._candidates, k) & INDEX_BITS


def standardise(points: np.ndarray) -> tuple[np.ndarray, int]:
    """Centre the points and divide them by 2^exponent, to suit float32. Also returns exponent."""
    # Subtracting values from the data and scaling by a power of two keeps ties on a grid exact.
    sample = points[:: max(1, len(points) // 1000)]
    centre = np.quantile(sample, 0.5, axis=0, method="lower")
    centred = np.subtract(points, centre, dtype=np.result_type(points, np.float32))
    exponent = int(np.frexp(max(centred.max(), -centred.min()))[1]) - _LARGEST_EXPONENT
    np.ldexp(centred, -exponent, out=centred)
    return np.ascontiguousarray(centred, dtype=np.float32), exponent


def _search_all(queries: Points, candidates: Points, k: int) -> np.ndarray:
    """The sorted matches of each query among all candidates."""
    candidate_blocks = candidates.blocks(_CANDIDATE_BLOCK)

    def search(block: Points) -> np.ndarray:
        best = np.full((len(block), k), NO_MATCH)
        rows = np.arange(len(block))
        for candidate_block in candidate_blocks:
            compare(block, candidate_block, best, rows)
        return best[:, ::-1]

    blocks = queries.blocks(_QUERY_BLOCK)
    return np.concatenate(list(tracked(ordered_map(search, blocks), _ACTIVITY, len(blocks))))


def _search_nearby_parts(points: Points, k: int, rng: np.random.Generator) -> np.ndarray | None:
    """The sorted matches of each point in the parts nearest it, or None if too many are needed."""
    centres = _kmeans(points.coordinates, round(len(points) ** 0.5), rng)
    part_of = _nearest_centre(points.coordinates, centres)
    probes = _probes_needed(points, k, centres, part_of, rng)
    if probes > _MAX_PROBED_SHARE * len(centres):
        return None
    by_part = np.argsort(part_of, kind="stable")
    ends = np.cumsum(np.bincount(part_of, minlength=len(centres)))
    parts = [points[rows].blocks(_CANDIDATE_BLOCK) for rows in np.split(by_part, ends[:-1])]
    matches = np.empty((len(points), k), np.int64)

    def search(piece: slice) -> None:
        queries = points[by_part[piece]]
        best = np.full((len(queries), k), NO_MATCH)
        remoteness = _remoteness(queries.coordinates, centres)
        nearby = remoteness <= np.partition(remoteness, probes - 1)[:, [probes - 1]]
        own = part_of[queries.ids, None] == np.arange(len(centres))
        # A point's own part goes first: its close matches rule out most later candidates.
        for wanted in (own, nearby & ~own):
            for part, wanted_by in zip(parts, np.ascontiguousarray(wanted.T), strict=True):
                rows = np.flatnonzero(wanted_by)
                for block in part:
                    compare(queries[rows], block, best, rows)
        matches[queries.ids] = best[:, ::-1]

    work = pieces(len(points), _PROBING_BLOCK)
    for _ in tracked(ordered_map(search, work), _ACTIVITY, len(work)):
        pass
    unfilled = np.flatnonzero(matches[:, -1] == NO_MATCH)
    if len(unfilled):
        matches[unfilled] = _search_all(points[unfilled], points, k)
    return matches


def _probes_needed(
    points: Points, k: int, centres: np.ndarray, part_of: np.ndarray, rng: np.random.Generator
) -> int:
    """How many of its nearest parts a point must search, judged by a sample's true neighbours."""
    sample = points[rng.permutation(len(points))[:_CALIBRATION_QUERIES]]
    true_parts = part_of[_search_all(sample, points, k) & INDEX_BITS]
    part_ranks = _remoteness(sample.coordinates, centres).argsort(kind="stable").argsort()
    ranks_needed = np.take_along_axis(part_ranks, true_parts, axis=1)
    return int(np.quantile(ranks_needed, _TARGET_RECALL, method="higher")) + 1


def _kmeans(coordinates: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rough centres from a sample. Their quality affects the search's speed, not its recall."""
    sample = coordinates[rng.permutation(len(coordinates))[: count * _TRAINING_POINTS_PER_PART]]
    centres = sample[:count]
    for _ in range(_KMEANS_ROUNDS):
        nearest = _nearest_centre(sample, centres)
        sizes = np.bincount(nearest)
        sums = np.column_stack([np.bincount(nearest, column) for column in sample.T])
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    return centres


def _nearest_centre(coordinates: np.ndarray, centres: np.ndarray) -> np.ndarray:
    def nearest(rows: slice) -> np.ndarray:
        return _remoteness(coordinates[rows], centres).argmin(axis=1)

    return np.concatenate(list(ordered_map(nearest, pieces(len(coordinates), 1024))))


def _remoteness(coordinates: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Points x centres, rising along each row as the distance does."""
    products = coordinates @ centres.T
    return np.subtract((centres**2).sum(axis=1) / 2, products, out=products)
