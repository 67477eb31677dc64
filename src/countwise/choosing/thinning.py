"""The neighbour graph again, from a random part of each cell's molecules."""

from dataclasses import replace

import numpy as np
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.fits import apply_method
from countwise.api.fitted import Applied
from countwise.api.source import counts_of
from countwise.core.subsample import SubsampledCells
from countwise.errors import collecting_warnings
from countwise.methods.model import Embedder, Metric, Transformation
from countwise.steps.graph import connectivities
from countwise.steps.neighbors import nearest_neighbors
from countwise.steps.pca import project

SHARE_KEPT = 0.7


def thinned(adata: AnnData, applied: Applied, seed: int) -> Applied:
    """The same fit on fewer molecules."""
    counts = counts_of(adata, allow_fractions=True).counts
    totals = counts.margins.cell_totals
    targets = np.ceil(SHARE_KEPT * totals)
    size_factors = applied.cells.size_factors * targets.clip(1) / totals.clip(1)
    cells = replace(applied.cells, size_factors=size_factors)
    # Apart from the seed with which markers subsample.
    fewer = SubsampledCells(counts, targets, seed ^ 1)
    return Applied(applied.fit, fewer, cells, applied.columns, applied.wanted)


def thinned_points(adata: AnnData, applied: Applied, seed: int) -> np.ndarray:
    """The cells' places, up to a shift. A fit that cannot take other cells is made anew."""
    fewer, model = thinned(adata, applied, seed), applied.model
    if isinstance(model, Transformation):
        return project(
            fewer.transformed().uncentred(), adata.varm[keys.LOADINGS][applied.positions]
        )
    assert isinstance(model, Embedder)
    if model.fits_new_cells:
        return fewer.embedded().scores
    annotations = AnnData(obs=adata.obs, var=adata.var.iloc[applied.columns])
    options = {name: value for name, value in applied.fit.options.items() if name != "size_factors"}
    with collecting_warnings():
        again = apply_method(
            Dataset(annotations, fewer.counts), applied.fit.method, rng=seed, options=options
        )
    return again.embedded().scores


def thinned_graph(adata: AnnData, applied: Applied, seed: int) -> sparse.csr_matrix:
    """Connectivities made as the AnnData's were."""
    params, model = adata.uns[keys.NEIGHBORS]["params"], applied.model
    k = params["n_neighbors"] - 1
    if isinstance(model, Metric):
        with collecting_warnings():
            return connectivities(thinned(adata, applied, seed).neighbors(k))
    points = thinned_points(adata, applied, seed)
    if params["use_rep"] == keys.INTEGRATED:
        uncorrected = adata.uns[keys.INTEGRATION]["params"]["use_rep"]
        points = points + adata.obsm[keys.INTEGRATED] - adata.obsm[uncorrected]
    return connectivities(nearest_neighbors(points, k, seed=seed))
