"""Size factors: each cell's depth, on a scale that the cells of a fit fix for any later ones."""

from dataclasses import dataclass, field

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.fractions import require_whole
from countwise.core.jit import kernel
from countwise.models.deconvolution import deconvolve

RULES = ("totals", "normed_sum", "poscounts", "deconvolution")

_LEAST_DEEP = 1000


@dataclass(frozen=True)
class SizeFactorRule:
    """A raw measure of depth, to be divided by `scale`. `reference` is a profile over genes.

    The measure "given" stands for the user's own factors, which no rule can supply.
    """

    measure: str
    scale: float = 1.0
    reference: np.ndarray = field(default_factory=lambda: np.empty(0))

    def silent_genes(self, n_genes: int) -> np.ndarray:
        """A mask of the genes of which the fit's cells are known to have had no counts."""
        if self.measure == "given":
            return np.zeros(n_genes, bool)
        return np.asarray(self.reference == (np.log(0.5) if self.measure == "poscounts" else 0))

    def apply(self, counts: Counts, measured: np.ndarray) -> np.ndarray:
        """Size factors for any cells, of which only the genes in the mask `measured` are known."""
        if self.measure != "totals":
            require_whole(counts, f"size_factors={self.measure!r}")
        if self.measure == "poscounts":
            return _poscounts(counts, self.reference) / self.scale
        if self.measure == "deconvolution":
            factors, _ = deconvolve(counts.select(genes=measured), base=self.reference[measured])
            return factors / self.scale
        share = self.reference[measured].sum() / self.reference.sum()
        return counts.depths / share / self.scale


def fit_size_factors(
    counts: Counts, choice: str | float | np.ndarray
) -> tuple[SizeFactorRule, np.ndarray]:
    """The rule for one of `RULES`, a target total or given factors, and these cells' factors."""
    if isinstance(choice, np.ndarray):
        return SizeFactorRule("given"), choice
    measure, reference = "totals", counts.margins.gene_totals.astype(np.float64)
    depth = counts.depths.astype(np.float64)
    if choice in ("poscounts", "deconvolution"):
        require_whole(counts, f"size_factors={choice!r}")
    if choice == "poscounts":
        measure, reference = "poscounts", _mean_log_count(counts)
        depth = _poscounts(counts, reference)
    elif choice == "deconvolution":
        measure = "deconvolution"
        depth, reference = deconvolve(counts)

    scale: float
    if choice == "totals":
        scale = mean_depth(depth)
    elif isinstance(choice, str):
        scale = np.exp(np.log(depth).mean())
    else:
        scale = choice
    return SizeFactorRule(measure, float(scale), reference), depth / scale


def outsized(totals: np.ndarray) -> np.ndarray:
    """A mask of the cells with over a hundred times the counts of a deep one."""
    deep = np.quantile(totals[totals > 0] if totals.any() else totals, 0.95, method="lower")
    return totals > 100 * max(deep, _LEAST_DEEP)


def mean_depth(totals: np.ndarray) -> float:
    """The mean total. One outsized cell would set every other's pseudo-count, so it is left out."""
    return float(totals[~outsized(totals)].mean())


def _mean_log_count(counts: Counts) -> np.ndarray:
    """Each gene's mean of `log(y + 0.5)`."""

    def above_zero(block: Block) -> tuple:
        return (np.bincount(block.indices, np.log1p(2.0 * block.data), block.n_genes),)

    return np.log(0.5) + counts.sum(above_zero, "Finding size factors")[0] / counts.n_cells


def _poscounts(counts: Counts, mean_log_count: np.ndarray) -> np.ndarray:
    def medians(block: Block) -> np.ndarray:
        out = np.empty(block.n_cells)
        _row_medians(block.indptr, np.log(block.data) - mean_log_count[block.indices], out)
        return out

    return np.exp(counts.stack(medians, "Finding size factors"))


@kernel
def _row_medians(indptr: np.ndarray, values: np.ndarray, medians: np.ndarray) -> None:
    for row in range(len(medians)):
        medians[row] = np.median(values[indptr[row] : indptr[row + 1]])
