"""The labelled cases on which the choice of method, dimensions and clusters is judged."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from anndata import AnnData

import countwise as cw
from countwise.benchmarking.plan import PUBLISHED_DIMS

FULL = ("pbmc_facs", "pbmc3k", "baron_mouse", "kang_pbmc", "trichoplax")
SIMULATED_CELLS = 1000


def thinned(adata: AnnData, median: float, rng: np.random.Generator) -> AnnData:
    """Keep each molecule with one chance, so that depths stay as varied as they were."""
    counts = adata.X.copy()
    counts.data = rng.binomial(counts.data, median / np.median(np.ravel(counts.sum(axis=1))))
    counts.eliminate_zeros()
    return cw.countspace.subset(AnnData(counts, adata.obs[["label"]], adata.var[[]]))


def full(folder: Path) -> Iterator[tuple[str, AnnData]]:
    """The data sets as they are."""
    for name in FULL:
        adata = cw.read(folder / f"{name}.h5ad")
        yield name, AnnData(adata.X, adata.obs[["label"]], adata.var[[]])


def shallow(folder: Path, seed: int) -> Iterator[tuple[str, AnnData]]:
    """Blood cells, each protocol of the mixtures, and each plate's singlets, thinned."""
    rng = np.random.default_rng(seed)
    yield "pbmc_facs at 400", thinned(cw.read(folder / "pbmc_facs.h5ad"), 400, rng)
    for name, median in (("rna_mix", 1000), ("cell_lines_5", 150)):
        adata = cw.read(folder / f"{name}.h5ad")
        if "demuxlet_call" in adata.obs:
            adata = adata[adata.obs["demuxlet_call"] == "SNG"]
        for batch in adata.obs["batch"].unique():
            yield (
                f"{name}, {batch}, at {median}",
                thinned(adata[adata.obs["batch"] == batch], median, rng),
            )


def simulated(seed: int) -> Iterator[tuple[str, AnnData]]:
    """The paper's five simulations, with their built-in parameters."""
    for name in PUBLISHED_DIMS:
        yield name, cw.simulate.SIMULATORS[name](n_cells=SIMULATED_CELLS, rng=seed)
