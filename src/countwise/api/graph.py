"""The neighbour graph of an AnnData, and the clusters and UMAP that come from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.embeddings import first_varying
from countwise.core.options import storage_key, whole, within
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, plural, warn
from countwise.steps.graph import connectivities, distance_graph
from countwise.steps.leiden import ITERATIONS, leiden, leiden_with_count
from countwise.steps.neighbors import nearest_neighbors
from countwise.steps.umap import similarity_curve, umap_layout

_MIN_CELLS = 3
# Distances are stored in float32, which ends at 3e38.
_MAX_COORDINATE = 1e30


def neighbors(
    adata: AnnData,
    *,
    n_neighbors: int = 15,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    exact: bool | None = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Link each cell to its nearest cells in an embedding.

    Writes ``obsp["distances"]``, ``obsp["connectivities"]`` and ``uns["neighbors"]``, as
    scanpy does. Distances are Euclidean, and connectivities are UMAP's.

    Parameters
    ----------
    adata
        At least 3 cells, with an embedding.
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

    Examples
    --------
    >>> adata = AnnData(obs=pd.DataFrame(index=list("abcdef")))
    >>> adata.obsm["X_pca"] = np.array([[0, 0], [0, 1], [1, 0], [8, 8], [8, 9], [9, 8]])
    >>> neighbors(adata, n_neighbors=3)
    >>> cluster(adata)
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
    use_rep = _default_embedding(adata) if use_rep is None else use_rep
    points = _embedding(adata, use_rep, n_pcs)
    if n_neighbors > adata.n_obs:
        warn(f"There are only {adata.n_obs:,} cells, so n_neighbors is that, not {n_neighbors:,}.")
        n_neighbors = adata.n_obs

    found = nearest_neighbors(points, int(n_neighbors) - 1, exact=exact, seed=seed)
    params = {
        "n_neighbors": int(n_neighbors),
        "method": "umap",
        "metric": "euclidean",
        "random_state": seed,
        "use_rep": use_rep,
        "exact": bool(found.exact),
    }
    if n_pcs is not None:
        params["n_pcs"] = int(n_pcs)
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
    return adata if copy else None


def cluster(
    adata: AnnData,
    *,
    resolution: float = 1.0,
    n_clusters: int | None = None,
    neighbors_key: str | None = None,
    key_added: str = keys.CLUSTER,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Cluster the neighbour graph by the Leiden algorithm.

    Writes ``obs[key_added]``, with categories "0", "1", ... from the largest cluster down, and
    ``uns[key_added]``, with the `modularity` and, under `params`, the resolution used.

    Parameters
    ----------
    adata
        With a graph from `neighbors` or from scanpy.
    resolution
        Higher values give more clusters.
    n_clusters
        Search for a resolution that gives exactly this many clusters, in place of `resolution`.
        If none does, clusters of the nearest finer result are merged.
    neighbors_key
        The `key_added` that was given to `neighbors`.
    key_added
        Where to write in `obs` and `uns`.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.
    """
    seed = seed_of(rng)
    storage_key(key_added)
    within("resolution", resolution, 0, 1e15)
    if n_clusters is not None:
        whole("n_clusters", n_clusters)
        if resolution != 1.0:
            raise InputError("Give either resolution or n_clusters, not both.")
    graph = _graph(adata, neighbors_key)

    params: dict[str, float] = {"random_state": seed, "n_iterations": ITERATIONS}
    if n_clusters is None:
        found = leiden(graph, resolution=float(resolution), seed=seed)
    else:
        found = leiden_with_count(graph, int(n_clusters), seed=seed)
        params["n_clusters"] = int(n_clusters)
    params["resolution"] = found.resolution
    names = [str(label) for label in range(found.count)]
    adata = adata.copy() if copy else adata
    adata.obs[key_added] = pd.Categorical.from_codes(found.labels, names)
    adata.uns[key_added] = {"params": params, "modularity": found.modularity}
    return adata if copy else None


def umap(
    adata: AnnData,
    *,
    min_dist: float = 0.5,
    spread: float = 1.0,
    neighbors_key: str | None = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Lay the neighbour graph out in two dimensions by UMAP.

    Writes ``obsm["X_umap"]`` and ``uns["umap"]``. The layout starts from the first two dimensions
    of the embedding that the graph was built on or, without one, from the graph's eigenvectors.

    Parameters
    ----------
    adata
        With a graph from `neighbors` or from scanpy.
    min_dist
        How closely similar cells pack, from 0 to `spread`.
    spread
        The scale on which similarity fades with distance, from 0.01 to 100.
    neighbors_key
        The `key_added` that was given to `neighbors`.
    key_added
        Write ``obsm[key]`` and ``uns[key]``.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.
    """
    seed = seed_of(rng)
    if key_added is not None:
        storage_key(key_added)
    within("spread", spread, 0.01, 100)
    within("min_dist", min_dist, 0, spread)
    graph = _graph(adata, neighbors_key)
    start = _umap_start(adata, neighbors_key)

    layout = umap_layout(graph, start, min_dist=min_dist, spread=spread, seed=seed)
    a, b = similarity_curve(min_dist, spread)
    adata = adata.copy() if copy else adata
    adata.obsm[key_added or keys.UMAP] = layout
    adata.uns[key_added or "umap"] = {"params": {"a": a, "b": b, "random_state": seed}}
    return adata if copy else None


def _default_embedding(adata: AnnData) -> str:
    for key in (adata.uns.get(keys.LATEST_EMBEDDING), keys.PCA, "pca"):
        if isinstance(key, str) and key in adata.obsm:
            return key
    raise InputError("There is no embedding. Call cw.embed first, or name one with use_rep.")


def _embedding(adata: AnnData, key: str, n_pcs: int | None) -> np.ndarray:
    if key not in adata.obsm:
        found = ", ".join(map(repr, adata.obsm)) or "nothing"
        raise InputError(f"obsm has no {key!r}; it holds {found}. Call cw.embed to make one.")
    stored = adata.obsm[key]
    points = stored.toarray() if sparse.issparse(stored) else np.asarray(stored)
    if points.ndim != 2 or points.shape[1] == 0 or points.dtype.kind not in "fiu":
        raise InputError(f"obsm[{key!r}] must be a matrix of numbers, cells x dimensions.")
    if n_pcs is not None:
        whole("n_pcs", n_pcs)
        if n_pcs > points.shape[1]:
            available = plural(points.shape[1], "dimension")
            raise InputError(f"n_pcs is {n_pcs}, but obsm[{key!r}] has only {available}.")
        points = points[:, :n_pcs]
    if not -_MAX_COORDINATE < float(points.min()) <= float(points.max()) < _MAX_COORDINATE:
        raise InputError(
            f"obsm[{key!r}] has missing, infinite or huge values. Remove those cells, or call "
            "cw.embed again."
        )
    return points


def _neighbors_record(adata: AnnData, neighbors_key: str | None) -> Mapping[str, Any]:
    record = adata.uns.get(neighbors_key or keys.NEIGHBORS)
    return record if isinstance(record, Mapping) else {}


def _graph(adata: AnnData, neighbors_key: str | None) -> sparse.csr_matrix:
    """The connectivities as the steps need them: symmetric, positive and without loops."""
    key = "connectivities"
    if neighbors_key not in (None, keys.NEIGHBORS):
        key = _neighbors_record(adata, neighbors_key).get("connectivities_key", "")
    if key not in adata.obsp:
        named = f" named {neighbors_key!r}" if neighbors_key else ""
        raise InputError(f"There is no neighbour graph{named}. Call cw.neighbors first.")

    stored = adata.obsp[key]
    try:
        if hasattr(stored, "check_format"):
            stored.copy().check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"obsp[{key!r}] is damaged ({error}). Call cw.neighbors again.") from error
    if stored.dtype.kind not in "fiub":
        raise InputError(f"obsp[{key!r}] must hold real numbers, not {stored.dtype}.")
    graph = sparse.csr_matrix(stored, dtype=np.float64)
    if not (np.isfinite(graph.data) & (graph.data >= 0)).all():
        raise InputError(
            f"obsp[{key!r}] has negative, missing or infinite weights. Call cw.neighbors again."
        )
    graph = graph - sparse.diags(graph.diagonal())
    if graph.nnz == 0:
        raise InputError(f"obsp[{key!r}] links no cells. Call cw.neighbors again.")
    graph.data /= 2 * graph.data.max()
    graph = (graph + graph.T).astype(np.float32)
    graph.eliminate_zeros()
    return graph


def _umap_start(adata: AnnData, neighbors_key: str | None) -> np.ndarray | None:
    """The first two dimensions of the embedding behind the graph, if it has them."""
    key = _neighbors_record(adata, neighbors_key).get("params", {}).get("use_rep")
    if not isinstance(key, str) or key not in adata.obsm:
        return None
    points = _embedding(adata, key, None)
    first = first_varying(points)
    return points[:, first : first + 2] if points.shape[1] >= first + 2 else None
