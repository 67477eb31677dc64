"""The cells' side of a low-rank term, in which each cell has a few neighbouring columns."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.jit import fast_inline, fast_kernel
from countwise.core.lanes import LANES, new_panel


class Basis(NamedTuple):
    """A block's rows of the basis. Row `c` is `weights[c]`, placed from column `first[c]` on."""

    first: np.ndarray
    weights: np.ndarray

    def to_csr(self, rank: int) -> sparse.csr_array:
        n_cells, width = self.weights.shape
        columns = self.first[:, None] + np.arange(width)
        indptr = width * np.arange(n_cells + 1)
        return sparse.csr_array((self.weights.ravel(), columns.ravel(), indptr), (n_cells, rank))

    def centred_product(self, reduced: np.ndarray) -> np.ndarray:
        """A panel: the basis times `reduced`, less its last row, which is the mean's."""
        scores = new_panel(len(self.first))
        _centred_product(self.first, np.ascontiguousarray(self.weights), reduced, scores)
        return scores

    def add_transposed_product(self, scores: np.ndarray, sums: np.ndarray) -> None:
        """The way back from `centred_product`, added to `sums`."""
        _add_transposed_product(self.first, np.ascontiguousarray(self.weights), scores, sums)


@fast_kernel
def _centred_product(
    first: np.ndarray, weights: np.ndarray, reduced: np.ndarray, scores: np.ndarray
) -> None:
    total = np.empty(LANES)
    for row in range(len(first)):
        for lane in range(LANES):
            total[lane] = -reduced[-1, lane]
        for k, weight in enumerate(weights[row]):
            _add_multiple(total, weight, reduced[first[row] + k])
        for lane in range(LANES):
            scores[row, lane] = total[lane]


@fast_kernel
def _add_transposed_product(
    first: np.ndarray, weights: np.ndarray, scores: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(first)):
        for k, weight in enumerate(weights[row]):
            _add_multiple(sums[first[row] + k], weight, scores[row])
        _add_multiple(sums[-1], -1.0, scores[row])


@fast_inline
def _add_multiple(total: np.ndarray, factor: float, row: np.ndarray) -> None:
    # A length that is not known when compiling keeps the loop whole, so that it vectorises.
    for lane in range(len(total)):
        total[lane] += factor * row[lane]
