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
    n_classes, n_genes = int(codes.max()) + 1, counts.n_genes
    shape = (n_classes * n_genes, 2**_VALUE_BITS)

    def tally(block: Block) -> tuple:
        small = np.zeros((n_classes, SMALL, n_genes), np.int32)
        large, own = np.empty(len(block.data), np.int64), codes[block.cells]
        n_large = _tally(*block.arrays, own, np.argsort(own, kind="stable"), small, large)
        keys, cells = np.unique(large[:n_large], return_counts=True)
        return small, sparse.csr_array((cells, np.divmod(keys, 2**_VALUE_BITS)), shape)

    small, large = counts.sum(tally, "Tallying counts")
    small = small.transpose(0, 2, 1).reshape(-1, SMALL)
    rows, values = np.nonzero(small)
    histogram = large + sparse.csr_array((small[rows, values], (rows, values)), shape)
    histogram.sort_indices()
    return histogram


@kernel
def _tally(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    classes: np.ndarray,
    by_class: np.ndarray,
    small: np.ndarray,
    large: np.ndarray,
) -> int:
    """Cells are taken class by class, so that one class's table stays in cache."""
    n_large = 0
    for cell in by_class:
        table, first_row = small[classes[cell]], classes[cell] * small.shape[2]
        for entry in range(indptr[cell], indptr[cell + 1]):
            if data[entry] < SMALL:
                table[data[entry], indices[entry]] += 1
            else:
                large[n_large] = ((first_row + indices[entry]) << _VALUE_BITS) + data[entry]
                n_large += 1
    return n_large
