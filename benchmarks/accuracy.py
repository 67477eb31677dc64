"""How good a written result is, judged without any of the code that is being measured."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem
from scipy.spatial.distance import cdist
from scipy.special import comb

SAMPLE_CELLS = 1000
UMAP_NEIGHBORS = 15


def score(result: Path) -> dict[str, float]:
    """Score the clusters, neighbours and UMAP of an h5ad that has scanpy's keys or brisc's."""
    with h5py.File(result) as root:
        obs, obsm = read_elem(root["obs"]), read_elem(root["obsm"])
        if "neighbors" in obsm:
            pca, umap, found = obsm["pca"], obsm.get("umap"), obsm["neighbors"]
        else:
            graph = read_elem(root["obsp/distances"])
            pca, umap = obsm["X_pca"], obsm.get("X_umap")
            found = np.split(graph.indices, graph.indptr[1:-1])

    recall, preserved, sizes = [], [], []
    for cell in np.random.default_rng(0).permutation(len(obs))[:SAMPLE_CELLS]:
        exact = _nearest_first(pca, cell)
        listed = np.setdiff1d(found[cell], [cell])
        sizes.append(len(listed))
        recall.append(np.isin(exact[: len(listed)], listed).mean())
        if umap is not None:
            drawn = _nearest_first(umap, cell)[:UMAP_NEIGHBORS]
            preserved.append(np.isin(exact[:UMAP_NEIGHBORS], drawn).mean())

    scores = {"clusters": obs["cluster"].nunique()}
    if "label" in obs:
        scores["ARI"] = adjusted_rand_index(obs["label"], obs["cluster"])
    if preserved:
        scores["UMAP preservation"] = float(np.mean(preserved))
    return scores | {
        "modularity": modularity(found, obs["cluster"]),
        "neighbours per cell": int(np.median(sizes)),
        "neighbour recall": float(np.mean(recall)),
    }


def modularity(neighbors: list[np.ndarray], clusters: pd.Series) -> float:
    """Of the clusters on the unweighted graph of each tool's own neighbours."""
    codes, others = pd.factorize(clusters)[0], np.concatenate(neighbors)
    cells = np.repeat(np.arange(len(codes)), [len(listed) for listed in neighbors])
    ends = codes[np.stack([cells, others])[:, cells != others]]
    return float((ends[0] == ends[1]).mean() - ((np.bincount(ends.ravel()) / ends.size) ** 2).sum())


def adjusted_rand_index(first: pd.Series, second: pd.Series) -> float:
    """Agreement of two partitions on the cells that both label: 1 if equal, 0 by chance."""
    table = pd.crosstab(first, second).to_numpy()
    together = comb(table, 2).sum()
    in_first, in_second = comb(table.sum(axis=1), 2).sum(), comb(table.sum(axis=0), 2).sum()
    expected = in_first * in_second / comb(table.sum(), 2)
    most = (in_first + in_second) / 2
    return float((together - expected) / (most - expected)) if most > expected else 1.0


def _nearest_first(points: np.ndarray, cell: int) -> np.ndarray:
    order = cdist(points[[cell]], points)[0].argsort()
    return order[order != cell]
