"""Sanity and Sanity Distance on one thread, against the original programs or their recorded times.

Runs `Sanity` and `Sanity_distance` (version 1.1) if both are on the PATH, which takes minutes.
"""

import shutil
import sys
from typing import Any

import harness
import latent_setting
import numpy as np
from anndata import AnnData
from scipy.spatial.distance import squareform

import countwise as cw
from countwise.api.fits import apply_method

sys.path.append(str(harness.FOLDER.parent / "tests"))
import sanity_twin

PROGRAM: dict[str, Any] = {"v_min": 0.001, "v_max": 50}
RECORDED_FIT, RECORDED_DISTANCE = 415.0, 29.0
TWIN_GENES, TWIN_CELLS, K = 10, 3, 14

Peer = tuple[tuple[float, float], np.ndarray, dict[str, np.ndarray]]


def fit(adata: AnnData) -> dict[str, np.ndarray]:
    """Both of the program's main outputs, for which we fit twice."""
    return {
        output: cw.transform(adata, "sanity_map", output=output, copy=True, **PROGRAM).layers[
            "sanity_map"
        ]
        for output in ("ltq", "error")
    }


def original(adata: AnnData) -> Peer:
    """The programs' times, the genes compared and their outputs."""
    with harness.scratch_folder() as folder:
        adata.to_df().T.astype(int).to_csv(folder / "counts.tsv", sep="\t", index_label="GeneID")
        fitting = ["Sanity", "-f", folder / "counts.tsv", "-d", folder, "-n", 1, "-e", 1]
        first = harness.measure(fitting, threads=1)
        second = harness.measure(["Sanity_distance", "-f", folder, "-n", 1], threads=1)
        columns = range(1, adata.n_obs + 1)
        outputs = {
            key: np.loadtxt(folder / name, delimiter="\t", skiprows=1, usecols=columns).T
            for key, name in [
                ("ltq", "log_transcription_quotients.txt"),
                ("error", "ltq_error_bars.txt"),
            ]
        }
        outputs["distance"] = squareform(np.loadtxt(next(folder.glob("cell_cell_distance*"))))
    return (first.cpu_seconds, second.cpu_seconds), np.arange(adata.n_vars), outputs


def recorded(adata: AnnData, kept: np.ndarray) -> Peer:
    """The same from the scaled times, with the plain formulas on some genes and cells."""
    counts = adata.to_df().to_numpy(np.float64)
    genes = np.union1d(kept, np.linspace(0, adata.n_vars - 1, TWIN_GENES).astype(int))
    plain = {g: sanity_twin.sanity(counts[:, g], counts.sum(axis=1), **PROGRAM) for g in genes}
    outputs = {key: np.array([g[key] for g in plain.values()]).T for key in ("ltq", "error")}
    rows = [sanity_twin.distances_from(c, [plain[g] for g in kept]) for c in range(TWIN_CELLS)]
    scale = latent_setting.scaled(1.0)
    seconds = scale * RECORDED_FIT, scale * RECORDED_DISTANCE
    return seconds, genes, outputs | {"distance": np.array(rows)}


def recall(adata: AnnData) -> dict[str, float | str]:
    """The share of the exact neighbours that the shortlist finds."""
    applied = apply_method(adata, "sanity_dists", None, None, 0, {})
    model = applied.fit.parameters.model
    true, found = (model.neighbors(*applied.selection(), K, e).indices for e in (True, False))
    return {
        "cells": adata.n_obs,
        "genes kept": int((model.signal_to_noise >= 1).sum()),
        "recall": float((true[:, :, None] == found[:, None, :]).any(axis=2).mean()),
    }


def main() -> None:
    arguments = latent_setting.arguments(__doc__)
    adata = latent_setting.counts(arguments.data)
    harness.print_setting(["countwise", "numpy", "numba"], 1)
    with cw.threads(1):
        fit_seconds, ours = harness.cpu_seconds(lambda: fit(adata), arguments.repeats)
        applied = apply_method(adata, "sanity_dists", None, None, 0, PROGRAM)
        model = applied.fit.parameters.model
        distance_seconds, distances = harness.cpu_seconds(
            lambda: model.distances(*applied.selection()), arguments.repeats
        )

    if not arguments.recorded and shutil.which("Sanity") and shutil.which("Sanity_distance"):
        print("The original was run, and differences are from its output.\n")
        seconds, genes, theirs = original(adata)
    else:
        print("The original was not run: its times are recorded ones, scaled to this machine.")
        print("Differences are from the plain formulas, on some genes and cells.\n")
        seconds, genes, theirs = recorded(adata, np.flatnonzero(model.signal_to_noise >= 1))
    value_miss = max(abs(ours[key][:, genes] - theirs[key]).max() for key in ours)
    wanted = theirs["distance"]
    distance_miss = abs(distances[: len(wanted)][wanted > 0] / wanted[wanted > 0] - 1).max()

    def row(own: float, peer: float, miss: str) -> dict[str, float | str]:
        times = {"CPU s": own, "original, CPU s": peer, "times as fast": peer / own}
        return {**times, "largest difference": miss}

    rows = {
        "Sanity, with error bars": row(fit_seconds, seconds[0], f"{value_miss:.0e}"),
        "Sanity Distance": row(distance_seconds, seconds[1], f"{distance_miss:.0e} relative"),
    }
    harness.print_table("Step", rows)
    inputs = {"timed input": adata, "whole file": cw.read(arguments.data)}
    recalls = {name: recall(cells) for name, cells in inputs.items()}
    harness.print_table(f"Shortlist, {K} neighbours", recalls, digits=3)


if __name__ == "__main__":
    main()
