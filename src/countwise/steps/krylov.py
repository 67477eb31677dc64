"""The leading eigenvectors of a Gram matrix by block Krylov iteration (Musco and Musco 2015)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from countwise.core.lanes import LANES
from countwise.steps.subspace import Subspace

# Iteration ends when further passes would add less than these shares to the variance captured in
# all, and to the average component's.
_TOTAL_LEFT, _COMPONENT_LEFT = 6e-4, 3e-3
# Each pass gains a steady share of what the last did, taken to lie in this range.
_SHRINKAGE = 0.25, 0.8
_MAX_PASSES = 30

Product = Callable[[np.ndarray], np.ndarray]
"""A matrix times at most `LANES` vectors."""


class Iteration(NamedTuple):
    """A subspace, with the Gram matrix as seen from within it."""

    space: Subspace
    gram: np.ndarray
    passes: int
    converged: bool

    def leading(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues, largest first, and their vectors."""
        values, vectors = np.linalg.eigh(self.gram)
        return values[::-1][:number], self.space.combine(vectors[:, ::-1][:, :number])


def iterate(
    gram_product: Product,
    start: np.ndarray,
    looseness: float,
    *,
    scale: float,
    n_comps: int,
    rng: np.random.Generator,
) -> Iteration:
    """Grow a subspace until its `n_comps` largest eigenvalues of the matrix over `scale` settle.

    `looseness` multiplies the tolerances. The last vectors join without a pass of their own, as
    `foreseen` allows.
    """
    length = len(start)
    space = Subspace(length, rng)
    vectors, known = space.extend(start), np.zeros(n_comps)
    for passes in range(1, _MAX_PASSES + 3 * n_comps // LANES):
        candidates = space.record(gram_product(vectors) / scale)
        if space.size == length:
            return Iteration(space, space.gram, passes, True)
        vectors = space.extend(candidates[:, : length - space.size])
        if len(space.gram) < n_comps:
            continue
        earlier, known = known, _largest(space.gram, n_comps)
        if passes > 1:
            gram = space.foreseen(candidates)
            if _settled(earlier, known, _largest(gram, n_comps), looseness):
                return Iteration(space, gram, passes, True)
    return Iteration(space, gram, passes, False)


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
