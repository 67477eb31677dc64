"""The gamma-Poisson fit that the delta-method and residual transformations share."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from countwise.errors import InputError
from countwise.models.gene_statistics import GeneStatistics
from countwise.models.means import Means, fit_means
from countwise.models.overdispersion import (
    MAX_OVERDISPERSION,
    genewise_overdispersion,
    global_overdispersion,
    rough_overdispersion,
)
from countwise.models.trend import overdispersion_trend

ESTIMATES = ("genewise", "genewise_no_trend", "global")

Overdispersion = str | float | np.ndarray
"""One of `ESTIMATES`, one value for all genes, or a value for each."""


@dataclass(frozen=True)
class Estimate:
    """The overdispersions to use, and each gene's own maximum where that was sought."""

    overdispersion: np.ndarray
    own: np.ndarray


def estimate_overdispersion(
    statistics: GeneStatistics, kind: str, ridge: float | None = None
) -> Estimate:
    """Fit means with a rough overdispersion, then overdispersions with those means, once."""
    rough = rough_overdispersion(statistics)
    if kind == "global":
        expressed = statistics.totals.any(axis=1)
        means = fit_means(statistics, np.full_like(rough, np.median(rough[expressed])), ridge)
        shared = np.full_like(rough, global_overdispersion(statistics, means))
        return Estimate(shared, shared)
    means = fit_means(statistics, rough, ridge)
    own = genewise_overdispersion(statistics, means, rough)
    if kind == "genewise_no_trend":
        return Estimate(own, own)
    return Estimate(overdispersion_trend(_total_mean(statistics, means), own), own)


def given_overdispersion(choice: Overdispersion, n_genes: int) -> np.ndarray | None:
    """Check a user's choice. Returns a value per gene, or None if it is to be estimated."""
    if isinstance(choice, str) and choice in ESTIMATES:
        return None
    values = np.asarray(choice)
    if isinstance(choice, Real):
        values = np.full(n_genes, choice)
    if values.shape != (n_genes,) or values.dtype.kind not in "iuf":
        found = repr(choice) if values.ndim == 0 else f"{values.dtype} of shape {values.shape}"
        raise InputError(
            f"overdispersion must be a number, one number for each of the {n_genes:,} genes, or "
            f"one of {', '.join(ESTIMATES)}; found {found}."
        )
    if not ((values >= 0) & (values <= MAX_OVERDISPERSION)).all():
        raise InputError(
            f"overdispersion must lie between 0 and {MAX_OVERDISPERSION:g}. It is `a` in "
            "variance = mu + a mu^2, the inverse of theta."
        )
    return values.astype(np.float64)


def _total_mean(statistics: GeneStatistics, means: Means) -> np.ndarray:
    if means.slope is None:
        return np.einsum("gb,bk,k->g", means.rate, statistics.cells, np.exp(statistics.log_depth))
    return np.einsum("gbk,bk->g", means.on_nodes(statistics.log_depth), statistics.cells)
