"""GLM-PCA and NewWave: two forms of one penalised low-rank model of the counts' log means."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from countwise.core.counts import Counts
from countwise.core.options import positive, within
from countwise.errors import InputError
from countwise.methods.factor_fitting import MAX_STEPS, FactorModel, Stop, everything_free
from countwise.methods.factor_starts import from_centred_logs, from_shifted_logs
from countwise.methods.model import Cells, Embedding
from countwise.models.factors.curvature import Free
from countwise.models.factors.objective import (
    Form,
    Objective,
    Point,
    product_svd,
)
from countwise.models.factors.solver import Solution, alternate, minimise

_TOLERANCE, _NEWWAVE_TOLERANCE = 1e-5, 1e-4
_FITTING_CELLS = 20_000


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
        max_steps: int = MAX_STEPS,
    ) -> tuple[Self, Embedding]:
        ridge = positive("penalty", penalty)
        # A slight ridge on covariates keeps a gene that one batch lacks from running to infinity.
        form = Form(
            n_comps,
            free_offsets=False,
            cell_ridge=ridge,
            gene_ridge=ridge,
            covariate_ridge=0.01,
            least_overdispersion=1e-4,
            overdispersion_prior=1,
        )
        return cls._fit(counts, cells, form, overdispersion, fitting_cells, tolerance, max_steps)

    @staticmethod
    def _solve(
        objective: Objective, counts: Counts, cells: Cells, choice: str | float, stop: Stop
    ) -> Solution:
        form = objective.form
        point = from_shifted_logs(counts, cells.size_factors, cells.covariates, form, cells.seed)
        point = _with_spread(point, form, choice, first_guess=0.05)
        free = everything_free(point, form, choice)
        # With no loadings yet, the penalty alone would pull the factors to 0.
        point = minimise(objective, point, Free(genes=free.genes), 0, 2).point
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
        max_steps: int = MAX_STEPS,
    ) -> tuple[Self, Embedding]:
        form = Form(
            n_comps,
            free_offsets=True,
            cell_ridge=1,
            gene_ridge=1,
            covariate_ridge=1,
            least_overdispersion=1e-6,
            overdispersion_prior=0,
        )
        return cls._fit(counts, cells, form, overdispersion, fitting_cells, tolerance, max_steps)

    @staticmethod
    def _solve(
        objective: Objective, counts: Counts, cells: Cells, choice: str | float, stop: Stop
    ) -> Solution:
        form, (tolerance, max_steps) = objective.form, stop
        point = from_centred_logs(counts, cells.covariates, form, cells.seed)
        point = _with_spread(point, form, choice, first_guess=1)
        free = everything_free(point, form, choice)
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
