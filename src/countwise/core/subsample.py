"""Seeded subsampling of molecules without replacement."""

import math

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Cells, Counts
from countwise.core.instructions import bits_set
from countwise.core.jit import inline, kernel
from countwise.core.random import random_below, random_bits, random_uniform

# Marking molecules one by one beats a hypergeometric draw per count up to about this mean count.
_MARK_UP_TO = 24


class SubsampledCells(Counts):
    """A view in which cell `c` keeps `targets[c]` of its molecules, or all if it has no more.

    Each cell is an exact multivariate hypergeometric draw, fixed by the seed and its position.
    """

    def __init__(self, parent: Counts, targets: np.ndarray, seed: int) -> None:
        self._parent, self._targets, self._seed = parent, targets.astype(np.int64), seed
        self._positions = np.arange(parent.n_cells)
        self.n_cells, self.n_genes = parent.shape
        self.on_disk = parent.on_disk

    def read(self, cells: Cells) -> Block:
        block = self._parent.read(cells)
        return block.with_counts(
            subsample_rows(
                block.indptr, block.data, self._targets[cells], self._positions[cells], self._seed
            )
        )


def subsample_rows(
    indptr: np.ndarray, data: np.ndarray, targets: np.ndarray, streams: np.ndarray, seed: int
) -> np.ndarray:
    """The counts left when each compressed row is cut to its target, by its own random stream."""
    kept = data.copy()
    marks = np.empty((_MARK_UP_TO * int(np.diff(indptr).max(initial=0)) // 64 + 1, 2), np.uint64)
    _subsample(indptr, kept, targets, streams, seed, marks)
    return kept


@kernel
def _subsample(
    indptr: np.ndarray,
    data: np.ndarray,
    targets: np.ndarray,
    streams: np.ndarray,
    seed: int,
    marks: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        counts = data[indptr[row] : indptr[row + 1]]
        total = 0
        for entry in range(len(counts)):
            total += counts[entry]
        if total <= targets[row]:
            continue
        key = random_bits(random_bits(seed, 0), streams[row])
        if total <= _MARK_UP_TO * len(counts):
            _draw_by_marking(counts, total, targets[row], key, marks)
        else:
            _draw_by_count(counts, total, targets[row], key)


@inline
def _draw_by_marking(
    counts: np.ndarray, total: int, target: int, key: np.uint64, marks: np.ndarray
) -> None:
    """Mark the molecules to keep or to drop, whichever are fewer, by Floyd's algorithm.

    A row of `marks` has a bit for each of 64 molecules, and then the number marked before them.
    """
    marks_kept = 2 * target < total
    n_marked, n_words = target if marks_kept else total - target, total // 64 + 1
    for word in range(n_words):
        marks[word, 0] = 0
    for last in range(total - n_marked, total):
        molecule = np.uint64(random_below(key, last, last + 1))
        if marks[_word(molecule), 0] & _bit(molecule):
            molecule = np.uint64(last)
        marks[_word(molecule), 0] |= _bit(molecule)
    running = np.uint64(0)
    for word in range(n_words):
        marks[word, 1] = running
        running += bits_set(marks[word, 0])
    stop = before = np.uint64(0)
    for entry in range(len(counts)):
        count = np.uint64(counts[entry])
        stop += count
        bits, earlier = marks[_word(stop), 0], marks[_word(stop), 1]
        up_to = earlier + bits_set(bits & _bit(stop) - np.uint64(1))
        counts[entry] = up_to - before if marks_kept else count - (up_to - before)
        before = up_to


@inline
def _word(molecule: np.uint64) -> np.uint64:
    return molecule >> np.uint64(6)


@inline
def _bit(molecule: np.uint64) -> np.uint64:
    return np.uint64(1) << (molecule & np.uint64(63))


@inline
def _draw_by_count(counts: np.ndarray, total: int, target: int, key: np.uint64) -> None:
    for entry in range(len(counts)):
        count: int = np.int64(counts[entry])  # type: ignore[assignment]
        drawn = hypergeometric(count, total - count, target, random_uniform(key, entry))
        counts[entry] = drawn
        total -= count
        target -= drawn


@inline
def hypergeometric(good: int, bad: int, draws: int, uniform: float) -> int:
    """How many of `draws` molecules are good: inversion, outwards from the mode."""
    lowest, highest = max(0, draws - bad), min(good, draws)
    if lowest == highest:
        return lowest
    mode = min(max(int((draws + 1.0) * (good + 1.0) / (good + bad + 2.0)), lowest), highest)
    at_mode = math.exp(
        _log_choose(good, mode) + _log_choose(bad, draws - mode) - _log_choose(good + bad, draws)
    )
    uniform -= at_mode
    up, down, at_up, at_down = mode, mode, at_mode, at_mode
    drawn = mode
    # Rounding can leave the probabilities short of 1, so stop once both tails have vanished.
    while uniform > 0 and at_up + at_down > 1e-18:
        at_up *= float(good - up) * (draws - up) / ((up + 1.0) * (bad - draws + up + 1.0))
        up += 1
        uniform -= at_up
        if uniform <= 0:
            return up
        at_down *= float(down) * (bad - draws + down) / ((good - down + 1.0) * (draws - down + 1.0))
        down -= 1
        uniform -= at_down
        if uniform <= 0:
            drawn = down
    return drawn


@inline
def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1.0) - math.lgamma(k + 1.0) - math.lgamma(n - k + 1.0)
