"""Each cell's and gene's own curvature, with which a slope becomes nearly a Newton step."""

from typing import NamedTuple

import numpy as np

from countwise.core.jit import fast_inline, fast_kernel, kernel
from countwise.core.parallel import pieces
from countwise.models.factors.objective import Objective, Point

# Curvature is kept within groups of this many columns, so that its cost is linear in the rank.
_GROUP = 12
# Keeps a step finite where nothing is known, and outweighs rounding where much is.
_LEAST, _RELATIVE = 1e-2, 1e-4


class Free(NamedTuple):
    """The columns of the cells and of the genes that a fit may move, and whether the spread may."""

    cells: range = range(0)
    genes: range = range(0)
    spread: bool = False


class Curvature:
    """The blocks on the diagonal of the Hessian at one point, factorised."""

    def __init__(self, objective: Objective, point: Point, free: Free) -> None:
        groups = [_groups(columns) for columns in free[:2]]
        a = objective.overdispersion(point)
        sums = objective.tiles.curvature(
            point.cells,
            point.genes,
            np.resize(a, len(point.genes)),
            (_pair_products(point.cells, groups[1]), _pair_products(point.genes, groups[0])),
        )
        sides = zip(sums[:2], groups, objective.ridges(point), strict=True)
        self._sides = [_factorised(*side) for side in sides]
        in_log_a = objective.pooled_like(a, sums.per_gene[:, 2])
        information = in_log_a * (np.exp(point.spread) / a) ** 2
        self._per_spread = free.spread / (information + objective.form.overdispersion_prior + 1)

    def solve(self, slope: Point) -> Point:
        """The Newton step's size and direction uphill; 0 in whatever is not free."""
        steps = np.zeros_like(slope.cells), np.zeros_like(slope.genes)
        for side, slopes, step in zip(self._sides, slope[:2], steps, strict=True):
            for first, factors in side:
                _solve(factors, first, slopes, step)
        return Point(*steps, slope.spread * self._per_spread)


def _groups(columns: range) -> list[range]:
    size = -(-len(columns) // -(-max(len(columns), 1) // _GROUP))
    return [columns[part] for part in pieces(len(columns), max(size, 1))]


def _pair_products(side: np.ndarray, groups: list[range]) -> np.ndarray:
    """The products of each pair of columns within a group, as rows of its lower triangle."""
    pairs = [(i, j) for group in groups for i in group for j in range(group.start, i + 1)]
    first, second = np.array(pairs, int).reshape(-1, 2).T
    side = side.astype(np.float32)
    return side.take(first, axis=1) * side.take(second, axis=1)


def _factorised(
    sums: np.ndarray, groups: list[range], ridges: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """Each group's first column, and its Cholesky factors as (entry of the triangle) x rows."""
    factors, start = [], 0
    for group in groups:
        size = len(group)
        triangle = np.ascontiguousarray(sums[:, start : start + size * (size + 1) // 2].T)
        diagonal = np.arange(1, size + 1).cumsum() - 1
        triangle[diagonal] = triangle[diagonal] * (1 + _RELATIVE) + ridges[group, None] + _LEAST
        _cholesky(triangle, size)
        factors.append((group.start, triangle))
        start += len(triangle)
    return factors


# Both kernels work on all rows at once, so that their innermost loops vectorise.


@fast_kernel
def _cholesky(triangle: np.ndarray, size: int) -> None:
    """In place. The diagonal is left as its reciprocal."""
    for i in range(size):
        for j in range(i + 1):
            row, column = i * (i + 1) // 2, j * (j + 1) // 2
            entry = triangle[row + j]
            for k in range(j):
                _subtract_product(entry, triangle[row + k], triangle[column + k])
            for at in range(len(entry)):
                if i == j:
                    entry[at] = 1 / np.sqrt(max(entry[at], _LEAST))
                else:
                    entry[at] *= triangle[column + j, at]


@kernel
def _solve(factors: np.ndarray, first: int, slopes: np.ndarray, steps: np.ndarray) -> None:
    size, n_rows = int(np.sqrt(2 * len(factors))), len(slopes)
    work = np.empty((size, n_rows))
    for i in range(size):
        for at in range(n_rows):
            work[i, at] = slopes[at, first + i]
        for k in range(i):
            _subtract_product(work[i], factors[i * (i + 1) // 2 + k], work[k])
        for at in range(n_rows):
            work[i, at] *= factors[i * (i + 3) // 2, at]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            _subtract_product(work[i], factors[k * (k + 1) // 2 + i], work[k])
        for at in range(n_rows):
            work[i, at] *= factors[i * (i + 3) // 2, at]
            steps[at, first + i] = work[i, at]


@fast_inline
def _subtract_product(total: np.ndarray, one: np.ndarray, other: np.ndarray) -> None:
    for at in range(len(total)):
        total[at] -= one[at] * other[at]
