"""Principal components by block Krylov iteration, which needs only a few passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from countwise.core.lanes import LANES
from countwise.core.packed import for_many_passes
from countwise.core.parallel import for_each, ordered_map, pieces, serial_blas
from countwise.core.transformed import Transformed
from countwise.errors import InputError
from countwise.steps.subspace import Subspace

# Iteration ends when further passes would add less than these shares to the variance captured in
# all, and to the average component's.
_TOTAL_LEFT, _COMPONENT_LEFT = 6e-4, 3e-3
# Each pass gains a steady share of what the last did, taken to lie in this range.
_SHRINKAGE = 0.25, 0.8
_CELLS_PER_PIECE = 4096
_MAX_PASSES = 30
# Many cells start from the rough components of some of their blocks, which saves whole passes.
_ROUGH_CELLS, _LONGEST_STEP, _ROUGH = 12_000, 16, 30

_Product = Callable[[np.ndarray], np.ndarray]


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
    of the genes, within which the components are found. `looseness` multiplies the tolerances.
    A small matrix with fewer cells than genes has a subspace of the cells, which is less work.
    """
    matrix = matrix.over(for_many_passes(matrix.counts))
    total_variance = float(matrix.moments.variance.sum())
    if total_variance == 0:
        raise InputError("No gene varies between the cells after transforming: nothing to embed.")
    n_cells, n_genes = matrix.shape
    rng = np.random.default_rng(seed)
    # Weighting the start by each gene's spread is worth about half a pass.
    start = rng.random((n_genes, min(LANES, n_genes)), np.float32) - np.float32(0.5)
    start *= np.sqrt(matrix.moments.variance / total_variance, dtype=np.float32)[:, None]
    scale = total_variance * n_cells
    iterate = partial(_iterate, scale=scale, n_comps=n_comps, rng=rng)
    if n_cells < n_genes and (held := matrix.held()):
        found = iterate(held.cell_gram_product, held.project(start[:, :n_cells]), looseness)
        axes = _by_panels(held.transposed_product, found.leading(n_comps))
        loadings = Subspace(n_genes, rng).extend(axes / scale**0.5)
    else:
        held = None
        if (step := min(n_cells // _ROUGH_CELLS, _LONGEST_STEP)) > 3 and n_comps <= LANES:
            rough = matrix.over(matrix.counts.every(step))
            start = iterate(rough.gram_product, start, _ROUGH).leading(start.shape[1])
        found = iterate(matrix.gram_product, start, looseness)
        loadings = found.leading(n_comps)

    loadings[matrix.moments.variance == 0] = 0
    scores = _by_panels((held or matrix).project, loadings)
    variance = _turn_to_principal_axes(scores, loadings)
    return Components(scores, loadings, variance, total_variance, found.passes, found.converged)


def project(matrix: Transformed, loadings: np.ndarray) -> np.ndarray:
    """The centred matrix times any number of loadings."""
    return _by_panels(matrix.project, loadings)


def _by_panels(product: _Product, vectors: np.ndarray) -> np.ndarray:
    parts = [product(vectors[:, part]) for part in pieces(vectors.shape[1], LANES)]
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.hstack(parts)


class _Iteration(NamedTuple):
    """A subspace, with the Gram matrix as seen from within it."""

    space: Subspace
    gram: np.ndarray
    passes: int
    converged: bool

    def leading(self, number: int) -> np.ndarray:
        return self.space.combine(np.linalg.eigh(self.gram)[1][:, ::-1][:, :number])


def _iterate(
    gram_product: _Product,
    start: np.ndarray,
    looseness: float,
    *,
    scale: float,
    n_comps: int,
    rng: np.random.Generator,
) -> _Iteration:
    """The last vectors join the subspace without a pass of their own, as `foreseen` allows."""
    length = len(start)
    space = Subspace(length, rng)
    vectors, known = space.extend(start), np.zeros(n_comps)
    for passes in range(1, _MAX_PASSES + 3 * n_comps // LANES):
        candidates = space.record(gram_product(vectors) / scale)
        if space.size == length:
            return _Iteration(space, space.gram, passes, True)
        vectors = space.extend(candidates[:, : length - space.size])
        if len(space.gram) < n_comps:
            continue
        earlier, known = known, _largest(space.gram, n_comps)
        if passes > 1:
            gram = space.foreseen(candidates)
            if _settled(earlier, known, _largest(gram, n_comps), looseness):
                return _Iteration(space, gram, passes, True)
    return _Iteration(space, gram, passes, False)


def _largest(gram: np.ndarray, number: int) -> np.ndarray:
    return np.linalg.eigvalsh(gram)[::-1][:number]


def _settled(earlier: np.ndarray, known: np.ndarray, values: np.ndarray, looseness: float) -> bool:
    """From the eigenvalues of three steps in turn, whose gains begin a geometric series."""
    gain = values - known
    ratio = np.clip(gain.sum() / max((known - earlier).sum(), 1e-30), *_SHRINKAGE)
    left = gain * ratio / (1 - ratio) / looseness
    # Eigenvalues within rounding of zero never settle relative to themselves.
    relative = left / np.maximum(values, 1e-6 * values[0])
    return bool(left.sum() < _TOTAL_LEFT * values.sum() and relative.mean() < _COMPONENT_LEFT)


def _turn_to_principal_axes(scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Rotate both in place, so that the scores are uncorrelated. Returns their variances."""

    def products(rows: slice) -> np.ndarray:
        precise = scores[rows].astype(np.float64)
        return precise.T @ precise

    def rotate(rows: slice) -> None:
        scores[rows] = scores[rows] @ rotation

    parts = pieces(len(scores), _CELLS_PER_PIECE)
    squares, axes = np.linalg.eigh(sum(ordered_map(products, parts), np.zeros(1)))
    rotation = axes[:, ::-1].astype(np.float32)
    loadings[:] = loadings @ rotation
    signs = np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(len(rotation))])
    loadings *= signs
    rotation *= signs
    for_each(rotate, parts)
    return squares[::-1].clip(0) / (len(scores) - 1)
