"""A closer look at some clusters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from countwise.api import keys
from countwise.api.embeddings import default_embedding, points_of
from countwise.api.graph import cluster
from countwise.api.neighbors import neighbors
from countwise.api.source import chosen_labels, labels_of
from countwise.core.options import storage_key
from countwise.core.random import Rng, seed_of
from countwise.errors import warn

_FEWEST = 4


def subcluster(
    adata: AnnData,
    groups: Any | Iterable[Any],
    groupby: str = keys.CLUSTER,
    *,
    resolution: float = 0.5,
    n_clusters: int | None = None,
    key_added: str = "subcluster",
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Split each of some groups by its own neighbour graph, without fitting anything again.

    Writes ``obs[key_added]``, in which the parts of group "3" are "3.0", "3.1" and so on, and
    other cells keep their labels.

    Parameters
    ----------
    adata
        With labels and a neighbour graph, as from `run`.
    groups
        The labels to split.
    groupby
        The column of `obs` that holds them.
    resolution, n_clusters
        As for `cluster`, within each group.
    key_added, rng, copy
        Likewise.
    """
    seed, key, labels = seed_of(rng), storage_key(key_added), labels_of(adata, groupby, "groupby")
    chosen, codes = chosen_labels(labels, groups, groupby), np.full(adata.n_obs, -1)
    names: list[str] = []
    asked = {"resolution": resolution} if n_clusters is None else {"n_clusters": n_clusters}
    for name in labels.categories:
        cells, parts = np.flatnonzero(labels == name), None
        if name in chosen and len(cells) < _FEWEST:
            warn(f"{name!r} has too few cells to split.")
        elif name in chosen:
            part = _linked_part(adata, cells, seed)
            cluster(part, rng=seed, **asked)  # type: ignore[arg-type]
            parts = part.obs[keys.CLUSTER].cat
        codes[cells] = len(names) + (0 if parts is None else parts.codes.to_numpy(int))
        names += [name] if parts is None else [f"{name}.{number}" for number in parts.categories]
    adata = adata.copy() if copy else adata
    adata.obs[key] = pd.Categorical.from_codes(
        codes, make_index_unique(pd.Index(names, dtype=object))
    )
    adata.uns[key] = {
        "params": {"groupby": groupby, "groups": chosen, "random_state": seed, **asked}
    }
    adata.uns.pop(f"{key}_colors", None)
    return adata if copy else None


def _linked_part(adata: AnnData, cells: np.ndarray, seed: int) -> AnnData:
    part = AnnData(obs=pd.DataFrame(index=np.arange(len(cells)).astype(str)))
    params = adata.uns.get(keys.NEIGHBORS, {}).get("params", {})
    if "use_rep" not in params and "connectivities" in adata.obsp:
        part.obsp["connectivities"] = adata.obsp["connectivities"].tocsr()[cells][:, cells]
        return part
    use_rep = params.get("use_rep") or default_embedding(adata)
    part.obsm[keys.PCA] = points_of(adata, use_rep, params.get("n_pcs"))[cells]
    neighbors(part, n_neighbors=min(params.get("n_neighbors", 15), len(cells)), rng=seed)
    return part
