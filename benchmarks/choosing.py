"""Judge the defaults of `countwise run`, which choose from the counts, against known labels.

Purity is the percentage of a cell's 20 nearest neighbours that share its label, averaged within
each label of 10 or more cells and then over labels. Quality control is off on both sides.
"""

import argparse
import json
import statistics
import sys
import warnings
from pathlib import Path

import harness
import labelled_cases
import numpy as np
from anndata import AnnData
from scipy import sparse

import countwise as cw
from countwise import metrics
from countwise.choosing.trials import DIMS
from countwise.pipeline.choice import CANDIDATES

PARTS = ("cases", "simulations", "nulls", "time")
RESOLUTIONS = (0.05, 0.1, 0.2, 0.4, 0.7, 1.0, 1.5)
NULL_SEEDS = 20


def default_run(adata: AnnData, seed: int) -> AnnData:
    """Every default that bears on the embedding and the clusters."""
    return cw.run(adata, qc=False, umap=False, doublets=False, stability=False, rng=seed)


def purity(points: np.ndarray, adata: AnnData) -> float:
    """In exact neighbours."""
    return metrics.label_purity(metrics.neighbors_of(points, 20), adata.obs["label"])


def grid(adata: AnnData, dims: tuple[int, ...]) -> list[np.ndarray]:
    """The points of every candidate method in every number of dimensions."""
    embedded = (cw.embed(adata, method, n_comps=max(dims), copy=True) for method in CANDIDATES)
    return [found.obsm["X_pca"][:, :number] for found in embedded for number in dims]


def scanpy_figures(adata: AnnData) -> dict[str, float]:
    """Its usual recipe, and its best resolution with the labels in view."""
    import scanpy as sc

    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars))
    sc.pp.pca(adata, n_comps=50)
    sc.pp.neighbors(adata, transformer="sklearn")
    aris = {}
    for resolution in RESOLUTIONS:
        sc.tl.leiden(adata, resolution, flavor="igraph", n_iterations=2, directed=False)
        aris[resolution] = metrics.adjusted_rand_index(adata.obs["label"], adata.obs["leiden"])
    own = {
        "purity": purity(adata.obsm["X_pca"], adata),
        "ARI": aris[1],
        "best ARI": max(aris.values()),
    }
    return {f"scanpy's {name}": value for name, value in own.items()}


def choice_of(result: AnnData) -> str:
    """The method, dimensions and number of clusters."""
    return "`{method}`, {dims}, {n_clusters}".format(**result.uns["countwise"]["choices"])


def labelled(folder: Path, seed: int) -> None:
    """Default runs against scanpy and against the best of the grid."""
    with_scanpy, rows, means = harness.installed(["scanpy"]), {}, {}
    kinds = {"full": labelled_cases.full(folder), "shallow": labelled_cases.shallow(folder, seed)}
    for kind, cases in kinds.items():
        means[kind] = []
        for name, adata in cases:
            harness.progress(name)
            result = default_run(adata, seed)
            row = {
                "purity": purity(result.obsm["X_pca"], result),
                "best in the grid": max(purity(points, adata) for points in grid(adata, DIMS)),
                "ARI": metrics.adjusted_rand_index(result.obs["label"], result.obs["cluster"]),
            } | (scanpy_figures(adata) if with_scanpy else {})
            rows[name] = {"method, dimensions, clusters": choice_of(result)} | row
            means[kind].append(row)
    for kind, own in (*means.items(), ("all", [*means["full"], *means["shallow"]])):
        rows[f"**mean, {kind}**"] = {n: statistics.mean(row[n] for row in own) for n in own[0]}
    harness.print_table("case", rows)


def simulations(seed: int) -> None:
    """Overlap with the true 50 neighbours, against the best of a grid up to 200 dimensions."""
    rows = {}
    for name, adata in labelled_cases.simulated(seed):
        harness.progress(name)
        truth, result = metrics.neighbors_of(adata.obsm["truth"], 50), default_run(adata, seed)
        chosen, *others = (
            metrics.overlap(metrics.neighbors_of(points, 50), truth)
            for points in [result.obsm["X_pca"], *grid(adata, (*DIMS, 100, 200))]
        )
        rows[f"`{name}`"] = {"method, dimensions, clusters": choice_of(result), "overlap": chosen}
        rows[f"`{name}`"] |= {"best": max(others), "share": chosen / max(others)}
    harness.print_table("simulation", rows)


def with_rare_type(adata: AnnData, rng: np.random.Generator) -> AnnData:
    """The first 1% of the cells get 3% of the genes eightfold."""
    counts, n_rare = adata.X.toarray(), adata.n_obs // 100
    genes, totals = rng.random(adata.n_vars) < 0.03, counts.sum(axis=1)
    counts[:n_rare, genes] += rng.poisson(
        7 * np.outer(totals[:n_rare], counts[:, genes].sum(0) / totals.sum())
    )
    return AnnData(
        sparse.csr_matrix(counts), adata.obs.assign(rare=np.arange(adata.n_obs) < n_rare)
    )


def nulls(folder: Path, seed: int) -> None:
    """How often structure is reported where there is none, and found where there is little."""
    rows = {}
    for name, overdispersion in (("Poisson", 0), ("gamma-Poisson", 0.2)):
        harness.progress(name)
        quiet, found = 0, []
        for number in range(seed, seed + NULL_SEEDS):
            adata = cw.simulate.null(2000, 2000, overdispersion=overdispersion, rng=number)
            result = default_run(adata, number)
            quiet += result.obs["cluster"].nunique() == 1 and "rank_genes_groups" not in result.uns
            if len(found) < 5:
                result = default_run(with_rare_type(adata, np.random.default_rng(number)), number)
                found.append(metrics.adjusted_rand_index(result.obs["rare"], result.obs["cluster"]))
        rows[name] = {
            "no structure": f"{quiet} of {NULL_SEEDS}",
            "with a 1% type: lowest ARI of 5": min(found),
        }
    harness.print_table("2,000 cells, tenfold depth", rows)
    control = default_run(cw.read(folder / "ercc_control.h5ad"), seed).uns["countwise"]["choices"]
    print(
        f"`ercc_control`: z = {control['structure_evidence']}, {control['n_clusters']} clusters.\n"
    )


def time_taken(folder: Path, large: Path | None, threads: int) -> None:
    """Whole processes: what choosing adds to a run, and what `compare` costs."""

    def seconds(*words: object) -> float:
        command = [sys.executable, "-m", "countwise", *words, "-o", scratch, "--overwrite"]
        return harness.measure([*command, "--threads", threads], threads=threads).seconds

    rows, small = {}, folder / "pbmc3k.h5ad"
    with harness.scratch_folder() as scratch:
        for name, command, data in (
            ("`compare`", "compare", small),
            ("default `run`", "run", large),
        ):
            if data is not None:
                seconds("run", data)
                pin = json.loads((scratch / "run.json").read_text())["choices"]["pin"].split()
                row = {"seconds": seconds(command, data), "pinned run": seconds("run", data, *pin)}
                rows[f"{name} on `{data.name}`"] = row | {
                    "ratio": row["seconds"] / row["pinned run"]
                }
    harness.print_table("", rows)


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled data sets")
    parser.add_argument("--large", type=Path, help="an h5ad of 50,000 cells, for the timing")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=harness.positive, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    harness.print_setting(["countwise", *harness.installed(["scanpy"])], options.threads)
    parts = {
        "cases": lambda: labelled(options.data, options.seed),
        "simulations": lambda: simulations(options.seed),
        "nulls": lambda: nulls(options.data, options.seed),
        "time": lambda: time_taken(options.data, options.large, options.threads),
    }
    with cw.threads(options.threads):
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
