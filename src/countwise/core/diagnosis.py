"""What a matrix that does not hold whole counts looks like."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

_CELLS_TO_DIAGNOSE = 200


def diagnose(csr: sparse.csr_matrix) -> str:
    """Say what non-negative, fractional values look like."""
    sample = csr[:: max(1, csr.shape[0] // _CELLS_TO_DIAGNOSE)].astype(np.float64)
    sample.eliminate_zeros()
    rows = [row for row in np.split(sample.data, sample.indptr[1:-1]) if len(row) > 1]

    def are_scaled_counts(values: np.ndarray) -> bool:
        multiples = values / values.min()
        return bool((np.abs(multiples - np.rint(multiples)) < 1e-3 * multiples).all())

    def most_cells(undo: Callable[[np.ndarray], np.ndarray]) -> bool:
        return sum(are_scaled_counts(undo(row)) for row in rows) > len(rows) / 2

    if rows and np.mean(sample.data % 1 != 0) > 0.5:
        if most_cells(lambda values: values):
            return "The values look normalised for depth, and raw counts are needed."
        if sample.data.max() < 50 and (most_cells(np.expm1) or most_cells(lambda v: 2**v - 1)):
            return "The values look log-normalised, and raw counts are needed."
        return "The values look normalised or corrected, and raw counts are needed."
    return "Whole counts are needed: round them first if they are estimates of counts."
