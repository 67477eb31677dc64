"""The clusters and UMAP that come from the neighbour graph of an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.embeddings import first_varying, points_of
from countwise.api.labels import numbered
from countwise.api.source import to_annotate
from countwise.core.options import positive, storage_key, whole, within
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.steps.leiden import ITERATIONS, leiden, leiden_with_count
from countwise.steps.umap import similarity_curve, umap_layout


def cluster(
    adata: AnnData,
    *,
    resolution: float | None = None,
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
        Higher values give more clusters. By default 1.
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
    check_fineness(resolution, n_clusters)
    graph = _graph(adata, neighbors_key)

    params: dict[str, float] = {"random_state": seed, "n_iterations": ITERATIONS}
    if n_clusters is None:
        found = leiden(graph, resolution=float(resolution or 1), seed=seed)
    else:
        found = leiden_with_count(graph, int(n_clusters), seed=seed)
        params["n_clusters"] = int(n_clusters)
    params["resolution"] = found.resolution
    adata = to_annotate(adata, copy)
    adata.obs[key_added] = numbered(found.labels)
    adata.uns[key_added] = {"params": params, "modularity": found.modularity}
    return adata if copy else None


def check_fineness(resolution: float | None, n_clusters: int | None) -> None:
    """Clusters may be asked for in either way, or in neither."""
    if resolution is not None and n_clusters is not None:
        raise InputError("Give a resolution or a number of clusters, not both.")
    if resolution is not None:
        within("The resolution", positive("The resolution", resolution), 0, 1e15)
    if n_clusters is not None:
        whole("The number of clusters", n_clusters)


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
    adata = to_annotate(adata, copy)
    adata.obsm[key_added or keys.UMAP] = layout
    adata.uns[key_added or "umap"] = {"params": {"a": a, "b": b, "random_state": seed}}
    return adata if copy else None


def _neighbors_record(adata: AnnData, neighbors_key: str | None) -> Mapping[str, Any]:
    record = adata.uns.get(neighbors_key or keys.NEIGHBORS)
    return record if isinstance(record, Mapping) else {}


def _graph(adata: AnnData, neighbors_key: str | None) -> sparse.csr_matrix:
    """The connectivities as the steps need them: symmetric, positive and without loops."""
    key = keys.CONNECTIVITIES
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
    points = points_of(adata, key)
    first = first_varying(points)
    return points[:, first : first + 2] if points.shape[1] >= first + 2 else None
