"""Summaries of each cell's or gene's counts that need no normalising (Church et al. 2022)."""

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.histogram import count_histogram

SCORES = (
    *("max_count", "sum_counts", "n_above_0", "n_above_1", "n_above_10"),
    *("n_distinct", "count_index"),
)


def gene_scores(counts: Counts) -> np.ndarray:
    """Genes x `SCORES`."""
    return _scores(count_histogram(counts))


def cell_scores(counts: Counts) -> np.ndarray:
    """Cells x `SCORES`."""

    def score(block: Block) -> np.ndarray:
        arrays = np.ones(len(block.data), np.int64), block.data.astype(np.int64), block.indptr
        histogram = sparse.csr_array(arrays, (block.n_cells, 2**32))
        histogram.sum_duplicates()
        return _scores(histogram)

    return counts.stack(score, "Scoring cells")


def _scores(histogram: sparse.csr_array) -> np.ndarray:
    """From how often each non-zero count, in rising order, occurs in each row."""
    indptr, value, times = histogram.indptr, histogram.indices.astype(np.int64), histogram.data
    n_distinct = np.diff(indptr)
    filled = n_distinct > 0

    def per_row(reduction: np.ufunc, entries: np.ndarray) -> np.ndarray:
        result = np.zeros(len(filled), np.int64)
        result[filled] = reduction.reduceat(entries, indptr[:-1][filled])
        return result

    before = np.concatenate([[0], times.cumsum()])
    at_least = np.repeat(before[indptr[1:]], n_distinct) - before[:-1]
    return np.column_stack(
        [
            per_row(np.maximum, value),
            per_row(np.add, value * times),
            *(per_row(np.add, times * (value > level)) for level in (0, 1, 10)),
            n_distinct,
            per_row(np.maximum, np.minimum(value, at_least)),
        ]
    )
