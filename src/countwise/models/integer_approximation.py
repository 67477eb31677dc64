"""Counts as `U diag(weights) V'` in whole numbers: SUSTain (Perros et al. 2018)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.parallel import serial_blas
from countwise.core.products import precise_product, precise_transposed_product
from countwise.errors import InputError, warn

Bounds = tuple[int, int]

_TOLERANCE = 1e-4
_MAX_ROUNDS = _MAX_DRAWS = 1000
_FAIR_DRAWS, _NEAR_MISS = 20, 5
_ACTIVITY = "Approximating counts"


@dataclass(frozen=True)
class Approximation:
    """Whole numbers held as floats. `fits` is `1 - error / |C|` after each round."""

    cell_factors: np.ndarray
    gene_factors: np.ndarray
    weights: np.ndarray
    fits: np.ndarray

    def of_components(self, order: np.ndarray) -> "Approximation":
        factors = self.cell_factors[:, order], self.gene_factors[:, order]
        return Approximation(*factors, self.weights[order], self.fits)


def random_start(
    counts: Counts, rank: int, cell_bounds: Bounds, gene_bounds: Bounds, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sparse random cell factors, and random cells' counts as gene factors, both of full rank."""
    n_cells, (low, high) = counts.n_cells, gene_bounds

    def draw_cells() -> np.ndarray:
        factors = np.zeros((n_cells, rank))
        for column in factors.T:
            rows = rng.choice(n_cells, round(n_cells / rank), replace=False)
            column[rows] = rng.integers(*cell_bounds, len(rows), endpoint=True)
        return factors

    def draw_genes() -> np.ndarray:
        cells = counts.read(rng.choice(n_cells, rank, replace=False)).to_csr().toarray().T
        return np.rint(cells * (high / np.maximum(cells.max(axis=0), high))).clip(low)

    return _of_full_rank(draw_cells, rank), _of_full_rank(draw_genes, rank)


def _of_full_rank(draw: Callable[[], np.ndarray], rank: int) -> np.ndarray:
    best = 0
    for attempt in range(_MAX_DRAWS):
        factors = draw()
        if len(used := factors[factors.any(axis=1)]):
            best = max(best, int(np.linalg.matrix_rank(used)))
        if best == rank:
            return factors
        # Luck will not make up for many missing dimensions.
        if attempt >= _FAIR_DRAWS and best < rank - _NEAR_MISS:
            break
    raise InputError(f"These counts give no start of rank {rank}. Ask for fewer components.")


@serial_blas()
def approximate(
    counts: Counts,
    start: tuple[np.ndarray, np.ndarray],
    cell_bounds: Bounds,
    gene_bounds: Bounds,
    rng: np.random.Generator,
) -> Approximation:
    """Improve a start, in two passes a round, until the fit changes by less than 1e-4."""
    cells, genes = (np.array(factors, np.float64, order="F") for factors in start)
    weights, squares, fits = np.ones(cells.shape[1]), _sum_of_squares(counts), [0.0]
    while len(fits) < 3 or abs(fits[-1] - fits[-2]) >= _TOLERANCE:
        if len(fits) > _MAX_ROUNDS:
            warn(f"The integer approximation was still changing after {_MAX_ROUNDS:,} rounds.")
            break
        _update(cells, weights, times_genes(counts, genes), genes.T @ genes, cell_bounds, rng)
        product, gram = _times_cells(counts, cells), cells.T @ cells
        _update(genes, weights, product, gram, gene_bounds, rng)
        cross = np.einsum("gk,gk->k", product, genes)
        error = squares - 2 * weights @ cross + weights @ (gram * (genes.T @ genes)) @ weights
        fits.append(1 - np.sqrt(max(error, 0) / squares))
    return Approximation(cells, genes, weights, np.array(fits[1:]))


@serial_blas()
def elbow(counts: Counts, found: Approximation) -> tuple[np.ndarray, np.ndarray]:
    """The components, most useful first, and `|C - approximation|` with 0, 1, 2, ... of them."""
    cells, genes = found.cell_factors, found.gene_factors * found.weights
    overlap = (cells.T @ cells) * (genes.T @ genes)
    change = overlap.diagonal() - 2 * np.einsum("ck,ck->k", times_genes(counts, genes), cells)
    order, errors = [], [_sum_of_squares(counts)]
    for _ in found.weights:
        order.append(best := int(change.argmin()))
        errors.append(errors[-1] + change[best])
        change += 2 * overlap[best]
        change[best] = np.inf
    return np.array(order), np.sqrt(np.clip(errors, 0, None))


def times_genes(counts: Counts, genes: np.ndarray) -> np.ndarray:
    """`C @ genes`."""
    genes = np.ascontiguousarray(genes)
    return counts.stack(lambda block: precise_product(block, block.data, genes), _ACTIVITY)


def _times_cells(counts: Counts, cells: np.ndarray) -> np.ndarray:
    def product(block: Block) -> tuple:
        return (precise_transposed_product(block, block.data, cells[block.cells]),)

    return counts.sum(product, _ACTIVITY)[0]


def _sum_of_squares(counts: Counts) -> float:
    return counts.sum(lambda block: (np.square(block.data, dtype=float).sum(),), _ACTIVITY)[0]


def _update(
    factors: np.ndarray,
    weights: np.ndarray,
    product: np.ndarray,
    gram: np.ndarray,
    bounds: Bounds,
    rng: np.random.Generator,
) -> None:
    """Refit each weight and column in turn, in place, given the other side's product and Gram."""
    for k, column in enumerate(factors.T):
        others = weights * gram[k]
        others[k] = 0
        residual = product[:, k] - factors @ others
        weights[k] = max(1, np.rint(column @ residual / (gram[k, k] * (column @ column))))
        column[:] = np.rint(residual / (weights[k] * gram[k, k])).clip(*bounds)
        if not column.any():
            column[rng.integers(len(column))] = 1
