"""Time 50 components of the analytic Pearson residuals of all genes, in countwise and scanpy."""

import argparse
import sys
from pathlib import Path

import harness
import numpy as np

LEADING = 10
# scanpy computes in float64 on integer counts, and in half the memory if they are float32.
VARIANTS = {
    "countwise": ("countwise", "stored"),
    "scanpy": ("scanpy", "stored"),
    "scanpy, float32 counts": ("scanpy", "float32"),
}


def agreement(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """Compare two cells x components matrices of scores, whose signs are arbitrary."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    correlations = [abs(np.corrcoef(a, b)[0, 1]) for a, b in zip(ours.T, theirs.T, strict=True)]
    return {
        "variance captured, countwise / peer": ours.var(axis=0).sum() / theirs.var(axis=0).sum(),
        f"lowest correlation, first {LEADING}": min(correlations[:LEADING]),
        "lowest correlation, all": min(correlations),
    }


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an h5ad of counts")
    parser.add_argument("--threads", type=harness.positive, default=2)
    parser.add_argument("--repeats", type=harness.positive, default=3)
    options = parser.parse_args()

    tools = ["countwise", *harness.installed(["scanpy"])]
    harness.print_setting(tools, options.threads)
    figures, scores = {}, {}
    with harness.scratch_folder() as scratch:
        output = scratch / "result.npz"
        for name, (tool, dtype) in VARIANTS.items():
            if tool not in tools:
                continue
            harness.progress(name)
            arguments = tool, dtype, options.data, output, options.threads, options.repeats
            usage = harness.measure(
                [sys.executable, harness.FOLDER / "residual_pca_call.py", *arguments],
                threads=options.threads,
            )
            with np.load(output) as saved:
                seconds, scores[name], shape = saved["seconds"], saved["scores"], saved["shape"]
            figures[name] = {
                "first call, with imports": seconds[0],
                "median call": np.median(seconds[1:]),
                "peak GB": usage.peak_gb,
            }

    ours = figures["countwise"]
    for row in figures.values():
        row["time ratio"] = row["median call"] / ours["median call"]
        row["memory ratio"] = row["peak GB"] / ours["peak GB"]
    print(
        f"`{options.data.name}`: {shape[0]:,} cells, {shape[1]:,} genes with counts; "
        f"repeats: {options.repeats}. Memory is that of the whole process.\n"
    )
    harness.print_table("seconds", figures)
    our_scores = scores.pop("countwise")
    if scores:
        agreements = {name: agreement(our_scores, theirs) for name, theirs in scores.items()}
        harness.print_table("agreement", agreements, digits=5)


if __name__ == "__main__":
    main()
