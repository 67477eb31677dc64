"""What the factor models share: fitting to a sample of cells, and projecting any cells."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from countwise.core.counts import Counts
from countwise.core.memory import require_memory
from countwise.core.options import whole, within
from countwise.core.parallel import pieces, serial_blas
from countwise.errors import InputError, warn
from countwise.methods.model import Cells, Embedder, Embedding
from countwise.models.factors.curvature import Free
from countwise.models.factors.objective import (
    Form,
    Objective,
    Point,
    balanced,
    cell_columns,
)
from countwise.models.factors.solver import Solution, minimise
from countwise.models.factors.tiles import BYTES_PER_ENTRY
from countwise.models.sampling import fitting_sample

MAX_STEPS = 1000

Stop = tuple[float, int]
"""A tolerance and the most steps."""

_PROJECTED_AT_ONCE, _PROJECTION_TOLERANCE = 4096, 1e-7


@dataclass(frozen=True)
class FactorModel(Embedder):
    """`genes` has the columns of `models.factors.objective`, and `to_scores` acts on the cells'."""

    form: Form
    genes: np.ndarray
    modelled: np.ndarray
    spread: np.ndarray
    covariate_mean: np.ndarray
    covariate_scale: np.ndarray
    to_scores: np.ndarray
    loadings: np.ndarray

    coordinates = "factors"
    takes_covariates = fits_new_cells = True

    @staticmethod
    @abstractmethod
    def _solve(
        objective: Objective, counts: Counts, cells: Cells, choice: str | float, stop: Stop
    ) -> Solution:
        """Fit with at most one overdispersion."""

    @staticmethod
    @abstractmethod
    def _axes(point: Point, form: Form) -> tuple[np.ndarray, np.ndarray]:
        """`to_scores` and `loadings` for a balanced optimum."""

    def gene_columns(self) -> dict[str, np.ndarray]:
        columns = {"modelled": self.modelled, "intercept": self.genes[:, self.form.intercept]}
        if len(self.spread):
            a = np.zeros(len(self.genes))
            a[self.modelled] = self.form.least_overdispersion + np.exp(self.spread)
            columns["overdispersion"] = a
        return columns

    @serial_blas()
    def project(self, counts: Counts, cells: Cells) -> Embedding:
        used = self.modelled & cells.measured
        spread = self.spread if len(self.spread) <= 1 else self.spread[used[self.modelled]]
        counts, genes = counts.select(genes=used), self.genes[used]
        covariates = (cells.covariates - self.covariate_mean) / self.covariate_scale
        depth = cells.size_factors
        if self.form.free_offsets:
            total_rate = np.exp(genes[:, self.form.intercept]).sum()
            depth = counts.margins.cell_totals.clip(0.5) / total_rate
        free = Free(cells=self.form.free_cell_columns)
        scores = []
        for part in pieces(counts.n_cells, _PROJECTED_AT_ONCE):
            objective = Objective(counts.select(cells=np.arange(part.start, part.stop)), self.form)
            factors = np.zeros((part.stop - part.start, self.form.n_factors))
            columns = cell_columns(np.log(depth[part]), factors, covariates[part])
            start = Point(columns, genes, spread)
            found = minimise(objective, start, free, _PROJECTION_TOLERANCE, MAX_STEPS)
            scores.append(found.point.cells @ self.to_scores)
        return Embedding(np.vstack(scores).astype(np.float32), self.loadings[cells.measured])

    @classmethod
    @serial_blas()
    def _fit(
        cls,
        counts: Counts,
        cells: Cells,
        form: Form,
        overdispersion: str | float,
        fitting_cells: int | None,
        tolerance: float,
        max_steps: int,
    ) -> tuple[Self, Embedding]:
        stop = within("tolerance", tolerance, 1e-12, 0.1), whole("max_steps", max_steps)
        if np.ndim(overdispersion):
            raise InputError("A factor model takes one overdispersion, or estimates its own.")
        chosen, sample = fitting_sample(counts, fitting_cells, cells.seed, least=3)
        require_memory(BYTES_PER_ENTRY * sample.n_entries, "This fit", "Lower fitting_cells.")
        modelled = sample.margins.gene_totals > 0
        sample = sample.select(genes=modelled)
        if form.n_factors >= min(sample.shape):
            raise InputError(
                f"{sample.n_cells:,} cells and {sample.n_genes:,} genes with counts cannot give "
                f"{form.n_factors} factors. Ask for fewer."
            )
        mean, scale = _standardising(cells.covariates[chosen])
        covariates = (cells.covariates[chosen] - mean) / scale
        seen = replace(cells, size_factors=cells.size_factors[chosen], covariates=covariates)
        form = cls._sized(form, sample.shape)
        objective = Objective(sample, form)
        found = cls._solve(objective, sample, seen, overdispersion, stop)
        if overdispersion == "genewise":
            found = _gene_by_gene(objective, found, stop)
        if not found.converged:
            warn(f"The factors were still improving after {max_steps:,} steps. Raise max_steps.")

        point = balanced(found.point, form)
        to_scores, loadings = cls._axes(point, form)
        genes, loadings = (_spread_over(modelled, rows) for rows in (point.genes, loadings))
        model = cls(
            form, genes, modelled, point.spread, mean, scale, to_scores, loadings.astype(np.float32)
        )
        log_likelihood = objective.penalty(point) - objective(point)[0]
        facts = {
            "objective": np.array(found.trace),
            "log_likelihood": log_likelihood,
            "deviance": objective.deviance(point, log_likelihood),
            "converged": found.converged,
            "fitting_cells": len(chosen),
        }
        if len(chosen) < counts.n_cells:
            return model, replace(model.project(counts, cells), facts=facts)
        return model, Embedding((point.cells @ to_scores).astype(np.float32), model.loadings, facts)

    @staticmethod
    def _sized(form: Form, shape: tuple[int, int]) -> Form:
        return form


def everything_free(point: Point, form: Form, choice: str | float) -> Free:
    return Free(form.free_cell_columns, range(1, point.genes.shape[1]), isinstance(choice, str))


def _gene_by_gene(objective: Objective, shared: Solution, stop: Stop) -> Solution:
    """Carry on from one overdispersion for all genes, so that the likelihood can only rise."""
    point = shared.point._replace(spread=shared.point.spread.repeat(len(shared.point.genes)))
    return minimise(objective, point, everything_free(point, objective.form, "genewise"), *stop)


def _standardising(covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and scale. Indicators keep their scale."""
    spread, is_indicator = covariates.std(axis=0), np.isin(covariates, (0, 1)).all(axis=0)
    return covariates.mean(axis=0), np.where(is_indicator | (spread == 0), 1, spread)


def _spread_over(modelled: np.ndarray, rows: np.ndarray) -> np.ndarray:
    spread = np.zeros((len(modelled), rows.shape[1]))
    spread[modelled] = rows
    return spread
