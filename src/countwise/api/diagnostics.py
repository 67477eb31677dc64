"""How well a method removes depth, evens out variances and keeps a marker's two modes apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api.embed import embedding_of
from countwise.api.fits import apply_method
from countwise.api.fitted import Applied
from countwise.api.genes import find_genes, gene_symbols
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.methods.model import Metric, Transformation
from countwise.methods.registry import DEFAULT_METHOD, get_method
from countwise.steps.scaling import classical_scaling

DIAGNOSED_DIMS = 10
_MOST_CELLS_FOR_DISTANCES = 3000


@dataclass(frozen=True)
class Diagnostics:
    """The three panels of Figure 1 of Ahlmann-Eltze and Huber (2023).

    Attributes
    ----------
    size_factors, components
        Each cell's total over the mean, and its first two coordinates.
    depth_correlation
        The canonical correlation of the size factors with ten dimensions. Lower is better.
    gene_means, gene_variances
        Each gene's mean count, and its variance once transformed. None without such values.
    marker, marker_counts, marker_values
        A gene's name, counts and transformed values, if one was named and the method has values.
    """

    method: str
    size_factors: np.ndarray
    components: np.ndarray
    depth_correlation: float
    gene_means: np.ndarray | None = None
    gene_variances: np.ndarray | None = None
    marker: str | None = None
    marker_counts: np.ndarray | None = None
    marker_values: np.ndarray | None = None


def diagnose(
    adata: AnnData,
    method: str = DEFAULT_METHOD,
    *,
    marker: str | None = None,
    layer: str | None = None,
    rng: Rng = 0,
    **options: Any,
) -> Diagnostics:
    """Work out a method's diagnostics, for `countwise.pl.diagnostics`. `adata` is not changed.

    The dependence on depth is a fault only in cells that are otherwise alike, as in a control.

    Parameters
    ----------
    marker
        A gene's ID or symbol, for its histogram.
    adata, method, layer, rng, **options
        As for `embed`.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(300, 200, n_types=1, damaged=0)
    >>> cw.diagnose(adata, "raw_counts").depth_correlation > 0.95
    True
    """
    seed = seed_of(rng)
    entry = get_method(method)
    position = None if marker is None else int(find_genes(adata.var, [marker])[0])
    if entry.gives == "neighbors" and adata.n_obs > _MOST_CELLS_FOR_DISTANCES:
        raise InputError(
            f"This needs all distances: pass {_MOST_CELLS_FOR_DISTANCES:,} cells at most."
        )
    applied = apply_method(
        adata, method, layer, rng=seed, options=entry.options_for_dims(DIAGNOSED_DIMS) | options
    )
    return diagnostics_of(adata, applied, _coordinates(applied, seed), position)


def diagnostics_of(
    adata: AnnData, applied: Applied, points: np.ndarray, position: int | None = None
) -> Diagnostics:
    """From a fit, its embedding, and the place of any marker in `var`."""
    points = points[:, :DIAGNOSED_DIMS]
    margins = applied.counts.margins
    depth = margins.cell_totals / margins.cell_totals.mean()
    varying = points[:, np.ptp(points, axis=0) > 0]
    shown = np.pad(varying[:, :2], ((0, 0), (0, max(0, 2 - varying.shape[1]))))
    facts: dict[str, Any] = {}
    if isinstance(applied.model, Transformation):
        facts["gene_means"] = applied.counts.unit * margins.gene_totals[applied.genes] / adata.n_obs
        facts["gene_variances"] = applied.transformed().moments.variance
        if position is not None and (wanted := applied.positions == position).any():
            facts["marker"] = str(gene_symbols(adata.var)[position])
            facts["marker_counts"], facts["marker_values"] = _one_gene(applied, wanted)
    correlation = _canonical_correlation(depth, points)
    return Diagnostics(applied.fit.method, depth, shown, correlation, **facts)


def _canonical_correlation(values: np.ndarray, points: np.ndarray) -> float:
    """The root of the share of the variance of `values` that a regression on `points` explains."""
    values = values - values.mean()
    points = points - points.mean(axis=0, dtype=np.float64)
    explained = points @ np.linalg.lstsq(points, values)[0]
    return float(np.linalg.norm(explained) / (np.linalg.norm(values) or 1))


def _coordinates(applied: Applied, seed: int) -> np.ndarray:
    if not isinstance(applied.model, Metric):
        return embedding_of(applied, DIAGNOSED_DIMS, seed).scores.astype(np.float64)
    n_cells = applied.counts.n_cells
    everyone = applied.neighbors(n_cells - 1, exact=True)
    distances = np.zeros((n_cells, n_cells))
    np.put_along_axis(distances, everyone.indices, everyone.distances, axis=1)
    return classical_scaling(distances, DIAGNOSED_DIMS)


def _one_gene(applied: Applied, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    alone = applied._replace(wanted=wanted)
    blocks = [b if isinstance(b, np.ndarray) else b.toarray() for b in alone.transformed().blocks()]
    return alone.counts.select(genes=alone.genes).depths, np.vstack(blocks)[:, 0]
