"""How expression grows with depth: one slope for all genes, and the effective depth it implies."""

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.products import precise_transposed_product

_LEAST_DETECTED_SHARE, _LEAST_IN_CLUSTER = 0.01, 2
_PLAUSIBLE = 0.5, 2.0
_LOG_FLOOR = -3.0
# Finest near 1, where slopes lie. A gene with no finite estimate gets an end of the grid.
_SLOPES = 1 + np.sinh(np.linspace(-3.7, 3.7, 513))


def log_depth(totals: np.ndarray, median_log_total: float) -> np.ndarray:
    return (np.log(totals) - median_log_total).round(3)


def effective_depth(depth: np.ndarray, slope: float) -> np.ndarray:
    """Linear in the total. The floor binds only for cells shallower than all of the fit's."""
    return np.maximum(1 + slope * np.expm1(depth), np.exp(depth + _LOG_FLOOR))


def capped_slope(slope: float, depth: np.ndarray) -> float:
    """The slope, lowered if need be to keep every cell's effective depth positive."""
    least = depth.min()
    return min(slope, float(np.expm1(least + _LOG_FLOOR) / np.expm1(least))) if least < 0 else slope


def mean_slope(counts: Counts, depth: np.ndarray, clusters: np.ndarray) -> float:
    """The mean over genes of the Poisson slope on `depth`, with an intercept for each cluster.

    With the intercepts profiled out, a gene's slope `b` matches its count-weighted depth to the
    clusters' mean depths under weights `exp(b * depth)`, which are tabulated once for all genes.
    """
    members = clusters[:, None] == np.unique(clusters)

    def sums(block: Block) -> tuple:
        own = members[block.cells]
        return (
            precise_transposed_product(block, np.ones(len(block.data)), own),
            precise_transposed_product(block, block.data, own),
            precise_transposed_product(block, block.data, own * depth[block.cells, None]),
        )

    detected, totals, weighted = counts.sum(sums, "Fitting the slope")
    varies = np.array([np.ptp(depth[own]) > 0 for own in members.T])
    used = (detected >= _LEAST_IN_CLUSTER) & varies
    genes = (detected.sum(axis=1) >= _LEAST_DETECTED_SHARE * counts.n_cells) & used.any(axis=1)
    if not genes.any():
        return 1.0
    tilted = np.array([_tilted_means(depth[own]) for own in members.T])
    pairs = zip((totals * used)[genes], (weighted * used)[genes].sum(axis=1), strict=True)
    slope = float(np.mean([np.interp(found, own @ tilted, _SLOPES) for own, found in pairs]))
    return slope if _PLAUSIBLE[0] <= slope <= _PLAUSIBLE[1] else 1.0


def _tilted_means(depth: np.ndarray) -> np.ndarray:
    values, repeats = np.unique(depth, return_counts=True)
    logs = np.outer(_SLOPES, values)
    weights = repeats * np.exp(logs - logs.max(axis=1, keepdims=True))
    return weights @ values / weights.sum(axis=1)
