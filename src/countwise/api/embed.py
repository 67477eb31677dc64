"""From counts to an embedding, with no transformed matrix in between."""

from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.fits import apply_method, method_of
from countwise.api.fitted import Applied, Fit
from countwise.api.genes import GeneMask
from countwise.api.source import to_annotate
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, warn
from countwise.methods.fitting import possible_components
from countwise.methods.model import Embedder, Embedding
from countwise.methods.registry import DEFAULT_METHOD, Method
from countwise.steps.pca import max_components, pca

DEFAULT_DIMS = 50


def embed(
    adata: AnnData,
    method: str | Fit = DEFAULT_METHOD,
    *,
    n_comps: int | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Embed the cells, without building a matrix of transformed values.

    A transformation is followed by PCA, which writes ``obsm["X_pca"]``, ``varm["PCs"]`` and
    ``uns["pca"]`` as scanpy does. That takes up to ten passes over the counts, and memory for a
    few hundred numbers per gene. A method with an embedding of its own writes
    ``obsm["X_<method>"]``, ``uns["<method>"]`` and any loadings to ``varm["<method>"]``. Either
    way ``var["highly_variable"]`` marks the genes used; a selection of your own is kept as
    ``var["highly_variable_input"]``.

    Parameters
    ----------
    n_comps
        The number of dimensions: by default 50 for PCA, and otherwise the method's own. If the
        data have fewer, a warning says so.
    key_added
        Write ``obsm[key]``, ``varm[key]``, ``uns[key]`` and ``var[f"{key}_highly_variable"]``,
        and leave an earlier selection in place.
    adata, method, layer, mask_var, rng, copy, **options
        As for `transform`. With a `Fit` of a transformation, the components are still those of
        these cells. With one of a factor model, the cells are projected onto its factors.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 300)
    >>> cw.embed(adata, "pearson_analytic", n_comps=10, n_genes=100)
    >>> adata.obsm["X_pca"].shape, int(adata.var["highly_variable"].sum())
    ((200, 10), 100)
    """
    adata = to_annotate(adata, copy)
    embed_in_place(adata, method, n_comps, seed_of(rng), options, layer, mask_var, key_added)
    return adata if copy else None


def embed_in_place(
    adata: AnnData,
    method: str | Fit,
    n_comps: int | None,
    seed: int,
    options: dict[str, Any],
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
) -> Applied:
    """Do what `embed` does, and return the fit."""
    entry = method_of(method)
    if n_comps is not None:
        whole("n_comps", n_comps)
    if key_added is not None:
        storage_key(key_added)
    if entry.gives == "neighbors":
        raise InputError(
            f"{entry.name} gives distances between cells and no embedding. "
            f"cw.neighbors(adata, {entry.name!r}) makes its graph, for cw.cluster and cw.umap."
        )
    if n_comps is not None:
        options = options | entry.options_for_dims(n_comps)
    applied = apply_method(adata, method, layer, mask_var, seed, options)
    found = embedding_of(applied, n_comps or DEFAULT_DIMS, seed)
    _store(adata, applied, found, _places(entry, key_added), seed)
    applied.describe_genes(adata.var, key_added or entry.name)
    applied.mark_genes(adata, key_added)
    return applied


def embedding_of(applied: Applied, n_comps: int, seed: int) -> Embedding:
    """The model's own embedding, or else `n_comps` principal components of its values."""
    if isinstance(applied.model, Embedder):
        return applied.embedded()
    matrix = applied.transformed()
    n_comps = possible_components(n_comps, max_components(matrix.shape), matrix.shape)
    found = pca(matrix, n_comps, seed=seed)
    if not found.converged:
        warn(f"The principal components were still changing after {found.passes} passes.")
    facts = {
        "variance": found.variance,
        "variance_ratio": found.variance / found.total_variance,
        "passes": found.passes,
    }
    return Embedding(found.scores, found.loadings.astype(np.float32), facts)


class _Places(NamedTuple):
    """An embedding's key in each slot."""

    obsm: str
    varm: str
    uns: str


def _places(method: Method, key_added: str | None) -> _Places:
    if key_added is not None:
        return _Places(key_added, key_added, key_added)
    if method.gives == "embedding":
        return _Places(f"X_{method.name}", method.name, method.name)
    return _Places(keys.PCA, keys.LOADINGS, "pca")


def _store(adata: AnnData, applied: Applied, found: Embedding, places: _Places, seed: int) -> None:
    adata.obsm[places.obsm] = found.scores
    for name, values in found.per_cell.items():
        adata.obsm[f"{places.uns}_{name}"] = values
    if found.loadings is not None:
        loadings = np.zeros((adata.n_vars, found.loadings.shape[1]), found.loadings.dtype)
        loadings[applied.positions] = found.loadings
        adata.varm[places.varm] = loadings
    # scanpy's own entries are left out: `tl.ingest` would take them to mean a PCA of X.
    params = {
        "method": applied.fit.method,
        "options": applied.fit.set_options,
        "random_state": seed,
    }
    adata.uns[places.uns] = {**found.facts, "params": params}
    adata.uns[keys.LATEST_EMBEDDING] = places.obsm
