"""Principal components, in a few passes over the counts."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from countwise.core.held import Held
from countwise.core.lanes import LANES
from countwise.core.packed import for_many_passes
from countwise.core.parallel import for_each, ordered_map, pieces, serial_blas
from countwise.core.transformed import Transformed
from countwise.errors import InputError
from countwise.steps.krylov import Iteration, Product, iterate
from countwise.steps.subspace import Subspace

_CELLS_PER_PIECE = 4096
# Many cells start from the rough components of some of their blocks, which saves whole passes.
_ROUGH_CELLS, _LONGEST_STEP, _ROUGH = 12_000, 16, 30

# In trials, components of noise need not settle.
_TRIAL = 20
# The way from the cells' vectors to loadings and scores is worth a pass, which at least halves
# what is left to gain. So the tolerance before it may be this much wider.
_BACK_AND_FORTH = 2
# The cells' vectors lose more digits in centring, if the squared means dwarf the variance.
_LARGEST_OFFSET = 1e3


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
    """Centred, unscaled PCA. `looseness` multiplies the tolerances."""
    return _Solver(matrix, n_comps, seed).components(looseness)


@serial_blas()
def rough_scores(matrix: Transformed, n_comps: int, *, seed: int = 0) -> np.ndarray:
    """Scores that serve to try a method, for less work. Their signs are arbitrary."""
    return _Solver(matrix, n_comps, seed).scores(_TRIAL)


class _Solver:
    """Searches among the genes, or the cells if they are fewer and the matrix can be held."""

    def __init__(self, matrix: Transformed, n_comps: int, seed: int) -> None:
        self._matrix = matrix = matrix.over(for_many_passes(matrix.counts))
        self._total_variance = float(matrix.moments.variance.sum())
        if self._total_variance == 0:
            raise InputError(
                "No gene varies between the cells after transforming: nothing to embed."
            )
        n_cells, n_genes = matrix.shape
        self._n_comps, self._rng = n_comps, np.random.default_rng(seed)
        self._scale = self._total_variance * n_cells
        offset = np.square(matrix.moments.mean).sum() / self._total_variance
        self._held = matrix.held() if n_cells < n_genes and offset < _LARGEST_OFFSET else None
        self._iterate = partial(iterate, scale=self._scale, n_comps=n_comps, rng=self._rng)

    def components(self, looseness: float) -> Components:
        if held := self._held:
            found = self._among_cells(held, looseness * _BACK_AND_FORTH)
            axes = _by_panels(held.transposed_product, found.leading(self._n_comps)[1])
            loadings = Subspace(len(axes), self._rng).extend(axes / self._scale**0.5)
        else:
            found = self._among_genes(looseness)
            loadings = found.leading(self._n_comps)[1]
        loadings[self._matrix.moments.variance == 0] = 0
        scores = _by_panels((held or self._matrix).project, loadings)
        variance = _turn_to_principal_axes(scores, loadings)
        return Components(
            scores, loadings, variance, self._total_variance, found.passes, found.converged
        )

    def scores(self, looseness: float) -> np.ndarray:
        if self._held is None:
            return self.components(looseness).scores
        values, vectors = self._among_cells(self._held, looseness).leading(self._n_comps)
        return vectors * np.sqrt(values.clip(0) * self._scale, dtype=np.float32)

    def _among_cells(self, held: Held, looseness: float) -> Iteration:
        start = held.project(self._start()[:, : self._matrix.shape[0]])
        return self._iterate(held.cell_gram_product, start, looseness)

    def _among_genes(self, looseness: float) -> Iteration:
        matrix, start = self._matrix, self._start()
        step = min(matrix.shape[0] // _ROUGH_CELLS, _LONGEST_STEP)
        if step > 3 and self._n_comps <= LANES:
            rough = matrix.over(matrix.counts.every(step))
            start = self._iterate(rough.gram_product, start, _ROUGH).leading(start.shape[1])[1]
        return self._iterate(matrix.gram_product, start, looseness)

    def _start(self) -> np.ndarray:
        """Random, and weighted by each gene's spread, which is worth about half a pass."""
        shares = self._matrix.moments.variance / self._total_variance
        start = self._rng.random((len(shares), min(LANES, len(shares))), np.float32)
        return (start - np.float32(0.5)) * np.sqrt(shares, dtype=np.float32)[:, None]


def project(matrix: Transformed, loadings: np.ndarray) -> np.ndarray:
    """The centred matrix times any number of loadings."""
    return _by_panels(matrix.project, loadings)


def _by_panels(product: Product, vectors: np.ndarray) -> np.ndarray:
    parts = [product(vectors[:, part]) for part in pieces(vectors.shape[1], LANES)]
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.hstack(parts)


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
