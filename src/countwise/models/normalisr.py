"""Normalisr's regressions (Wang 2021), from the non-zero counts alone.

Bayesian log CPM is `S + level`: sparse harmonic numbers, plus the value of a zero in each cell.
Its residuals are `S + terms @ coefficients.T`, where a cell's `terms` are the part of its level
that the design does not explain, and then its row of the orthonormalised design.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.depth_grid import ChebyshevGrid
from countwise.core.parallel import pieces
from countwise.core.products import precise_product, precise_transposed_product

_HARMONIC = special.digamma(np.arange(1, 4097)) + np.euler_gamma
_LEAST_EIGENVALUE = 1e-8
# A residual sum of squares below this share of what was subtracted to get it is rounding.
_EXACT_FIT = 1e-11
_INTERPOLATION_ERROR = 1e-9
_GRAM_ENTRIES = 2**22


def harmonic(y: np.ndarray) -> np.ndarray:
    """`digamma(y + 1) - digamma(1)`."""
    values = _HARMONIC.take(y, mode="clip")
    large = np.flatnonzero(y >= len(_HARMONIC))
    values[large] = special.digamma(y[large] + 1.0) + np.euler_gamma
    return values


def orthonormaliser(design: np.ndarray) -> np.ndarray:
    """The matrix that makes these columns orthonormal, and drops those that the others span."""
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    _, singular, directions = np.linalg.svd(design / norms, full_matrices=False)
    kept = singular**2 > _LEAST_EIGENVALUE * singular[0] ** 2
    return directions[kept].T / singular[kept] / norms[:, None]


@dataclass(frozen=True)
class Powers:
    """`weight ** exponent` as `of_cells @ of_genes.T`, interpolated over exponents in [0, 1]."""

    grid: ChebyshevGrid

    @classmethod
    def up_to(cls, log_weight: float) -> "Powers":
        size, error = 1, np.exp(log_weight) * log_weight / 2
        while error > _INTERPOLATION_ERROR:
            size += 1
            error *= log_weight / (4 * size)
        return cls(ChebyshevGrid(0, 1, size))

    def of_cells(self, log_weight: np.ndarray) -> np.ndarray:
        return np.exp(np.outer(log_weight, self.grid.nodes))

    def of_genes(self, exponent: np.ndarray) -> np.ndarray:
        return self.grid.basis(exponent).weights


def entry_weights(block: Block, log_weight: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """`weight ** exponent` at each stored count."""
    by_cell = np.repeat(log_weight[block.cells], np.diff(block.indptr))
    return np.exp(by_cell * exponent.take(block.indices))


def log_spread(counts: Counts, terms: np.ndarray) -> np.ndarray:
    """Per cell, the log root mean square of the genes' standardised residuals, plus a constant."""

    def gene_sums(block: Block) -> tuple:
        s = harmonic(block.data)
        squares = np.bincount(block.indices, s * s, block.n_genes)
        return squares, precise_transposed_product(block, s, terms[block.cells])

    squares, products = counts.sum(gene_sums, "Regressing genes")
    squares = squares + terms[:, 0] @ terms[:, 0]
    left = squares + 2 * products[:, 0] - (products[:, 1:] ** 2).sum(axis=1)
    varies = (left > _EXACT_FIT * squares) & (counts.margins.gene_detected > 0)
    if not varies.any():
        return np.zeros(counts.n_cells)
    precision = np.divide(1, left, out=np.zeros_like(left), where=varies)[:, None]
    coefficients = np.column_stack([np.ones(counts.n_genes), -products[:, 1:]])
    weighted = precision * coefficients
    gram = coefficients.T @ weighted

    def cell_sums(block: Block) -> np.ndarray:
        s, own = harmonic(block.data), terms[block.cells]
        cross = own * (2 * precise_product(block, s, weighted) + own @ gram)
        return precise_product(block, s * s, precision)[:, 0] + cross.sum(axis=1)

    spread = counts.stack(cell_sums, "Weighting cells")
    # A cell that the design fits exactly, as when it is alone in its batch, has no spread to go by.
    exact = spread <= np.sqrt(_EXACT_FIT) * spread.mean()
    return np.log(np.where(exact, np.median(spread[~exact]), spread)) / 2


class CellTerms(NamedTuple):
    """All that the values of a cell's zeros depend on. `mean_design` is that of mean removal."""

    level: np.ndarray
    terms: np.ndarray
    log_weight: np.ndarray
    mean_design: np.ndarray


@dataclass(frozen=True)
class GeneFits:
    """A value is `scale * weight**exponent * (S + terms @ coefficients) - mean_design @ means`."""

    exponent: np.ndarray
    coefficients: np.ndarray
    scale: np.ndarray
    means: np.ndarray

    def of_genes(self, genes: np.ndarray) -> "GeneFits":
        parts = self.exponent, self.coefficients, self.scale, self.means
        return GeneFits(*(part[genes] for part in parts))


def fit_genes(counts: Counts, cells: CellTerms, exponent: np.ndarray) -> GeneFits:
    """Each gene's weighted regression, its rescaling, and the removal of its mean."""
    level, terms, log_weight, mean_design = cells
    by_squared = np.column_stack([level, terms])
    by_weight = np.column_stack([np.ones(counts.n_cells), mean_design])

    def sums(block: Block) -> tuple:
        a = entry_weights(block, log_weight, exponent)
        weighted = a * harmonic(block.data)
        return (
            np.bincount(block.indices, weighted * weighted, block.n_genes),
            precise_transposed_product(block, a * weighted, by_squared[block.cells]),
            precise_transposed_product(block, weighted, by_weight[block.cells]),
        )

    squares, with_squared, with_weight = counts.sum(sums, "Weighting genes")
    powers = Powers.up_to(2 * log_weight.max())
    at_nodes, mix = powers.of_cells(log_weight).T, powers.of_genes(exponent)
    grams = np.array([(terms.T * a**2) @ terms for a in at_nodes])
    crosses = np.array([(terms.T * a) @ mean_design for a in at_nodes])

    coefficients, means = np.ones((counts.n_genes, terms.shape[1])), with_weight[:, 1:].copy()
    magnitude = squares + mix @ grams[:, 0, 0]
    left = magnitude + 2 * with_squared[:, 1]
    for genes in pieces(counts.n_genes, max(1, _GRAM_ENTRIES // terms.shape[1] ** 2)):
        gram = np.tensordot(mix[genes], grams, 1)
        target = gram[:, 1:, 0] + with_squared[genes, 2:]
        slopes = np.linalg.solve(gram[:, 1:, 1:], target[:, :, None])[:, :, 0]
        coefficients[genes, 1:] = -slopes
        left[genes] -= (slopes * target).sum(axis=1)
        cross = np.tensordot(mix[genes], crosses, 1)
        means[genes] += np.einsum("gt,gtm->gm", coefficients[genes], cross)

    total = with_weight[:, 0] + mix @ (at_nodes @ level)
    before = squares + 2 * with_squared[:, 0] + mix @ (at_nodes**2 @ level**2)
    before = (before - total**2 / counts.n_cells).clip(0)
    varies = (left > _EXACT_FIT * magnitude) & (counts.margins.gene_detected > 0)
    scale = varies * (before / np.where(varies, left, 1)) ** (exponent / 2)
    return GeneFits(exponent, coefficients, scale, scale[:, None] * means)
