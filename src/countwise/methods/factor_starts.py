"""Where the factor models begin: principal components of logged counts."""

from functools import cached_property

import numpy as np

from countwise.core import elementwise
from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.methods.delta import Curve
from countwise.models.factors.objective import Form, Point, cell_columns
from countwise.steps.pca import pca


def from_shifted_logs(
    counts: Counts, depth: np.ndarray, covariates: np.ndarray, form: Form, seed: int
) -> Point:
    """Factors of a modest size, no loadings yet, and each gene's mean rate."""
    logs = Curve(counts, depth / depth.mean(), elementwise.log1p)
    factors = _components(logs, covariates, form.n_factors, seed)[0] * counts.n_cells**0.5 / 2
    intercepts = np.log(counts.margins.gene_totals / depth.sum())
    return _point(
        np.log(depth), factors, covariates, np.zeros((counts.n_genes, form.n_factors)), intercepts
    )


def from_centred_logs(counts: Counts, covariates: np.ndarray, form: Form, seed: int) -> Point:
    """NewWave's start: the means of `log(1 + y)` over cells and genes, and the SVD of the rest."""
    logs = _CellCentredLogs(counts)
    factors, loadings = _components(logs, covariates, form.n_factors, seed)
    return _point(logs.cell_means, factors, covariates, loadings, logs.moments.mean)


class _CellCentredLogs(Curve):
    keeps_zeros = False

    def __init__(self, counts: Counts) -> None:
        super().__init__(counts, np.ones(counts.n_cells), elementwise.log1p)

        def cell_sums(block: Block) -> np.ndarray:
            return np.bincount(block.entry_rows(), self.sparse_term(block)[1], block.n_cells)

        self.cell_means = counts.stack(cell_sums, "Adding up logs") / counts.n_genes

    def basis(self, block: Block) -> Basis:
        return Basis(np.zeros(block.n_cells, np.int64), -self.cell_means[block.cells, None])

    @cached_property
    def profile(self) -> np.ndarray:
        return np.ones((self.counts.n_genes, 1))


def _components(
    logs: Curve, covariates: np.ndarray, n_factors: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Unit scores and their loadings, of what the covariates do not explain."""
    found = pca(logs, min(n_factors + covariates.shape[1], min(logs.shape) - 1), seed=seed)
    rest = found.scores - covariates @ np.linalg.lstsq(covariates, found.scores)[0]
    scores, values, turn = np.linalg.svd(rest, full_matrices=False)
    return scores[:, :n_factors], (found.loadings @ turn.T * values)[:, :n_factors]


def _point(
    offsets: np.ndarray,
    factors: np.ndarray,
    covariates: np.ndarray,
    loadings: np.ndarray,
    intercepts: np.ndarray,
) -> Point:
    coefficients = np.zeros((len(loadings), covariates.shape[1]))
    genes = np.column_stack([np.ones(len(loadings)), loadings, intercepts, coefficients])
    return Point(cell_columns(offsets, factors, covariates), genes, np.empty(0))
