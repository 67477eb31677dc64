"""A run's clusters: at the resolution that the counts support, each with its stability."""

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.fitted import Applied
from countwise.api.graph import cluster
from countwise.api.labels import fingerprints, numbered
from countwise.choosing.clusters import (
    RESOLUTIONS,
    explained,
    stability,
    worth_its_clusters,
)
from countwise.choosing.merging import merge_alike
from countwise.choosing.thinning import thinned_graph, thinned_points
from countwise.choosing.trials import Verdict
from countwise.errors import plural
from countwise.pipeline.choice import Choice
from countwise.pipeline.record import Record, timed
from countwise.pipeline.settings import Settings
from countwise.steps.labels import by_size
from countwise.steps.leiden import leiden, leiden_at
from countwise.steps.spectral import k_means

RESOLUTION_COLUMNS = [f"{keys.CLUSTER}_{resolution:g}" for resolution in RESOLUTIONS]


def cluster_graph(
    adata: AnnData, applied: Applied, choice: Choice, settings: Settings, record: Record
) -> None:
    """Write ``obs["cluster"]`` and ``uns["cluster"]`` from the neighbour graph."""
    seed = settings.seed
    if settings.finds_resolution and choice.is_structureless:
        adata.obs[keys.CLUSTER] = numbered(np.zeros(adata.n_obs, int))
        adata.uns[keys.CLUSTER] = {"params": {"random_state": seed}}
        record.choices["clustering"] = "none"
        return
    with timed(record.seconds, "cluster", "Clustering"):
        if settings.finds_resolution and choice.verdict is not None:
            parts = _by_evidence(adata, choice, choice.verdict, seed, record)
        else:
            cluster(adata, resolution=settings.resolution, n_clusters=settings.n_clusters, rng=seed)
            parts = _labels(adata)
    resolution = adata.uns[keys.CLUSTER]["params"]["resolution"]
    record.choices |= {"clustering": "leiden", "resolution": resolution}
    if settings.stability:
        with timed(record.seconds, "stability", "Thinning the counts"):
            again = leiden(thinned_graph(adata, applied, seed), resolution=resolution, seed=seed)
            _store_stability(adata, _merged_like(again.labels, parts, _labels(adata)))


def spectral_stability(adata: AnnData, applied: Applied, seed: int) -> None:
    """The stability of clusters that k-means found."""
    params = adata.uns[keys.CLUSTER]["params"]
    points = thinned_points(adata, applied, seed)[:, : params["n_comps"]]
    n_clusters = min(params["n_clusters"], len(np.unique(points, axis=0)))
    _store_stability(adata, k_means(points, n_clusters, seed))


def _by_evidence(
    adata: AnnData, choice: Choice, verdict: Verdict, seed: int, record: Record
) -> np.ndarray:
    """Returns the chosen resolution's labels, before any were merged."""
    graph = adata.obsp[keys.CONNECTIVITIES]
    found = [clustering.labels for clustering in leiden_at(graph, RESOLUTIONS, seed=seed)]
    table = pd.DataFrame({"resolution": RESOLUTIONS}, pd.Index(RESOLUTION_COLUMNS, dtype=object))
    table["n_clusters"] = [labels.max() + 1 for labels in found]
    table["explained"] = explained(found, choice.folds)
    best = worth_its_clusters(table["n_clusters"].to_numpy(), table["explained"].to_numpy())
    labels = merge_alike(found[best], graph, choice.folds, verdict.choice.links)
    for column, own in zip([keys.CLUSTER, *RESOLUTION_COLUMNS], [labels, *found], strict=True):
        adata.obs[column] = numbered(own)
    params = {"resolution": RESOLUTIONS[best], "random_state": seed}
    adata.uns[keys.CLUSTER] = {"params": params, "resolutions": table}
    why = (
        f"At resolution {RESOLUTIONS[best]:g} the clusters explain "
        f"{table['explained'].iloc[best]:.0%} of what any resolution does of the held-out genes, "
        "and more clusters add little."
    )
    if n_merged := int(found[best].max() - labels.max()):
        why += (
            f" Merging then undid {plural(n_merged, 'split')} with too little support in those "
            "genes; a pinned resolution would not."
        )
    record.choices["why_clusters"] = why
    return found[best]


def _labels(adata: AnnData) -> np.ndarray:
    return adata.obs[keys.CLUSTER].cat.codes.to_numpy(np.int64)


def _merged_like(again: np.ndarray, parts: np.ndarray, merged: np.ndarray) -> np.ndarray:
    """Join the second clustering's clusters that lie mostly within one union of several parts."""
    if merged.max() == parts.max():
        return again
    is_union = pd.Series(parts).groupby(merged).nunique().to_numpy() > 1
    home = pd.crosstab(again, merged).to_numpy().argmax(axis=1)
    return by_size(np.where(is_union[home], -1 - home, np.arange(len(home)))[again])


def _store_stability(adata: AnnData, again: np.ndarray) -> None:
    adata.uns[keys.CLUSTER] |= {
        "stability": stability(_labels(adata), again),
        "fingerprints": fingerprints(adata.obs[keys.CLUSTER].array).to_numpy(),
    }
