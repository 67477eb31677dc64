"""Principal components by block Krylov iteration, which needs only a few passes."""

from dataclasses import dataclass

import numpy as np

from countwise.core.lanes import LANES
from countwise.core.parallel import pieces, serial_blas
from countwise.core.transformed import Transformed
from countwise.errors import InputError
from countwise.steps.subspace import Subspace

# Iteration ends when a pass adds less than these shares to the variance captured in all, and to
# the average component's. Gains shrink severalfold with each pass, so what is left is smaller.
_TOTAL_GAIN, _COMPONENT_GAIN = 1e-3, 5e-3
_MAX_PASSES = 30


@dataclass(frozen=True)
class Components:
    """Scores (cells x k), unit loadings (genes x k) and variances, largest first.

    Each loading's entry of largest size is positive.
    """

    scores: np.ndarray
    loadings: np.ndarray
    variance: np.ndarray
    total_variance: float
    passes: int
    converged: bool


def max_components(shape: tuple[int, int]) -> int:
    """The rank that a centred cells x genes matrix can have."""
    return min(shape[0] - 1, shape[1])


@serial_blas()
def pca(matrix: Transformed, n_comps: int, *, seed: int = 0, looseness: float = 1) -> Components:
    """Centred, unscaled PCA, as Musco and Musco (2015) analyse it.

    Each pass multiplies the Gram matrix into `LANES` vectors and adds the results to a subspace
    of the genes, within which the components are found exactly. `looseness` multiplies the
    tolerances.
    """
    total_variance = float(matrix.moments.variance.sum())
    if total_variance == 0:
        raise InputError("No gene varies between the cells after transforming: nothing to embed.")
    n_cells, n_genes = matrix.shape
    rng = np.random.default_rng(seed)
    space = Subspace(n_genes, rng)
    # Weighting the start by each gene's spread is worth about half a pass.
    spread = np.sqrt(matrix.moments.variance / total_variance)[:, None]
    candidates = spread * rng.standard_normal((n_genes, min(LANES, n_genes)), np.float32)
    values: np.ndarray = np.zeros(n_comps)
    converged, passes = False, 0
    while not converged and passes < _MAX_PASSES + 3 * n_comps // LANES:
        vectors = space.extend(candidates[:, : n_genes - space.size])
        candidates = space.record(matrix.gram_product(vectors) / (total_variance * n_cells))
        passes += 1
        if space.size >= n_comps:
            previous, values = values, np.linalg.eigvalsh(space.gram)[::-1][:n_comps]
            converged = space.size == n_genes or _settled(previous, values, looseness)

    loadings = space.combine(np.linalg.eigh(space.gram)[1][:, ::-1][:, :n_comps])
    loadings[matrix.moments.variance == 0] = 0
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(n_comps)])
    scores = np.hstack([matrix.project(loadings[:, part]) for part in pieces(n_comps, LANES)])
    variance = np.einsum("ck,ck->k", scores, scores, dtype=np.float64) / (n_cells - 1)
    order = np.argsort(-variance, kind="stable")
    return Components(
        scores.take(order, axis=1),
        loadings.take(order, axis=1),
        variance[order],
        total_variance,
        passes,
        converged,
    )


def _settled(previous: np.ndarray, values: np.ndarray, looseness: float) -> bool:
    gain = (values - previous) / looseness
    # Eigenvalues within rounding of zero never settle relative to themselves.
    relative = gain / np.maximum(values, 1e-6 * values[0])
    return bool(gain.sum() < _TOTAL_GAIN * values.sum() and relative.mean() < _COMPONENT_GAIN)
