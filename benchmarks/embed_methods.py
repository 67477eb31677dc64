"""Time `cw.embed` on all genes with each method, against `logp1`, in a process of its own."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness

FAMILIES = ("delta method", "residuals", "control")


def child(method: str, data: Path, output: Path, threads: int, repeats: int) -> None:
    """Write the median seconds of the calls, after a small one has loaded the kernels."""
    import countwise as cw

    adata, seconds = cw.read(data), []
    with cw.threads(threads):
        cw.embed(adata[:500].copy(), method)
        for _ in range(repeats):
            start = time.perf_counter()
            cw.embed(adata, method)
            seconds.append(time.perf_counter() - start)
    figures = {
        "seconds": statistics.median(seconds),
        "passes": adata.uns["pca"]["passes"],
    }
    output.write_text(json.dumps(figures))


def default_methods() -> list[str]:
    """The transformations in closed form, asked of a child so that this process stays small."""
    listing = subprocess.check_output([sys.executable, "-m", "countwise", "methods", "--json"])
    rows = json.loads(listing)
    return [row["name"] for row in rows if row["family"] in FAMILIES and row["cost"] != "high"]


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an h5ad of counts")
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--threads", type=harness.positive, default=2)
    parser.add_argument("--repeats", type=harness.positive, default=3)
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options.methods[0], options.data, options.child, options.threads, options.repeats)
        return

    harness.print_setting(["countwise"], options.threads)
    rows = {}
    with harness.scratch_folder() as scratch:
        for method in dict.fromkeys(["logp1", *(options.methods or default_methods())]):
            harness.progress(method)
            flags = f"--methods {method} --threads {options.threads} --repeats {options.repeats}"
            command = [sys.executable, __file__, options.data, *flags.split()]
            usage = harness.measure([*command, "--child", scratch / "out"], threads=options.threads)
            row = json.loads((scratch / "out").read_text()) | {"peak GB": usage.peak_gb}
            base = rows.get("logp1", row)
            rows[method] = row | {
                "time ratio": row["seconds"] / base["seconds"],
                "memory ratio": row["peak GB"] / base["peak GB"],
            }
    harness.print_table(f"`{options.data.name}`", rows)


if __name__ == "__main__":
    main()
