"""Normalisr (Wang 2021): Bayesian log CPM, with depth regressed out of its mean and variance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.options import one_of
from countwise.core.parallel import serial_blas
from countwise.core.products import precise_product
from countwise.core.sparse_low_rank import SparsePlusLowRank
from countwise.errors import plural, warn
from countwise.methods.model import Cells, Transformation
from countwise.models.normalisr import (
    CellTerms,
    GeneFits,
    Powers,
    entry_weights,
    fit_genes,
    harmonic,
    log_spread,
    orthonormaliser,
)

# Sums of squared weights lose too many digits past this.
_MAX_LOG_WEIGHT = float(np.log(1e4))
# How far past the fit's range the log weight of a new cell may be extrapolated.
_REACH = 1.0
_CONSTANT = 1e-12
_BUILT_IN = 3


@dataclass(frozen=True)
class Design:
    """Standardises covariates, except those of 0 and 1, and adds an intercept."""

    centre: np.ndarray
    factor: np.ndarray
    binary: np.ndarray

    @classmethod
    def fitted_to(cls, covariates: np.ndarray) -> "Design":
        binary = np.asarray(np.isin(covariates, (0, 1)).all(axis=0))
        binary[:_BUILT_IN] = False
        centre, spread = covariates.mean(axis=0), covariates.std(axis=0)
        varies = spread > _CONSTANT * np.abs(centre)
        factor = varies / np.where(varies & ~binary, spread, 1)
        return cls(np.where(binary, 0, centre), factor, binary)

    def plain(self, covariates: np.ndarray) -> np.ndarray:
        return np.column_stack([(covariates - self.centre) * self.factor, np.ones(len(covariates))])

    def weighted(self, covariates: np.ndarray, log_weight: np.ndarray) -> np.ndarray:
        return self.plain(covariates) * np.exp(np.outer(log_weight, np.append(~self.binary, True)))


@dataclass(frozen=True)
class CellFit:
    """The regressions over cells. Those on `design` are in its orthonormalised columns."""

    design: Design
    rotation: np.ndarray
    level_slopes: np.ndarray
    spread_slopes: np.ndarray
    top_spread: float
    top_log_weight: float
    mean_rotation: np.ndarray

    def apply(self, level: np.ndarray, covariates: np.ndarray) -> CellTerms:
        columns = self.design.plain(covariates) @ self.rotation
        terms = np.column_stack([level - columns @ self.level_slopes, columns])
        log_weight = self.top_spread - columns @ self.spread_slopes
        log_weight = log_weight.clip(-_REACH, min(self.top_log_weight + _REACH, _MAX_LOG_WEIGHT))
        mean_design = self.design.weighted(covariates, log_weight) @ self.mean_rotation
        return CellTerms(level, terms, log_weight, mean_design)


@dataclass(frozen=True)
class Normalisr(Transformation):
    """The size factors are the cells' totals. Empty genes get 0 and affect no other."""

    detected: np.ndarray
    cell_fit: CellFit
    gene_fits: GeneFits

    takes_covariates = True

    @classmethod
    def fit(cls, counts: Counts, cells: Cells, *, normmean: bool = True) -> Self:
        one_of("normmean", normmean, True, False)
        detected = counts.margins.gene_detected
        zeros = np.where(detected > 0, counts.n_cells - detected, 0)
        level, covariates = _describe(counts, cells, detected)
        with serial_blas():
            cell_fit = _fit_cells(counts, level, covariates, normmean)
            terms = cell_fit.apply(level, covariates)
            gene_fits = fit_genes(counts, terms, zeros / max(zeros.max(), 1))
        if not gene_fits.scale.any():
            warn(
                f"With {plural(counts.n_cells, 'cell')}, normalisr_norm's covariates explain every "
                "gene exactly, so all values are 0."
            )
        return cls(detected, cell_fit, gene_fits)

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> "NormalisrMatrix":
        with serial_blas():
            terms = self.cell_fit.apply(*_describe(counts, cells, self.detected))
            return NormalisrMatrix(self, counts, terms, genes)

    def gene_columns(self) -> dict[str, np.ndarray]:
        return {"exponent": np.where(self.detected > 0, self.gene_fits.exponent, np.nan)}


def _describe(counts: Counts, cells: Cells, detected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's log CPM for a zero, and its covariates. Missing genes count by their share."""
    seen = (detected > 0)[:, None]

    def sums(block: Block) -> np.ndarray:
        parts = np.expm1(harmonic(block.data)), np.ones(len(block.data))
        return np.hstack([precise_product(block, part, seen) for part in parts])

    excess, found = counts.stack(sums, "Describing cells").T
    excess = excess * cells.size_factors / counts.margins.cell_totals
    found = found * (detected.sum() / max(detected[cells.measured].sum(), 1))
    log_total = np.log(cells.size_factors)
    covariates = np.column_stack([log_total, seen.sum() - found, log_total**2, cells.covariates])
    return np.log(1e6 / (seen.sum() + excess)), covariates


def _fit_cells(
    counts: Counts, level: np.ndarray, covariates: np.ndarray, normmean: bool
) -> CellFit:
    design = Design.fitted_to(covariates)
    rotation = orthonormaliser(design.plain(covariates))
    columns = design.plain(covariates) @ rotation
    level_slopes = level @ columns
    terms = np.column_stack([level - columns @ level_slopes, columns])
    spread_slopes = log_spread(counts, terms) @ columns
    spread = columns @ spread_slopes
    log_weight = (spread.max() - spread).clip(max=_MAX_LOG_WEIGHT)
    mean_rotation = orthonormaliser(design.weighted(covariates, log_weight))
    return CellFit(
        design,
        rotation,
        level_slopes,
        spread_slopes,
        float(spread.max()),
        float(log_weight.max()),
        mean_rotation if normmean else mean_rotation[:, :0],
    )


class NormalisrMatrix(SparsePlusLowRank):
    """The basis holds a cell's terms times a few powers of its weight, then its mean design."""

    def __init__(self, fit: Normalisr, counts: Counts, cells: CellTerms, genes: np.ndarray) -> None:
        super().__init__(counts.select(genes=genes))
        self._fits, self._cells = fit.gene_fits.of_genes(genes), cells
        self._powers = Powers.up_to(float(np.abs(cells.log_weight).max()))
        self._mix = self._powers.of_genes(self._fits.exponent) * self._fits.scale[:, None]

    def sparse_term(self, block: Block) -> tuple[Block, np.ndarray]:
        return block, self._at_counts(block).astype(np.float32)

    def basis(self, block: Block) -> Basis:
        _, terms, log_weight, mean_design = (part[block.cells] for part in self._cells)
        weights = np.hstack([_row_products(self._powers.of_cells(log_weight), terms), mean_design])
        return Basis(np.zeros(block.n_cells, np.int64), weights)

    @cached_property
    def profile(self) -> np.ndarray:
        return np.hstack([_row_products(self._mix, self._fits.coefficients), -self._fits.means])

    def values(self, block: Block) -> np.ndarray:
        values = self.basis(block).weights @ self.profile.T
        values[block.entry_rows(), block.indices] += self._at_counts(block)
        return values.astype(np.float32)

    def _at_counts(self, block: Block) -> np.ndarray:
        weights = entry_weights(block, self._cells.log_weight, self._fits.exponent)
        return weights * harmonic(block.data) * self._fits.scale.take(block.indices)


def _row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
