"""Offering a block of candidates to a block of points, each of which keeps its nearest so far.

A matrix product in float32 gives a lower bound on the distances between the two blocks. Only the
few pairs that the bound cannot rule out are measured directly, so the rounding of the product never
decides anything.
"""

import math
from dataclasses import dataclass

import numpy as np

from countwise.core.instructions import bits_set, lowest_bit
from countwise.core.jit import fast_kernel, inline
from countwise.core.lanes import (
    LANES,
    add_multiple,
    at_least,
    greater,
    load_from,
    load_row,
    store_row,
)
from countwise.core.parallel import pieces

NO_MATCH = 0x7F800000 << 32
"""A match packs the bits of a float32 squared distance above an index, so that matches sort by
distance and then by index. This one is infinitely far away."""
INDEX_BITS = 0xFFFFFFFF

# The products of two blocks take 1 MB, and so are still in cache when they are read.
_PRODUCTS = 2**18
_TINY = np.finfo(np.float32).tiny
_GROUPS_PER_MATCH = 2.5


@dataclass(frozen=True)
class Points:
    """Some of the points, with what a search needs to know of each."""

    coordinates: np.ndarray
    half_norms: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, coordinates: np.ndarray) -> "Points":
        # Shrunk, so that bounds never exceed distances.
        shrink = 1 - _rounding(coordinates)
        half_norms = np.einsum("ij,ij->i", coordinates, coordinates) * np.float32(shrink / 2)
        return cls(coordinates, half_norms, np.arange(len(coordinates)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "Points":
        return Points(self.coordinates[rows], self.half_norms[rows], self.ids[rows])

    def blocks(self, size: int) -> list["Points"]:
        return [self[rows] for rows in pieces(len(self), size)]


def _rounding(coordinates: np.ndarray) -> float:
    """The most that a product and a direct measurement disagree, as a share of the half norms."""
    return float(2 * (coordinates.shape[1] + 4) * np.finfo(np.float32).eps)


def compare(queries: Points, candidates: Points, best: np.ndarray, rows: np.ndarray) -> None:
    """Offer every candidate to every query, whose matches so far are `best[rows]`, worst first."""
    count, most = len(candidates), min(_PRODUCTS // len(candidates), len(queries))
    # Lanes past the last candidate are infinitely far away, whichever products they are given.
    half_norms = np.full(count + LANES, np.inf, np.float32)
    half_norms[:count] = candidates.half_norms
    products = np.empty(most * count + LANES, np.float32)
    offered = candidates.coordinates, half_norms, candidates.ids
    growth = np.float32(1 + 3 * _rounding(queries.coordinates))
    groups = np.empty((math.ceil(_GROUPS_PER_MATCH * best.shape[1] / LANES), LANES), np.float32)
    for some in pieces(len(queries), max(most, 1)):
        asking = queries.coordinates[some], queries.half_norms[some], queries.ids[some]
        out = products[: len(asking[0]) * count].reshape(-1, count)
        np.matmul(asking[0], offered[0].T, out=out)
        _keep_nearest(products, *asking, *offered, best, rows[some], growth, groups)


@fast_kernel
def _keep_nearest(
    products: np.ndarray,
    queries: np.ndarray,
    query_half_norms: np.ndarray,
    query_ids: np.ndarray,
    candidates: np.ndarray,
    half_norms: np.ndarray,
    ids: np.ndarray,
    best: np.ndarray,
    rows: np.ndarray,
    growth: np.float32,
    groups: np.ndarray,
) -> None:
    """A candidate's closeness is its product with the query, less its own half norm."""
    count = len(ids)
    for query in range(len(queries)):
        own, matches, half_norm = (
            products[query * count :],
            best[rows[query]],
            query_half_norms[query],
        )
        if matches[-1] == NO_MATCH and count >= groups.size:
            # Starting from a near limit spares most of the matches that would only be replaced.
            closeness = _assured_closeness(own, half_norms, count, growth, groups, len(matches))
            matches[:] = match_of(
                np.float32(2) * (growth * half_norm - closeness) + _TINY, INDEX_BITS
            )
        needed = half_norm - _half_squared_distance(matches[0])
        for start in range(0, count, LANES):
            lanes = add_multiple(
                load_from(own, start), np.float32(-1), load_from(half_norms, start)
            )
            hopeful = at_least(lanes, needed)
            while hopeful:
                candidate = start + lowest_bit(hopeful)
                if candidate >= count:
                    break
                hopeful &= hopeful - 1
                # Among many copies of one point, an index alone is enough to lose.
                if ids[candidate] == query_ids[query] or ids[candidate] > matches[0]:
                    continue
                squared = np.float32(0)
                for dimension in range(queries.shape[1]):
                    gap = queries[query, dimension] - candidates[candidate, dimension]
                    squared += gap * gap
                replace_worst(matches, match_of(squared, ids[candidate]))
            needed = half_norm - _half_squared_distance(matches[0])


@inline
def _assured_closeness(
    products: np.ndarray,
    half_norms: np.ndarray,
    count: int,
    growth: np.float32,
    groups: np.ndarray,
    k: int,
) -> np.float32:
    """What more than `k` candidates reach despite rounding, each the closest of its own group."""
    groups[:] = -np.inf
    for row in range(len(groups)):
        closest = load_row(groups, row)
        for start in range(row * LANES, count, groups.size):
            lanes = add_multiple(load_from(products, start), -growth, load_from(half_norms, start))
            closest = greater(lanes, closest)
        store_row(groups, row, closest)
    return reached_by(groups, k + 1)


@inline
def reached_by(groups: np.ndarray, number: int) -> np.float32:
    """The highest value that `number` entries of a panel reach, or minus infinity."""
    assured = np.float32(-np.inf)
    for value in groups.ravel():
        as_high = np.uint64(0)
        for row in range(len(groups)):
            as_high += bits_set(at_least(load_row(groups, row), value))
        assured = max(assured, value if as_high >= np.uint64(number) else assured)
    return assured


@inline
def _half_squared_distance(match: int) -> np.float32:
    return np.int32(match >> 32).view(np.float32) * np.float32(0.5)


@inline
def match_of(squared: np.float32, index: int) -> np.int64:
    return np.int64(np.float32(squared).view(np.int32)) << 32 | index


@inline
def replace_worst(matches: np.ndarray, match: np.int64) -> None:
    """If `match` is better. Up to some hundreds, a sorted row beats a heap: it needs no branch."""
    for place in range(len(matches) - 1):
        matches[place] = max(matches[place + 1], min(matches[place], match))
    matches[-1] = min(matches[-1], match)
