"""The shifted logarithm, less what depth alone would make of it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from countwise.core import elementwise
from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.depth_grid import ChebyshevGrid
from countwise.core.jit import kernel
from countwise.methods.delta import Curve
from countwise.methods.model import Cells, Transformation

# Above this mean, a Taylor series is as exact as the sum.
_SUMMED_UP_TO = 2000.0
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class CentredLog1p(Transformation):
    """`log(1 + y / s)`, less its mean if `y` were Poisson with the gene's overall rate.

    That mean rises with depth, which is why the plain logarithm has a component that follows it.
    """

    rate: np.ndarray

    takes_fractions = True

    @classmethod
    def fit(cls, counts: Counts, cells: Cells) -> Self:
        return cls(counts.unit * counts.margins.gene_totals / cells.size_factors.sum())

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        return _Centred(counts.select(genes=genes), cells.size_factors, self.rate[genes])


class _Centred(Curve):
    keeps_zeros = False

    def __init__(self, counts: Counts, size_factors: np.ndarray, rate: np.ndarray) -> None:
        super().__init__(counts, size_factors, elementwise.log1p)
        self._rates, self._rate_of = np.unique(rate, return_inverse=True)

    def values(self, block: Block) -> np.ndarray:
        of_zeros = self.basis(block).weights @ self.profile.T
        return super().values(block).toarray() + of_zeros.astype(np.float32)

    def basis(self, block: Block) -> Basis:
        return self._grid.basis(np.log(self._size_factors[block.cells]))

    @cached_property
    def profile(self) -> np.ndarray:
        return -self._expected(self._grid.nodes).T[self._rate_of]

    @cached_property
    def _grid(self) -> ChebyshevGrid:
        return ChebyshevGrid.fitted_to(self._expected, np.log(self._size_factors))

    def _expected(self, log_depth: np.ndarray) -> np.ndarray:
        expected = np.empty((len(log_depth), len(self._rates)))
        _expected_logs(np.exp(log_depth), self._rates, expected)
        return expected


@kernel
def _expected_logs(depths: np.ndarray, rates: np.ndarray, expected: np.ndarray) -> None:
    for node, depth in enumerate(depths):
        for gene, rate in enumerate(rates):
            mu = rate * depth
            if mu == 0 or mu > _SUMMED_UP_TO:
                expected[node, gene] = math.log1p(rate) - mu / (2 * (depth + mu) ** 2)
                continue
            count = max(1, int(mu - 8 * math.sqrt(mu)))
            chance, total = math.exp(count * math.log(mu) - mu - math.lgamma(count + 1.0)), 0.0
            while count <= mu or chance > _NEGLIGIBLE:
                total += chance * math.log1p(count / depth)
                count += 1
                chance *= mu / count
            expected[node, gene] = total
