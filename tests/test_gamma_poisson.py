"""The fit from additive statistics, against plain dense likelihoods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import countwise as cw
from countwise.core.validate import as_counts
from countwise.models.gamma_poisson import estimate_overdispersion
from countwise.models.gene_statistics import gene_statistics
from countwise.models.means import fit_means
from countwise.models.overdispersion import rough_overdispersion
from countwise.models.size_factors import fit_size_factors
from countwise.models.trend import overdispersion_trend

from helpers import annotated, count_matrices, gamma_poisson


def statistics_of(counts, batch=None):
    depth = counts.sum(axis=1) / counts.sum(axis=1).mean()
    return gene_statistics(as_counts(counts), depth, batch), depth


@given(count_matrices(min_cells=2), st.sampled_from([0, 1e-4, 0.3, 500]), st.booleans())
def test_rates_solve_the_score_equation(counts, a, in_batches):
    batch = np.arange(len(counts)) % (2 if in_batches else 1)
    statistics, depth = statistics_of(counts, batch)
    mu = fit_means(statistics, np.full(counts.shape[1], a)).of_cells(depth, batch)
    for code in np.unique(batch):
        y, mean = counts[batch == code], mu[batch == code]
        assert_allclose((y / (1 + a * mean)).sum(0), (mean / (1 + a * mean)).sum(0), rtol=1e-4)


@pytest.mark.parametrize(("n_batches", "ridge"), [(1, None), (3, None), (1, 0.5), (3, 0.5)])
def test_estimates_maximise_the_adjusted_likelihood(n_batches, ridge):
    truth = np.geomspace(0.01, 30, 24)
    counts, batch = (
        gamma_poisson(300, 24, overdispersion=truth, level=2),
        np.arange(300) % n_batches,
    )
    statistics, depth = statistics_of(counts, batch)
    mu = fit_means(statistics, rough_overdispersion(statistics), ridge).of_cells(depth, batch)
    found = estimate_overdispersion(statistics, "genewise_no_trend", ridge).overdispersion
    design = np.column_stack([np.eye(n_batches)[batch], *([np.log(depth)] if ridge else [])])

    def loss(log_a, y, mean):
        a = np.exp(log_a)
        seen = design[:, design.T @ mean != 0]
        information = seen.T @ (seen * (mean / (1 + a * mean))[:, None])
        likelihood = stats.nbinom.logpmf(y, 1 / a, 1 / (1 + a * mean)).sum()
        return 0.495 * np.linalg.slogdet(information)[1] - likelihood

    for a, y, mean in zip(found, counts.T, mu.T, strict=True):
        best = optimize.minimize_scalar(loss, bounds=(-14, 8), args=(y, mean))
        assert a == pytest.approx(np.exp(best.x), rel=1e-3, abs=1e-5)


def test_free_slopes_recover_the_truth():
    rng = np.random.default_rng(0)
    depth, slopes = rng.lognormal(0, 0.8, 3000), np.linspace(0.3, 1.7, 8)
    adata = annotated(1 * rng.poisson(20 * depth[:, None] ** slopes))
    fit = cw.fit(adata, "pearson", size_factors=depth, free_slope=True, ridge=1e-3)
    assert_allclose(fit.parameters.model.means.slope, slopes, atol=0.03)


@pytest.mark.parametrize(
    ("truth", "low", "high"), [(0, 0, 0.003), (0.2, 0.17, 0.23), (200, 120, 300)]
)
def test_the_trend_finds_none_moderate_and_extreme_overdispersion(truth, low, high):
    counts = gamma_poisson(1500, 300, overdispersion=truth, spread=0, level=2)
    statistics = gene_statistics(as_counts(counts), np.ones(1500))
    trend = estimate_overdispersion(statistics, "genewise").overdispersion
    assert low <= np.median(trend) <= high


def test_tied_rare_genes_do_not_follow_the_order_of_cells():
    counts = gamma_poisson(700, 3000, level=-6, overdispersion=3)
    assert (counts.sum(axis=0) == 1).sum() > 300
    order = np.random.default_rng(1).permutation(700)
    first, second = (
        estimate_overdispersion(statistics_of(matrix)[0], "genewise").overdispersion
        for matrix in (counts, counts[order])
    )
    assert_allclose(first, second, rtol=1e-6)


def test_a_hard_gene_does_not_disturb_the_rest():
    counts, depth = gamma_poisson(200, 30).astype(np.int64), np.linspace(0.5, 2, 200)
    hard = np.zeros((200, 3), np.int64)
    hard[0, 0], hard[:, 1], hard[::2, 2] = 2**32 - 1, 10**9, 10**8
    alone, together = (
        estimate_overdispersion(gene_statistics(as_counts(matrix), depth), "genewise_no_trend").own
        for matrix in (counts, np.hstack([counts, hard]))
    )
    assert_allclose(together[:30], alone, rtol=1e-7)
    assert (together[30:] > 0).all()
    assert np.isfinite(together).all()


@pytest.mark.parametrize("n_genes", [1, 2, 7, 100, 101, 350, 1300])
def test_the_trend_is_a_weighted_running_median(n_genes):
    rng = np.random.default_rng(n_genes)
    estimates = rng.exponential(size=n_genes) * (rng.random(n_genes) < 0.7)
    half = int(min(n_genes, max(100, n_genes / 10)) / 2)
    width = min(n_genes, 2 * half + 1)
    weights, expected = stats.norm.pdf(np.linspace(-3, 3, width)), []
    for gene in range(n_genes):
        window = estimates[min(max(gene - half, 0), n_genes - width) :][:width]
        reached = weights[np.argsort(window)].cumsum() >= weights.sum() / 2
        expected.append(np.sort(window)[reached.argmax()])
    assert_array_equal(overdispersion_trend(np.arange(1.0, n_genes + 1), estimates), expected)


def test_deconvolution_sees_through_a_dominant_gene_and_deals_out_large_clusters():
    rng = np.random.default_rng(0)
    depth = rng.lognormal(0, 0.3, 3100)
    mean = np.outer(depth, rng.lognormal(1, 0.5, 200))
    mean[::3, 0] *= 300
    _, factors = fit_size_factors(as_counts(rng.poisson(mean)), "deconvolution")
    assert np.std(np.log(factors / depth)) < 0.1 < np.std(np.log(mean.sum(axis=1) / depth))


def test_deconvolution_repairs_factors_that_are_not_positive():
    counts = gamma_poisson(300, 150, spread=1.5, level=-2.5, overdispersion=2)
    with pytest.warns(cw.CountwiseWarning, match="not positive"):
        _, factors = fit_size_factors(as_counts(counts), "deconvolution")
    assert (factors > 0).all()
    assert stats.spearmanr(factors, counts.sum(axis=1)).statistic > 0.8
