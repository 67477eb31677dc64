"""A closer look at some clusters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from countwise.api import keys
from countwise.api.embeddings import default_embedding, points_of
from countwise.api.graph import check_fineness, cluster
from countwise.api.labels import chosen_labels, labels_of
from countwise.api.neighbors import neighbors
from countwise.api.source import to_annotate
from countwise.core.options import storage_key
from countwise.core.random import Rng, seed_of
from countwise.errors import warn

_FEWEST = 4


def subcluster(
    adata: AnnData,
    groups: Any | Iterable[Any],
    groupby: str = keys.CLUSTER,
    *,
    resolution: float | None = None,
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
        As for `cluster`, within each group. By default the resolution is 0.5.
    key_added, rng, copy
        Likewise.
    """
    seed = seed_of(rng)
    storage_key(key_added)
    check_fineness(resolution, n_clusters)
    labels = labels_of(adata, groupby, "groupby")
    chosen = chosen_labels(labels, groups, groupby)
    asked: dict[str, Any] = (
        {"resolution": resolution or 0.5} if n_clusters is None else {"n_clusters": n_clusters}
    )
    codes = np.full(adata.n_obs, -1)
    names: list[str] = []
    for name in labels.categories:
        cells = np.flatnonzero(labels == name)
        codes[cells] = len(names)
        if name in chosen and len(cells) >= _FEWEST:
            part = _linked_part(adata, cells, seed)
            cluster(part, rng=seed, **asked)
            parts = part.obs[keys.CLUSTER].cat
            codes[cells] += parts.codes.to_numpy()
            names += [f"{name}.{number}" for number in parts.categories]
        else:
            if name in chosen:
                warn(f"{name!r} has too few cells to split.")
            names.append(name)
    categories = make_index_unique(pd.Index(names, dtype=object))
    params = {"groupby": groupby, "groups": chosen, "random_state": seed, **asked}
    adata = to_annotate(adata, copy)
    adata.obs[key_added] = pd.Categorical.from_codes(codes, categories)
    adata.uns[key_added] = {"params": params}
    adata.uns.pop(f"{key_added}_colors", None)
    return adata if copy else None


def _linked_part(adata: AnnData, cells: np.ndarray, seed: int) -> AnnData:
    part = AnnData(obs=pd.DataFrame(index=np.arange(len(cells)).astype(str)))
    params = adata.uns.get(keys.NEIGHBORS, {}).get("params", {})
    if "use_rep" not in params and keys.CONNECTIVITIES in adata.obsp:
        part.obsp[keys.CONNECTIVITIES] = adata.obsp[keys.CONNECTIVITIES].tocsr()[cells][:, cells]
        return part
    use_rep = params.get("use_rep") or default_embedding(adata)
    part.obsm[keys.PCA] = points_of(adata, use_rep, params.get("n_pcs"))[cells]
    neighbors(part, n_neighbors=min(params.get("n_neighbors", 15), len(cells)), rng=seed)
    return part
