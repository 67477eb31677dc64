"""Fitting any method: size factors, its model, then gene selection and z-scores, written once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from countwise.core.counts import Counts
from countwise.core.options import one_of, whole
from countwise.core.transformed import Moments, Standardised, Transformed
from countwise.errors import InputError, plural, warn
from countwise.methods.delta import Log1p
from countwise.methods.model import Cells, Embedder, Embedding, Model, Transformation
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

    @property
    def modelled(self) -> np.ndarray | slice:
        """The genes that the model was fitted to."""
        return slice(None) if isinstance(self.model, Transformation) else self.selected

    def transform(
        self, counts: Counts, cells: Cells, wanted: np.ndarray, known: Moments | None
    ) -> Transformed:
        """The values of the selected genes that the mask `wanted`, over those genes, keeps.

        The selected genes' moments in these cells, if they are `known`, save a pass.
        """
        assert isinstance(self.model, Transformation)
        matrix = self.model.transform(counts, cells, self.selected[wanted])
        if known is not None:
            matrix.moments = known.of_genes(wanted)
        if self.mean is None or self.factor is None:
            return matrix
        return Standardised(matrix, self.mean[wanted], self.factor[wanted])


class Fitted(NamedTuple):
    """Parameters, and what fitting them found of the cells themselves."""

    parameters: Parameters
    cells: Cells
    embedding: Embedding | None = None
    moments: Moments | None = None


def fit_parameters(
    model_type: type[Model],
    counts: Counts,
    options: Mapping[str, Any],
    *,
    batch: np.ndarray,
    covariates: np.ndarray,
    samples: np.ndarray,
    candidates: np.ndarray,
    seed: int,
) -> Fitted:
    """Fit a model, and select among the genes at positions `candidates`.

    A transformation is fitted to all genes, and those whose values vary most are selected without
    refitting. Any other model is fitted to the genes whose shifted logs vary most. Either way,
    variation between `samples` does not count.
    """
    n_genes = None if options["n_genes"] is None else whole("n_genes", options["n_genes"])
    zscore = one_of("zscore", options.get("zscore", False), True, False)
    rule, size_factors = fit_size_factors(counts, options["size_factors"])
    cells = Cells(size_factors, batch, np.ones(counts.n_genes, bool), seed, covariates)
    own = {name: options[name] for name in model_type.options()}
    selects = n_genes is not None and n_genes < len(candidates)

    if issubclass(model_type, Transformation):
        model = model_type.fit(counts, cells, **own)
        if not zscore and not selects:
            return Fitted(Parameters(rule, model, candidates), cells)
        matrix = model.transform(counts, cells, candidates)
        chosen = _most_variable(matrix, samples, n_genes) if selects else np.arange(len(candidates))
        moments = matrix.moments.of_genes(chosen)
        scaling = _zscores(moments) if zscore else ()
        return Fitted(Parameters(rule, model, candidates[chosen], *scaling), cells, moments=moments)

    if selects:
        depth = counts.margins.cell_totals.clip(1)
        logs = Log1p().transform(
            counts, replace(cells, size_factors=depth / depth.mean()), candidates
        )
        candidates = candidates[_most_variable(logs, samples, n_genes)]
    counts, seen = counts.select(genes=candidates), cells.of_genes(candidates)
    if not issubclass(model_type, Embedder):
        return Fitted(Parameters(rule, model_type.fit(counts, seen, **own), candidates), cells)
    asked = whole("n_comps", own["n_comps"])
    most = model_type.max_components(counts.shape)
    own["n_comps"] = possible_components(asked, most, counts.shape)
    model, embedding = model_type.fit(counts, seen, **own)
    return Fitted(Parameters(rule, model, candidates), cells, embedding)


def possible_components(asked: int, most: int, shape: tuple[int, int]) -> int:
    """The number of dimensions to use. If it is not the one asked for, a warning says so."""
    size = f"{plural(shape[0], 'cell')} and {plural(shape[1], 'gene')}"
    if most < 1:
        raise InputError(f"{size} cannot be embedded.")
    if asked > most:
        warn(f"{size} allow only {plural(most, 'dimension')}, not {asked}.")
    return min(asked, most)


def _most_variable(matrix: Transformed, samples: np.ndarray, n_genes: int | None) -> np.ndarray:
    variance = matrix.variance_within(samples) if samples.any() else matrix.moments.variance
    return np.sort(np.argsort(-variance, kind="stable")[:n_genes])


def _zscores(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """A gene that does not vary gets 0."""
    spread = np.sqrt(moments.variance)
    return moments.mean, np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
