"""Offering a block of candidates to a block of points, each of which keeps its nearest so far.

A matrix product in float32 gives a lower bound on the distances between the two blocks. Only the
few pairs that the bound cannot rule out are measured directly, so the rounding of the product never
decides anything.
"""

from dataclasses import dataclass

import numpy as np

from countwise.core.instructions import lowest_bit
from countwise.core.jit import fast_kernel, inline
from countwise.core.parallel import pieces

NO_MATCH = 0x7F800000 << 32
"""A match packs the bits of a float32 squared distance above an index, so that matches sort by
distance and then by index. This one is infinitely far away."""
INDEX_BITS = 0xFFFFFFFF

# The products of two blocks take 512 kB, and so are still in cache when they are read.
_PRODUCTS = 2**17
_RUN = 32


@dataclass(frozen=True)
class Points:
    """Some of the points, with what a search needs to know of each."""

    coordinates: np.ndarray
    half_norms: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, coordinates: np.ndarray) -> "Points":
        # Shrunk by the worst rounding of a dot product, so that bounds never exceed distances.
        shrink = 1 - 2 * (coordinates.shape[1] + 4) * np.finfo(np.float32).eps
        half_norms = np.einsum("ij,ij->i", coordinates, coordinates) * np.float32(shrink / 2)
        return cls(coordinates, half_norms, np.arange(len(coordinates)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "Points":
        return Points(self.coordinates[rows], self.half_norms[rows], self.ids[rows])

    def blocks(self, size: int) -> list["Points"]:
        return [self[rows] for rows in pieces(len(self), size)]


def compare(queries: Points, candidates: Points, heaps: np.ndarray, rows: np.ndarray) -> None:
    """Offer every candidate to every query, whose best matches so far are in `heaps[rows]`."""
    offered = candidates.coordinates, candidates.half_norms, candidates.ids
    for some in pieces(len(queries), _PRODUCTS // len(candidates)):
        asking = queries.coordinates[some], queries.half_norms[some], queries.ids[some]
        _keep_nearest(asking[0] @ offered[0].T, *asking, *offered, heaps, rows[some])


@fast_kernel
def _keep_nearest(
    products: np.ndarray,
    queries: np.ndarray,
    query_half_norms: np.ndarray,
    query_ids: np.ndarray,
    candidates: np.ndarray,
    half_norms: np.ndarray,
    ids: np.ndarray,
    heaps: np.ndarray,
    rows: np.ndarray,
) -> None:
    count = len(ids)
    for query in range(len(queries)):
        row = rows[query]
        limit = _half_squared_distance(heaps[row, 0]) - query_half_norms[query]
        for start in range(0, count, _RUN):
            # Unsigned indices spare the test for negative ones, which would stop vectorising.
            hopeful = 0
            if start + _RUN <= count:
                for offset in range(_RUN):
                    at = np.uint64(start + offset)
                    hopeful |= (half_norms[at] - products[query, at] <= limit) << offset
            else:
                for offset in range(count - start):
                    at = np.uint64(start + offset)
                    hopeful |= (half_norms[at] - products[query, at] <= limit) << offset
            while hopeful:
                candidate = start + lowest_bit(hopeful)
                hopeful &= hopeful - 1
                # Among many copies of one point, an index alone is enough to lose.
                if ids[candidate] == query_ids[query] or ids[candidate] > heaps[row, 0]:
                    continue
                squared = np.float32(0)
                for dimension in range(queries.shape[1]):
                    gap = queries[query, dimension] - candidates[candidate, dimension]
                    squared += gap * gap
                match = np.int64(np.float32(squared).view(np.int32)) << 32 | ids[candidate]
                if match < heaps[row, 0]:
                    _replace_worst(heaps, row, match)
                    limit = _half_squared_distance(heaps[row, 0]) - query_half_norms[query]


@inline
def _half_squared_distance(match: int) -> np.float32:
    return np.int32(match >> 32).view(np.float32) * np.float32(0.5)


@inline
def _replace_worst(heaps: np.ndarray, row: int, match: np.int64) -> None:
    """Put `match` in place of the root of a max-heap, and sift it down."""
    size = heaps.shape[1]
    parent, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += heaps[row, child + 1] > heaps[row, child]
        if heaps[row, child] <= match:
            break
        heaps[row, parent] = heaps[row, child]
        parent, child = child, 2 * child + 1
    heaps[row, parent] = match
