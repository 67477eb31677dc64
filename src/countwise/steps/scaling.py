"""Coordinates from distances."""

import numpy as np
from scipy import linalg


def classical_scaling(distances: np.ndarray, n_comps: int) -> np.ndarray:
    """The principal coordinates of a square matrix of distances, strongest first.

    >>> np.ptp(classical_scaling(np.array([[0.0, 3], [3, 0]]), 1)).round(6).item()
    3.0
    """
    products = -0.5 * distances**2
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    size = len(products)
    values, vectors = linalg.eigh(products, subset_by_index=(max(size - n_comps, 0), size - 1))
    return (vectors * np.sqrt(values.clip(0)))[:, ::-1]
