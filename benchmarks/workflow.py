"""Time the whole workflow in countwise, scanpy, brisc and scranpy, and score what each wrote.

Every tool reads an h5ad, takes logs, selects 2,000 genes, finds 50 components, neighbours, Leiden
clusters, a UMAP and markers, and writes an h5ad. No other draws a report, so countwise is timed
without its own and with it.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import harness

WITH_REPORT = "countwise, with its report"
TOOLS = ("countwise", "scanpy", "brisc", "scranpy")
SAME_WORK = (
    "--method logp1 --n-genes 2000 --dims 50 --resolution 1 --no-qc --no-doublets --no-stability"
)
COLUMNS = {
    "read": ("read",),
    "to PCA": ("qc", "embed"),
    "extras": ("doublets", "choose", "stability"),
    "neighbours": ("neighbors",),
    "Leiden": ("cluster",),
    "UMAP": ("umap",),
    "markers": ("markers",),
    "write": ("write",),
}

Figures = dict[str, float]


def command(tool: str, folder: Path, options: argparse.Namespace) -> list[object]:
    """The command that leaves the tool's `result.h5ad` and `run.json` in `folder`."""
    data, threads, umap = options.data, options.threads, ["--no-umap"] * options.no_umap
    if tool not in ("countwise", WITH_REPORT):
        script = harness.FOLDER / f"workflow_{tool}.py"
        return [sys.executable, script, data, folder, threads, *umap]
    words = ["--threads", threads, *umap]
    if not options.defaults:
        words += SAME_WORK.split() + ["--no-report"] * (tool != WITH_REPORT)
    return [sys.executable, "-m", "countwise", "run", data, "-o", folder, *words]


def run_once(tool: str, scratch: Path, options: argparse.Namespace) -> Figures:
    """Seconds for each step and the peak memory of one whole process."""
    folder = scratch / tool
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    usage = harness.measure(
        command(tool, folder, options),
        threads=options.threads,
        variables={"NUMBA_CACHE_DIR": scratch / "numba"} if options.cold else None,
    )
    harness.progress(f"{tool}: {usage.seconds:.1f} s")
    seconds = json.loads((folder / "run.json").read_text())["seconds"]
    steps = {
        column: float(sum(seconds.get(key, 0) for key in keys))
        for column, keys in COLUMNS.items()
        if not seconds.keys().isdisjoint(keys)
    }
    return {
        "import": usage.seconds - sum(steps.values()),
        **steps,
        "whole": usage.seconds,
        "CPU": usage.cpu_seconds,
        "peak GB": usage.peak_gb,
    }


def print_times(first: dict[str, Figures], later: dict[str, list[Figures]]) -> None:
    """Print the medians, their ratios to countwise's, and the first runs."""
    typical = {tool: harness.medians(runs) for tool, runs in later.items()}
    harness.print_table("median seconds", typical)
    print(
        '"import" is the whole less the steps, and includes the start and end of Python. On few '
        "cells some of countwise's steps overlap, which makes it too small.\n"
    )

    if (ours := typical.get("countwise")) and len(typical) > 1:
        ratios = {
            tool: {name: figure / ours[name] for name, figure in figures.items() if ours.get(name)}
            for tool, figures in typical.items()
            if tool != "countwise"
        }
        harness.print_table("ratio to countwise", ratios)

    wholes = {tool: [run["whole"] for run in runs] for tool, runs in later.items()}
    spread = {
        tool: {"first run": first[tool]["whole"], "fastest": min(times), "slowest": max(times)}
        for tool, times in wholes.items()
    }
    harness.print_table("whole, seconds", spread)


def print_accuracy(results: dict[str, Path]) -> None:
    """Print the scores of each tool's last result."""
    # Imported late, so that its memory is not counted in the children's peaks.
    import accuracy

    scores = {tool: accuracy.score(result, tool) for tool, result in results.items()}
    harness.print_table("accuracy", scores, digits=3)
    print(
        f"On up to {accuracy.SAMPLE_CELLS:,} cells, against exact search in each tool's own "
        f"components. UMAP preservation is the share of a cell's {accuracy.UMAP_NEIGHBORS} nearest "
        f"neighbours that are also its {accuracy.UMAP_NEIGHBORS} nearest in the UMAP."
    )


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help='an h5ad of counts; obs["label"] adds an ARI')
    parser.add_argument("--threads", type=harness.positive, default=2)
    parser.add_argument("--repeats", type=harness.positive, default=3)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--warm-up", type=Path, help="a smaller file for the first run")
    parser.add_argument("--no-umap", action="store_true")
    parser.add_argument("--defaults", action="store_true", help="give countwise no options")
    parser.add_argument("--cold", action="store_true", help="start from an empty Numba cache")
    options = parser.parse_args()

    tools = harness.installed(tool for tool in TOOLS if tool in options.tools)
    if not tools:
        parser.error("none of the tools is installed")
    harness.print_setting(tools, options.threads)
    if "countwise" in tools and not options.defaults:
        tools.insert(1, WITH_REPORT)
    cache = "an empty" if options.cold else "the existing"
    print(f"`{options.data.name}`; repeats: {options.repeats}; first run on {cache} Numba cache.\n")

    with harness.scratch_folder() as scratch:
        early = argparse.Namespace(**vars(options) | {"data": options.warm_up or options.data})
        first = {tool: run_once(tool, scratch, early) for tool in tools}
        later: dict[str, list[Figures]] = {tool: [] for tool in tools}
        # The tools take turns, so that a slow spell of the machine falls on all of them.
        for tool in tools * options.repeats:
            later[tool].append(run_once(tool, scratch, options))
        print_times(first, later)
        print_accuracy(
            {tool: scratch / tool / "result.h5ad" for tool in tools if tool != WITH_REPORT}
        )


if __name__ == "__main__":
    main()
