"""One tool's side of residual_pca.py: a warm-up call, then the timed calls, in one process."""

import sys
import time
from pathlib import Path

import anndata
import numpy as np

COMPONENTS = 50


def with_countwise(adata: anndata.AnnData, threads: int) -> None:
    """Components of the residuals, without building the residuals."""
    import countwise as cw
    from countwise.core import parallel

    with parallel.threads(threads):
        cw.embed(adata, "pearson_analytic", n_comps=COMPONENTS)


def with_scanpy(adata: anndata.AnnData, threads: int) -> None:
    """The dense residuals, and then their components."""
    import scanpy as sc

    sc.settings.n_jobs = threads
    sc.experimental.pp.normalize_pearson_residuals(adata, theta=100)
    sc.pp.pca(adata, n_comps=COMPONENTS)


def main(tool: str, dtype: str, data: Path, output: Path, threads: int, repeats: int) -> None:
    """Save the seconds of every call, and the last call's components, to `output`."""
    call = {"countwise": with_countwise, "scanpy": with_scanpy}[tool]
    counts = anndata.read_h5ad(data).X
    # scanpy's residuals are NaN for a gene with no counts.
    counts = counts[:, np.asarray(counts.sum(axis=0)).ravel() > 0]
    if dtype != "stored":
        counts = counts.astype(dtype)

    seconds = []
    for _ in range(1 + repeats):
        adata = anndata.AnnData(counts.copy())
        start = time.perf_counter()
        call(adata, threads)
        seconds.append(time.perf_counter() - start)
        scores = adata.obsm["X_pca"]
        # Freed now, or one call's dense residuals would count in the next call's peak.
        adata.X = None
    np.savez(output, seconds=seconds, scores=scores, shape=counts.shape)


if __name__ == "__main__":
    tool, dtype, data, output, threads, repeats = sys.argv[1:]
    main(tool, dtype, Path(data), Path(output), int(threads), int(repeats))
