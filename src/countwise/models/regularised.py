"""sctransform v2's regularised gamma-Poisson parameters (Choudhary and Satija 2022).

The original writes `theta` for the inverse of the overdispersion.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from countwise.core.counts import Counts
from countwise.core.histogram import count_histogram
from countwise.core.parallel import serial_blas
from countwise.errors import InputError
from countwise.models.gamma_poisson import estimate_overdispersion
from countwise.models.gene_statistics import count_moments, gene_statistics, sum_over_counts
from countwise.models.means import fit_means
from countwise.models.sampling import fitting_sample
from countwise.models.smoothing import density, kernel_smooth, sheather_jones_bandwidth

MIN_CELLS = 5

_POISSON_MEAN = 0.001
_POISSON_SHARE_OF_MOMENTS = 0.001
_MAX_OVERDISPERSION = 1e7
_OUTLIER_SCORE = 10
_BANDWIDTH_FACTOR = 3


@dataclass(frozen=True)
class GeneFits:
    """The fitting genes' own parameters, and which of them the smoothing leaves out."""

    genes: np.ndarray
    overdispersion: np.ndarray
    log_rate: np.ndarray
    outliers: np.ndarray


@dataclass(frozen=True)
class Regularised:
    """Parameters for every gene; those seen in too few cells have a rate of 0."""

    rate: np.ndarray
    overdispersion: np.ndarray
    variance_floor: float
    log_geometric_mean: np.ndarray
    fits: GeneFits
    bandwidth: float


@serial_blas()
def regularised_parameters(
    counts: Counts,
    depth: np.ndarray,
    fitting_cells: int | None,
    fitting_genes: int | None,
    seed: int,
) -> Regularised:
    """Fit a sample of genes on a sample of cells, and smooth their parameters over expression."""
    histogram = count_histogram(counts)
    kept = counts.margins.gene_detected >= MIN_CELLS
    if not kept.any():
        raise InputError(f"sctransform needs genes detected in {MIN_CELLS} cells, and found none.")
    mean, variance = count_moments(histogram, counts.n_cells)
    mean_log = sum_over_counts(histogram, np.log1p(histogram.indices)) / counts.n_cells
    x = np.log10(np.expm1(mean_log), out=np.zeros_like(mean), where=kept)

    cells, sample = fitting_sample(counts, fitting_cells, seed, least=MIN_CELLS)
    genes = np.flatnonzero((variance > mean) & (sample.margins.gene_detected >= MIN_CELLS))
    if fitting_genes is not None and len(genes) > fitting_genes:
        weight = 1 / density(x[genes])
        rng = np.random.default_rng(seed)
        genes = np.sort(rng.choice(genes, fitting_genes, replace=False, p=weight / weight.sum()))
    moments = (variance - mean)[genes] / mean[genes] ** 2
    fits = _fit_genes(sample.select(genes=genes), depth[cells], genes, x[genes], moments)

    rate = np.where(kept, mean / mean[kept].sum(), 0)
    overdispersion, bandwidth = np.zeros_like(rate), 0.0
    usable = ~fits.outliers & (mean[genes] >= _POISSON_MEAN)
    if usable.any():
        known = x[genes][usable]
        raw = np.column_stack([_excess(fits.overdispersion, x[genes]), fits.log_rate])[usable]
        bandwidth = _BANDWIDTH_FACTOR * sheather_jones_bandwidth(known)
        smoothed = kept & (variance > mean) & (mean >= _POISSON_MEAN)
        at = x[smoothed].clip(known.min(), known.max())
        excess, log_rate = kernel_smooth(known, raw, at, bandwidth).T
        rate[smoothed] = np.exp(log_rate)
        overdispersion[smoothed] = (10**excess - 1) / 10 ** x[smoothed]
    floor = (_median_count(histogram[np.flatnonzero(kept)]) / 5) ** 2
    return Regularised(rate, overdispersion, floor, x, fits, bandwidth)


def _fit_genes(
    counts: Counts, depth: np.ndarray, genes: np.ndarray, x: np.ndarray, moments: np.ndarray
) -> GeneFits:
    if len(genes) == 0:
        return GeneFits(genes, np.empty(0), np.empty(0), np.empty(0, bool))
    statistics = gene_statistics(counts, depth)
    estimate = estimate_overdispersion(statistics, "genewise")
    log_rate = np.log(fit_means(statistics, estimate.overdispersion).rate[:, 0])
    is_poisson = estimate.own < _POISSON_SHARE_OF_MOMENTS * moments
    a = np.where(is_poisson, 0, estimate.own.clip(max=_MAX_OVERDISPERSION))
    outliers = _outliers(x, np.column_stack([_excess(a, x), log_rate]))
    return GeneFits(genes, a, log_rate, outliers | is_poisson)


def _excess(overdispersion: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log ratio of variance to mean, which is smoother in `x` than the overdispersion."""
    return np.log10(1 + 10**x * overdispersion)


def _outliers(x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Genes with a parameter far from those of like genes, under both of two binnings."""
    width = np.ptp(x) * sheather_jones_bandwidth(x) / 2 or 1.0
    scores = np.empty((2, *parameters.shape))
    for score, shift in zip(scores, (0, 0.5), strict=True):
        bins = np.ceil((x - x.min()) / width + shift).clip(1)
        for members in bins == np.unique(bins)[:, None]:
            deviation = np.abs(parameters[members] - np.median(parameters[members], axis=0))
            score[members] = deviation / (1.4826 * np.median(deviation, axis=0) + 2.2e-16)
    return (scores.min(axis=0) > _OUTLIER_SCORE).any(axis=1)


def _median_count(histogram: sparse.csr_array) -> float:
    order = np.argsort(histogram.indices)
    running = histogram.data[order].cumsum()
    middle = np.searchsorted(running, [(running[-1] + 1) // 2, running[-1] // 2 + 1])
    return float(histogram.indices[order][middle].mean())
