"""A random key for each cell that follows from its counts, not from its place in the matrix."""

import numpy as np
import pandas as pd

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.jit import kernel
from countwise.core.random import random_bits


def cell_keys(counts: Counts, seed: int) -> np.ndarray:
    """Distinct `uint64` keys, from one pass.

    Draws made from them stay with a cell when cells are reordered or subset, and are independent
    between the cells of a fit and later ones. Cells with the same counts are told apart by order.
    """

    def checksums(block: Block) -> np.ndarray:
        sums = np.empty(block.n_cells, np.uint64)
        _checksums(*block.arrays, seed, sums)
        return sums

    keys = pd.Series(counts.stack(checksums, "Seeding cells"))
    repeat = keys.groupby(keys).cumcount().to_numpy(np.uint64)
    return keys.to_numpy() + repeat


@kernel
def _checksums(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, seed: int, sums: np.ndarray
) -> None:
    key = random_bits(seed, 0)
    for row in range(len(sums)):
        total = np.uint64(0)
        for entry in range(indptr[row], indptr[row + 1]):
            total += random_bits(key, (np.int64(indices[entry]) << 32) + data[entry])
        sums[row] = total
