"""The input and the yardstick that the benchmarks of the latent and factor models share."""

import argparse
from pathlib import Path

import harness
import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

import countwise as cw

CELLS, GENES = 1000, 2000
RECORDED_YARDSTICK = 0.39
"""CPU seconds for the yardstick's product, where the originals' times were recorded."""


def arguments(description: str | None) -> argparse.Namespace:
    """The command line that each of these benchmarks takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="trichoplax.h5ad")
    parser.add_argument("--repeats", type=harness.positive, default=3)
    parser.add_argument(
        "--recorded", action="store_true", help="run no original, even if installed"
    )
    return parser.parse_args()


def counts(data: Path) -> AnnData:
    """The first 1,000 cells, and the 2,000 genes detected in most of them."""
    adata = cw.read(data)[:CELLS]
    detected = np.asarray((adata.X > 0).sum(axis=0)).ravel()
    return adata[:, np.sort(np.argsort(-detected, kind="stable")[:GENES])].copy()


def scaled(recorded_seconds: float) -> float:
    """What a recorded time would be here, by the product of two 2000 x 2000 matrices."""
    matrix = np.random.default_rng(0).random((2000, 2000))
    with threadpool_limits(1):
        here, _ = harness.cpu_seconds(lambda: matrix @ matrix, 3)
    return recorded_seconds * here / RECORDED_YARDSTICK
