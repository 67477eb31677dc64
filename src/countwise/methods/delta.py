"""Delta-method transformations: a curve through zero, applied to counts over size factors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from countwise.core import elementwise
from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.fractions import require_whole
from countwise.core.options import positive
from countwise.core.sparse_low_rank import SparsePlusLowRank
from countwise.errors import InputError
from countwise.methods.model import Cells, Transformation
from countwise.models.gamma_poisson import (
    Overdispersion,
    estimate_overdispersion,
    given_overdispersion,
)
from countwise.models.gene_statistics import gene_statistics

_LEAST_FOR_LOG = 0.001
# Below the first, transformGamPoi takes acosh's Poisson limit; the second attains it in float32.
_POISSON_BELOW, _AS_GOOD_AS_ZERO = 1.5e-8, 1e-20


class Curve(SparsePlusLowRank):
    """`cell_weight * gene_weight * curve(stretch * y / size_factor)`, with `stretch` per gene."""

    keeps_zeros = True

    def __init__(
        self,
        counts: Counts,
        size_factors: np.ndarray,
        curve: Callable[[np.ndarray], None] | None,
        *,
        stretch: np.ndarray | None = None,
        gene_weight: np.ndarray | None = None,
        cell_weight: np.ndarray | None = None,
    ) -> None:
        super().__init__(counts)
        self._size_factors, self._curve, self._stretch = size_factors, curve, stretch
        self._gene_weight, self._cell_weight = gene_weight, cell_weight

    def sparse_term(self, block: Block) -> tuple[Block, np.ndarray]:
        values = elementwise.scaled_counts(
            block, self.counts.unit / self._size_factors[block.cells]
        )
        elementwise.scale(block, values, None, self._stretch)
        if self._curve is not None:
            self._curve(values)
        cell_weight = None if self._cell_weight is None else self._cell_weight[block.cells]
        elementwise.scale(block, values, cell_weight, self._gene_weight)
        return block, values

    def values(self, block: Block) -> sparse.csr_matrix:
        return block.to_csr(self.sparse_term(block)[1])


class _KeepsZeros(Transformation):
    keeps_zeros = takes_fractions = True

    @classmethod
    def fit(cls, counts: Counts, cells: Cells) -> Self:
        return cls()


@dataclass(frozen=True)
class RawCounts(_KeepsZeros):
    """`y`."""

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        return Curve(counts.select(genes=genes), np.ones(counts.n_cells), None)


@dataclass(frozen=True)
class ScaledCounts(_KeepsZeros):
    """`y / s`."""

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        return Curve(counts.select(genes=genes), cells.size_factors, None)


@dataclass(frozen=True)
class Log1p(_KeepsZeros):
    """`log(1 + y / s)`."""

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        return Curve(counts.select(genes=genes), cells.size_factors, elementwise.log1p)


@dataclass(frozen=True)
class SizeNormedLog1p(_KeepsZeros):
    """`log(1 + y / s)`, with every cell then scaled to the same sum (Booeshaghi et al. 2022)."""

    gene_means: np.ndarray

    @classmethod
    def fit(cls, counts: Counts, cells: Cells) -> Self:
        return cls(Curve(counts, cells.size_factors, elementwise.log1p).moments.mean)

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        logs = Curve(counts, cells.size_factors, elementwise.log1p)

        def cell_sums(block: Block) -> np.ndarray:
            return np.add.reduceat(logs.sparse_term(block)[1], block.indptr[:-1], dtype=np.float64)

        weight = self.gene_means[cells.measured].sum() / counts.stack(cell_sums, "Adding up logs")
        chosen = counts.select(genes=genes)
        return Curve(chosen, cells.size_factors, elementwise.log1p, cell_weight=weight)


@dataclass(frozen=True)
class _Overdispersed(_KeepsZeros):
    overdispersion: np.ndarray

    takes_batch = True

    def gene_columns(self) -> dict[str, np.ndarray]:
        return {"overdispersion": self.overdispersion}

    @staticmethod
    def _resolve(counts: Counts, cells: Cells, choice: Overdispersion) -> np.ndarray:
        if (given := given_overdispersion(choice, counts.n_genes)) is None:
            require_whole(counts, "Estimating an overdispersion")
            statistics = gene_statistics(counts, cells.size_factors, cells.batch)
            return estimate_overdispersion(statistics, str(choice)).overdispersion
        if cells.batch.any():
            raise InputError("batch only affects an estimated overdispersion, and one was given.")
        return given


@dataclass(frozen=True)
class Acosh(_Overdispersed):
    """`acosh(2 a y / s + 1) / sqrt(a)`, which is `2 sqrt(y / s)` at `a = 0`."""

    @classmethod
    def fit(
        cls, counts: Counts, cells: Cells, *, overdispersion: Overdispersion = "genewise"
    ) -> Self:
        return cls(cls._resolve(counts, cells, overdispersion))

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        a = self.overdispersion[genes]
        a = np.where(a < _POISSON_BELOW, _AS_GOOD_AS_ZERO, a)
        chosen = counts.select(genes=genes)
        return Curve(
            chosen, cells.size_factors, elementwise.acosh2p1, stretch=a, gene_weight=a**-0.5
        )


@dataclass(frozen=True)
class ShiftedLog(_Overdispersed):
    """`log(1 + 4 a y / s) / sqrt(a)`: the log with a pseudo-count of `1 / (4 a)`."""

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        overdispersion: Overdispersion = "genewise",
        pseudo_count: float | None = None,
    ) -> Self:
        if pseudo_count is None:
            return cls(cls._resolve(counts, cells, overdispersion).clip(_LEAST_FOR_LOG))
        if not (isinstance(overdispersion, str) and overdispersion == "genewise"):
            raise InputError("Give overdispersion or pseudo_count: they are the same parameter.")
        return cls(cls._resolve(counts, cells, 1 / (4 * positive("pseudo_count", pseudo_count))))

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Curve:
        a = self.overdispersion[genes]
        chosen = counts.select(genes=genes)
        return Curve(
            chosen, cells.size_factors, elementwise.log1p, stretch=4 * a, gene_weight=a**-0.5
        )
