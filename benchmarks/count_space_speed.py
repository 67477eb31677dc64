"""Time spectral clustering in count space: against countland, and as the cells grow.

countland's Python package is used if it can be imported. Larger inputs show the scaling.
"""

import argparse
import contextlib
import io
import json
import statistics
import sys
import time
from pathlib import Path

import harness

CLUSTERS = 11


def ours(adata: object, seed: int = 0) -> object:
    """Labels from the matrix-free embedding."""
    import countwise as cw

    cw.countspace.embed(adata, CLUSTERS)
    cw.countspace.cluster(adata, CLUSTERS, rng=seed)
    return adata.obs["cluster"]


def original(adata: object) -> tuple[float, object]:
    """countland's CPU seconds and labels. Its clustering includes the embedding."""
    from countland import countland

    with contextlib.redirect_stdout(io.StringIO()):
        analysis = countland(adata, verbose=False)
        start = time.process_time()
        analysis.Dot()
        analysis.Cluster(CLUSTERS)
    return time.process_time() - start, analysis.cluster_labels


def against_original(data: Path, repeats: int) -> None:
    """One thread each, from counts in memory to labels."""
    from sklearn.metrics import adjusted_rand_score
    from threadpoolctl import threadpool_limits

    import countwise as cw

    adata = cw.read(data)
    with cw.threads(1), threadpool_limits(1):
        seconds, _ = harness.cpu_seconds(lambda: ours(adata), repeats)
        explicit, _ = harness.cpu_seconds(lambda: cw.countspace.dot_products(adata), repeats)
        rows = {
            "countwise": {"CPU seconds": seconds},
            "countwise, with the explicit matrix too": {"CPU seconds": seconds + explicit},
        }
        if harness.installed(["countland"]):
            adata.X = adata.X.astype("int64")
            times, labellings = zip(*(original(adata) for _ in range(repeats)), strict=True)
            theirs = statistics.median(times)
            # k-means has local optima here, so both sides are run from several starts.
            scores = [adjusted_rand_score(ours(adata, i), labellings[i]) for i in range(repeats)]
            for row in rows.values():
                row["times as fast"] = theirs / row["CPU seconds"]
                row["ARI with countland, median"] = statistics.median(scores)
                row["lowest"] = min(scores)
            rows["countland"] = {"CPU seconds": theirs}
    harness.print_table(f"`{data.name}`, one thread", rows, digits=3)


def child(data: Path, output: Path, threads: int) -> None:
    """Cluster one file, after a few of its cells have loaded the kernels."""
    import countwise as cw

    adata = cw.read(data)
    with cw.threads(threads):
        ours(adata[:500].copy())
        start = time.perf_counter()
        ours(adata)
    figures = {"cells": adata.n_obs, "seconds": time.perf_counter() - start}
    figures["matrix GB"] = (adata.X.data.nbytes + adata.X.indices.nbytes) / 1e9
    output.write_text(json.dumps(figures))


def scaling(files: list[Path], threads: int) -> None:
    """Each file in a process of its own."""
    rows = {}
    with harness.scratch_folder() as scratch:
        for data in files:
            command = [sys.executable, __file__, data, "--threads", threads]
            usage = harness.measure([*command, "--child", scratch / "out"], threads=threads)
            row = json.loads((scratch / "out").read_text())
            rows[f"`{data.name}`"] = row | {
                "peak GB": usage.peak_gb,
                "peak / matrix": usage.peak_gb / row["matrix GB"],
                "microseconds a cell": 1e6 * row["seconds"] / row["cells"],
            }
    harness.print_table(f"{threads} threads", rows)


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an h5ad of a few thousand cells")
    parser.add_argument("larger", type=Path, nargs="*", help="h5ad files for the scaling")
    parser.add_argument("--threads", type=harness.positive, default=2)
    parser.add_argument("--repeats", type=harness.positive, default=3)
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options.data, options.child, options.threads)
        return
    harness.print_setting(["countwise"], options.threads)
    if options.larger:
        scaling(options.larger, options.threads)
    against_original(options.data, options.repeats)


if __name__ == "__main__":
    main()
