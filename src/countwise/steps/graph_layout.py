"""A rough layout from a graph alone, for UMAP to start from."""

import numpy as np
from scipy import sparse

from countwise.core.parallel import serial_blas

_VECTORS = 8
_ROUNDS = 10
_DEGREE = 15


@serial_blas()
def spectral_layout(graph: sparse.csr_matrix, rng: np.random.Generator) -> np.ndarray:
    """Nodes x 2: the leading non-trivial eigenvectors of the normalised adjacency matrix.

    They come from a fixed amount of Chebyshev-filtered subspace iteration. Unlike Lanczos, that
    cannot stall on the repeated eigenvalues of a graph in several parts, and a start for UMAP
    need not have converged.
    """
    size = graph.shape[0]
    roots = np.sqrt(graph @ np.ones(size))
    scaling = sparse.diags(1 / np.where(roots > 0, roots, 1))
    adjacency = scaling @ graph @ scaling
    vectors = rng.standard_normal((size, _VECTORS))
    values, vectors = _ritz_pairs(adjacency, vectors, roots)
    for _ in range(_ROUNDS):
        filtered = _amplify_above(max(values[0], 0), adjacency, vectors)
        values, vectors = _ritz_pairs(adjacency, filtered, roots)
    return scaling @ vectors[:, [-1, -min(2, len(values))]]


def _ritz_pairs(
    adjacency: sparse.csr_matrix, vectors: np.ndarray, trivial: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best eigenpairs, in rising order, in the span of `vectors` and apart from `trivial`."""
    basis = np.linalg.qr(np.column_stack([trivial, vectors])).Q[:, 1:]
    values, rotation = np.linalg.eigh(basis.T @ (adjacency @ basis))
    return values, basis @ rotation


def _amplify_above(cutoff: float, adjacency: sparse.csr_matrix, vectors: np.ndarray) -> np.ndarray:
    """Apply a Chebyshev polynomial that stays small for eigenvalues from -1 to `cutoff`."""
    middle, radius = (cutoff - 1) / 2, (cutoff + 1) / 2
    previous, current = vectors, (adjacency @ vectors - middle * vectors) / radius
    for _ in range(_DEGREE - 1):
        mapped = (adjacency @ current - middle * current) / radius
        previous, current = current, 2 * mapped - previous
    return current
