"""The numbering of clusters."""

import numpy as np


def by_size(labels: np.ndarray) -> np.ndarray:
    """Number clusters from the largest down, and equal ones by their first cell."""
    _, first, codes, sizes = np.unique(labels, True, True, True)
    return np.lexsort((first, -sizes)).argsort()[codes]
