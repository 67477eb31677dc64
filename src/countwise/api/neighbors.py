"""The neighbour graph of an AnnData."""

from typing import Any

from anndata import AnnData

from countwise.api import keys
from countwise.api.embeddings import default_embedding, points_of
from countwise.api.fits import Applied, Fit, apply_method, method_of
from countwise.api.transform import annotate_genes, selection_mask
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, warn
from countwise.methods.model import Metric
from countwise.steps.graph import connectivities, distance_graph
from countwise.steps.neighbors import Neighbors, nearest_neighbors

_MIN_CELLS = 3


def neighbors(
    adata: AnnData,
    method: str | Fit | None = None,
    *,
    n_neighbors: int = 15,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    exact: bool | None = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Link each cell to its nearest cells, in an embedding or by a method's own distance.

    Writes ``obsp["distances"]``, ``obsp["connectivities"]`` and ``uns["neighbors"]``, as
    scanpy does. Distances in an embedding are Euclidean, and connectivities are UMAP's.

    Parameters
    ----------
    adata
        At least 3 cells, with an embedding.
    method
        A method that gives distances in place of an embedding, such as "sanity_dists".
    n_neighbors
        The size of a neighbourhood. As in scanpy, it counts the cell itself.
    use_rep
        The embedding's key in `obsm`. By default the one that `embed` wrote last, or else
        ``"X_pca"`` or ``"pca"``.
    n_pcs
        Use only this many leading dimensions.
    exact
        Whether to compare all pairs of cells. By default, only up to 10,000 cells; past that
        the search is tuned on these cells to find 97.5% of the true neighbours.
    key_added
        Write ``obsp[key + "_distances"]``, ``obsp[key + "_connectivities"]`` and ``uns[key]``.
    rng
        A seed or generator for the approximate search.
    copy
        Annotate and return a copy.
    **options
        With a `method`: its options, `layer` and `mask_var`.

    Examples
    --------
    >>> import numpy as np
    >>> import countwise as cw
    >>> adata = AnnData(np.ones((6, 1)))
    >>> adata.obsm["X_pca"] = np.array([[0, 0], [0, 1], [1, 0], [8, 8], [8, 9], [9, 8]])
    >>> neighbors(adata, n_neighbors=3)
    >>> cw.cluster(adata)
    >>> adata.obs["cluster"].tolist()
    ['0', '0', '0', '1', '1', '1']
    """
    seed = seed_of(rng)
    whole("n_neighbors", n_neighbors, least=2)
    if key_added is not None:
        storage_key(key_added)
    if exact not in (None, True, False):
        raise InputError(f"exact must be True, False or None, not {exact!r}.")
    if method is None and options:
        raise InputError(f"{next(iter(options))} applies only when a method is named.")
    if method is not None and (use_rep is not None or n_pcs is not None):
        raise InputError("A method's distances come from the counts, not use_rep or n_pcs.")
    adata = adata.copy() if copy else adata
    if method is not None:
        link_by_method(adata, method, n_neighbors, seed, options, exact, key_added)
        return adata if copy else None
    k, use_rep = (
        _n_others(adata, n_neighbors),
        default_embedding(adata) if use_rep is None else use_rep,
    )
    found = nearest_neighbors(points_of(adata, use_rep, n_pcs), k, exact=exact, seed=seed)
    params = {"metric": "euclidean", "use_rep": use_rep, "random_state": seed}
    _store(adata, found, params | ({} if n_pcs is None else {"n_pcs": int(n_pcs)}), key_added)
    return adata if copy else None


def link_by_method(
    adata: AnnData,
    method: str | Fit,
    n_neighbors: int,
    seed: int,
    options: dict[str, Any],
    exact: bool | None = None,
    key_added: str | None = None,
) -> Applied:
    """Do what `neighbors` does with a method, and return the fit."""
    if not issubclass((entry := method_of(method)).model, Metric):
        raise InputError(f"{entry.name} has no distance of its own. Call cw.embed with it first.")
    k, layer, mask_var = (
        _n_others(adata, n_neighbors),
        options.pop("layer", None),
        options.pop("mask_var", None),
    )
    applied = apply_method(adata, method, layer, mask_var, seed, options)
    model = applied.fit.parameters.model
    assert isinstance(model, Metric)
    params = {"metric": entry.name, "options": applied.fit.set_options, "random_state": seed}
    _store(adata, model.neighbors(*applied.selection(), k, exact), params, key_added)
    annotate_genes(adata, applied, entry.name)
    adata.var[keys.SELECTED_GENES] = selection_mask(applied, adata.n_vars)
    return applied


def _n_others(adata: AnnData, n_neighbors: int) -> int:
    if adata.n_obs < _MIN_CELLS:
        raise InputError(f"Neighbours need at least {_MIN_CELLS} cells, not {adata.n_obs}.")
    if n_neighbors > adata.n_obs:
        warn(f"There are only {adata.n_obs:,} cells, so n_neighbors is that, not {n_neighbors:,}.")
    return min(int(n_neighbors), adata.n_obs) - 1


def _store(adata: AnnData, found: Neighbors, params: dict[str, Any], key: str | None) -> None:
    prefix = "" if key in (None, keys.NEIGHBORS) else f"{key}_"
    adata.obsp[f"{prefix}connectivities"] = connectivities(found)
    adata.obsp[f"{prefix}distances"] = distance_graph(found)
    search = {
        "n_neighbors": found.indices.shape[1] + 1,
        "method": "umap",
        "exact": bool(found.exact),
    }
    adata.uns[key or keys.NEIGHBORS] = {
        "connectivities_key": f"{prefix}connectivities",
        "distances_key": f"{prefix}distances",
        "params": search | params,
    }
