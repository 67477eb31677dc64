"""The transformations' options, hard cases and limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import countwise as cw
from countwise.core import memory
from countwise.core.validate import as_counts
from countwise.methods.quantile_matrix import quantile_residuals

from helpers import (
    annotated,
    as_seen_by_pca,
    dense,
    gamma_poisson,
    operator,
    shared_file,
    toy,
    transformed,
)

COUNTS = gamma_poisson(120, 50, level=1)
DEPTH = COUNTS.sum(axis=1)


def test_size_factors_by_target_column_or_array():
    adata = annotated(COUNTS)
    adata.obs["own"] = own = np.linspace(0.5, 3, 120)
    for choice, factors in [(1e4, DEPTH / 1e4), ("own", own), (own, own)]:
        expected = np.log1p(COUNTS / factors[:, None])
        assert_allclose(transformed(adata, "logp1", size_factors=choice), expected, rtol=1e-6)


def test_a_pseudo_count_is_an_overdispersion():
    by_count = transformed(COUNTS, "logp_alpha", pseudo_count=5)
    assert_array_equal(by_count, transformed(COUNTS, "logp_alpha", overdispersion=0.05))


def test_overdispersions_are_used_as_given():
    adata = annotated(COUNTS)
    adata.var["a"] = a = np.linspace(0, 2, 50)
    mu = np.outer(DEPTH, COUNTS.sum(axis=0)) / COUNTS.sum()
    expected = (COUNTS - mu) / np.sqrt(mu + a * mu**2)
    for choice in ("a", a):
        found = transformed(adata, "pearson_analytic", overdispersion=choice, clip=False)
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    cw.transform(adata, "pearson", overdispersion=a)
    assert_array_equal(adata.var["pearson_overdispersion"], a)


@pytest.mark.parametrize("method", ["pearson", "pearson_analytic", "rand_quantile"])
def test_batch_intercepts_remove_a_batch_effect(method):
    rng = np.random.default_rng(0)
    batch = np.arange(800) % 2
    adata = annotated(rng.poisson(rng.lognormal(1, 1, (2, 60))[batch]))
    adata.obs["lane"] = batch

    def largest_difference(**options):
        values = transformed(adata, method, **options)
        return np.abs(values[batch == 0].mean(axis=0) - values[batch == 1].mean(axis=0)).max()

    assert largest_difference(batch="lane") < 0.15
    assert largest_difference() > 1.5


@pytest.mark.parametrize(
    "options",
    [
        {"overdispersion": 0},
        {"overdispersion": 0.01, "clip": 2.5},
        {"overdispersion": 0, "batch": "lane"},
        {"residual": "deviance", "clip": 3},
        {"free_slope": True, "ridge": 0.1, "batch": "lane", "clip": 1},
    ],
    ids=str,
)
def test_the_low_rank_form_holds_for_clipped_zeros_and_wide_depths(options):
    counts = gamma_poisson(100, 60, spread=2, level=2, overdispersion=0.5)
    counts[::9, :10] = 0
    counts[:, -1] += 1
    adata = annotated(counts)
    adata.obs["lane"] = np.arange(100) % 3
    values = transformed(adata, "pearson_clip", **options)
    assert (values[counts == 0] == -np.float32(options.get("clip", 10))).any()
    assert_allclose(as_seen_by_pca(operator(adata, "pearson_clip", **options)), values, atol=1e-4)


def direct_formula(fit, y, depth):
    """A method in plain float64, for the counts `y` of the fit's selected genes."""
    model, name, genes = fit.parameters.model, fit.method, fit.parameters.selected
    x, n = y / (depth / depth.mean())[:, None], len(y)
    a = model.overdispersion[genes] if hasattr(model, "overdispersion") else None
    if name.startswith("logp1"):
        values = np.log1p(x)
    elif name == "acosh":
        values = np.where(a > 0, 2 * np.arcsinh(np.sqrt(a * x)) / np.sqrt(a + 1e-300), 2 * x**0.5)
    elif name.startswith(("pearson", "sctransform")):
        scale = 1 if name == "sctransform" else depth.mean()
        mu = np.outer(depth / scale, model.means.rate[genes])
        variance = np.maximum(mu + a * mu**2, model.residual.floor + 1e-300)
        values = (mu > 0) * (y - mu) / np.sqrt(variance)
        values = values if name == "pearson" else values.clip(-(n**0.5), n**0.5)
    else:
        values = {
            "logp_cpm": lambda: np.log1p(1e6 * y / depth[:, None]),
            "logp_alpha": lambda: np.log1p(4 * a * x) / np.sqrt(a),
            "raw_counts": lambda: y,
            "scaled_raw_counts": lambda: x,
        }[name]()
    if name.endswith("zscore"):
        values = (values - values.mean(axis=0)) / values.std(axis=0, ddof=1).clip(1e-300)
    return values


@pytest.fixture(scope="module", params=["rna_mix", "trichoplax"])
def real(request):
    return cw.read(shared_file(f"data/{request.param}.h5ad"))


DETERMINISTIC = [
    name
    for name, method in cw.METHODS.items()
    if method.in_paper
    and method.family in ("delta method", "residuals", "control")
    and name != "rand_quantile"
]


@pytest.mark.parametrize("method", DETERMINISTIC)
def test_the_low_rank_form_holds_on_real_data(real, method):
    # The 64 highest genes, where clipping bites, and an even spread of the others.
    by_total = np.argsort(-np.asarray(real.X.sum(axis=0)).ravel())
    mask = np.isin(np.arange(real.n_vars), [*by_total[:64], *by_total[64::40]])
    fit = cw.fit(real, method, mask_var=mask)
    depth = np.asarray(real.X.sum(axis=1), float).ravel()
    expected = direct_formula(fit, dense(real.X[:, fit.parameters.selected]), depth)
    if method == "logp1_size_normed":
        sums = real.X.multiply((depth.mean() / depth)[:, None]).log1p().sum(axis=1)
        expected *= np.asarray(sums.mean() / sums)
    # Single precision cannot hold the controls' thousands to 1e-4.
    assert_allclose(
        as_seen_by_pca(operator(real, fit)),
        expected,
        rtol=3e-7 * (np.abs(expected).max() > 300),
        atol=1e-3 if method == "sctransform" else 1e-4,
    )


def test_quantile_residuals_of_the_true_model_are_standard_normal():
    values = transformed(gamma_poisson(400, 100), "rand_quantile", overdispersion=0.2)
    assert stats.kstest(values.ravel(), "norm").statistic < 0.015
    assert abs(np.corrcoef(values[:-1].ravel(), values[1:].ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(("count", "mu"), [(0, 900.0), (3, 200.0), (90, 2.0), (400, 0.1)])
def test_quantile_residuals_keep_their_digits_far_in_the_tails(count, mu):
    block = as_counts(np.array([[count, 1]])).read(slice(0, 1))
    found = quantile_residuals(block, np.full((1, 2), mu), np.zeros(2), np.full((1, 2), 0.5))
    beyond = np.arange(count) if count < mu else np.arange(count + 1, count + 500)
    masses = [*stats.poisson.logpmf(beyond, mu), stats.poisson.logpmf(count, mu) + np.log(0.5)]
    expected = np.sign(mu - count) * special.ndtri_exp(special.logsumexp(masses))
    assert found[0, 0] == pytest.approx(expected, rel=1e-4)


def test_a_dense_layer_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 20_000)
    adata = annotated(sparse.csr_matrix(COUNTS))
    with pytest.raises(cw.InputError, match=r"cw\.embed needs no such matrix"):
        cw.transform(adata, "pearson")
    assert "pearson" not in adata.layers
    cw.transform(adata, "pearson", mask_var=["g1", "g2"])
    assert adata.layers["pearson"].nnz == 2 * len(COUNTS)


def test_sctransform_flags_the_genes_that_it_does_not_model():
    adata = toy()
    values, rare = transformed(adata, "sctransform"), (dense(adata.X) > 0).sum(axis=0) < 5
    cw.transform(adata, "sctransform")
    assert rare.any()
    assert_array_equal(adata.var["sctransform_modelled"], ~rare)
    assert not values[:, rare].any()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("log1p", {}, "Did you mean logp1"),
        ("logp1", {"overdispersion": 0.1}, "no option 'overdispersion'"),
        ("acosh", {"overdispersion": -1}, "between 0 and"),
        ("acosh", {"overdispersion": [0.1, 0.2]}, "each of the 50 genes"),
        ("logp_alpha", {"overdispersion": 0.1, "pseudo_count": 2}, "the same parameter"),
        ("pearson", {"ridge": 1}, "needs free_slope"),
        ("pearson_analytic", {"overdispersion": "genewise"}, "estimates no overdispersion"),
        ("logp1", {"size_factors": np.zeros(120)}, "Size factors must lie"),
        ("logp1", {"size_factors": "depth"}, "a column of obs"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(method, options, message):
    with pytest.raises(cw.InputError, match=message):
        transformed(COUNTS, method, **options)
