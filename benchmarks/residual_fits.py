"""Time gene-wise Pearson residuals and sctransform against the R originals, on one thread each.

Both sides go from counts in memory to the whole matrix of residuals. Loading is not timed.
"""

import argparse
from pathlib import Path

import anndata
import harness
import numpy as np
from scipy import io, sparse

import countwise as cw

PEERS = {"pearson": "glmGamPoi", "sctransform": "sctransform"}
WELL_SEEN = 20


def run_original(method: str, scratch: Path, shape: tuple[int, int]) -> tuple[float, np.ndarray]:
    """The original's CPU seconds and its residuals, cells x genes. Genes that it drops are 0."""
    harness.measure(["Rscript", harness.FOLDER / "residual_fits.R", method, scratch], threads=1)
    residuals = np.fromfile(scratch / "residuals", np.float32).reshape(shape)
    return float((scratch / "seconds").read_text()), residuals


def agreement(ours: np.ndarray, theirs: np.ndarray, well_seen: np.ndarray) -> dict[str, float]:
    """Rare genes differ most: the originals settle ties in their trend by rounding noise."""
    squared_error = ((ours - theirs) ** 2).mean(axis=0, dtype=np.float64)
    return {
        "correlation, all genes": np.corrcoef(ours.ravel(), theirs.ravel())[0, 1],
        f"RMS difference, genes with {WELL_SEEN}+ counts": np.sqrt(squared_error[well_seen].mean()),
    }


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an h5ad of counts")
    parser.add_argument("--repeats", type=harness.positive, default=3)
    options = parser.parse_args()

    counts = sparse.csr_matrix(anndata.read_h5ad(options.data).X)
    totals = np.asarray(counts.sum(axis=0)).ravel()
    counts, totals = counts[:, totals > 0], totals[totals > 0]
    harness.print_setting(["countwise"], 1)
    print(f"`{options.data.name}`: {counts.shape[0]:,} cells, {counts.shape[1]:,} genes.\n")

    times, agreements = {}, {}
    with harness.scratch_folder() as scratch, cw.threads(1):
        io.mmwrite(scratch / "counts.mtx", counts.T)
        for method, peer in PEERS.items():
            seconds, ours = harness.cpu_seconds(
                lambda method=method: cw.transform(anndata.AnnData(counts), method, copy=True),
                options.repeats,
            )
            times[method] = {"countwise": seconds}
            if not harness.has_r_package(peer):
                print(f"Skipped R's {peer}, which is not installed.\n")
                continue
            harness.progress(peer)
            their_seconds, theirs = run_original(method, scratch, counts.shape)
            times[method] |= {"R": their_seconds, "ratio": their_seconds / seconds}
            agreements[method] = agreement(ours.layers[method], theirs, totals >= WELL_SEEN)
    harness.print_table("CPU seconds", times)
    if agreements:
        harness.print_table("agreement", agreements, digits=5)


if __name__ == "__main__":
    main()
