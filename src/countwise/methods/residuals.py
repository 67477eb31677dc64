"""Residuals of a gamma-Poisson model in which each gene's mean is proportional to depth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countwise.core.counts import Counts
from countwise.core.options import one_of, positive
from countwise.errors import InputError
from countwise.methods.model import Cells, Transformation
from countwise.methods.quantile_matrix import QuantileMatrix
from countwise.methods.residual_matrix import Residual, ResidualMatrix
from countwise.models.gamma_poisson import (
    Overdispersion,
    estimate_overdispersion,
    given_overdispersion,
)
from countwise.models.gene_statistics import gene_statistics
from countwise.models.means import Means, fit_means

_DEFAULT_RIDGE = 2.0


@dataclass(frozen=True)
class GammaPoisson(Transformation):
    """The fitted distribution from which residuals are taken."""

    means: Means
    overdispersion: np.ndarray

    takes_batch = True

    def gene_columns(self) -> dict[str, np.ndarray]:
        modelled = np.asarray(self.means.rate.any(axis=1))
        return {"modelled": modelled, "overdispersion": self.overdispersion}


@dataclass(frozen=True)
class Residuals(GammaPoisson):
    """`(y - mu) / sqrt(mu + a mu^2)`, or the signed root of the deviance."""

    residual: Residual

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        overdispersion: Overdispersion = "genewise",
        residual: str = "pearson",
        clip: bool | float = False,
        free_slope: bool = False,
        ridge: float | None = None,
    ) -> Self:
        form = Residual(one_of("residual", residual, "pearson", "deviance"), _bound(clip, counts))
        return cls(*_fit_model(counts, cells, overdispersion, free_slope, ridge), form)

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> ResidualMatrix:
        means, a = self.means.of_genes(genes), self.overdispersion[genes]
        return ResidualMatrix(counts.select(genes=genes), cells, means, a, self.residual)


@dataclass(frozen=True)
class AnalyticResiduals(Residuals):
    """Pearson residuals about the Poisson means, which need no fitting (Lause et al. 2021)."""

    takes_fractions = True

    @classmethod
    def fit(  # type: ignore[override]
        cls,
        counts: Counts,
        cells: Cells,
        *,
        overdispersion: Overdispersion = 0.01,
        clip: bool | float = True,
    ) -> Self:
        if (a := given_overdispersion(overdispersion, counts.n_genes)) is None:
            raise InputError(
                "pearson_analytic estimates no overdispersion. Give a number (the paper's "
                "'gene-wise' results used 0.01, the default), or use pearson_clip."
            )
        form = Residual(clip=_bound(clip, counts))
        members = [cells.batch == code for code in range(cells.batch.max() + 1)]
        rates = [
            counts.select(cells=chosen).margins.gene_totals / cells.size_factors[chosen].sum()
            for chosen in members
        ]
        return cls(Means(counts.unit * np.column_stack(rates)), a, form)


@dataclass(frozen=True)
class QuantileResiduals(GammaPoisson):
    """Each count's place in its fitted distribution, as a standard normal value."""

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        overdispersion: Overdispersion = "genewise",
        free_slope: bool = False,
        ridge: float | None = None,
    ) -> Self:
        return cls(*_fit_model(counts, cells, overdispersion, free_slope, ridge))

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> QuantileMatrix:
        means, a = self.means.of_genes(genes), self.overdispersion[genes]
        return QuantileMatrix(counts, cells, genes, means, a)


def _fit_model(
    counts: Counts, cells: Cells, choice: Overdispersion, free_slope: bool, ridge: float | None
) -> tuple[Means, np.ndarray]:
    if one_of("free_slope", free_slope, True, False):
        ridge = _DEFAULT_RIDGE if ridge is None else positive("ridge", ridge)
    elif ridge is not None:
        raise InputError("ridge holds a free slope near 1, so it needs free_slope=True.")
    a = given_overdispersion(choice, counts.n_genes)
    statistics = gene_statistics(counts, cells.size_factors, cells.batch)
    if a is None:
        a = estimate_overdispersion(statistics, str(choice), ridge).overdispersion
    return fit_means(statistics, a, ridge), a


def _bound(clip: bool | float, counts: Counts) -> float:
    if isinstance(clip, bool):
        return float(np.sqrt(counts.n_cells)) if clip else np.inf
    return positive("clip", clip)
