"""Dino against the original's outputs, and on counts drawn from its own model."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import countwise as cw
from countwise.models.dino.depth import effective_depth, log_depth
from countwise.models.dino.gamma import draw_gammas
from countwise.models.dino.mixture import Mixtures, bandwidth
from countwise.models.dino.resampling import Resampler

from helpers import REFERENCE, annotated, dense, gamma_poisson, toy, transformed

ORIGINAL = dict(np.load(REFERENCE / "dino.npz"))
PRESENT = np.isfinite(ORIGINAL["component_means"])
MODELLED = np.flatnonzero(PRESENT.any(axis=1))
STORED = Mixtures(
    np.append(0, PRESENT.sum(axis=1).cumsum()),
    ORIGINAL["component_means"][PRESENT].astype(float),
    ORIGINAL["component_weights"][PRESENT].astype(float),
    ORIGINAL["bandwidth"].astype(float),
)


def components(mixtures, gene):
    own = slice(*mixtures.starts[gene : gene + 2])
    return mixtures.means[own], mixtures.weights[own]


def with_stored_mixtures(**options):
    fit = cw.fit(toy(), "dino", **options)
    model = replace(fit.parameters.model, mixtures=STORED, slope=ORIGINAL["fit_slope"].item())
    return replace(fit, parameters=replace(fit.parameters, model=model))


def test_the_fit_is_as_good_as_the_original():
    y, model = dense(toy().X), cw.fit(toy(), "dino").parameters.model
    assert_allclose(log_depth(y.sum(axis=1), model.median_log_total), ORIGINAL["depth"], atol=1e-9)
    assert_allclose(model.slope, ORIGINAL["fit_slope"], atol=1e-4)
    sizes = np.isfinite(ORIGINAL["start_means"]).sum(axis=1)
    assert_array_equal(np.diff(model.mixtures.starts), sizes)
    depth = effective_depth(ORIGINAL["depth"], model.slope)
    for gene in MODELLED:
        means, weights = components(model.mixtures, gene)
        terms = stats.poisson.logpmf(y[:, [gene]], np.outer(depth, means)) + np.log(weights)
        assert special.logsumexp(terms, axis=1).sum() > ORIGINAL["loglik"][gene] - 1.5
    error = transformed(toy(), "dino", expected=True) - np.log1p(ORIGINAL["expected"])
    assert np.sqrt(np.mean(error**2)) < 0.07


def test_bandwidths_of_the_stored_components():
    found = np.array([bandwidth(components(STORED, gene)[0]) for gene in MODELLED])
    assert np.quantile(np.abs(found / STORED.bandwidth[MODELLED] - 1), 0.95) < 0.05
    assert 0 < bandwidth(np.full(5, 2.0)) < 1e-4


def test_expected_values_of_the_stored_components():
    found = transformed(toy(), with_stored_mixtures(expected=True, log=False))
    assert_allclose(found, ORIGINAL["expected"], rtol=1e-4, atol=1e-6)


def test_draws_from_the_stored_components():
    fit = with_stored_mixtures()
    draws = np.array([transformed(toy(), replace(fit, seed=seed)) for seed in range(100)])
    spread = np.hypot(draws.std(axis=0, ddof=1), ORIGINAL["sd_log1p"]) / 10
    varies = ORIGINAL["sd_log1p"] > 0.01
    z = (draws.mean(axis=0) - ORIGINAL["mean_log1p"])[varies] / spread[varies]
    assert abs(z.mean()) < 0.03
    assert 0.97 < z.std() < 1.03
    rare = ~PRESENT.any(axis=1)
    assert_allclose(np.expm1(draws[0][:, rare]), ORIGINAL["one_draw"][:, rare], atol=1e-3)


@pytest.mark.parametrize("shape", [0.1, 0.9, 1, 4, 300, 1e6])
def test_gamma_draws(shape):
    keys = np.random.default_rng(0).integers(2**63, size=200_000, dtype=np.uint64)
    draws = np.empty(len(keys), np.float32)
    draw_gammas(keys, np.full_like(draws, shape), draws)
    assert stats.kstest(draws, stats.gamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("count", "depth"), [(0, 0.3), (0, 6), (1, 1), (4, 0.5), (60, 2)])
def test_draws_follow_the_posterior(count, depth):
    means, weights = np.array([0.2, 1, 3, 9]), np.array([0.5, 0.05, 0.35, 0.1])
    mixtures, n = Mixtures(np.array([0, 4]), means, weights, np.array([0.02])), 50_000
    keys = np.random.default_rng(0).integers(2**63, size=n, dtype=np.uint64)
    y, draws = np.full((1, n), count, np.uint32), np.empty((1, n), np.float32)
    Resampler(mixtures, np.arange(1), 15.0).draw(y, np.full(n, float(depth)), keys, draws)
    posterior = special.softmax(np.log(weights) + stats.poisson.logpmf(count, means * depth))
    edges = np.quantile(draws, np.linspace(0.02, 0.98, 49)).round(3)[:, None] + 5e-4
    wanted = stats.gamma.cdf(edges * (50 + 15 * depth), 50 * means + 15 * count) @ posterior
    assert_allclose((draws < edges).mean(axis=1), wanted, atol=0.008)


def test_it_recovers_a_simulated_mixture_in_new_cells(tmp_path):
    rng = np.random.default_rng(0)
    truth = np.where(rng.random((1500, 300)) < 0.3, 12.0, 1.0)
    depth = rng.lognormal(0, 0.5, len(truth))
    adata = annotated(rng.poisson(truth * depth[:, None]))
    fit = cw.fit(adata[:1200], "dino", expected=True, log=False, fitting_cells=1000)
    model = fit.parameters.model
    assert abs(model.slope - 1) < 0.05
    high = model.mixtures.means > 5
    assert abs(model.mixtures.weights[high].sum() / 300 - 0.3) < 0.02
    assert abs(np.average(model.mixtures.means, weights=model.mixtures.weights * high) - 12) < 0.6
    fit.save(tmp_path / "fit.npz")
    found = transformed(adata[1200:], cw.load_fit(tmp_path / "fit.npz"))
    scaled = dense(adata[1200:].X) / depth[1200:, None]
    assert np.mean((found - truth[1200:]) ** 2) < np.mean((scaled - truth[1200:]) ** 2)


def test_clusters_keep_cell_types_out_of_the_slope():
    rng = np.random.default_rng(0)
    is_large = np.arange(600) < 300
    rates = np.where(is_large[:, None] & (np.arange(200) < 20), 40.0, 2.0)
    counts = rng.poisson(rates * rng.lognormal(0, 0.3, (600, 1)))
    assert abs(cw.fit(annotated(counts), "dino").parameters.model.slope - 1) < 0.05


def test_a_new_cell_far_shallower_than_the_fit_keeps_a_positive_depth():
    assert effective_depth(np.array([-6.0]), 1.3) > 0


def test_the_seed_decides_the_draws():
    counts = gamma_poisson(150, 30)
    assert_array_equal(transformed(counts, "dino", rng=1), transformed(counts, "dino", rng=1))
    assert (transformed(counts, "dino", rng=1) != transformed(counts, "dino", rng=2)).mean() > 0.3


def test_too_few_cells_are_only_scaled():
    with pytest.warns(cw.CountwiseWarning, match="only divides by depth"):
        found = transformed(np.array([[1, 1], [4, 0], [2, 6]]), "dino", log=False)
    assert_allclose(found, [[2, 2], [4, 0], [1, 3]], rtol=1e-3)


@pytest.mark.parametrize("option", ["expected", "log", "concentration", "fitting_cells"])
def test_bad_options_are_named(option):
    with pytest.raises(cw.InputError, match=option):
        transformed(toy(), "dino", **{option: -1})
