"""Time whole runs of the latent and factor models on all genes, beside scanpy's usual workflow.

Purity is the percentage of a cell's 20 nearest neighbours that share its label, averaged within
labels and then over them.
"""

import argparse
import sys
from pathlib import Path

import harness

METHODS = ("logp1", "sanity_map", "sanity_dists", "dino", "normalisr_norm", "glmpca", "newwave")
NEIGHBORS = 20


def purity(result: Path) -> float:
    """Of the graph in a run's result."""
    # Imported late, so that its memory is not counted in the children's peaks.
    import anndata

    adata = anndata.read_h5ad(result)
    labels = adata.obs["label"]
    codes, graph = labels.cat.codes.to_numpy(), adata.obsp["distances"]
    same = (codes[graph.indices.reshape(adata.n_obs, NEIGHBORS)] == codes[:, None]).mean(axis=1)
    return 100 * float(
        labels.to_frame().assign(same=same).groupby("label", observed=True)["same"].mean().mean()
    )


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help='an h5ad of counts with obs["label"]')
    parser.add_argument("--threads", type=harness.positive, default=2)
    options = parser.parse_args()
    harness.print_setting(["countwise"], options.threads)

    def second_run(command: list[object], warm_up: list[object]) -> dict[str, float]:
        harness.measure(warm_up, threads=options.threads)
        usage = harness.measure(command, threads=options.threads)
        return {"seconds": usage.seconds, "peak GB": usage.peak_gb}

    rows = {}
    with harness.scratch_folder() as scratch:
        if harness.installed(["scanpy"]):
            script = harness.FOLDER / "workflow_scanpy.py"
            command = [sys.executable, script, options.data, scratch, options.threads]
            rows["scanpy"] = second_run(command, command)
        for method in METHODS:
            harness.progress(method)
            flags = f"--method {method} --dims 10 --neighbors {NEIGHBORS + 1} --no-qc --overwrite"
            command = [sys.executable, "-m", "countwise", "run", options.data, *flags.split()]
            command += ["-o", scratch / method, "--threads", options.threads]
            rows[method] = second_run(command, [*command, "--n-genes", 200])
        for method in METHODS:
            if "scanpy" in rows:
                rows[method]["time / scanpy's"] = (
                    rows[method]["seconds"] / rows["scanpy"]["seconds"]
                )
            rows[method]["purity"] = purity(scratch / method / "result.h5ad")
    harness.print_table(f"`{options.data.name}`", rows)


if __name__ == "__main__":
    main()
