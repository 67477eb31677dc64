"""scranpy's side of workflow.py: its own steps at 2,000 genes and 50 components, with Leiden.

One search serves the graph and the UMAP. Files go through anndata.
"""

import sys
from pathlib import Path

import anndata
import knncolle
import numpy as np
import pandas as pd
import scranpy
from stopwatch import Stopwatch


def main(data: Path, folder: Path, threads: int, umap: bool) -> None:
    """Analyse `data`, and write `result.h5ad` and `run.json` into `folder`."""
    watch, threaded = Stopwatch(), {"num_threads": threads}
    with watch.step("read"):
        adata = anndata.read_h5ad(data)
        adata.X.sort_indices()
    with watch.step("embed"):
        sizes = scranpy.center_size_factors(np.asarray(adata.X.sum(axis=1), float).ravel())
        logs = scranpy.normalize_counts(adata.X.T, sizes)
        spread = scranpy.model_gene_variances(logs, **threaded)["statistics"]["residual"]
        genes = scranpy.choose_highly_variable_genes(spread, top=2000)
        points = scranpy.run_pca(logs[genes, :], number=50, **threaded)["components"].T
    with watch.step("neighbors"):
        index = knncolle.build_index(knncolle.AnnoyParameters(), points)
        found = knncolle.find_knn(index, 15, **threaded)
    with watch.step("cluster"):
        graph = scranpy.build_snn_graph(found, num_neighbors=15, **threaded)
        labels = scranpy.cluster_graph(graph, method="leiden")["membership"]
    if umap:
        with watch.step("umap"):
            adata.obsm["umap"] = scranpy.run_umap(found, **threaded)
    with watch.step("markers"):
        scranpy.score_markers(logs, labels, **threaded)
    with watch.step("write"):
        # Like brisc and scanpy it saves its logs, which it has so far only described.
        scales = np.repeat(sizes.astype(np.float32), np.diff(adata.X.indptr))
        adata.X.data = np.log2(1 + adata.X.data.astype(np.float32) / scales)
        adata.var["highly_variable"] = np.isin(np.arange(adata.n_vars), genes)
        adata.obs["cluster"] = pd.Categorical(np.asarray(labels))
        adata.obsm["pca"], adata.obsm["neighbors"] = points, found.index
        adata.write_h5ad(folder / "result.h5ad")
    watch.save(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), "--no-umap" not in sys.argv)
