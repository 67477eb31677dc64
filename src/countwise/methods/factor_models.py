"""GLM-PCA and NewWave: two forms of one penalised low-rank model of the counts' log means."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from countwise.core.counts import Counts
from countwise.core.memory import require_memory
from countwise.core.options import positive, whole, within
from countwise.core.parallel import pieces, serial_blas
from countwise.errors import InputError, warn
from countwise.methods.factor_starts import from_centred_logs, from_shifted_logs
from countwise.methods.model import Cells, Embedder, Embedding
from countwise.models.factors.curvature import Free
from countwise.models.factors.objective import (
    Form,
    Objective,
    Point,
    balanced,
    cell_columns,
    product_svd,
)
from countwise.models.factors.solver import Solution, alternate, minimise
from countwise.models.factors.tiles import BYTES_PER_ENTRY
from countwise.models.sampling import fitting_sample

_TOLERANCE, _MAX_STEPS, _FITTING_CELLS = 1e-5, 1000, 20_000
_PROJECTED_AT_ONCE, _PROJECTION_TOLERANCE = 4096, 1e-7
_NEWWAVE_TOLERANCE = 1e-4

_Stop = tuple[float, int]
"""A tolerance and the most steps."""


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
        objective: Objective, counts: Counts, cells: Cells, choice: str | float, stop: _Stop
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
            depth = (
                counts.margins.cell_totals.clip(0.5) / np.exp(genes[:, self.form.intercept]).sum()
            )
        free = Free(self.form.free_cell_columns, range(0), False)
        scores = []
        for part in pieces(counts.n_cells, _PROJECTED_AT_ONCE):
            objective = Objective(counts.select(cells=np.arange(part.start, part.stop)), self.form)
            factors = np.zeros((part.stop - part.start, self.form.n_factors))
            start = Point(
                cell_columns(np.log(depth[part]), factors, covariates[part]), genes, spread
            )
            found = minimise(objective, start, free, _PROJECTION_TOLERANCE, _MAX_STEPS)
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
        objective = Objective(sample, form := cls._sized(form, sample.shape))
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


@dataclass(frozen=True)
class GlmPca(FactorModel):
    """`log mu = log s + a + U V'` (Townes et al. 2019), with the ridge of its Fisher scoring."""

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        n_comps: int = 10,
        overdispersion: str | float = 0,
        penalty: float = 1.0,
        fitting_cells: int | None = _FITTING_CELLS,
        tolerance: float = _TOLERANCE,
        max_steps: int = _MAX_STEPS,
    ) -> tuple[Self, Embedding]:
        ridge = positive("penalty", penalty)
        # A slight ridge on covariates keeps a gene that one batch lacks from running to infinity.
        form = Form(n_comps, False, ridge, ridge, 0.01, 1e-4, overdispersion_prior=1)
        return cls._fit(counts, cells, form, overdispersion, fitting_cells, tolerance, max_steps)

    @staticmethod
    def _solve(
        objective: Objective, counts: Counts, cells: Cells, choice: str | float, stop: _Stop
    ) -> Solution:
        form = objective.form
        point = from_shifted_logs(counts, cells.size_factors, cells.covariates, form, cells.seed)
        point = _with_spread(point, form, choice, first_guess=0.05)
        free = _everything(point, form, choice)
        # With no loadings yet, the penalty alone would pull the factors to 0.
        point = minimise(objective, point, Free(range(0), free.genes, False), 0, 2).point
        return minimise(objective, point, free, *stop)

    @staticmethod
    def _axes(point: Point, form: Form) -> tuple[np.ndarray, np.ndarray]:
        """The principal components of `U V'`, once the covariates are regressed out of `U`."""
        u, known = point.cells[:, form.factors], point.cells[:, form.intercept :]
        explained = np.linalg.lstsq(known, u)[0]
        v = point.genes[:, form.factors]
        loadings = product_svd(u - known @ explained, v)[2]
        to_rest = np.vstack([np.zeros(form.n_factors), np.eye(form.n_factors), -explained])
        return to_rest @ (v.T @ loadings), loadings


@dataclass(frozen=True)
class NewWave(FactorModel):
    """`log mu = gamma + beta + W A'` (Agostinis et al. 2022): each cell has its own intercept."""

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        n_comps: int = 10,
        overdispersion: str | float = "global",
        fitting_cells: int | None = _FITTING_CELLS,
        tolerance: float = _NEWWAVE_TOLERANCE,
        max_steps: int = _MAX_STEPS,
    ) -> tuple[Self, Embedding]:
        form = Form(n_comps, True, 1, 1, 1, 1e-6, overdispersion_prior=0)
        return cls._fit(counts, cells, form, overdispersion, fitting_cells, tolerance, max_steps)

    @staticmethod
    def _solve(
        objective: Objective, counts: Counts, cells: Cells, choice: str | float, stop: _Stop
    ) -> Solution:
        form, (tolerance, max_steps) = objective.form, stop
        point = from_centred_logs(counts, cells.covariates, form, cells.seed)
        point = _with_spread(point, form, choice, first_guess=1)
        free = _everything(point, form, choice)
        found = alternate(objective, point, free, max(tolerance, _NEWWAVE_TOLERANCE), max_steps)
        if tolerance >= _NEWWAVE_TOLERANCE:
            return found
        # Taking turns crawls near the optimum.
        further = minimise(objective, found.point, free, *stop)
        return replace(further, trace=found.trace + further.trace[1:])

    @staticmethod
    def _sized(form: Form, shape: tuple[int, int]) -> Form:
        return replace(form, cell_ridge=shape[1] / shape[0])

    @staticmethod
    def _axes(point: Point, form: Form) -> tuple[np.ndarray, np.ndarray]:
        return np.eye(point.cells.shape[1])[:, form.factors], point.genes[:, form.factors]


def _with_spread(point: Point, form: Form, choice: str | float, first_guess: float) -> Point:
    if isinstance(choice, str) and choice not in ("global", "genewise"):
        raise InputError(
            f"overdispersion must be a number, 'global' or 'genewise', not {choice!r}."
        )
    a = first_guess if isinstance(choice, str) else within("overdispersion", choice, 0, 1000)
    above = a - form.least_overdispersion
    return point._replace(spread=np.log([above]) if above > 0 else np.empty(0))


def _everything(point: Point, form: Form, choice: str | float) -> Free:
    return Free(form.free_cell_columns, range(1, point.genes.shape[1]), isinstance(choice, str))


def _gene_by_gene(objective: Objective, shared: Solution, stop: _Stop) -> Solution:
    """Carry on from one overdispersion for all genes, so that the likelihood can only rise."""
    point = shared.point._replace(spread=shared.point.spread.repeat(len(shared.point.genes)))
    return minimise(objective, point, _everything(point, objective.form, "genewise"), *stop)


def _standardising(covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and scale. Indicators keep their scale."""
    spread, is_indicator = covariates.std(axis=0), np.isin(covariates, (0, 1)).all(axis=0)
    return covariates.mean(axis=0), np.where(is_indicator | (spread == 0), 1, spread)


def _spread_over(modelled: np.ndarray, rows: np.ndarray) -> np.ndarray:
    spread = np.zeros((len(modelled), rows.shape[1]))
    spread[modelled] = rows
    return spread
