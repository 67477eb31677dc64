"""Agreement with transformGamPoi, glmGamPoi, scran and sctransform on the toy counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import countwise as cw
from countwise.core.validate import as_counts
from countwise.methods.quantile_matrix import quantile_residuals
from countwise.models.deconvolution import deconvolve
from countwise.models.gamma_poisson import estimate_overdispersion
from countwise.models.gene_statistics import gene_statistics
from countwise.models.means import fit_means
from countwise.models.overdispersion import genewise_overdispersion, rough_overdispersion
from countwise.models.regularised import regularised_parameters
from countwise.models.size_factors import fit_size_factors
from countwise.models.smoothing import sheather_jones_bandwidth

from helpers import REFERENCE, as_seen_by_pca, dense, operator, toy, transformed

with np.load(REFERENCE / "transformgampoi.npz") as file:
    GAMPOI = dict(file)
with np.load(REFERENCE / "sctransform.npz") as file:
    SCT = dict(file)

SETTINGS = {"a0": 0, "a005": 0.05, "agene": "genewise"}
MATRICES = {
    "logp1": ("logp1", {}),
    "logp1_size_normed": ("logp1_size_normed", {}),
    "logp1_zscore": ("logp1_zscore", {}),
    "logp_cpm": ("logp_cpm", {}),
    **{
        f"{method}_{suffix}": (method, {"overdispersion": setting})
        for method in ("acosh", "logp_alpha", "pearson")
        for suffix, setting in SETTINGS.items()
    },
    "pearson_clip_a005": ("pearson_clip", {"overdispersion": 0.05}),
    "pearson_clip_zscore_agene": ("pearson_clip_zscore", {}),
    "pearson_analytic_a0": ("pearson_analytic", {"overdispersion": 0}),
    "pearson_analytic_a005": ("pearson_analytic", {"overdispersion": 0.05}),
    "pearson_analytic_agene": ("pearson_analytic", {}),
    "deviance_agene": ("pearson", {"residual": "deviance"}),
}
SIZE_FACTORS = {
    "sf_mean": "totals",
    "sf_normed_sum": "normed_sum",
    "sf_poscounts": "poscounts",
    "sf_deconvolution": "deconvolution",
}
INTERCEPTS = {"beta_a005": 0.05, "beta_agene": "genewise", "beta_amle": "genewise_no_trend"}
ESTIMATES = {"alpha_mle": "genewise_no_trend", "alpha_trend": "genewise", "alpha_global": "global"}


@pytest.fixture(scope="module")
def counts():
    return as_counts(toy().X)


def test_every_key_has_a_test():
    by_name = {"sf_scran", "sf_scran_groups", "alpha_mle_no_cox_reid", "beta_ridge_a005"}
    by_name |= {"rand_quantile_a005", "rand_quantile_a005_uniforms"}
    assert set(GAMPOI) == {*MATRICES, *SIZE_FACTORS, *INTERCEPTS, *ESTIMATES, *by_name}


@pytest.mark.parametrize("key", MATRICES)
def test_values(key):
    method, options = MATRICES[key]
    # The original's shifted log carries a factor of 2 that the paper does not print.
    expected = GAMPOI[key] / (2 if key in ("logp1", "logp1_size_normed") else 1)
    assert_allclose(transformed(toy(), method, **options), expected, rtol=1e-5, atol=1e-5)
    lazy = as_seen_by_pca(operator(toy(), method, **options))
    assert_allclose(lazy, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("key", SIZE_FACTORS)
def test_size_factors(key, counts):
    assert_allclose(fit_size_factors(counts, SIZE_FACTORS[key])[1], GAMPOI[key], rtol=1e-10)


@pytest.mark.parametrize("key", ["sf_scran", "sf_scran_groups"])
def test_deconvolution_as_scran_scales_it(key, counts):
    clusters = toy().obs["group"].cat.codes.to_numpy() if key.endswith("groups") else None
    factors, _ = deconvolve(counts, clusters)
    assert_allclose(factors / factors.mean(), GAMPOI[key], rtol=1e-10)


def assert_same_overdispersion(found, expected):
    # Where the true estimate is 0, the original's search stops at up to a few millionths.
    assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=4e-4, atol=1e-5)


@pytest.mark.parametrize("key", ESTIMATES)
def test_overdispersion(key, counts):
    statistics = gene_statistics(counts, GAMPOI["sf_mean"])
    found = estimate_overdispersion(statistics, ESTIMATES[key]).overdispersion
    assert_same_overdispersion(found, GAMPOI[key])
    if key != "alpha_mle":
        assert np.abs(found - GAMPOI[key]).max() < 1e-6


def test_overdispersion_without_cox_reid(counts):
    statistics = gene_statistics(counts, GAMPOI["sf_mean"])
    rough = rough_overdispersion(statistics)
    found = genewise_overdispersion(statistics, fit_means(statistics, rough), rough, cox_reid=0)
    assert_same_overdispersion(found, GAMPOI["alpha_mle_no_cox_reid"])


@pytest.mark.parametrize("key", INTERCEPTS)
def test_intercepts(key):
    means = cw.fit(toy(), "pearson", overdispersion=INTERCEPTS[key]).parameters.model.means
    assert_allclose(np.log(means.rate[:, 0]), GAMPOI[key].ravel(), atol=1e-6)


def test_free_slope():
    means = cw.fit(toy(), "pearson", overdispersion=0.05, free_slope=True).parameters.model.means
    found = np.column_stack([np.log(means.rate), means.slope])
    assert_allclose(found, GAMPOI["beta_ridge_a005"], atol=1e-6)


def test_quantile_residuals_from_the_originals_draws(counts):
    expected, uniforms = GAMPOI["rand_quantile_a005"], GAMPOI["rand_quantile_a005_uniforms"]
    means = cw.fit(toy(), "rand_quantile", overdispersion=0.05).parameters.model.means
    mu = np.outer(GAMPOI["sf_mean"], means.rate)
    block, draws = counts.read(slice(0, 160)), np.nan_to_num(uniforms, nan=0.5).astype(float)
    found = quantile_residuals(block, mu, np.full(200, 0.05), draws)
    precise = np.abs(expected) <= 6
    assert (~precise).sum() == 153
    assert_allclose(found[precise], expected[precise], rtol=1e-5, atol=1e-5)


def test_sctransform_parameters(counts):
    fitted = regularised_parameters(counts, counts.margins.cell_totals * 1.0, 2000, 2000, seed=0)
    kept = np.flatnonzero(fitted.rate)
    assert_array_equal(kept, SCT["v2_genes"])
    assert_allclose(fitted.log_geometric_mean[kept], SCT["v2_log_gmean"], atol=1e-12)
    assert_array_equal(fitted.fits.genes, SCT["v2_fit_genes"])
    assert_array_equal(fitted.fits.outliers, SCT["v2_outliers"])
    assert_allclose(fitted.bandwidth, SCT["v2_bandwidth"], rtol=1e-12)
    for a, log_rate, expected, tolerance in [
        (fitted.fits.overdispersion, fitted.fits.log_rate, SCT["v2_raw_params"], 1e-4),
        (fitted.overdispersion[kept], np.log(fitted.rate[kept]), SCT["v2_params"], 1e-6),
    ]:
        assert_allclose(a, 1 / expected[:, 0], rtol=tolerance)
        assert_allclose(log_rate, expected[:, 1], rtol=1e-6)
        assert_allclose(expected[:, 2], np.log(10))


def test_sheather_jones_bandwidth():
    assert_allclose(sheather_jones_bandwidth(SCT["v1_log_gmean"]), SCT["sj_log_gmean"], rtol=1e-12)


def test_sctransform_outputs():
    adata, kept = toy(), SCT["v2_genes"]
    cw.transform(adata, "sctransform")
    cw.corrected_counts(adata)
    residuals = adata.layers["sctransform"]
    assert_allclose(residuals[:, kept], SCT["v2_residuals"], rtol=1e-5, atol=1e-5)
    variance = adata.var["sctransform_residual_variance"].to_numpy()
    assert_allclose(variance[kept], SCT["v2_residual_variance"], rtol=1e-5, atol=1e-5)
    assert_array_equal(dense(adata.layers["corrected_counts"])[:, kept], SCT["v2_corrected"])
    assert_array_equal(np.flatnonzero(adata.var["sctransform_modelled"]), kept)
    assert not np.delete(residuals, kept, axis=1).any()
