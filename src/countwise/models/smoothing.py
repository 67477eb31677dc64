"""Kernel smoothing as R does it, which is how sctransform regularises its parameters."""

import numpy as np

from countwise.core.parallel import pieces

_BINS = 1000
_QUARTILE_TO_SD = 0.3706506
_CUT_OFF = 4
_POINTS_AT_ONCE = 256


def rule_of_thumb_bandwidth(x: np.ndarray) -> float:
    """Scott's rule, R's `bw.nrd`. Values without spread get 1."""
    return 1.06 * (_robust_sd(x, 1.34) or float(np.std(x)) or 1.0) * len(x) ** -0.2


def density(x: np.ndarray) -> np.ndarray:
    """A Gaussian kernel density at each of the values themselves, up to a constant."""
    bandwidth = rule_of_thumb_bandwidth(x)
    counts, edges = np.histogram(x, _BINS)
    centres = (edges[1:] + edges[:-1]) / 2
    kernel = np.exp(-(((centres[:, None] - centres) / bandwidth) ** 2) / 2)
    return np.interp(x, centres, (kernel * counts).sum(axis=1))


def sheather_jones_bandwidth(x: np.ndarray) -> float:
    """R's `bw.SJ`, with its binning and its loose stop; the rule of thumb where that fails."""
    # Slow to import, and only sctransform needs it.
    from scipy.optimize import brentq

    n, spread = len(x), _robust_sd(x, 1.349)
    if spread == 0:
        return rule_of_thumb_bandwidth(x)
    width = 1.01 * np.ptp(x) / _BINS
    bins = np.trunc(x / width).astype(np.int64)
    counts = np.bincount(bins - bins.min())
    pairs = np.correlate(counts, counts, "full")
    gaps = width * (np.arange(len(pairs)) - len(counts) + 1)

    def roughness(h: float, hermite: list[int]) -> float:
        """The mean over all pairs of an even derivative of the kernel."""
        u2 = (gaps / h) ** 2
        total = (pairs * np.exp(-u2 / 2) * np.polyval(hermite, u2)).sum() / np.sqrt(2 * np.pi)
        return total / (n * (n - 1) * h ** (2 * len(hermite) - 1))

    fourth, sixth = [1, -6, 3], [-1, 15, -45, 15]
    pilot = roughness(1.24 * spread * n ** (-1 / 7), fourth)
    pilot = 1.357 * (pilot / roughness(1.23 * spread * n ** (-1 / 9), sixth)) ** (1 / 7)

    def equation(h: float) -> float:
        return (2 * np.sqrt(np.pi) * n * roughness(pilot * h ** (5 / 7), fourth)) ** -0.2 - h

    high = 1.144 * spread * n**-0.2
    low = 0.1 * high
    for attempt in range(100):
        if equation(low) * equation(high) <= 0:
            return float(brentq(equation, low, high, xtol=0.1 * low))
        low, high = (low / 1.2, high) if attempt % 2 else (low, high * 1.2)
    return rule_of_thumb_bandwidth(x)


def kernel_smooth(x: np.ndarray, y: np.ndarray, at: np.ndarray, bandwidth: float) -> np.ndarray:
    """R's `ksmooth` with a normal kernel, of each column of `y`.

    A point with no `x` within the kernel's reach takes the nearest one's value.
    """
    points, inverse = np.unique(at, return_inverse=True)
    smooth = np.empty((len(points), y.shape[1]))
    for part in pieces(len(points), _POINTS_AT_ONCE):
        distance = np.abs(points[part, None] - x) / (_QUARTILE_TO_SD * bandwidth)
        weight = np.exp(-(np.minimum(distance, _CUT_OFF) ** 2) / 2)
        weight *= distance <= np.maximum(_CUT_OFF, distance.min(axis=1, keepdims=True))
        smooth[part] = weight @ y / weight.sum(axis=1, keepdims=True)
    return smooth[inverse]


def _robust_sd(x: np.ndarray, quartile_range: float) -> float:
    if len(x) < 2:
        return 0.0
    low, high = np.quantile(x, [0.25, 0.75])
    return float(min(np.std(x, ddof=1), (high - low) / quartile_range))
