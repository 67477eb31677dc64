"""Time `countwise --help`, and what compiling adds to the first `countwise demo`."""

import argparse
import statistics
import sys

import harness


def summary(seconds: list[float]) -> dict[str, float]:
    """Set the first of several runs against the later ones."""
    first, later = seconds[0], statistics.median(seconds[1:])
    return {"first run": first, "median of later runs": later, "difference": first - later}


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=harness.positive, default=2)
    parser.add_argument("--repeats", type=harness.positive, default=3)
    options = parser.parse_args()

    harness.print_setting(["countwise", "numba"], options.threads)
    with harness.scratch_folder() as scratch:

        def seconds(*arguments: object) -> float:
            return harness.measure(
                [sys.executable, "-m", "countwise", *arguments],
                threads=options.threads,
                variables={"NUMBA_CACHE_DIR": scratch / "numba"},
            ).seconds

        runs = range(1 + options.repeats)
        helps = [seconds("--help") for _ in runs]
        demos = [
            seconds("demo", "-o", scratch / f"demo{run}", "--threads", options.threads)
            for run in runs
        ]
    rows = {"`countwise --help`": summary(helps), "`countwise demo`": summary(demos)}
    harness.print_table("seconds", rows)
    print(f"The first demo starts from an empty Numba cache. Later runs: {options.repeats}.")


if __name__ == "__main__":
    main()
