import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score

import countwise as cw
from countwise.api.doublets import doublets
from countwise.core.validate import as_counts
from countwise.errors import InputError
from countwise.methods.doublets import linear_embedding
from countwise.steps.doublets import add_cells, default_rate

pytestmark = pytest.mark.filterwarnings("error")

PROFILES = np.random.default_rng(0).dirichlet(np.full(300, 0.5), 4)


def cells(mixtures, seed=0):
    """Cells of about 1,500 counts for each unit of the four profiles."""
    rng = np.random.default_rng(seed)
    means = mixtures @ PROFILES * rng.lognormal(np.log(1500), 0.3, (len(mixtures), 1))
    return AnnData(sparse.csr_matrix(rng.poisson(means)))


def types(*sizes):
    return np.repeat(np.eye(4)[: len(sizes)], sizes, axis=0)


def planted():
    """1,000 cells of three types, then 30 sums of other cells of the first two."""
    pairs = cells(types(30, 30), seed=1).X
    return AnnData(sparse.vstack([cells(types(400, 400, 200)).X, pairs[:30] + pairs[30:]], "csr"))


def test_a_sum_of_cells_lies_where_it_is_simulated():
    matrix = cells(types(50, 50, 50)).X
    counts = as_counts(sparse.vstack([matrix, matrix[3] + matrix[70]], "csr"))
    places = linear_embedding(counts, 0)
    place, depth = add_cells(places, counts.depths, np.array([[3], [70]]))
    np.testing.assert_allclose(place[0], places[-1], atol=1e-3)
    assert depth[0] == counts.depths[-1]


@pytest.mark.parametrize("fraction", [0, 0.37])
def test_planted_doublets_are_found_in_whole_and_fractional_counts(fraction):
    adata, truth = planted(), np.arange(1030) >= 1000
    adata.X = adata.X.astype(float)
    adata.X.data[::20] += fraction
    doublets(adata, expected_rate=0.1)
    assert roc_auc_score(truth, adata.obs["doublet_score"]) > 0.99
    assert adata.obs["predicted_doublet"][truth].mean() > 0.8
    assert adata.obs["predicted_doublet"][~truth].mean() < 0.01


def test_the_expected_rate_limits_the_calls_and_leaves_the_scores():
    few, none = (doublets(planted(), expected_rate=rate, copy=True).obs for rate in (0.01, 0))
    assert (few["predicted_doublet"].sum(), none["predicted_doublet"].sum()) == (10, 0)
    assert few["doublet_score"].equals(none["doublet_score"])
    np.testing.assert_allclose(default_rate(np.array([10, 5000, 10**6])), [0.01, 0.04, 0.2])


@pytest.mark.parametrize(
    "mixtures",
    [types(1000), types(500, 300, 200), np.linspace([1, 0, 0, 0], [0, 1, 0, 0], 1000)],
    ids=["one type", "three types", "continuum"],
)
def test_few_cells_are_called_without_doublets(mixtures):
    adata = doublets(cells(mixtures), expected_rate=0.1, copy=True)
    assert adata.obs["predicted_doublet"].mean() < 0.02


@pytest.mark.parametrize("size", [5, 15, 40])
def test_a_small_deep_type_is_not_called(size):
    mixtures = types(500, 500, size) * [1, 1, 2, 1]
    adata = doublets(cells(mixtures), expected_rate=0.1, copy=True)
    assert adata.obs["predicted_doublet"].iloc[-size:].mean() <= 0.2


def test_cells_of_different_samples_are_never_paired():
    adata = planted()
    adata.obs["sample"] = np.repeat(["a", "b", "b", "a"], [400, 400, 200, 30])
    doublets(adata, expected_rate=0.1)
    assert adata.obs["predicted_doublet"].iloc[-30:].mean() > 0.8
    doublets(adata, "sample", expected_rate=0.1)
    assert adata.obs["predicted_doublet"].iloc[-30:].mean() < 0.2


def test_unlabelled_cells_form_a_sample_and_the_record_can_be_saved(tmp_path):
    adata = cells(types(20, 20))
    adata.obs["sample"] = pd.Categorical(["a"] + ["b"] * 29 + [None] * 10)
    doublets(adata, "sample")
    adata.write_h5ad(tmp_path / "cells.h5ad")
    record = anndata.read_h5ad(tmp_path / "cells.h5ad").uns["doublets"]
    assert dict(zip(record["samples"], record["n_cells"], strict=True)) == {
        "(no sample)": 10,
        "a": 1,
        "b": 29,
    }


def test_scores_follow_the_seed_and_not_the_threads():
    def scores(threads, rng):
        with cw.threads(threads):
            return doublets(planted(), rng=rng, copy=True).obs["doublet_score"]

    assert scores(1, 0).equals(scores(3, 0))
    assert not scores(1, 0).equals(scores(1, 1))


@settings(deadline=None, max_examples=60)
@given(st.integers(3, 12), st.integers(1, 6), st.integers(1, 4), st.integers(0, 5), st.integers(0))
def test_tiny_inputs_get_finite_scores(n_cells, n_genes, n_samples, largest, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(0, largest + 1, (n_cells, n_genes))
    matrix[:, 0] += 1
    adata = AnnData(sparse.csr_matrix(matrix))
    adata.obs["sample"] = rng.integers(n_samples, size=n_cells)
    doublets(adata, "sample")
    assert adata.obs["doublet_score"].between(0, 1).all()
    assert not adata.obs["predicted_doublet"].any()


@pytest.mark.parametrize("options", [{"expected_rate": 5}, {"sample": "absent"}, {"rng": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        doublets(cells(types(10)), **options)
