"""Normalisr against the original's outputs and a dense twin, and on simulated counts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import countwise as cw

from helpers import REFERENCE, annotated, gamma_poisson, toy, transformed

NAME = "normalisr_norm"


def residuals(design, values):
    return values - design @ np.linalg.lstsq(design, values, rcond=1e-10)[0]


def plainly(y, numbers=(), indicators=()):
    logs = special.digamma(y + 1.0)
    logs += np.log(1e6) - special.logsumexp(logs, axis=1, keepdims=True)
    depth = np.log(y.sum(axis=1))
    columns = [c for c in (depth, (y == 0).sum(axis=1), depth**2, *numbers) if np.ptp(c) > 0]
    scaled = np.column_stack([*((c - c.mean()) / c.std() for c in columns), np.ones(len(y))])
    design = np.column_stack([scaled, *indicators])
    left = residuals(design, logs)
    spread = np.log(np.mean((left / left.std(axis=0)) ** 2, axis=1)) / 2
    spread -= residuals(design, spread)
    weight, zeros = np.exp(spread.max() - spread), (y == 0).sum(axis=0)
    for gene, exponent in enumerate(zeros / max(zeros.max(), 1)):
        weighted = weight**exponent * logs[:, gene]
        r = residuals(design * weight[:, None] ** exponent, weighted)
        left[:, gene] = r * (weighted.std() / np.sqrt(np.mean(r**2))) ** exponent
    return residuals(np.column_stack([scaled * weight[:, None], *indicators]), left)


@pytest.mark.parametrize("key", ["normalized", "normalized_no_normmean"])
def test_it_matches_the_original(key):
    found = transformed(toy(), NAME, normmean=key == "normalized")
    assert_allclose(found, np.load(REFERENCE / "normalisr.npz")[key], rtol=0, atol=1e-4)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), level=st.floats(0, 9))
def test_covariates_match_the_dense_twin(seed, level):
    y, rng = gamma_poisson(300, 30, level=level, seed=seed), np.random.default_rng(seed)
    y = y[:, y.any(axis=0)]
    age, batch = rng.normal(50, 9, 300), rng.choice(list("abc"), 300)
    adata = annotated(y)
    adata.obs["age"], adata.obs["batch"] = age, batch
    wanted = plainly(y, [age], [batch == "b", batch == "c"])
    assert_allclose(transformed(adata, NAME, covariates=["age", "batch"]), wanted, atol=1e-4)


def test_it_keeps_biology_and_removes_depth_and_batch_in_new_cells(tmp_path):
    rng = np.random.default_rng(0)
    truth, batch = rng.normal(0, 0.6, (1500, 200)), rng.random(1500) < 0.5
    depth = rng.normal(0, 0.5, 1500)
    nuisance = depth[:, None] + np.outer(batch, rng.normal(0, 0.7, 200))
    adata = annotated(rng.poisson(np.exp(truth + nuisance + rng.uniform(1, 4, 200))))
    adata.obs["batch"] = batch
    cw.fit(adata[:1000], NAME, covariates="batch").save(tmp_path / "fit.npz")
    found = transformed(adata[1000:], cw.load_fit(tmp_path / "fit.npz"))
    assert np.corrcoef(found.ravel(), truth[1000:].ravel())[0, 1] > 0.8
    for unwanted in (batch, depth):
        assert np.abs(np.corrcoef(unwanted[1000:], found.T)[0, 1:]).mean() < 0.07


def test_empty_genes_and_redundant_covariates_change_nothing():
    y = toy().X.toarray()
    adata = annotated(np.column_stack([y, np.zeros(len(y), int)]))
    adata.obs["same"], adata.obs["depth"] = 0.1, np.log(y.sum(axis=1))
    found = transformed(adata, NAME, covariates=["same", "depth"])
    assert_allclose(found[:, :-1], transformed(y, NAME), atol=1e-5)


def test_equal_totals_and_no_zeros():
    y = np.random.default_rng(0).multinomial(2000, np.full(20, 0.05), 60)
    assert_allclose(transformed(y, NAME), plainly(y), atol=1e-5)


def test_a_cell_alone_in_its_batch_barely_moves_the_others():
    adata = toy()
    adata.obs["alone"] = np.arange(adata.n_obs) == 0
    found = transformed(adata, NAME, covariates="alone")
    assert np.corrcoef(found[1:].ravel(), transformed(adata[1:], NAME).ravel())[0, 1] > 0.999


def test_four_cells_give_zeros_and_a_warning():
    with pytest.warns(cw.CountwiseWarning, match="every gene exactly"):
        assert not transformed(toy()[:4], NAME).any()
