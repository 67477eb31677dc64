"""Stratified rank-sum tests of each group against the other cells, from histograms of counts."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.groups import members
from countwise.core.histogram import SMALL, count_histogram
from countwise.core.jit import kernel

_STRATA_AT_ONCE = 16


class RankSums(NamedTuple):
    """Mann-Whitney statistics, groups x genes, summed over strata with van Elteren's weights.

    With one stratum, `excess` is `U - n1 n2 / 2`, `pairs` is `n1 n2`, and `variance` is the
    tie-corrected variance of `U`.
    """

    excess: np.ndarray
    variance: np.ndarray
    pairs: np.ndarray

    @property
    def auc(self) -> np.ndarray:
        """The chance that a cell of the group has the higher count, with ties counting half."""
        return 0.5 + self.excess / np.where(self.pairs > 0, self.pairs, 1)[:, None]

    @property
    def z(self) -> np.ndarray:
        """Signed standard scores, corrected for continuity."""
        return np.sign(self.excess) * self._standardised(np.maximum(np.abs(self.excess) - 0.5, 0))

    def p_two_sided(self) -> np.ndarray:
        return 2 * special.ndtr(-np.abs(self.z))

    def p_greater(self) -> np.ndarray:
        """One-sided, for higher counts in the group. A constant gene gets 1."""
        return np.where(self.variance > 0, special.ndtr(-self._standardised(self.excess - 0.5)), 1)

    def _standardised(self, difference: np.ndarray) -> np.ndarray:
        spread = np.sqrt(self.variance)
        return np.divide(difference, spread, out=np.zeros_like(spread), where=spread > 0)


def rank_sums(counts: Counts, groups: np.ndarray, strata: np.ndarray) -> RankSums:
    """Rank each gene's counts within strata, in two passes and without sorting any cells.

    Cells in no stratum (-1) are left out. Many strata are taken a few at a time.
    """
    n_groups = int(groups.max()) + 1
    ranked = np.flatnonzero(strata >= 0)
    shape = n_groups, counts.n_genes
    total = RankSums(np.zeros(shape), np.zeros(shape), np.zeros(n_groups))
    # Scaled so that the largest stratum, like a single one, has weight 1.
    full_weight = int(np.bincount(strata[ranked]).max(initial=0)) + 1
    for batch in members(strata[ranked] // _STRATA_AT_ONCE) if len(ranked) else []:
        cells = ranked[batch]
        own = strata[cells] % _STRATA_AT_ONCE
        part = _ranked(counts.select(cells=cells), groups[cells], n_groups, own, full_weight)
        total = RankSums(*(np.add(*pair) for pair in zip(total, part, strict=True)))
    return total


def _ranked(
    counts: Counts, groups: np.ndarray, n_groups: int, strata: np.ndarray, full_weight: int
) -> RankSums:
    n_strata = int(strata.max()) + 1
    tally = np.bincount(groups * n_strata + strata, minlength=n_groups * n_strata)
    inside = tally.reshape(n_groups, n_strata).astype(np.float64)
    size = inside.sum(axis=0)
    weight = full_weight / (size + 1)

    histogram = count_histogram(counts, strata)
    rows = np.repeat(np.arange(histogram.shape[0]), np.diff(histogram.indptr))
    zeros, gain, spread = _mid_ranks(histogram, rows, np.repeat(size, counts.n_genes))
    stratum, gene = np.divmod(rows, counts.n_genes)
    gain *= weight[stratum]
    small_gain, is_small = np.zeros((n_strata, SMALL, counts.n_genes)), histogram.indices < SMALL
    small_gain[stratum[is_small], histogram.indices[is_small], gene[is_small]] = gain[is_small]
    lookup = small_gain, histogram.indptr.astype(np.int64), histogram.indices.astype(np.int64), gain

    def add_ranks(block: Block) -> tuple:
        sums = np.zeros((n_groups, block.n_genes))
        own = groups[block.cells], strata[block.cells]
        _add_ranks(*block.arrays, *own, np.lexsort(own), *lookup, sums)
        return (sums,)

    (excess,) = counts.sum(add_ranks, "Ranking counts")
    # So far each cell has only its gain over a zero; a zero's rank lies this far below the mean.
    zero_deficit = (size[:, None] - zeros.reshape(n_strata, -1)) / 2
    excess -= np.einsum("ks,sg->kg", inside * weight, zero_deficit)
    pairs = inside * (size - inside)
    scale = pairs * weight**2 / np.maximum(size * (size - 1), 1)
    variance = np.einsum("ks,sg->kg", scale, spread.reshape(n_strata, -1))
    return RankSums(excess, variance, (pairs * weight).sum(axis=1))


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Adjust each row's p-values for the false discovery rate."""
    # scipy.stats has this too, but importing it takes longer than finding the markers.
    order = np.argsort(-p_values, axis=1)
    n_tests = p_values.shape[1]
    scaled = np.take_along_axis(p_values, order, 1) * n_tests / np.arange(n_tests, 0, -1)
    adjusted = np.empty_like(p_values)
    np.put_along_axis(adjusted, order, np.minimum.accumulate(scaled, axis=1), 1)
    return adjusted


def _mid_ranks(
    histogram: sparse.csr_array, rows: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's zeros, each entry's mid-rank less a zero's, and each row's sum of squared ranks.

    `rows` are those of the entries. The squares are about the mean rank, which is the tie
    correction without its cancellation.
    """
    tied = histogram.data.astype(np.float64)
    zeros = size - np.bincount(rows, tied, len(size))
    running = np.concatenate([[0], tied.cumsum()])
    lower = running[:-1] - running[histogram.indptr[rows]]
    gain = lower + (zeros[rows] + tied) / 2
    deficit = (size - zeros) / 2
    spread = zeros * deficit**2 + np.bincount(rows, tied * (gain - deficit[rows]) ** 2, len(size))
    return zeros, gain, spread


@kernel
def _add_ranks(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray,
    by_stratum: np.ndarray,
    small_gain: np.ndarray,
    row_starts: np.ndarray,
    values: np.ndarray,
    gain: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Cells are taken stratum by stratum, so that one stratum's table stays in cache."""
    for cell in by_stratum:
        group_sums, table = sums[groups[cell]], small_gain[strata[cell]]
        for entry in range(indptr[cell], indptr[cell + 1]):
            gene, count = indices[entry], data[entry]
            if count < SMALL:
                group_sums[gene] += table[count, gene]
                continue
            row = strata[cell] * len(group_sums) + gene
            # A row's values are distinct and start at 1 or above, which bounds the search.
            low, high = row_starts[row], min(row_starts[row + 1], row_starts[row] + count) - 1
            if values[high] == count:
                low = high
            while low < high:
                middle = (low + high) // 2
                if values[middle] < count:
                    low = middle + 1
                else:
                    high = middle
            group_sums[gene] += gain[low]
