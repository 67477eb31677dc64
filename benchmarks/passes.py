"""Each pass over the counts on one thread, beside the least time that this machine allows it.

A light pass must read its counts from memory. A product or a search must do its multiplications,
which nothing does faster than BLAS does on dense matrices.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np

import countwise as cw
from countwise.core import elementwise
from countwise.core.cell_keys import cell_keys
from countwise.core.histogram import count_histogram
from countwise.core.lanes import LANES
from countwise.core.parallel import for_each, serial_blas
from countwise.core.subsample import SubsampledCells
from countwise.core.validate import as_counts
from countwise.methods.delta import Curve
from countwise.steps.neighbors import nearest_neighbors

BYTES_PER_COUNT = 8
SEARCHED_CELLS, DIMS = 10_000, 50


def seconds(call: Callable[[], object]) -> float:
    """The median CPU time of three calls."""
    return harness.cpu_seconds(call, 3)[0]


def read_speed(n_bytes: int = 2**30) -> float:
    """Bytes a second, from memory."""
    numbers = np.ones(n_bytes // 4, np.float32)
    return n_bytes / seconds(lambda: numbers @ numbers)


def blas_speed(size: int = 2048) -> float:
    """Single-precision operations a second."""
    square = np.ones((size, size), np.float32)
    other = square.copy()
    return 2 * size**3 / seconds(lambda: square @ other)


def main() -> None:
    """Run the benchmark that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an h5ad of counts that outgrow the caches")
    options = parser.parse_args()
    harness.print_setting(["countwise"], 1)
    matrix = cw.read(options.data).X
    counts = as_counts(matrix)
    n_counts, depths = counts.n_entries, counts.depths
    memory, blas = read_speed(), blas_speed()
    print(f"{memory / 1e9:.0f} GB a second; {blas / 1e9:.0f} GFLOPS; {n_counts:,} counts.\n")

    def logs() -> Curve:
        return Curve(counts, depths / depths.mean(), elementwise.log1p)

    values, thinned = logs(), SubsampledCells(counts, np.ceil(0.9 * depths), 0)
    vectors = np.random.default_rng(0).standard_normal((counts.n_genes, LANES), np.float32)
    points = values.project(vectors[:, :DIMS])[:SEARCHED_CELLS]
    reading = BYTES_PER_COUNT * n_counts / memory
    one_way = 2 * LANES * n_counts / blas
    passes = {
        "check": (lambda: as_counts(matrix), reading),
        "totals": (lambda: counts._find_margins(), reading),
        "checksum": (lambda: cell_keys(counts, 0), reading),
        "gene moments of logs": (lambda: logs().moments, reading),
        "histogram": (lambda: count_histogram(counts), reading),
        "subsampling": (lambda: for_each(thinned.read, counts.bounds()), reading),
        "projection": (lambda: values.project(vectors), one_way),
        "PCA pass": (lambda: values.gram_product(vectors), 2 * one_way),
        f"exact neighbours of {len(points):,}": (
            lambda: nearest_neighbors(points, 14, exact=True),
            2 * DIMS * len(points) ** 2 / blas,
        ),
    }
    rows = {}
    for name, (call, least) in passes.items():
        taken = seconds(call)
        rows[name] = {"ms": 1e3 * taken, "limit, ms": 1e3 * least, "ratio": taken / least}
    harness.print_table("pass", rows, digits=1)


if __name__ == "__main__":
    with cw.threads(1), serial_blas():
        main()
