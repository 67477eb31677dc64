"""Dino and Normalisr against the originals: counts to the transformed matrix, on one thread."""

import shutil
import subprocess
from importlib import util

import harness
import latent_setting
import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

import countwise as cw

RECORDED = {"dino": 98.0, "normalisr_norm": 0.6}

DINO = """
folder <- commandArgs(TRUE)[1]
counts <- t(as.matrix(read.table(file.path(folder, "counts.txt"))))
colnames(counts) <- seq_len(ncol(counts))
suppressMessages(library(Dino))
used <- system.time(values <- as.matrix(Dino(counts, nCores = 1)))
writeBin(c(sum(used[-3], na.rm = TRUE), log1p(values)), file.path(folder, "values.bin"))
"""

Run = tuple[float, np.ndarray]


def original_dino(counts: np.ndarray, repeats: int) -> Run | None:
    """One run, as it takes minutes."""
    check = ["Rscript", "-e", "library(Dino)"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        return None
    with harness.scratch_folder() as folder:
        np.savetxt(folder / "counts.txt", counts, "%d")
        (folder / "dino.R").write_text(DINO)
        harness.measure(["Rscript", folder / "dino.R", folder], threads=1)
        found = np.fromfile(folder / "values.bin")
    return float(found[0]), found[1:].reshape(counts.shape)


def original_normalisr(counts: np.ndarray, repeats: int) -> Run | None:
    if not util.find_spec("normalisr"):
        return None
    from normalisr import normalisr

    by_gene = np.ascontiguousarray(counts.T)

    def run() -> np.ndarray:
        logs, _, _, covariates = normalisr.lcpm(by_gene, nth=1)
        covariates = normalisr.normcov(covariates)
        weights = normalisr.compute_var(logs, covariates)
        exponents = normalisr.scaling_factor(by_gene)
        return normalisr.normvar(logs, covariates, weights, exponents, nth=1, normmean=True)[0].T

    return harness.cpu_seconds(run, repeats)


def ours(adata: AnnData, method: str, **options: object) -> np.ndarray:
    cw.transform(adata, method, key_added="values", **options)
    return adata.layers["values"]


def distance(one: np.ndarray, other: np.ndarray) -> str:
    return f"{np.sqrt(np.mean((one - other) ** 2)):.2g}"


def mixture_gain(adata: AnnData) -> float:
    """The log-likelihood of Dino's mixtures above that of single Poissons, per gene."""
    from scipy import special

    from countwise.models.dino.depth import effective_depth, log_depth

    model, counts = cw.fit(adata, "dino").parameters.model, adata.X.toarray()
    depth = effective_depth(log_depth(counts.sum(axis=1), model.median_log_total), model.slope)
    fits, gains = model.mixtures, []
    for gene in np.flatnonzero(np.diff(fits.starts)):
        own, y = slice(*fits.starts[gene : gene + 2]), counts[:, gene]
        terms = np.outer(y, np.log(fits.means[own])) - np.outer(depth, fits.means[own])
        single = y.sum() * (np.log(y.sum() / depth.sum()) - 1)
        gains.append(special.logsumexp(terms + np.log(fits.weights[own]), axis=1).sum() - single)
    print(f"Dino's slope is {model.slope:.4f}; the original's was recorded as 0.9915.")
    return float(np.mean(gains))


def main() -> None:
    arguments = latent_setting.arguments(__doc__)
    adata = latent_setting.counts(arguments.data)
    counts = adata.X.toarray().astype(np.int64)
    rows: dict[str, dict[str, float | str]] = {}
    harness.print_setting(["countwise", "numpy", "numba"], 1)
    for method, original in {"dino": original_dino, "normalisr_norm": original_normalisr}.items():
        seconds, values = harness.cpu_seconds(lambda m=method: ours(adata, m), arguments.repeats)
        run = None if arguments.recorded else original(counts, arguments.repeats)
        theirs = run[0] if run else latent_setting.scaled(RECORDED[method])
        rows[method] = {
            "CPU s": seconds,
            "Original, CPU s": theirs,
            "Original was": "run" if run else "recorded and scaled",
            "Times as fast": theirs / seconds,
            "RMS difference": distance(values, run[1]) if run else "-",
            "RMS between seeds": distance(values, ours(adata, method, rng=1)),
        }
    harness.print_table("Method", rows, digits=3)
    print(f"Its mixtures beat single Poissons by {mixture_gain(adata):.1f} log-likelihood a gene.")


if __name__ == "__main__":
    with cw.threads(1), threadpool_limits(1):
        main()
