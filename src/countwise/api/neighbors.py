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
    if adata.n_obs < _MIN_CELLS:
        raise InputError(f"Neighbours need at least {_MIN_CELLS} cells, not {adata.n_obs}.")
    if n_neighbors > adata.n_obs:
        warn(f"There are only {adata.n_obs:,} cells, so n_neighbors is that, not {n_neighbors:,}.")
    k, applied = min(int(n_neighbors), adata.n_obs) - 1, None
    params: dict[str, Any] = {"n_neighbors": k + 1, "method": "umap", "random_state": seed}
    if method is None:
        if options:
            raise InputError(f"{next(iter(options))} applies only when a method is named.")
        use_rep = default_embedding(adata) if use_rep is None else use_rep
        found = nearest_neighbors(points_of(adata, use_rep, n_pcs), k, exact=exact, seed=seed)
        params |= {"metric": "euclidean", "use_rep": use_rep}
        params |= {} if n_pcs is None else {"n_pcs": int(n_pcs)}
    else:
        if use_rep is not None or n_pcs is not None:
            raise InputError("A method's distances come from the counts, not use_rep or n_pcs.")
        applied, found = _by_method(adata, method, k, exact, seed, options)
        params |= {"metric": applied.fit.method, "options": applied.fit.set_options}
    params["exact"] = bool(found.exact)

    key = key_added or keys.NEIGHBORS
    prefix = "" if key == keys.NEIGHBORS else f"{key}_"
    adata = adata.copy() if copy else adata
    adata.obsp[f"{prefix}connectivities"] = connectivities(found)
    adata.obsp[f"{prefix}distances"] = distance_graph(found)
    adata.uns[key] = {
        "connectivities_key": f"{prefix}connectivities",
        "distances_key": f"{prefix}distances",
        "params": params,
    }
    if applied is not None:
        annotate_genes(adata, applied, applied.fit.method)
        adata.var[keys.SELECTED_GENES] = selection_mask(applied, adata.n_vars)
    return adata if copy else None


def _by_method(
    adata: AnnData,
    method: str | Fit,
    k: int,
    exact: bool | None,
    seed: int,
    options: dict[str, Any],
) -> tuple[Applied, Neighbors]:
    if not issubclass((entry := method_of(method)).model, Metric):
        raise InputError(f"{entry.name} has no distance of its own. Call cw.embed with it first.")
    layer, mask_var = options.pop("layer", None), options.pop("mask_var", None)
    applied = apply_method(adata, method, layer, mask_var, seed, options)
    model = applied.fit.parameters.model
    assert isinstance(model, Metric)
    return applied, model.neighbors(*applied.selection(), k, exact)
