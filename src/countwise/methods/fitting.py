"""Fitting any method: size factors, its model, then gene selection and z-scores, written once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from countwise.core.counts import Counts
from countwise.core.options import one_of, whole
from countwise.core.transformed import Moments, Standardised, Transformed
from countwise.methods.model import Cells, Model, Transformation
from countwise.models.size_factors import SizeFactorRule, fit_size_factors


@dataclass(frozen=True)
class Parameters:
    """All that a fit learns. Genes are known by their position among the fit's genes.

    `mean` and `factor` z-score the selected genes, and are None if no z-scores were asked for.
    """

    size_factors: SizeFactorRule
    model: Model
    selected: np.ndarray
    mean: np.ndarray | None = None
    factor: np.ndarray | None = None

    def transform(self, counts: Counts, cells: Cells, wanted: np.ndarray) -> Transformed:
        """The values of the selected genes that the mask `wanted`, over those genes, keeps."""
        assert isinstance(self.model, Transformation)
        matrix = self.model.transform(counts, cells, self.selected[wanted])
        if self.mean is None or self.factor is None:
            return matrix
        return Standardised(matrix, self.mean[wanted], self.factor[wanted])


def fit_parameters(
    model_type: type[Model],
    counts: Counts,
    options: Mapping[str, Any],
    *,
    batch: np.ndarray,
    candidates: np.ndarray,
    seed: int,
) -> tuple[Parameters, Cells]:
    """Fit to all genes, then select among those at positions `candidates` without refitting."""
    n_genes = None if options["n_genes"] is None else whole("n_genes", options["n_genes"])
    zscore = one_of("zscore", options.get("zscore", False), True, False)
    rule, size_factors = fit_size_factors(counts, options["size_factors"])
    cells = Cells(size_factors, batch, np.ones(counts.n_genes, bool), seed)
    model = model_type.fit(counts, cells, **{name: options[name] for name in model_type.options()})
    if not zscore and (n_genes is None or n_genes >= len(candidates)):
        return Parameters(rule, model, candidates), cells

    assert isinstance(model, Transformation)
    moments = model.transform(counts, cells, candidates).moments
    chosen = np.sort(np.argsort(-moments.variance, kind="stable")[:n_genes])
    if not zscore:
        return Parameters(rule, model, candidates[chosen]), cells
    return Parameters(rule, model, candidates[chosen], *_zscores(moments, chosen)), cells


def _zscores(moments: Moments, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A gene that does not vary gets 0."""
    spread = np.sqrt(moments.variance[genes])
    return moments.mean[genes], np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
