"""Set the results of published.toml beside those of Ahlmann-Eltze and Huber (2023)."""

import argparse
from pathlib import Path

import harness
import pandas as pd

BENCHMARKS = ("consistency", "simulation", "downsampling")
# Their Figure 1A, on another control.
DEPTH_CORRELATIONS = {
    **{"raw_counts": 1.00, "logp_cpm": 0.95, "acosh": 0.84, "logp1": 0.71},
    **{"logp1_size_normed": 0.71, "logp_alpha": 0.57, "sanity_map": 0.34, "sctransform": 0.31},
    **{"glmpca": 0.27, "rand_quantile": 0.20, "pearson_clip": 0.17, "pearson_analytic": 0.15},
}


def rows_of(frame: pd.DataFrame) -> dict[str, dict]:
    """For `harness.print_table`."""
    return {f"`{name}`": row.dropna().to_dict() for name, row in frame.iterrows()}


def main() -> None:
    """Print the tables that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the folder that countwise benchmark wrote")
    parser.add_argument("published", type=Path, help="a CSV of the paper's relative overlaps")
    options = parser.parse_args()

    table = pd.read_csv(options.results / "results.csv")
    main = table.query("k == 50 and main_dims and setting == 'main'")
    ours = main.pivot_table("relative_overlap", "method", "benchmark", sort=False)
    theirs = pd.read_csv(options.published, index_col="transformation")
    columns = {}
    for name in BENCHMARKS:
        columns |= {name: ours[name], f"paper's {name[:4]}.": theirs[name].reindex(ours.index)}
    cost = main.query("benchmark == 'consistency'").groupby("method")["cpu_seconds"].mean()
    columns |= {"cost": cost / cost["logp1"], "paper's cost": theirs["cpu_relative"]}
    harness.print_table("relative overlap", rows_of(pd.DataFrame(columns, ours.index)))
    correlations = {name: ours[name].corr(theirs[name], "spearman") for name in BENCHMARKS}
    harness.print_table("", {"rank correlation with the paper": correlations})

    depth = pd.read_csv(options.results / "diagnostics.csv")
    depth = depth.pivot_table("depth_correlation", "method", "dataset", sort=False)
    depth = depth.drop(columns="pbmc3k").assign(paper=pd.Series(DEPTH_CORRELATIONS))
    harness.print_table("correlation with size factor", rows_of(depth))


if __name__ == "__main__":
    main()
