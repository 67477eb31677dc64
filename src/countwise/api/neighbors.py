"""The neighbour graph of an AnnData."""

from typing import Any

from anndata import AnnData

from countwise.api import keys
from countwise.api.embeddings import default_embedding, points_of
from countwise.api.fits import apply_method, method_of
from countwise.api.fitted import Applied, Fit
from countwise.api.genes import GeneMask
from countwise.api.source import to_annotate
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, warn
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
    layer: str | None = None,
    mask_var: GeneMask = None,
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
    layer, mask_var, **options
        With a `method`, as for `transform`.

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
    of_counts = {"layer": layer, "mask_var": mask_var}
    of_method = [*(name for name, value in of_counts.items() if value is not None), *options]
    if method is None and of_method:
        raise InputError(f"{of_method[0]} applies only when a method is named.")
    if method is not None and (use_rep is not None or n_pcs is not None):
        raise InputError("A method's distances come from the counts, not use_rep or n_pcs.")
    adata = to_annotate(adata, copy)
    if method is None:
        _link_in_embedding(adata, use_rep, n_pcs, n_neighbors, seed, exact, key_added)
    else:
        link_by_method(adata, method, n_neighbors, seed, options, exact, key_added, layer, mask_var)
    return adata if copy else None


def link_by_method(
    adata: AnnData,
    method: str | Fit,
    n_neighbors: int,
    seed: int,
    options: dict[str, Any],
    exact: bool | None = None,
    key_added: str | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
) -> Applied:
    """Do what `neighbors` does with a method, and return the fit."""
    entry = method_of(method)
    if entry.gives != "neighbors":
        raise InputError(f"{entry.name} has no distance of its own. Call cw.embed with it first.")
    k = _n_others(adata, n_neighbors)
    applied = apply_method(adata, method, layer, mask_var, seed, options)
    params = {"metric": entry.name, "options": applied.fit.set_options, "random_state": seed}
    _store(adata, applied.neighbors(k, exact), params, key_added)
    applied.describe_genes(adata.var, key_added or entry.name)
    applied.mark_genes(adata, key_added)
    return applied


def _link_in_embedding(
    adata: AnnData,
    use_rep: str | None,
    n_pcs: int | None,
    n_neighbors: int,
    seed: int,
    exact: bool | None,
    key_added: str | None,
) -> None:
    k = _n_others(adata, n_neighbors)
    if use_rep is None:
        use_rep = default_embedding(adata)
    found = nearest_neighbors(points_of(adata, use_rep, n_pcs), k, exact=exact, seed=seed)
    params = {"metric": "euclidean", "use_rep": use_rep, "random_state": seed}
    if n_pcs is not None:
        params["n_pcs"] = int(n_pcs)
    _store(adata, found, params, key_added)


def _n_others(adata: AnnData, n_neighbors: int) -> int:
    if adata.n_obs < _MIN_CELLS:
        raise InputError(f"Neighbours need at least {_MIN_CELLS} cells, not {adata.n_obs}.")
    if n_neighbors > adata.n_obs:
        warn(f"There are only {adata.n_obs:,} cells, so n_neighbors is that, not {n_neighbors:,}.")
    return min(int(n_neighbors), adata.n_obs) - 1


def _store(adata: AnnData, found: Neighbors, params: dict[str, Any], key: str | None) -> None:
    prefix = "" if key in (None, keys.NEIGHBORS) else f"{key}_"
    weights_key = prefix + keys.CONNECTIVITIES
    distances_key = prefix + keys.DISTANCES
    adata.obsp[weights_key] = connectivities(found)
    adata.obsp[distances_key] = distance_graph(found)
    search = {
        "n_neighbors": found.indices.shape[1] + 1,
        "method": "umap",
        "exact": bool(found.exact),
    }
    adata.uns[key or keys.NEIGHBORS] = {
        "connectivities_key": weights_key,
        "distances_key": distances_key,
        "params": search | params,
    }
