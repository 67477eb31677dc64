"""How good a written result is, by scores that use none of the code being measured."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset
from scipy.spatial.distance import cdist
from scipy.special import comb

import countwise as cw

SAMPLE_CELLS, BLOCK_CELLS = 1000, 5000
UMAP_NEIGHBORS = 15
MOST_GENES_FOR_EXACT_PCA = 5000


def score(result: Path, tool: str) -> dict[str, float]:
    """Score the components, neighbours, clusters and UMAP under scanpy's keys or brisc's."""
    with h5py.File(result) as root:
        obs, obsm = read_elem(root["obs"]), read_elem(root["obsm"])
        if "neighbors" in obsm:
            pca, umap, found = obsm["pca"], obsm.get("umap"), obsm["neighbors"]
        else:
            graph = read_elem(root["obsp/distances"])
            pca, umap = obsm["X_pca"], obsm.get("X_umap")
            found = np.split(graph.indices, graph.indptr[1:-1])
        scores = {}
        if read_elem(root["var/highly_variable"]).sum() <= MOST_GENES_FOR_EXACT_PCA:
            best = best_variance(root, tool, pca.shape[1])
            scores["variance, %"] = 100 * pca.var(axis=0, dtype=float).sum() / best

    cells = np.random.default_rng(0).permutation(len(obs))[:SAMPLE_CELLS]
    listed = [np.setdiff1d(found[cell], [cell]) for cell in cells]
    exact = [_nearest(pca, cell, max(map(len, listed)) + UMAP_NEIGHBORS) for cell in cells]
    recall = [
        np.isin(true[: len(own)], own).mean() for true, own in zip(exact, listed, strict=True)
    ]

    def preservation(layout: np.ndarray) -> float:
        drawn = [_nearest(layout, cell, UMAP_NEIGHBORS) for cell in cells]
        pairs = zip(exact, drawn, strict=True)
        return float(np.mean([np.isin(true[:UMAP_NEIGHBORS], near) for true, near in pairs]))

    scores["clusters"] = obs["cluster"].nunique()
    if "label" in obs:
        scores["ARI"] = adjusted_rand_index(obs["label"], obs["cluster"])
    if umap is not None:
        scores["UMAP preservation"] = preservation(umap)
        scores["our UMAP of its components"] = preservation(our_umap(pca))
    return scores | {
        "modularity": modularity(found, obs["cluster"]),
        "neighbours per cell": int(np.median([len(own) for own in listed])),
        "neighbour recall": float(np.mean(recall)),
    }


def our_umap(pca: np.ndarray) -> np.ndarray:
    """Some components are harder to draw than others, so layouts compare only on the same ones."""
    cells = AnnData(obsm={"X_pca": pca}, shape=(len(pca), 0))
    cw.neighbors(cells)
    cw.umap(cells)
    return cells.obsm["X_umap"]


def best_variance(root: h5py.File, tool: str, n_comps: int) -> float:
    """What exact components capture of the tool's own logs and genes. brisc scales its genes."""
    logs = sparse_dataset(root["layers/logp1" if tool == "countwise" else "X"])
    genes, n_cells = read_elem(root["var/highly_variable"]), logs.shape[0]
    sums, products = np.zeros(genes.sum()), np.zeros((genes.sum(), genes.sum()))
    for start in range(0, n_cells, BLOCK_CELLS):
        block = logs[start : start + BLOCK_CELLS][:, genes].toarray().astype(float)
        sums += block.sum(axis=0)
        products += block.T @ block
    covariance = products / n_cells - np.outer(sums, sums) / n_cells**2
    if tool == "brisc":
        covariance /= np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    return float(np.linalg.eigvalsh(covariance)[-n_comps:].sum())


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


def _nearest(points: np.ndarray, cell: int, number: int) -> np.ndarray:
    order = cdist(points[[cell]], points)[0].argsort()
    return order[order != cell][:number]
