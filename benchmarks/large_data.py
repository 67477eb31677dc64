"""Runs from disk on simulated atlases, which are deleted afterwards. Needs Linux and 30 GB of disk.

`runs` compares whole runs of 100,000 and 1,000,000 cells. `embed` compares the ways of holding
200,000 cells, and scanpy's Dask path.
"""

import argparse
import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import harness

METHODS = {"logp1": [], "pearson_clip": ["--overdispersion", "genewise"]}
EMBEDDINGS = {
    "in memory": "--in-memory",
    "from disk": "--converge",
    "from disk, `pearson_clip`": "--method pearson_clip --converge",
}
CONTESTS = {
    "from disk, 2,000 genes": "--n-genes 2000",
    "scanpy on Dask, 2,000 genes": "--scanpy --n-genes 2000",
    "one worker": "--workers 1",
    "two workers": "--workers 2",
    "one worker that keeps its memory": "--workers 1 --keep-memory",
    "two that do": "--workers 2 --keep-memory",
}
COUNTWISE = [sys.executable, "-m", "countwise"]


def simulated(n_cells: int, scratch: Path, threads: int) -> Path:
    """A file of that many cells."""
    if not (path := scratch / f"{n_cells}.h5ad").exists():
        words = ["simulate", "atlas", "--n-cells", n_cells, "-o", path]
        harness.measure([*COUNTWISE, *words], threads=threads)
    return path


def whole_run(data: Path, words: list[object], threads: int) -> dict[str, float | str]:
    """With every default but those in `words`."""
    folder = data.with_name("result")
    command = [*COUNTWISE, "run", data, "-o", folder, "--threads", threads, *words]
    usage = harness.measure(command, threads=threads)
    record = json.loads((folder / "run.json").read_text())
    figures = {
        "counts": "on disk" if "stayed on disk" in " ".join(record["notes"]) else "in memory",
        "seconds": usage.seconds,
        "µs a cell": 1e6 * usage.seconds / record["input"]["n_cells"],
        "peak GB": usage.peak_gb,
        "report MB": (folder / "report.html").stat().st_size / 1e6,
        "dimensions": record["choices"]["dims"],
    }
    shutil.rmtree(folder)
    harness.progress(f"{figures} {record['seconds']}")
    return figures | record["seconds"]


def runs(scratch: Path, options: argparse.Namespace) -> None:
    """Each size with a budget that keeps its counts on disk."""
    rows = {}
    for n_cells, memory in ((100_000, "1G"), (options.cells, "4G")):
        data = simulated(n_cells, scratch, options.threads)
        for method, more in METHODS.items():
            words = ["--method", method, *more, "--memory", memory]
            rows[f"{n_cells:,}, `{method}`"] = whole_run(data, words, options.threads)
        data.unlink()
    harness.print_table("cells, method", rows, digits=1)


def embed(scratch: Path, options: argparse.Namespace) -> None:
    """Counts to embedding, and then a whole run from memory and from disk."""
    files = [simulated(n_cells, scratch, options.threads) for n_cells in (200_000, 5000)]
    taken, figures = defaultdict(list), scratch / "figures.json"
    for name, words in [*EMBEDDINGS.items(), *options.repeats * [*CONTESTS.items()]]:
        command = [sys.executable, harness.FOLDER / "large_data_call.py", *files, figures]
        usage = harness.measure([*command, *words.split()], threads=options.threads)
        taken[name].append(json.loads(figures.read_text()) | {"peak GB": usage.peak_gb})
        harness.progress(f"{name}: {taken[name][-1]}")
    rows = {name: harness.medians(own) for name, own in taken.items()}
    harness.print_table("counts to embedding", rows)
    rows = {
        memory: whole_run(files[0], ["--method", "logp1", "--memory", memory], options.threads)
        for memory in ("8G", "1.5G")
    }
    harness.print_table("--memory", rows, digits=1)


def main() -> None:
    """Run the benchmark that the command line describes."""
    parts = {"embed": embed, "runs": runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--cells", type=harness.positive, default=1_000_000)
    parser.add_argument("--threads", type=harness.positive, default=2)
    parser.add_argument("--repeats", type=harness.positive, default=3, help="of the contests")
    options = parser.parse_args()
    harness.print_setting(["countwise", "scanpy", "dask"], options.threads)
    with harness.scratch_folder() as scratch:
        for part in options.parts:
            parts[part](scratch, options)


if __name__ == "__main__":
    main()
