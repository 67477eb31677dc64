"""Principal components by block Krylov iteration, which needs only a few passes."""

from dataclasses import dataclass

import numpy as np

from countwise.core.lanes import LANES
from countwise.core.parallel import for_each, ordered_map, pieces, serial_blas
from countwise.core.transformed import Transformed
from countwise.errors import InputError

# Iteration ends when a pass adds less than these shares to the variance captured in all, and to
# the average component's. Gains shrink severalfold with each pass, so what is left is smaller.
_TOTAL_GAIN, _COMPONENT_GAIN = 5e-4, 3e-3
_MAX_PASSES = 30
_GENES_PER_PIECE = 2048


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
def pca(matrix: Transformed, n_comps: int, *, seed: int = 0) -> Components:
    """Centred, unscaled PCA, as Musco and Musco (2015) analyse it.

    Each pass multiplies the Gram matrix into `LANES` vectors and adds the results to a subspace
    of the genes, within which the components are found exactly.
    """
    total_variance = float(matrix.moments.variance.sum())
    if total_variance == 0:
        raise InputError("No gene varies between the cells after transforming: nothing to embed.")
    n_cells, n_genes = matrix.shape
    rng = np.random.default_rng(seed)
    space = _Subspace(n_genes, rng)
    # Weighting the start by each gene's spread is worth about half a pass.
    spread = np.sqrt(matrix.moments.variance / total_variance)[:, None]
    candidates = spread * rng.standard_normal((n_genes, min(LANES, n_genes)), np.float32)
    values, converged, passes = np.zeros(n_comps), False, 0
    while not converged and passes < _MAX_PASSES + 3 * n_comps // LANES:
        vectors = space.extend(candidates[:, : n_genes - space.size])
        candidates = space.record(matrix.gram_product(vectors) / (total_variance * n_cells))
        passes += 1
        if space.size >= n_comps:
            previous, values = values, np.linalg.eigvalsh(space.gram)[::-1][:n_comps]
            converged = space.size == n_genes or _settled(previous, values)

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


def _settled(previous: np.ndarray, values: np.ndarray) -> bool:
    gain = values - previous
    # Eigenvalues within rounding of zero never settle relative to themselves.
    relative = gain / np.maximum(values, 1e-6 * values[0])
    return bool(gain.sum() < _TOTAL_GAIN * values.sum() and relative.mean() < _COMPONENT_GAIN)


class _Subspace:
    """Orthonormal vectors over the genes, and the Gram matrix as seen from within their span."""

    def __init__(self, n_genes: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._pieces = pieces(n_genes, _GENES_PER_PIECE)
        self._panels: list[np.ndarray] = []
        self.gram = np.empty((0, 0))

    @property
    def size(self) -> int:
        return sum(panel.shape[1] for panel in self._panels)

    def extend(self, candidates: np.ndarray) -> np.ndarray:
        """Add as many orthonormal vectors as there are candidates, and return them.

        Candidates that are not independent, as on data of low rank, give way to random vectors.
        """
        vectors = self._orthonormal(candidates.astype(np.float32))
        while True:
            self._remove_span(vectors)
            # Only a projection that took little away leaves errors as small as rounding.
            lengths, axes = self._principal_axes(vectors)
            vectors = self._rescaled(vectors, lengths, axes)
            if lengths[0] > 0.25:
                self._panels.append(vectors)
                return vectors

    def record(self, product: np.ndarray) -> np.ndarray:
        """Take in the Gram matrix times the newest vectors; return what lies outside the span."""
        outside = product.astype(np.float32)
        column = self._remove_span(outside)
        known = len(self.gram)
        self.gram = np.block([[self.gram, column[:known]], [column.T]])
        return outside

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        """The vectors with these coordinates in the span."""
        parts = ordered_map(lambda genes: self._combine(genes, coefficients), self._pieces)
        return np.vstack(list(parts))

    def _combine(self, genes: slice, coefficients: np.ndarray) -> np.ndarray:
        rows = np.split(coefficients.astype(np.float32), range(LANES, len(coefficients), LANES))
        return sum(panel[genes] @ part for panel, part in zip(self._panels, rows, strict=True))

    def _remove_span(self, vectors: np.ndarray) -> np.ndarray:
        """Project the span out of `vectors`, in place, and return the coordinates removed."""
        if not self._panels:
            return np.empty((0, vectors.shape[1]))

        def coordinates_from(genes: slice) -> np.ndarray:
            return np.vstack([panel[genes].T @ vectors[genes] for panel in self._panels])

        def subtract(genes: slice) -> None:
            vectors[genes] -= self._combine(genes, coordinates)

        coordinates = np.sum(list(ordered_map(coordinates_from, self._pieces)), 0, np.float64)
        for_each(subtract, self._pieces)
        return coordinates

    def _orthonormal(self, vectors: np.ndarray) -> np.ndarray:
        return self._rescaled(vectors, *self._principal_axes(vectors))

    def _principal_axes(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Squared lengths, ascending, and directions of the axes that the vectors span."""

        def overlaps(genes: slice) -> np.ndarray:
            precise = vectors[genes].astype(np.float64)
            return precise.T @ precise

        return np.linalg.eigh(np.sum(list(ordered_map(overlaps, self._pieces)), axis=0))

    def _rescaled(self, vectors: np.ndarray, lengths: np.ndarray, axes: np.ndarray) -> np.ndarray:
        lost = lengths <= max(1e-13 * lengths[-1], 1e-30)
        unit = vectors @ (axes / np.sqrt(np.where(lost, 1, lengths))).astype(np.float32)
        unit[:, lost] = self._rng.standard_normal((len(unit), lost.sum())) / np.sqrt(len(unit))
        return unit
