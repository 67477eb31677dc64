"""Estimates of `a` in `variance = mu + a mu^2`, by the Cox-Reid adjusted likelihood.

They follow glmGamPoi (Ahlmann-Eltze and Huber 2020).
"""

import numpy as np
from scipy import special

from countwise.core.parallel import ordered_map
from countwise.core.progress import tracked
from countwise.models.gene_statistics import GeneStatistics, count_moments, sum_over_counts
from countwise.models.means import Means, centred, gene_pieces

COX_REID = 0.495
"""The usual 1/2, times the 0.99 by which glmGamPoi damps the adjustment."""

MAX_OVERDISPERSION = 1e8

_LOG_SMALLEST, _LOG_LARGEST = np.log(1e-12), np.log(MAX_OVERDISPERSION)
_BRACKET_STEP = 1.5
_TOLERANCE = 1e-9
_MAX_STEPS = 100
_SUMMED_DIRECTLY = 12


def rough_overdispersion(statistics: GeneStatistics) -> np.ndarray:
    """The moment estimate with which the first means are fitted."""
    mean, variance = count_moments(statistics.histogram, statistics.n_cells)
    excess = (variance - mean / statistics.mean_depth).clip(0)
    return np.divide(excess, mean**2, out=np.zeros_like(mean), where=mean > 0)


def genewise_overdispersion(
    statistics: GeneStatistics, means: Means, start: np.ndarray, cox_reid: float = COX_REID
) -> np.ndarray:
    """Each gene's maximum for fixed means: 0 if the likelihood falls from there."""

    def estimate(genes: slice) -> np.ndarray:
        slope = _LikelihoodSlope(statistics.of_genes(genes), means.of_genes(genes), cox_reid)
        return _find_maxima(slope, np.where(start[genes] > 1e-6, start[genes], 0.5))

    parts = gene_pieces(statistics)
    return np.concatenate(list(tracked(ordered_map(estimate, parts), "Fitting genes", len(parts))))


def global_overdispersion(statistics: GeneStatistics, means: Means) -> float:
    """The one value that suits all genes best, between 0.0025 and 2.72."""
    # Slow to import, and only this estimate needs it.
    from scipy.interpolate import CubicSpline

    knots = np.linspace(-6, 1, 10)

    def at_knots(genes: slice) -> list[float]:
        part, part_means = statistics.of_genes(genes), means.of_genes(genes)
        return [_log_likelihood(part, part_means, a) for a in np.exp(knots)]

    curve = CubicSpline(knots, np.sum(list(ordered_map(at_knots, gene_pieces(statistics))), axis=0))
    candidates = np.linspace(-6, 1, 1000)
    return float(np.exp(candidates[curve(candidates).argmax()]))


def _log_likelihood(statistics: GeneStatistics, means: Means, a: float) -> float:
    """Summed over genes, less the terms that do not involve `a`."""
    histogram, cells = statistics.histogram, statistics.cells
    mu = means.on_nodes(statistics.log_depth)
    y = histogram.indices
    gamma_terms = special.gammaln(y + 1 / a) - special.gammaln(1 / a) + y * np.log(a)
    weight = cells * mu / (1 + a * mu)
    information = [weight.sum(axis=2)]
    if means.slope is not None:
        information.append((weight * centred(statistics.log_depth, weight) ** 2).sum(axis=(1, 2)))
    return float(
        (histogram.data * gamma_terms).sum()
        - ((statistics.counts + cells / a) * np.log1p(a * mu)).sum()
        - COX_REID * sum(np.log(part[part > 0]).sum() for part in information)
    )


class _LikelihoodSlope:
    """The derivative of some genes' likelihoods in `a`, in a form that holds down to `a = 0`."""

    def __init__(self, statistics: GeneStatistics, means: Means, cox_reid: float) -> None:
        self._statistics, self._cox_reid = statistics, cox_reid
        self._mu = means.on_nodes(statistics.log_depth)
        self._free_slope = means.slope is not None
        histogram = statistics.histogram
        values = histogram.indices
        self._cells_above = np.column_stack(
            [sum_over_counts(histogram, values > j) for j in range(1, _SUMMED_DIRECTLY)]
        )
        self._large = histogram.copy()
        self._large.data[values <= _SUMMED_DIRECTLY] = 0
        self._large.eliminate_zeros()

    def __call__(self, genes: np.ndarray, a: np.ndarray) -> np.ndarray:
        cells, mu = self._statistics.cells, self._mu[genes]
        t = a[:, None, None] * mu
        w = mu / (1 + t)
        slope = self._count_terms(genes, a)
        slope += np.einsum("bk,gbk->g", cells, mu * (w - mu * _log1p_remainder(t)))
        slope -= np.einsum("gbk,gbk->g", self._statistics.counts[genes], w)
        weight = cells * w
        adjustment = _ratio((weight * w).sum(axis=2), weight.sum(axis=2)).sum(axis=1)
        if self._free_slope:
            weight *= centred(self._statistics.log_depth, weight) ** 2
            adjustment += _ratio((weight * w).sum(axis=(1, 2)), weight.sum(axis=(1, 2)))
        return slope + self._cox_reid * adjustment

    def _count_terms(self, genes: np.ndarray, a: np.ndarray) -> np.ndarray:
        """The sum over cells, and over `j < y`, of `j / (1 + a j)`."""
        j = np.arange(1, _SUMMED_DIRECTLY)
        total = (self._cells_above[genes] * j / (1 + a[:, None] * j)).sum(axis=1)
        large = self._large[genes]
        repeats = np.diff(large.indptr)
        rest = _antidifference(large.indices.astype(np.float64), np.repeat(a, repeats))
        rest -= np.repeat(_antidifference(np.float64(_SUMMED_DIRECTLY), a), repeats)
        return total + sum_over_counts(large, rest)


def _antidifference(j: np.ndarray | np.float64, a: np.ndarray) -> np.ndarray:
    """Partial sums of `j / (1 + a j)`, up to a constant, by the Euler-Maclaurin formula."""
    damping = 1 / (1 + a * j)
    corrections = damping**2 * (1 / 12 - (a * damping) ** 2 / 120)
    return j * (j * _log1p_remainder(a * j) - damping / 2) + corrections


def _log1p_remainder(t: np.ndarray) -> np.ndarray:
    """`(t - log1p(t)) / t^2`, by its series where the difference would cancel."""
    series = 1 / 2 - t * (1 / 3 - t * (1 / 4 - t / 5))
    return np.divide(t - np.log1p(t), t * t, out=series, where=t > 1e-3)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


def _find_maxima(slope: _LikelihoodSlope, start: np.ndarray) -> np.ndarray:
    """Walk uphill in `log a` until the slope changes sign, then close in by the Illinois method.

    Genes leave as they settle, and one that does not keeps its last value, so none can hold up
    or spoil the rest.
    """
    estimate = np.zeros(len(start))
    genes = np.flatnonzero(slope(np.arange(len(start)), estimate) > 0)
    x = np.log(start[genes]).clip(_LOG_SMALLEST, _LOG_LARGEST)
    last_x = other_x = x
    last = other = np.zeros(len(genes))
    for _ in range(_MAX_STEPS):
        if len(genes) == 0:
            break
        estimate[genes] = a = np.exp(x)
        value = slope(genes, a) * (1 + a)
        # Keep the point on the far side of the root; halving its value stops it lingering.
        crossed = value * last < 0
        other_x, other = np.where(crossed, last_x, other_x), np.where(crossed, last, other / 2)
        bracketed = value * other < 0
        secant = (other_x - x) * _ratio(np.abs(value), np.abs(value) + np.abs(other))
        step = np.where(bracketed, secant, np.sign(value) * _BRACKET_STEP)
        following = (x + step).clip(_LOG_SMALLEST, _LOG_LARGEST)
        going = np.abs(following - x) > _TOLERANCE
        genes, last_x, last, x = genes[going], x[going], value[going], following[going]
        other_x, other = other_x[going], other[going]
    return estimate
