"""How often each count occurs, per gene: all that rank tests and count likelihoods need."""

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.jit import kernel

SMALL = 8
"""Counts below this are tallied in a dense table; the few others are sorted."""

_VALUE_BITS = 32


def count_histogram(counts: Counts, classes: np.ndarray | None = None) -> sparse.csr_array:
    """Tally the non-zero counts of each gene, separately for each class of cells, in one pass.

    Entry `[class * n_genes + gene, y]` is the number of cells with count `y`. Indices are sorted.
    """
    codes = np.zeros(counts.n_cells, np.int64) if classes is None else classes.astype(np.int64)
    n_rows = (int(codes.max()) + 1) * counts.n_genes
    shape = (n_rows, 2**_VALUE_BITS)

    def tally(block: Block) -> tuple:
        small = np.zeros((n_rows, SMALL), np.int32)
        large = np.empty(len(block.data), np.int64)
        n_large = _tally(*block.arrays, codes[block.cells] * block.n_genes, small, large)
        keys, cells = np.unique(large[:n_large], return_counts=True)
        return small, sparse.csr_array((cells, np.divmod(keys, 2**_VALUE_BITS)), shape)

    small, large = counts.sum(tally, "Tallying counts")
    rows, values = np.nonzero(small)
    histogram = large + sparse.csr_array((small[rows, values], (rows, values)), shape)
    histogram.sort_indices()
    return histogram


@kernel
def _tally(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    first_row: np.ndarray,
    small: np.ndarray,
    large: np.ndarray,
) -> int:
    n_large = 0
    for cell in range(len(indptr) - 1):
        for entry in range(indptr[cell], indptr[cell + 1]):
            row = first_row[cell] + indices[entry]
            if data[entry] < SMALL:
                small[np.uint64(row), data[entry]] += 1
            else:
                large[n_large] = (row << _VALUE_BITS) + data[entry]
                n_large += 1
    return n_large
