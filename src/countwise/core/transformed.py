"""A transformed cells x genes matrix that is never held: its blocks are made when needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import PIECE_CELLS, Counts
from countwise.core.held import Held

_ENTRIES_PER_DENSE_BLOCK = 2**20

# Values carry single-precision rounding, so a spread below this share of their size is noise.
_CONSTANT = 1e-6


def dense_rows(n_genes: int) -> int:
    """How many cells to take at a time where blocks are dense."""
    return max(1, _ENTRIES_PER_DENSE_BLOCK // max(n_genes, 1))


class Moments(NamedTuple):
    """Each gene's mean and variance (over `n - 1`). A constant gene has a variance of exactly 0."""

    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def from_sums(
        cls, n_cells: int, total: np.ndarray, squares: np.ndarray, magnitude: np.ndarray
    ) -> "Moments":
        """From double-precision sums; `magnitude` is the sum of squares of what was rounded.

        Subtracting the squared mean cancels digits, but only those that `_CONSTANT` gives up.
        """
        mean = total / n_cells
        spread = squares - total * mean
        spread[spread <= _CONSTANT**2 * magnitude] = 0
        return cls(mean, spread / max(n_cells - 1, 1))

    def of_genes(self, genes: np.ndarray) -> "Moments":
        return Moments(self.mean[genes], self.variance[genes])


class Transformed(ABC):
    """What PCA, gene selection and the writers need of transformed values."""

    keeps_zeros = False

    def __init__(self, counts: Counts) -> None:
        self.counts = counts

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape

    @property
    def dense_rows(self) -> int:
        return dense_rows(self.counts.n_genes)

    @abstractmethod
    def values(self, block: Block) -> np.ndarray | sparse.csr_matrix:
        """A block's `float32` values: CSR if `keeps_zeros`, else dense."""

    @abstractmethod
    def _measure(self) -> Moments: ...

    @abstractmethod
    def project(self, vectors: np.ndarray) -> np.ndarray:
        """`A @ vectors` for the centred matrix `A` and at most `LANES` vectors, in one pass."""

    @abstractmethod
    def gram_product(self, vectors: np.ndarray) -> np.ndarray:
        """`A.T @ A @ vectors`, likewise."""

    def held(self) -> Held | None:
        """The centred matrix in memory, if it is small and has a sparse form."""
        return None

    @cached_property
    def moments(self) -> Moments:
        """Gene means and variances, from one pass that is made once."""
        return self._measure()

    def over(self, counts: Counts) -> "Transformed":
        """The same matrix, with its passes made over another form of the same counts."""
        twin = copy(self)
        twin.counts = counts
        return twin

    def uncentred(self) -> "Transformed":
        """For products in which a shift of all cells does not matter. It spares a pass."""
        twin = copy(self)
        twin.moments = Moments(*np.zeros((2, self.shape[1])))
        return twin

    def variance_within(self, groups: np.ndarray) -> np.ndarray:
        """Each gene's variance about its groups' own means, pooled over the groups."""
        sizes, (mean, variance) = np.bincount(groups)[:, None], self.moments
        between = (sizes * (self._group_sums(groups) / sizes.clip(1) - mean) ** 2).sum(axis=0)
        return (variance - between / max(len(groups) - 1, 1)).clip(0)

    def _group_sums(self, groups: np.ndarray) -> np.ndarray:
        sums, start = np.zeros((groups.max() + 1, self.shape[1])), 0
        for values in self.blocks():
            present, local = np.unique(groups[start : start + values.shape[0]], return_inverse=True)
            sums[present] += (local == np.arange(len(present))[:, None]).astype(np.float32) @ values
            start += values.shape[0]
        return sums

    def blocks(self) -> Iterator[np.ndarray | sparse.csr_matrix]:
        """The values of every cell, a block at a time."""
        max_cells = PIECE_CELLS if self.keeps_zeros else self.dense_rows
        return self.counts.map(self.values, "Transforming", max_cells=max_cells)


class Standardised(Transformed):
    """Another matrix with each gene shifted by `mean` and then multiplied by `factor`."""

    def __init__(self, inner: Transformed, mean: np.ndarray, factor: np.ndarray) -> None:
        super().__init__(inner.counts)
        self._inner, self._mean, self._factor = inner, mean, factor

    def values(self, block: Block) -> np.ndarray:
        values = self._inner.values(block)
        dense = values if isinstance(values, np.ndarray) else values.toarray()
        return ((dense - self._mean) * self._factor).astype(np.float32)

    def over(self, counts: Counts) -> Transformed:
        return Standardised(self._inner.over(counts), self._mean, self._factor)

    def uncentred(self) -> Transformed:
        return Standardised(self._inner.uncentred(), self._mean, self._factor)

    def _measure(self) -> Moments:
        mean, variance = self._inner.moments
        return Moments((mean - self._mean) * self._factor, variance * self._factor**2)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return self._inner.project(self._factor[:, None] * vectors)

    def gram_product(self, vectors: np.ndarray) -> np.ndarray:
        return self._factor[:, None] * self._inner.gram_product(self._factor[:, None] * vectors)
