"""What each cluster is made of, and whether depth or one sample could explain it."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.labels import fingerprints, labels_of, sample_column
from countwise.api.source import counts_of
from countwise.core.groups import links_between, membership
from countwise.errors import InputError

_DEPTH_AUC = 0.85
_TOUCHING = 0.02
_SAMPLE_SHARE = 0.9


def cluster_summary(
    adata: AnnData,
    groupby: str = keys.CLUSTER,
    sample: str | None = None,
    *,
    layer: str | None = None,
) -> pd.DataFrame:
    """A row for each cluster: `n_cells`, `median_counts` and `follows_depth`.

    A cluster follows depth if it adjoins another in the neighbour graph, and total counts alone
    tell the two apart (an AUC of 0.85). With `sample`, a column of `obs`, there are also
    `main_sample`, `main_sample_share` and `follows_sample`: whether that sample has nine tenths
    of the cluster, after allowing for the samples' sizes. Real cell types can do either. After
    `run` there are also `doublet_share` and `stability`: the Jaccard index of the cluster with its
    best match when 70% of the molecules are clustered again. It is left out once the groups are no
    longer the run's, whatever their names.

    Parameters
    ----------
    adata
        Clustered cells, with their neighbour graph.
    groupby
        The column of `obs` that holds the clusters.
    sample
        The column of `obs` that names the samples. By default the one that `run` used.
    layer
        Where the counts are. By default depths come from ``obs["total_counts"]``, or else `X`.
    """
    labels = labels_of(adata, groupby, "groupby")
    if keys.TOTAL_COUNTS in adata.obs and layer is None:
        depth = adata.obs[keys.TOTAL_COUNTS].to_numpy()
    else:
        depth = counts_of(adata, layer, allow_empty=True, allow_fractions=True).counts.depths
    depths = [np.sort(depth[labels.codes == code]) for code in range(len(labels.categories))]
    summary = pd.DataFrame(index=pd.Index(labels.categories, name=groupby))
    summary["n_cells"] = [len(cells) for cells in depths]
    summary["median_counts"] = [np.median(cells) for cells in depths]
    summary["follows_depth"] = [
        other >= 0 and abs(_auc(own, depths[other]) - 0.5) >= _DEPTH_AUC - 0.5
        for own, other in zip(depths, _adjoining(adata, labels), strict=True)
    ]
    if (stability := _stability(adata, labels)).notna().all():
        summary["stability"] = stability
    if keys.DOUBLET in adata.obs:
        n_doublets = adata.obs[keys.DOUBLET].to_numpy(float) @ _membership(labels)
        summary["doublet_share"] = n_doublets / summary["n_cells"]
    if (sample := sample or sample_column(adata)) is None:
        return summary
    samples = labels_of(adata, sample, "sample")
    if samples.categories.empty:
        raise InputError(f"obs[{sample!r}] names no cell's sample.")
    cells = (_membership(labels).T @ _membership(samples)).toarray()
    balanced = cells / np.maximum(cells.sum(axis=0), 1)
    main = cells.argmax(axis=1)
    follows = balanced[np.arange(len(cells)), main] > _SAMPLE_SHARE * balanced.sum(axis=1)
    return summary.assign(
        main_sample=samples.categories[main],
        main_sample_share=cells.max(axis=1) / summary["n_cells"],
        follows_sample=follows & (len(samples.categories) > 1),
    )


def sample_mixing(adata: AnnData, sample: str) -> pd.Series:
    """For each sample, the share of its cells' neighbours that are of others, over chance."""
    samples = labels_of(adata, sample, "sample")
    members = _membership(samples)
    graph = sparse.csr_array(adata.obsp[keys.DISTANCES], dtype=np.float64, copy=True)
    graph.data[:] = 1
    links = members.T @ graph @ members
    sizes = members.sum(axis=0)
    by_chance = pd.Series((sizes.sum() - sizes) / max(sizes.sum() - 1, 1), samples.categories)
    return (1 - links.diagonal() / links.sum(axis=1).clip(1)) / by_chance.where(by_chance > 0)


def _stability(adata: AnnData, labels: pd.Categorical) -> pd.Series:
    stored = adata.uns.get(keys.CLUSTER, {})
    known = zip(stored.get("fingerprints", []), stored.get("stability", []), strict=True)
    return fingerprints(labels).map(dict(known))


def _membership(labels: pd.Categorical) -> sparse.csr_array:
    return membership(labels.codes, len(labels.categories))


def _adjoining(adata: AnnData, labels: pd.Categorical) -> np.ndarray:
    """The cluster to which each has most links, or -1 if it stands apart or there is no graph."""
    if keys.CONNECTIVITIES not in adata.obsp:
        return np.full(len(labels.categories), -1)
    links = links_between(adata.obsp[keys.CONNECTIVITIES], labels.codes, len(labels.categories))
    outward = links - np.diag(links.diagonal())
    return np.where(outward.max(axis=1) > _TOUCHING * links.sum(axis=1), outward.argmax(axis=1), -1)


def _auc(own: np.ndarray, other: np.ndarray) -> float:
    """The chance that one of `own` exceeds one of the sorted `other`."""
    below = np.searchsorted(other, own, "left") + np.searchsorted(other, own, "right")
    return float(below.mean() / (2 * len(other)))
