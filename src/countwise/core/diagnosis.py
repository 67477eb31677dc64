"""What a matrix that holds no negative values, and some fractional ones, looks like."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

_CELLS_TO_DIAGNOSE = 200
# Values with no memory of whole numbers would be this near one 30% of the time.
_NEAR, _MOSTLY = 0.15, 0.6


def processed_look(csr: sparse.csr_matrix) -> str | None:
    """Say how the values were processed, or None if they look like estimates of counts."""
    sample = csr[:: max(1, csr.shape[0] // _CELLS_TO_DIAGNOSE)].astype(np.float64)
    sample.eliminate_zeros()
    rows = np.split(sample.data, sample.indptr[1:-1])
    rows = [row for row in rows if len(row) > 1 and (row % 1).any()]

    def are_scaled_counts(values: np.ndarray) -> bool:
        multiples = values / values.min()
        return bool((np.abs(multiples - np.rint(multiples)) < 1e-3 * multiples.clip(max=30)).all())

    def most_cells(undo: Callable[[np.ndarray], np.ndarray]) -> bool:
        return sum(are_scaled_counts(undo(row)) for row in rows) > len(rows) / 2

    if not rows:
        return None
    if np.mean(sample.data % 1 != 0) > 0.5 and most_cells(lambda values: values):
        return "normalised for depth"
    if sample.data.max() < 50 and (most_cells(np.expm1) or most_cells(lambda v: 2**v - 1)):
        return "log-normalised"
    if np.mean(np.abs(sample.data - np.rint(sample.data).clip(1)) < _NEAR) < _MOSTLY:
        return "normalised or corrected"
    return None
