"""The files of a benchmark."""

import os
from pathlib import Path

import pandas as pd

from countwise.benchmarking.results import MAIN, Results
from countwise.benchmarking.scores import has_vote
from countwise.io.atomic import staged
from countwise.io.write_table import write_table
from countwise.report.benchmark import render_benchmark

TABLE, DIAGNOSTICS, PAGE = FILES = "results.csv", "diagnostics.csv", "results.html"
FITS = "fits"


def write_benchmark(
    results: Results, folder: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write ``results.csv``, ``diagnostics.csv`` and the interactive ``results.html``.

    Parameters
    ----------
    results
        What `benchmark` returned.
    folder
        The folder to write.
    overwrite
        Whether to replace files that exist.
    """
    with staged(Path(folder), FILES, overwrite=overwrite) as scratch:
        write_files(results, scratch)


def write_files(results: Results, folder: Path) -> None:
    write_table(results.table, folder / TABLE)
    rows = [
        (dataset, method, found.depth_correlation)
        for dataset, methods in results.diagnostics.items()
        for method, found in methods.items()
    ]
    diagnostics = pd.DataFrame(rows, columns=["dataset", "method", "depth_correlation"])
    write_table(diagnostics, folder / DIAGNOSTICS)
    (folder / PAGE).write_text(render_benchmark(results), encoding="utf-8", errors="replace")


def summary(results: Results) -> str:
    """Each method's mean relative overlap in each benchmark, best first."""
    table = results.table[results.table["setting"] == MAIN].dropna(subset="relative_overlap")
    if table.empty:
        return "No benchmark of overlap was run."
    if table["main_dims"].any():
        table = table[table["main_dims"]]
    means = table.pivot_table("relative_overlap", "method", "benchmark")
    ranked = means.loc[means.mean(axis=1).sort_values(ascending=False).index]
    text = ranked.rename_axis(index=None, columns=None).to_string(float_format="%.2f", na_rep="-")
    downsampled = table.loc[table["benchmark"] == "downsampling", "method"].unique()
    if voters := [method for method in downsampled if has_vote(method)]:
        text += f"\n\nReliable neighbours are those of {', '.join(voters)}."
    return f"\nRelative overlap (1 is the average method)\n\n{text}"
