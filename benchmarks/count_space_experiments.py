"""Repeat the experiments of Church et al. (2022) on public stand-ins for their data.

The lines are the singlets of H1975, H2228 and HCC827 in `cell_lines_5.h5ad`, and the blood cells
are `pbmc_facs.h5ad`. Every method is asked for as many clusters as there are labels.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import harness
import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics

import countwise as cw

LINES = ("H1975", "H2228", "HCC827")
COMPONENTS = (2, 3, 5, 10)
THINNED_TO, RESTORED_CELLS, HIGH_GENES = 1000, 50, 10
SCORES = (
    metrics.adjusted_rand_score,
    metrics.normalized_mutual_info_score,
    metrics.homogeneity_score,
)


@dataclass(frozen=True)
class Variant:
    """A method with its options, and the paper's ARI for the like of it."""

    method: str
    options: dict = field(default_factory=dict)
    published: str = "-"


def line_experiments(folder: Path, seed: int) -> Iterator[tuple[str, AnnData, dict[str, Variant]]]:
    """The paper's Gold set, thinned, with mixed depths, and with ten high genes added."""
    adata, rng = cw.read(folder / "cell_lines_5.h5ad"), np.random.default_rng(seed)
    wanted = adata.obs["label"].isin(LINES) & (adata.obs["demuxlet_call"] == "SNG")
    adata = cw.countspace.subset(adata, wanted.to_numpy())
    full, labels = adata.X.toarray().astype(np.int64), adata.obs["label"]
    share = THINNED_TO / np.median(full.sum(axis=1))
    thin = np.array([rng.multivariate_hypergeometric(c, round(share * c.sum())) for c in full])
    mixed = thin.copy()
    for line in LINES[:2]:
        restored = rng.choice(np.flatnonzero(labels == line), RESTORED_CELLS, replace=False)
        mixed[restored] = full[restored]
    high = rng.poisson(10 * thin.mean(axis=0).max(), (len(thin), HIGH_GENES))

    def experiment(
        name: str, counts: np.ndarray, plain: str, seurat: str, **more: Variant
    ) -> tuple:
        variants = {
            "`countland`": Variant("countland", published=plain),
            **{f"`countland`, {what.replace('_', ' ')}": one for what, one in more.items()},
            "`countland_subsampled`": Variant("countland_subsampled"),
            "`logp1`": Variant("logp1", published=f"{seurat} (Seurat)"),
        }
        return name, AnnData(sparse.csr_matrix(counts), adata.obs[["label"]]), variants

    yield experiment("Lines, full depth", full, "0.761, 0.970, 0.994, 0.599", "0.997")
    yield experiment("Lines, thinned", thin, "0.709, 0.961, 0.977, 0.990", "0.997")
    to_minimum = Variant("countland", {"cell_total": "min"}, "0.952")
    yield experiment("Lines, mixed depth", mixed, "0.399", "0.478", cells_to_the_minimum=to_minimum)
    capped = Variant("countland", {"gene_cap": len(thin)}, "0.993")
    yield experiment("Lines, high genes", np.hstack([thin, high]), "0.347", "0.997", cap_n=capped)


def blood_experiment(folder: Path) -> tuple[str, AnnData, dict[str, Variant]]:
    """The paper's Silver set, with its gene caps and its subset."""
    adata = cw.read(folder / "pbmc_facs.h5ad")
    totals, half = np.asarray(adata.X.sum(axis=0)).ravel(), adata.n_obs // 2
    treatments = {
        "": ({}, "0.274"),
        ", cap n": ({"gene_cap": adata.n_obs}, "0.442"),
        ", cap n/2": ({"gene_cap": half}, "0.534"),
        ", lower 95% of genes": ({"mask_var": totals < np.quantile(totals, 0.95)}, "0.570"),
        ", cells to the minimum": ({"cell_total": "min"}, "0.280"),
        ", cap n/2 and the minimum": ({"gene_cap": half, "cell_total": "min"}, "0.340"),
    }
    variants = {
        f"`countland`{name}": Variant("countland", *how) for name, how in treatments.items()
    }
    variants["`countland_subsampled`"] = Variant("countland_subsampled")
    variants["`logp1`"] = Variant("logp1", published="0.456 (Seurat)")
    return "Blood", adata, variants


def score(adata: AnnData, variant: Variant, seed: int) -> dict[str, str]:
    """ARI / NMI / homogeneity for each number of components. The embedding stays in `adata`."""
    n_clusters, row = adata.obs["label"].nunique(), {}
    cw.embed(adata, variant.method, n_comps=max(COMPONENTS), rng=seed, **variant.options)
    for n_comps in COMPONENTS:
        if cw.METHODS[variant.method].model.is_spectral:
            cw.countspace.cluster(adata, n_clusters, n_comps=n_comps, rng=seed)
        else:
            cw.neighbors(adata, n_pcs=n_comps)
            cw.cluster(adata, n_clusters=n_clusters, rng=seed)
        found = (measure(adata.obs["label"], adata.obs["cluster"]) for measure in SCORES)
        row[str(n_comps)] = " / ".join(f"{value:.2f}" for value in found)
    return row | {"paper's ARI": variant.published}


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the two files")
    parser.add_argument("--figure", type=Path, help="an image file for the embeddings")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cw.CountwiseWarning)

    experiments = [*line_experiments(options.data, options.seed), blood_experiment(options.data)]
    shown = ["`countland`", "`countland_subsampled`", "`logp1`"]
    figure = Figure((10.5, 2.7 * len(experiments)), layout="constrained")
    print("ARI / NMI / homogeneity, by the number of components.\n")
    for (name, adata, variants), axes in zip(
        experiments, figure.subplots(len(experiments), len(shown)), strict=True
    ):
        rows = {}
        for label, variant in variants.items():
            rows[label] = score(adata, variant, options.seed)
            if label in shown:
                ax = axes[shown.index(label)]
                cw.pl.embedding(adata, "label", basis=adata.uns["countwise_embedding"], ax=ax)
                ax.set_title(f"{name}: {variant.method}", size=9)
                ax.get_legend().set_visible(label == shown[-1])
        harness.print_table(f"{name}, {adata.n_obs:,} cells", rows)
    if options.figure:
        figure.savefig(options.figure, dpi=80)


if __name__ == "__main__":
    main()
