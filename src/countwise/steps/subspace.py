"""A growing orthonormal basis, for block Lanczos iteration with full reorthogonalisation."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from countwise.core.parallel import ordered_map, pieces

Result = TypeVar("Result")

_ROWS_PER_PIECE = 1024
# Starting threads takes as long as a few pieces do.
_FEWEST_FOR_THREADS = 8
_LEAST_COUPLING, _LEAST_LENGTH = 0.01, 1e-3


class Subspace:
    """Single-precision vectors, and a symmetric matrix as seen from within their span (`gram`).

    Call `extend` and `record` in turn. Products are threaded over fixed pieces of rows.
    """

    def __init__(self, length: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._pieces = pieces(length, _ROWS_PER_PIECE)
        self._panels: list[np.ndarray] = []
        self.gram = np.empty((0, 0))

    @property
    def size(self) -> int:
        return sum(panel.shape[1] for panel in self._panels)

    def extend(self, candidates: np.ndarray) -> np.ndarray:
        """Add as many orthonormal vectors as there are candidates, and return them.

        Candidates that are not independent, as on data of low rank, give way to random vectors.
        """
        vectors = np.array(candidates, np.float32, order="C")
        while True:
            removed = np.square(self._remove(self._panels, vectors)).sum()
            lengths = self._orthonormalise(vectors)
            # Errors stay near rounding if little was taken away, and no axis had to grow much.
            if lengths[0] > max(removed, _LEAST_LENGTH * lengths[-1]):
                self._panels.append(vectors)
                return vectors

    def record(self, product: np.ndarray) -> np.ndarray:
        """Use up the matrix times the newest vectors; return the candidates for the next ones."""
        outside = np.ascontiguousarray(product, np.float32)
        # The product of any earlier panel lies in the span of its neighbours.
        near = self._remove(self._panels[-2:], outside)
        column = np.vstack([np.zeros((self.size - len(near), near.shape[1])), near])
        self.gram = np.block([[self.gram, column[: len(self.gram)]], [column.T]])
        return outside

    def foreseen(self, candidates: np.ndarray) -> np.ndarray:
        """Nearly what `gram` will be, once the vectors made from these candidates are recorded.

        Only their products with themselves are unknown, and those change little from step to step.
        """
        newest, n_last = self._panels[-1], candidates.shape[1]
        coupling = np.zeros((newest.shape[1], len(self.gram)))
        coupling[:, -n_last:] = self._sum(lambda rows: newest[rows].T @ candidates[rows])
        usual = np.median(self.gram.diagonal()[-n_last:])
        # Once the matrix's rank is used up, new vectors are noise that it does not stretch at all.
        squares, axes = np.linalg.eigh(coupling @ coupling.T)
        idle = axes[:, squares < (_LEAST_COUPLING * usual) ** 2]
        own = usual * (np.eye(len(coupling)) - idle @ idle.T)
        return np.block([[self.gram, coupling.T], [coupling, own]])

    def combine(self, coordinates: np.ndarray) -> np.ndarray:
        """The vectors that have these coordinates in the span."""
        parts = self._by_pieces(lambda rows: _combine(self._panels, rows, coordinates))
        return np.vstack(parts)

    def _remove(self, panels: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
        """Project some panels out of `vectors`, in place, and return the coordinates removed."""
        if not panels:
            return np.empty((0, vectors.shape[1]))
        coordinates = self._sum(lambda rows: np.vstack([p[rows].T @ vectors[rows] for p in panels]))

        def subtract(rows: slice) -> None:
            vectors[rows] -= _combine(panels, rows, coordinates)

        self._by_pieces(subtract)
        return coordinates

    def _orthonormalise(self, vectors: np.ndarray) -> np.ndarray:
        """In place. Returns the squared lengths that the vectors had along their axes, rising."""

        def overlaps(rows: slice) -> np.ndarray:
            precise = vectors[rows].astype(np.float64)
            return precise.T @ precise

        def rescale(rows: slice) -> None:
            vectors[rows] = vectors[rows] @ to_unit

        lengths, axes = np.linalg.eigh(self._sum(overlaps))
        lost = lengths <= max(1e-13 * lengths[-1], 1e-30)
        to_unit = (axes / np.sqrt(np.where(lost, 1, lengths))).astype(np.float32)
        self._by_pieces(rescale)
        noise = self._rng.standard_normal((len(vectors), lost.sum()))
        vectors[:, lost] = noise / np.sqrt(len(vectors))
        return np.where(lost, 0, lengths)

    def _sum(self, function: Callable[[slice], np.ndarray]) -> np.ndarray:
        return np.asarray(np.sum(self._by_pieces(function), axis=0, dtype=np.float64))

    def _by_pieces(self, function: Callable[[slice], Result]) -> list[Result]:
        apply = ordered_map if len(self._pieces) >= _FEWEST_FOR_THREADS else map
        return list(apply(function, self._pieces))


def _combine(panels: list[np.ndarray], rows: slice, coordinates: np.ndarray) -> np.ndarray:
    starts = np.cumsum([panel.shape[1] for panel in panels[:-1]], dtype=int)
    parts = np.split(coordinates.astype(np.float32), starts)
    total = panels[0][rows] @ parts[0]
    for panel, part in zip(panels[1:], parts[1:], strict=True):
        total += panel[rows] @ part
    return total
