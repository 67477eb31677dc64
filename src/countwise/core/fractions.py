"""Estimates of counts, as alevin, kallisto and SoupX give them: nearly but not quite whole."""

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Cells, Counts
from countwise.core.in_memory import CountsInMemory
from countwise.core.jit import kernel
from countwise.core.random import random_bits, random_uniform
from countwise.errors import InputError


def fixed_point(matrix: sparse.csr_matrix, largest: float) -> Counts:
    """A tidy matrix's values as whole multiples of the finest `unit` that 32 bits allow."""
    unit = 2.0 ** min(int(np.frexp(largest)[1]) - 31, -1)
    multiples = np.rint(matrix.data.astype(np.float64) / unit).clip(1, 2**32 - 1).astype(np.uint32)
    arrays = multiples, matrix.indices, matrix.indptr
    counts = CountsInMemory(sparse.csr_matrix(arrays, matrix.shape), 2**32 - 1)
    counts.unit = unit
    return counts


def require_whole(counts: Counts, what: str) -> None:
    if counts.unit != 1:
        raise InputError(
            f"{what} needs whole counts, and these are fractional. Round them at random with "
            "--round or cw.round_counts."
        )


class Rounded(Counts):
    """Each value rounded up with a chance equal to its fraction, so that its mean is unchanged.

    The draws are systematic along a cell, whose total therefore moves by less than 1.
    """

    def __init__(self, exact: Counts, seed: int) -> None:
        self._source, self._seed = exact, seed
        self.n_cells, self.n_genes = exact.shape
        self.on_disk = exact.on_disk

    def read(self, cells: Cells) -> Block:
        block = self._source.read(cells)
        positions = np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
        whole = np.empty_like(block.data)
        per_count = round(1 / self._source.unit)
        _round(block.indptr, block.data, per_count, positions.astype(np.int64), self._seed, whole)
        return block.with_counts(whole)


@kernel
def _round(
    indptr: np.ndarray,
    data: np.ndarray,
    per_count: int,
    positions: np.ndarray,
    seed: int,
    whole: np.ndarray,
) -> None:
    key = random_bits(seed, 2)
    for row in range(len(positions)):
        carried = int(random_uniform(key, positions[row]) * per_count)
        for entry in range(indptr[row], indptr[row + 1]):
            whole[entry], carried = divmod(carried + data[entry], per_count)
