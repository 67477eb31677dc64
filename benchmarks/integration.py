"""Integration beside harmonypy and scranpy's MNN correction, on the same points and one thread.

python benchmarks/integration.py FOLDER    # the folder that holds rna_mix.h5ad and the others
"""

import argparse
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path

import anndata
import numpy as np
from harness import installed, positive, print_setting, print_table, progress
from threadpoolctl import threadpool_limits

import countwise as cw
from countwise import metrics
from countwise.steps.graph import connectivities
from countwise.steps.integration import shifted_harmony
from countwise.steps.leiden import leiden
from countwise.steps.neighbors import nearest_neighbors

Correction = Callable[[np.ndarray, np.ndarray, int], np.ndarray]

# Each data set's column of samples, and the numbers of components to try.
STUDIES = {
    "rna_mix": ("batch", (5, 10, 20, 50)),
    "cell_lines_5": ("batch", (50,)),
    "baron_mouse": ("batch", (50,)),
    "kang_pbmc": ("donor", (50,)),
}
PLANTED_IN = ("rna_mix", "cell_lines_5", "baron_mouse")
PLANTED_LEAST_CELLS = 20
PURITY_NEIGHBORS = 20
GRAPH_NEIGHBORS = 14


def by_countwise(points: np.ndarray, samples: np.ndarray, seed: int) -> np.ndarray:
    return shifted_harmony(points, samples, seed=seed).points


def by_harmonypy(points: np.ndarray, samples: np.ndarray, seed: int) -> np.ndarray:
    run = import_module("harmonypy").run_harmony
    return run(points, {"s": samples}, "s", verbose=False, ncores=1, random_state=seed).Z_corr


def by_scranpy(points: np.ndarray, samples: np.ndarray, seed: int) -> np.ndarray:
    return import_module("scranpy").correct_mnn(points.T.astype(float), samples)["corrected"].T


PEERS = {"harmonypy": by_harmonypy, "scranpy": by_scranpy}


def clusters_of(points: np.ndarray, seed: int) -> np.ndarray:
    return leiden(connectivities(nearest_neighbors(points, GRAPH_NEIGHBORS)), seed=seed).labels


def scored(
    correct: Correction, points: np.ndarray, samples: np.ndarray, labels: np.ndarray, seed: int
) -> dict[str, float]:
    start = time.process_time()
    corrected = correct(points, samples, seed)
    seconds = time.process_time() - start
    graph = nearest_neighbors(corrected, PURITY_NEIGHBORS).indices
    return {
        "purity %": metrics.label_purity(graph, labels),
        "ARI": metrics.adjusted_rand_index(labels, clusters_of(corrected, seed)),
        "same sample": metrics.same_label(graph, samples),
        "CPU s": seconds,
    }


def compare_on_studies(folder: Path, methods: Mapping[str, Correction], seeds: int) -> None:
    rows = {}
    for study, (column, dimensions) in STUDIES.items():
        progress(study)
        adata = anndata.read_h5ad(folder / f"{study}.h5ad")
        cw.embed(adata, "logp1")
        samples, labels = adata.obs[column].factorize()[0], adata.obs["label"].to_numpy()
        # Scores of many cells vary little with the seed.
        repeats = seeds if adata.n_obs < 10_000 else 1
        for count in dimensions:
            points = np.ascontiguousarray(adata.obsm["X_pca"][:, :count])
            for name, correct in methods.items():
                runs = [scored(correct, points, samples, labels, seed) for seed in range(repeats)]
                rows[f"{study}, {count} PCs, {name}"] = {
                    score: float(np.mean([run[score] for run in runs])) for score in runs[0]
                }
    print_table("Mean over seeds", rows, digits=3)


def own_cluster_score(clusters: np.ndarray, planted: np.ndarray) -> float:
    """F1 between the planted cells and the clusters in which they are the majority."""
    found = (np.bincount(clusters, planted) > np.bincount(clusters) / 2)[clusters]
    return float(2 * (found & planted).sum() / (found.sum() + planted.sum()))


def compare_on_planted_types(folder: Path, methods: Mapping[str, Correction]) -> None:
    """Take each label in turn out of every sample but the first."""
    rows = {}
    for study in PLANTED_IN:
        progress(f"{study}, planted types")
        adata = anndata.read_h5ad(folder / f"{study}.h5ad")
        samples, labels = adata.obs[STUDIES[study][0]].factorize()[0], adata.obs["label"]
        sizes = labels[samples == 0].value_counts()
        scores: dict[str, list[float]] = {name: [] for name in methods}
        for label in sizes.index[sizes >= PLANTED_LEAST_CELLS]:
            planted = (labels == label).to_numpy()
            kept = ~planted | (samples == 0)
            points = cw.embed(adata[kept], "logp1", copy=True).obsm["X_pca"]
            for name, correct in methods.items():
                clusters = clusters_of(correct(points, samples[kept], 0), 0)
                scores[name].append(own_cluster_score(clusters, planted[kept]))
        rows[study] = {
            name: f"{np.mean(found):.2f} ({min(found):.2f})" for name, found in scores.items()
        }
    print_table("F1 of a planted type: mean (worst)", rows)


def compare_at_scale(methods: Mapping[str, Correction], n_cells: int, counts: list[int]) -> None:
    """Twenty types in 50 dimensions, with a shift for each sample and for each type within it."""
    rows = {}
    for count in counts:
        rng = np.random.default_rng(0)
        types, samples = rng.integers(20, size=n_cells), rng.integers(count, size=n_cells)
        truth = rng.normal(size=(20, 50))[types] + rng.normal(size=(n_cells, 50))
        effects = rng.normal(0, 0.5, (count, 1, 50)) + rng.normal(0, 0.15, (count, 20, 50))
        points = (truth + effects[samples, types]).astype(np.float32)
        for name, correct in methods.items():
            progress(f"{count} samples, {name}")
            start = time.process_time()
            error = correct(points, samples, 0) - truth
            seconds = time.process_time() - start
            # Where a type ends up as a whole is arbitrary.
            error -= np.array([error[types == kind].mean(axis=0) for kind in range(20)])[types]
            rows[f"{count} samples, {name}"] = {"CPU s": seconds, "RMS error": float(error.std())}
    print_table(f"{n_cells:,} simulated cells", rows, digits=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="without it, only the simulation")
    parser.add_argument("--seeds", type=positive, default=5)
    parser.add_argument("--cells", type=positive, default=50_000)
    parser.add_argument("--samples", type=positive, nargs="*", default=[2, 300])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    peers = installed(arguments.peers)
    methods: dict[str, Correction] = {"uncorrected": lambda points, *_: points}
    methods |= {"countwise": by_countwise} | {name: PEERS[name] for name in peers}
    print_setting(["countwise", *peers], 1)
    with cw.threads(1), threadpool_limits(1):
        for correct in methods.values():  # Imports and compilation are not timed.
            correct(np.random.default_rng(0).normal(size=(200, 5)), np.arange(200) % 2, 0)
        if arguments.folder:
            compare_on_studies(arguments.folder, methods, arguments.seeds)
            compare_on_planted_types(arguments.folder, methods)
        if arguments.samples:
            compare_at_scale(methods, arguments.cells, arguments.samples)


if __name__ == "__main__":
    main()
