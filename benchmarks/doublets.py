"""The doublet score against scanpy's Scrublet: accuracy and CPU time, on one thread."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import harness
import numpy as np
from anndata import AnnData, read_h5ad
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

import countwise as cw
from countwise.api.doublets import doublets

PLANTED_SHARE = 0.06


def with_doublets(adata: AnnData, sample: str | None) -> AnnData:
    """Replace random pairs of cells from one sample by their sums."""
    rng, counts = np.random.default_rng(0), sparse.csr_matrix(adata.X)
    labels = adata.obs[sample].to_numpy(str) if sample else np.zeros(adata.n_obs)
    pairs = []
    for label in np.unique(labels):
        cells = rng.permutation(np.flatnonzero(labels == label))
        pairs.append(cells[: 2 * round(PLANTED_SHARE * len(cells))].reshape(2, -1))
    first, second = np.hstack(pairs)
    single = np.setdiff1d(np.arange(adata.n_obs), [first, second])
    mixed = AnnData(sparse.vstack([counts[single], counts[first] + counts[second]], "csr"))
    mixed.obs["truth"] = np.arange(mixed.n_obs) >= len(single)
    if sample:
        mixed.obs[sample] = labels[np.concatenate([single, first])]
    return mixed


def cases(folder: Path) -> Iterator[tuple[str, AnnData, str | None]]:
    lines = read_h5ad(folder / "cell_lines_5.h5ad")
    lines.obs["truth"] = lines.obs["demuxlet_call"] == "DBL"
    yield "cell_lines_5", lines, None
    yield "cell_lines_5 by plate", lines, "batch"
    for name, sample in [("pbmc_facs", None), ("pbmc3k", None), ("baron_mouse", "batch")]:
        yield name, with_doublets(read_h5ad(folder / f"{name}.h5ad"), sample), sample


def scrublet(adata: AnnData, sample: str | None) -> tuple[float, np.ndarray]:
    import scanpy as sc

    adata, start = adata.copy(), time.process_time()
    # The threshold only affects the calls, and finding one needs scikit-image.
    sc.pp.scrublet(adata, batch_key=sample, use_approx_neighbors=False, threshold=0.25)
    return time.process_time() - start, adata.obs["doublet_score"].to_numpy()


def ours(adata: AnnData, sample: str | None) -> tuple[float, np.ndarray]:
    seconds, _ = harness.cpu_seconds(lambda: doublets(adata, sample), 1)
    return seconds, adata.obs["doublet_score"].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with cell_lines_5.h5ad and the others")
    folder = parser.parse_args().data
    peers = harness.installed(["scanpy"])
    methods = {"countwise": ours} | ({"Scrublet": scrublet} if peers else {})
    harness.print_setting(["countwise", *peers], threads=1)
    rows = {}
    for case, adata, sample in cases(folder):
        for name, method in methods.items():
            with cw.threads(1), threadpool_limits(1):
                seconds, scores = method(adata, sample)
            rows[f"{case}: {name}"] = {
                "AUC": float(roc_auc_score(adata.obs["truth"], scores)),
                "Average precision": float(average_precision_score(adata.obs["truth"], scores)),
                "CPU seconds": seconds,
            }
    harness.print_table("Data and method", rows, digits=3)


if __name__ == "__main__":
    main()
