"""Telling cells from empty droplets by the knee of the barcodes' rank plot."""

import numpy as np

_FEWEST_BARCODES = 100
# Empty droplets hold ambient RNA: little in itself, and little beside a cell.
_MOST_AMBIENT, _AMBIENT_SHARE = 300, 0.1
_MANY = 0.05
_VALLEY = 0.3
_BINS_PER_DECADE, _SMOOTHING_BINS = 40, 3


def knee(totals: np.ndarray) -> float | None:
    """The total below which barcodes are empty droplets, or None if the matrix is filtered.

    The knee is the steepest point of the log-log rank plot, between a hundredth and a third of a
    typical cell. It counts only if many barcodes lie far below it, and they are either a mode of
    their own or most of the matrix.
    """
    descending = np.sort(totals[totals > 0])[::-1]
    if len(descending) < _FEWEST_BARCODES:
        return None
    levels = np.log10(descending.clip(1))
    tally = np.bincount((levels * _BINS_PER_DECADE).astype(int)).astype(np.float64)
    density = _smoothed(tally)
    centres = 10 ** ((np.arange(len(tally)) + 0.5) / _BINS_PER_DECADE)
    ranks = tally[::-1].cumsum()[::-1]

    typical = _typical_cell(descending)
    candidates = np.flatnonzero((centres > typical / 100) & (centres < typical / 3))
    if len(candidates) == 0:
        return None
    flatness = density[candidates] / ranks[candidates]
    # In a gap with no barcodes at all, the last of the ties is the one next to the cells.
    at = candidates[flatness <= flatness.min() + 1e-5][-1]
    below = descending[descending < centres[at]]
    if len(below) < _MANY * len(descending):
        return None
    is_ambient = np.median(below) <= min(_MOST_AMBIENT, _AMBIENT_SHARE * typical)
    stands_apart = density[at] < _VALLEY * density[:at].max(initial=0)
    if is_ambient and (stands_apart or len(below) > len(descending) / 2):
        return float(np.ceil(centres[at]))
    return None


def _smoothed(tally: np.ndarray) -> np.ndarray:
    # scipy.ndimage has this too, but importing it takes longer than all of quality control.
    reach = 4 * _SMOOTHING_BINS
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / _SMOOTHING_BINS) ** 2)
    return np.convolve(tally, bell / bell.sum())[reach:-reach]


def _typical_cell(descending: np.ndarray) -> float:
    """The total of the barcode that holds the median molecule, discounting giants and ambient RNA.

    In a raw matrix the empty droplets together can hold most of the molecules.
    """
    capped = descending.clip(max=descending[9])
    capped = capped[capped > min(capped[0] / 30, _MOST_AMBIENT)]
    return float(capped[np.searchsorted(capped.cumsum(), capped.sum() / 2)])
