"""From counts to an embedding, with no transformed matrix in between."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.fits import Fit, apply_method
from countwise.api.transform import annotate_genes, selection_mask
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, plural, warn
from countwise.methods.registry import DEFAULT_METHOD
from countwise.steps.pca import max_components, pca

DEFAULT_DIMS = 50


def embed(
    adata: AnnData,
    method: str | Fit = DEFAULT_METHOD,
    *,
    n_comps: int = DEFAULT_DIMS,
    layer: str | None = None,
    mask_var: str | Iterable[Any] | None = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Find the principal components of the transformed counts, without building that matrix.

    Writes ``obsm["X_pca"]``, ``varm["PCs"]`` and ``uns["pca"]`` as scanpy does, and marks the
    genes used in ``var["highly_variable"]``. Takes about ten passes over the counts, and memory
    for a few hundred numbers per gene.

    Parameters
    ----------
    n_comps
        The number of components. If the data have fewer, a warning says so.
    key_added
        Write ``obsm[key]``, ``varm[key]`` and ``uns[key]``.
    adata, method, layer, mask_var, rng, copy, **options
        As for `transform`. With a `Fit`, the components are still those of these cells.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 300)
    >>> cw.embed(adata, "pearson_analytic", n_comps=10, n_genes=100)
    >>> adata.obsm["X_pca"].shape, int(adata.var["highly_variable"].sum())
    ((200, 10), 100)
    """
    n_comps, seed = whole("n_comps", n_comps), seed_of(rng)
    names = (keys.PCA, "PCs", "pca") if key_added is None else (storage_key(key_added),) * 3
    applied = apply_method(adata, method, layer, mask_var, seed, options)
    matrix = applied.transformed()
    if (most := max_components(matrix.shape)) == 0:
        raise InputError("One cell cannot be embedded.")
    if n_comps > most:
        size = f"{plural(matrix.shape[0], 'cell')} and {plural(matrix.shape[1], 'gene')}"
        warn(f"{size} allow only {plural(most, 'dimension')}, not {n_comps}.")
    found = pca(matrix, min(n_comps, most), seed=seed)
    if not found.converged:
        warn(f"The principal components were still changing after {found.passes} passes.")

    adata = adata.copy() if copy else adata
    loadings = np.zeros((adata.n_vars, found.loadings.shape[1]), np.float32)
    loadings[applied.columns[applied.genes]] = found.loadings
    adata.obsm[names[0]], adata.varm[names[1]] = found.scores, loadings
    adata.uns[names[2]] = {
        "variance": found.variance,
        "variance_ratio": found.variance / found.total_variance,
        # scanpy's own entries are left out: `tl.ingest` would take them to mean a PCA of X.
        "params": {
            "method": applied.fit.method,
            "options": {k: v for k, v in applied.fit.options.items() if v is not None},
            "random_state": seed,
            "passes": found.passes,
        },
    }
    adata.uns[keys.LATEST_EMBEDDING] = names[0]
    annotate_genes(adata, applied, applied.fit.method)
    adata.var[keys.SELECTED_GENES] = selection_mask(applied, adata.n_vars)
    return adata if copy else None
