"""The means of a gamma-Poisson model, `mu = rate[gene, batch] * depth ** slope[gene]`."""

from dataclasses import dataclass

import numpy as np

from countwise.core.parallel import ordered_map, pieces
from countwise.models.gene_statistics import GeneStatistics

_TOLERANCE = 1e-10
_MAX_STEPS = 100
_MAX_SLOPE_STEP = 0.5
_NODES_AT_ONCE = 2**15


@dataclass(frozen=True)
class Means:
    """Genes x batches rates, 0 where there is no count. A slope of None is 1 for every gene."""

    rate: np.ndarray
    slope: np.ndarray | None = None

    def of_genes(self, genes: np.ndarray | slice) -> "Means":
        return Means(self.rate[genes], None if self.slope is None else self.slope[genes])

    def on_nodes(self, log_depth: np.ndarray) -> np.ndarray:
        """Genes x batches x depths."""
        return self.rate[:, :, None] * _exposure(log_depth, self.slope)

    def of_cells(self, depth: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Cells x genes."""
        exposure = depth[:, None] if self.slope is None else depth[:, None] ** self.slope
        return exposure * (self.rate.T[batch] if self.rate.shape[1] > 1 else self.rate.T)

    def of_entries(self, depth: np.ndarray, batch: np.ndarray, gene: np.ndarray) -> np.ndarray:
        """One mean for each depth, batch and gene of three equally long arrays."""
        return self.rate[gene, batch] * (depth if self.slope is None else depth ** self.slope[gene])


def gene_pieces(statistics: GeneStatistics) -> list[slice]:
    """Ranges of genes whose arrays over the nodes stay in the processor's cache."""
    return pieces(statistics.n_genes, max(16, _NODES_AT_ONCE // statistics.cells.size))


def fit_means(
    statistics: GeneStatistics, overdispersion: np.ndarray, ridge: float | None = None
) -> Means:
    """Maximise the likelihood for given overdispersions.

    With a `ridge` the slopes are free, at a cost of `n_cells * (ridge * (slope - 1)) ** 2` in
    deviance.
    """

    def fit(genes: slice) -> tuple[np.ndarray, np.ndarray]:
        counts, a = statistics.counts[genes], overdispersion[genes, None, None]
        counts = np.where(statistics.totals[genes, :, None] > 0, counts, 0)
        if ridge is None:
            return _rates(statistics.cells, counts, a, np.exp(statistics.log_depth)), np.empty(0)
        return _rates_and_slopes(statistics, counts, a, statistics.n_cells * ridge**2)

    rates, slopes = zip(*ordered_map(fit, gene_pieces(statistics)), strict=True)
    return Means(np.concatenate(rates), None if ridge is None else np.concatenate(slopes))


def _exposure(log_depth: np.ndarray, slope: np.ndarray | None) -> np.ndarray:
    return np.exp(log_depth if slope is None else slope[:, None, None] * log_depth)


def _rates(
    cells: np.ndarray, counts: np.ndarray, a: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """Solve `sum (y - mu) / (1 + a mu) = 0`, that is, `h = mean (1 + a y) / (1 + a mu) = 1`.

    `1 / h` is a harmonic mean of lines in the rate, so it is concave and nearly straight. Newton's
    method on it, started from 0, rises to the root in a few steps and cannot overshoot.
    """
    n_cells = cells.sum(axis=1)
    stiffness = (cells + a * counts) * exposure
    rate = np.zeros(counts.shape[:2])
    for _ in range(_MAX_STEPS):
        mu = rate[:, :, None] * exposure
        damping = 1 / (1 + a * mu)
        score = np.einsum("gbk,gbk->gb", counts - cells * mu, damping)
        curvature = np.einsum("gbk,gbk,gbk->gb", stiffness, damping, damping)
        step = score * (1 + a[:, :, 0] * score / n_cells) / curvature
        rate += step
        if (step <= _TOLERANCE * rate).all():
            break
    return rate


def _rates_and_slopes(
    statistics: GeneStatistics, counts: np.ndarray, a: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method on the slope with the rates profiled out, kept inside a bracket."""
    cells, x = statistics.cells, statistics.log_depth
    slope = np.ones(len(counts))
    low, high = np.full_like(slope, -np.inf), np.full_like(slope, np.inf)
    for _ in range(_MAX_STEPS):
        exposure = _exposure(x, slope)
        rate = _rates(cells, counts, a, exposure)
        mu = rate[:, :, None] * exposure
        weight = mu * (cells + a * counts) / (1 + a * mu) ** 2
        score = ((counts - cells * mu) / (1 + a * mu) * x).sum(axis=(1, 2)) - penalty * (slope - 1)
        curvature = (weight * centred(x, weight) ** 2).sum(axis=(1, 2)) + penalty
        step = (score / curvature).clip(-_MAX_SLOPE_STEP, _MAX_SLOPE_STEP)
        moving = np.abs(step) > _TOLERANCE
        if not moving.any():
            break
        low, high = np.where(score > 0, slope, low), np.where(score < 0, slope, high)
        slope[moving] += step[moving]
        outside = moving & ((slope <= low) | (slope >= high))
        slope[outside] = (low[outside] + high[outside]) / 2
    return rate, slope


def centred(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`x` less its weighted mean within each gene and batch."""
    total = weight.sum(axis=2, keepdims=True)
    return x - (weight * x).sum(axis=2, keepdims=True) / np.where(total > 0, total, 1)
