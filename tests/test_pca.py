import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from numpy.testing import assert_allclose
from scipy import sparse

import countwise as cw
from countwise.core import sparse_low_rank
from countwise.steps.pca import pca, rough_scores

from helpers import (
    annotated,
    count_matrices,
    dense,
    gamma_poisson,
    operator,
    shared_file,
    transformed,
)


def assert_matches_svd(adata, method, n_comps, **options):
    values = transformed(adata, method, **options)
    values -= values.mean(axis=0)
    eigenvalues, left = np.linalg.eigh(values @ values.T)
    variance, left = eigenvalues[::-1] / (len(values) - 1), left[:, ::-1]
    cw.embed(adata, method, n_comps=n_comps, **options)
    scores, loadings = adata.obsm["X_pca"], adata.varm["PCs"].astype(np.float64)

    assert_allclose(loadings.T @ loadings, np.eye(n_comps), atol=1e-4)
    assert_allclose(scores, values @ loadings, atol=1e-3 * np.sqrt(variance[0]))
    captured = (values @ loadings).var(axis=0, ddof=1)
    assert captured.sum() > 0.999 * variance[:n_comps].sum()
    assert_allclose(adata.uns["pca"]["variance_ratio"], captured / variance.sum(), 1e-3, 1e-7)
    covariance = np.cov(scores.T).reshape(n_comps, n_comps)
    assert_allclose(covariance, np.diag(covariance.diagonal()), atol=1e-5 * variance[0])
    gaps = -np.diff(variance[: n_comps + 1]) / variance[:n_comps]
    separated = np.flatnonzero(np.minimum(gaps, np.append(1, gaps[:-1])) > 0.05)
    for component in separated:
        assert abs(np.corrcoef(scores[:, component], left[:, component])[0, 1]) > 0.999
    return len(separated)


@pytest.mark.parametrize("method", ["logp1", "pearson_analytic", "logp1_zscore", "raw_counts"])
@pytest.mark.parametrize("n_comps", [5, 50, 150])
def test_matches_a_dense_svd(method, n_comps):
    assert assert_matches_svd(cw.simulate.cell_types(700, 2500), method, n_comps) >= 3


@pytest.mark.parametrize("method", ["logp1", "sctransform"])
def test_matches_a_dense_svd_when_too_large_to_hold(method, monkeypatch):
    monkeypatch.setattr(sparse_low_rank, "MOST_ENTRIES", 0)
    assert assert_matches_svd(cw.simulate.cell_types(700, 2500), method, 50) >= 3


@pytest.mark.parametrize("method", ["logp1", "logp1_centred", "pearson_clip", "sctransform"])
@pytest.mark.parametrize("shape", [(600, 2100), (5, 70_000)])
def test_a_held_matrix_multiplies_as_its_dense_values(method, shape):
    adata = annotated(gamma_poisson(*shape, level=-1))
    matrix = operator(adata, method)
    values = np.vstack([dense(block) for block in matrix.blocks()])
    values -= values.mean(axis=0)
    cells, genes = (np.random.default_rng(0).normal(size=(size, 7)) for size in values.shape)
    held = matrix.held()
    for found, expected in (
        (held.project(genes), values @ genes),
        (held.transposed_product(cells), values.T @ cells),
        (held.cell_gram_product(cells), values @ (values.T @ cells)),
    ):
        assert_allclose(found, expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(150, 2500), (700, 2500), (700, 300)])
def test_rough_scores_have_nearly_the_true_components(shape):
    matrix = operator(cw.simulate.cell_types(*shape), "logp1")
    rough, exact = rough_scores(matrix, 30), pca(matrix, 30, looseness=0.01)
    assert_allclose(rough.var(axis=0, ddof=1), exact.variance, rtol=0.05)
    assert_allclose(np.abs(rough[:, :2]), np.abs(exact.scores[:, :2]), atol=0.01 * rough.max())


@pytest.mark.parametrize("method", ["logp1", "pearson_analytic", "logp1_zscore", "rand_quantile"])
def test_without_centring_all_cells_shift_alike(method):
    adata, vectors = annotated(gamma_poisson(80, 50)), np.random.default_rng(0).normal(size=(50, 3))
    uncentred = operator(adata, method).uncentred().project(vectors)
    centred = operator(adata, method).project(vectors)
    assert_allclose(uncentred - uncentred.mean(axis=0), centred, atol=1e-3)


def test_matches_a_dense_svd_on_pure_noise():
    assert_matches_svd(annotated(gamma_poisson(900, 3000, spread=0)), "pearson_analytic", 50)


@pytest.mark.parametrize("method", ["logp1", "pearson_analytic"])
@pytest.mark.parametrize("name", ["rna_mix", "baron_mouse"])
def test_matches_a_dense_svd_on_real_data(method, name):
    assert assert_matches_svd(cw.read(shared_file(f"data/{name}.h5ad")), method, 50) >= 3


@pytest.mark.parametrize("shape", [(20, 3000), (500, 65), (500, 30)])
def test_all_the_components_of_a_thin_matrix(shape):
    assert_matches_svd(annotated(gamma_poisson(*shape, level=2)), "logp1", min(shape) - 1)


@given(count_matrices(min_cells=2))
def test_all_components_keep_the_distances(counts):
    values, adata = transformed(counts, "logp1"), annotated(counts)
    assume(np.ptp(values, axis=0).max() > 1e-3)
    cw.embed(adata, n_comps=min(len(counts) - 1, counts.shape[1]))
    centred, scores = values - values.mean(axis=0), adata.obsm["X_pca"]
    assert_allclose(scores @ scores.T, centred @ centred.T, atol=1e-3)


def test_data_of_low_rank_give_empty_components():
    adata = annotated(gamma_poisson(3, 400)[np.arange(300) % 3])
    cw.embed(adata, n_comps=10)
    assert_allclose(adata.uns["pca"]["variance_ratio"].cumsum()[1:], 1, atol=1e-5)


def test_too_many_components_are_capped_with_a_warning():
    adata = annotated(gamma_poisson(20, 100))
    with pytest.warns(cw.CountwiseWarning, match="allow only 19 dimensions") as caught:
        cw.embed(adata)
    assert adata.obsm["X_pca"].shape == (20, 19)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("method", ["logp1", "pearson_analytic", "pearson_clip_zscore"])
def test_identical_cells_are_refused(method):
    with pytest.raises(cw.InputError, match="No gene varies"):
        cw.embed(annotated(gamma_poisson(1, 50).repeat(30, axis=0)), method, n_comps=2)


def test_keys_masks_and_copies():
    adata = annotated(gamma_poisson(100, 60))
    adata.layers["counts"], adata.X = adata.X, np.log1p(adata.X)
    adata.var["wanted"] = np.arange(60) % 2 == 0
    copy = cw.embed(adata, n_comps=5, layer="counts", mask_var="wanted", key_added="k", copy=True)
    assert not adata.obsm
    assert copy.obsm["k"].shape == (100, 5)
    assert (copy.varm["k"].any(axis=1) == adata.var["wanted"]).all()
    assert (copy.var["highly_variable"] == adata.var["wanted"]).all()
    cw.neighbors(copy)
    assert copy.uns["neighbors"]["params"]["use_rep"] == "k"
    with pytest.raises(cw.InputError, match="There are counts in 'counts'"):
        cw.embed(adata)


def test_residuals_are_never_dense():
    counts = sparse.random(20_000, 5000, 0.004, "csr", random_state=np.random.default_rng(0))
    counts.data = np.ceil(5 * counts.data)
    adata = annotated(counts)
    cw.embed(adata[:100].copy(), "pearson_analytic", n_comps=5)
    tracemalloc.start()
    with cw.threads(2):
        cw.embed(adata, "pearson_analytic", n_comps=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 4 * adata.n_obs * adata.n_vars


@pytest.mark.parametrize(("n_cells", "n_comps"), [(45, 34), (60, 34), (64, 38), (125, 70)])
def test_no_component_is_lost_where_the_passes_use_up_the_rank(n_cells, n_comps):
    """The variances of noise are so even that a vector with none could pass for the next."""
    counts = gamma_poisson(n_cells, 8000, spread=0, level=2)
    assert_matches_svd(annotated(counts), "logp1_zscore", n_comps)


def test_a_huge_and_nearly_constant_gene_leaves_the_components_be():
    counts = gamma_poisson(200, 600, level=1)
    counts[:, 0] = 10**7
    matrix = operator(annotated(counts), "scaled_raw_counts")
    values = np.vstack([dense(block) for block in matrix.blocks()])
    expected = np.linalg.svdvals(values - values.mean(axis=0))[:10] ** 2 / 199
    assert_allclose(pca(matrix, 10).variance, expected, rtol=0.02)
