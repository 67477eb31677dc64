"""scanpy's side of workflow.py: its defaults, with igraph's Leiden and Wilcoxon markers."""

import sys
from pathlib import Path

import scanpy as sc
from stopwatch import Stopwatch


def main(data: Path, folder: Path, threads: int, umap: bool) -> None:
    """Analyse `data`, and write `result.h5ad` and `run.json` into `folder`."""
    sc.settings.n_jobs = threads
    watch = Stopwatch()
    with watch.step("read"):
        adata = sc.read_h5ad(data)
    with watch.step("embed"):
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=2000)
        sc.pp.pca(adata, n_comps=50)
    with watch.step("neighbors"):
        sc.pp.neighbors(adata)
    with watch.step("cluster"):
        sc.tl.leiden(adata, flavor="igraph", n_iterations=2, directed=False, key_added="cluster")
    if umap:
        with watch.step("umap"):
            sc.tl.umap(adata)
    with watch.step("markers"):
        sc.tl.rank_genes_groups(adata, "cluster", method="wilcoxon")
    with watch.step("write"):
        adata.write_h5ad(folder / "result.h5ad")
    watch.save(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), "--no-umap" not in sys.argv)
