"""Principal components by block Krylov iteration, which needs only a few passes."""

from dataclasses import dataclass

import numpy as np

from countwise.core.lanes import LANES
from countwise.core.packed import for_many_passes
from countwise.core.parallel import pieces, serial_blas
from countwise.core.transformed import Transformed
from countwise.errors import InputError
from countwise.steps.subspace import Subspace

# Iteration ends when a pass adds less than these shares to the variance captured in all, and to
# the average component's. Gains shrink severalfold with each pass, so what is left is smaller.
_TOTAL_GAIN, _COMPONENT_GAIN = 1e-3, 5e-3
_MAX_PASSES = 30
# Many cells start from the rough components of some of their blocks, which saves whole passes.
_ROUGH_CELLS, _LONGEST_STEP, _ROUGH = 12_000, 16, 30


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
    matrix = matrix.over(for_many_passes(matrix.counts))
    total_variance = float(matrix.moments.variance.sum())
    if total_variance == 0:
        raise InputError("No gene varies between the cells after transforming: nothing to embed.")
    n_cells, n_genes = matrix.shape
    rng = np.random.default_rng(seed)
    # Weighting the start by each gene's spread is worth about half a pass.
    spread = np.sqrt(matrix.moments.variance / total_variance)[:, None]
    start = spread * rng.standard_normal((n_genes, min(LANES, n_genes)), np.float32)
    scale = total_variance * n_cells
    if (step := min(n_cells // _ROUGH_CELLS, _LONGEST_STEP)) > 3 and n_comps <= LANES:
        rough = matrix.over(matrix.counts.every(step))
        space = _iterate(rough, scale, start, n_comps, _ROUGH, rng)[0]
        start = _leading(space, start.shape[1])
    space, passes, converged = _iterate(matrix, scale, start, n_comps, looseness, rng)

    loadings = _leading(space, n_comps)
    loadings[matrix.moments.variance == 0] = 0
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(n_comps)])
    parts = [matrix.project(loadings[:, part]) for part in pieces(n_comps, LANES)]
    scores = parts[0] if len(parts) == 1 else np.hstack(parts)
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


def _iterate(
    matrix: Transformed,
    scale: float,
    candidates: np.ndarray,
    n_comps: int,
    looseness: float,
    rng: np.random.Generator,
) -> tuple[Subspace, int, bool]:
    """The subspace, the number of passes, and whether they converged."""
    n_genes = matrix.shape[1]
    space, converged, passes = Subspace(n_genes, rng), False, 0
    values: np.ndarray = np.zeros(n_comps)
    while not converged and passes < _MAX_PASSES + 3 * n_comps // LANES:
        vectors = space.extend(candidates[:, : n_genes - space.size])
        candidates = space.record(matrix.gram_product(vectors) / scale)
        passes += 1
        if space.size >= n_comps:
            previous, values = values, np.linalg.eigvalsh(space.gram)[::-1][:n_comps]
            converged = space.size == n_genes or _settled(previous, values, looseness)
    return space, passes, converged


def _leading(space: Subspace, number: int) -> np.ndarray:
    return space.combine(np.linalg.eigh(space.gram)[1][:, ::-1][:, :number])


def _settled(previous: np.ndarray, values: np.ndarray, looseness: float) -> bool:
    gain = (values - previous) / looseness
    # Eigenvalues within rounding of zero never settle relative to themselves.
    relative = gain / np.maximum(values, 1e-6 * values[0])
    return bool(gain.sum() < _TOTAL_GAIN * values.sum() and relative.mean() < _COMPONENT_GAIN)
