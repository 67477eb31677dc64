"""Inputs and slow, plain twins that several test modules share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from typer.testing import CliRunner

import countwise as cw
from countwise.api.fits import apply_method
from countwise.cli import app
from countwise.core.lanes import LANES
from countwise.core.parallel import pieces

REFERENCE = Path(__file__).parent / "reference"
# For a run whose test is about something other than the analysis.
BRIEF = (
    *("--method", "logp1", "--dims", "5", "--resolution", "0.5"),
    *("--no-umap", "--no-doublets", "--no-stability"),
)


def shared_file(name):
    """A real data file under the folder that COUNTWISE_SHARED names; skips the test without it."""
    folder = os.environ.get("COUNTWISE_SHARED")
    if not folder or not (Path(folder) / name).exists():
        pytest.skip(f"set COUNTWISE_SHARED to a folder that holds {name}")
    return Path(folder) / name


def toy():
    """The 160 x 200 counts from which the reference outputs were made."""
    table = pd.read_csv(REFERENCE / "toy_counts.csv", index_col=0)
    groups = pd.read_csv(REFERENCE / "toy_groups.csv", index_col=0).astype(str).astype("category")
    return AnnData(
        sparse.csr_matrix(table.to_numpy(np.int32)),
        obs=groups,
        var=pd.DataFrame(index=table.columns),
    )


def annotated(matrix):
    """An AnnData around a matrix, which is not copied."""
    return AnnData(
        matrix,
        obs=pd.DataFrame(index=[f"c{i}" for i in range(matrix.shape[0])]),
        var=pd.DataFrame(index=[f"g{i}" for i in range(matrix.shape[1])]),
    )


def dense(matrix):
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)


def gamma_poisson(n_cells, n_genes, *, overdispersion=0.2, spread=0.5, level=0.0, seed=0):
    """Structureless counts with varied depth and no empty cell."""
    rng = np.random.default_rng(seed)
    mean = np.outer(rng.lognormal(0, spread, n_cells), rng.lognormal(level, 1.5, n_genes))
    if np.any(overdispersion):
        mean = rng.gamma(1 / overdispersion, mean * overdispersion)
    counts = rng.poisson(mean)
    counts[counts.sum(axis=1) == 0, 0] = 1
    return counts.astype(np.int32)


def transformed(counts, method, **options):
    """A method's values for an AnnData or a matrix, as a dense float64 array."""
    adata = counts.copy() if isinstance(counts, AnnData) else annotated(counts)
    cw.transform(adata, method, key_added="values", **options)
    return dense(adata.layers["values"])


def operator(adata, method, **options):
    """The lazy matrix on which PCA works."""
    return apply_method(adata, method, None, None, 0, options).transformed()


def as_seen_by_pca(matrix):
    """A lazy matrix's entries as its products give them."""
    identity = sparse.identity(matrix.shape[1], format="csc")
    panels = [identity[:, part].toarray() for part in pieces(matrix.shape[1], LANES)]
    return np.hstack([matrix.project(panel) for panel in panels]) + matrix.moments.mean


def count_matrices(max_cells=12, max_genes=8, min_cells=1):
    """Small, mostly zero matrices with a few large counts and no empty cell."""
    shapes = st.tuples(st.integers(min_cells, max_cells), st.integers(1, max_genes))
    counts = st.one_of(st.just(0), st.integers(0, 4), st.integers(0, 40), st.integers(0, 10**5))

    def fill_empty_cells(matrix):
        matrix[matrix.sum(axis=1) == 0, 0] = 1
        return matrix

    return arrays(np.int64, shapes, elements=counts).map(fill_empty_cells)


def countwise(*arguments, status=0):
    done = CliRunner().invoke(app, [str(word) for word in arguments], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
