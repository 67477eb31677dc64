"""glmGamPoi's trend of overdispersion against expression: a weighted running median."""

import numpy as np

from countwise.core.jit import kernel

_LEAST_WINDOW = 100
_TIED = 1e-9


def overdispersion_trend(mean: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """For each gene, the weighted median of the estimates of the genes nearest it in mean."""
    n_genes = len(mean)
    width = min(n_genes, 2 * int(min(n_genes, max(_LEAST_WINDOW, n_genes / 10)) / 2) + 1)
    order = _order_with_fixed_ties(mean)
    in_order = estimates[order]
    medians = np.empty(n_genes - width + 1)
    weights = np.exp(-(np.linspace(-3, 3, width) ** 2) / 2)
    _running_median(in_order, np.argsort(in_order[:width]), weights / weights.sum(), medians)
    trend = np.empty(n_genes)
    trend[order] = medians[(np.arange(n_genes) - width // 2).clip(0, len(medians) - 1)]
    return trend


def _order_with_fixed_ties(mean: np.ndarray) -> np.ndarray:
    """Rare genes often share a mean but for rounding, which must not decide their order."""
    order = np.argsort(mean)
    level = np.empty(len(mean), np.int64)
    level[order] = np.cumsum(np.diff(mean[order], prepend=0) > _TIED * mean[order])
    return np.argsort(level, kind="stable")


@kernel
def _running_median(
    values: np.ndarray, window: np.ndarray, weights: np.ndarray, medians: np.ndarray
) -> None:
    """`window` holds the positions in the current window, sorted by their values."""
    width = len(window)
    for start in range(len(medians)):
        if start > 0:
            slot, arriving = 0, start + width - 1
            while window[slot] != start - 1:
                slot += 1
            while slot > 0 and values[window[slot - 1]] > values[arriving]:
                window[slot] = window[slot - 1]
                slot -= 1
            while slot < width - 1 and values[window[slot + 1]] < values[arriving]:
                window[slot] = window[slot + 1]
                slot += 1
            window[slot] = arriving
        reached = 0.0
        for position in window:
            reached += weights[position - start]
            # Exactly half is reached only in a window of even width; rounding must not decide.
            if reached >= 0.5 - 1e-12:
                medians[start] = values[position]
                break
