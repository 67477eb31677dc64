"""GLM-PCA and NewWave against the R originals, and on counts from their own models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist

import countwise as cw
from countwise.core.validate import as_counts
from countwise.models.factors.objective import Form, Objective, Point, balanced, cell_columns

from helpers import REFERENCE, annotated, count_matrices, dense, shared_file, toy

with np.load(REFERENCE / "glmpca.npz") as file:
    GLMPCA = dict(file)
with np.load(REFERENCE / "newwave.npz") as file:
    NEWWAVE = dict(file)

both = pytest.mark.parametrize("method", ["glmpca", "newwave"])


def known_depth(adata, method):
    """GLM-PCA's model takes the size factors as given."""
    return {"size_factors": "depth"} if method == "glmpca" and "depth" in adata.obs else {}


def fitted(method, adata=None, **options):
    adata = toy() if adata is None else adata
    cw.embed(adata, method, **known_depth(adata, method), **options)
    return adata.obsm[f"X_{method}"], adata.uns[method]


def agreement(one, other):
    return np.corrcoef(pdist(one), pdist(other))[0, 1]


def simulated(overdispersion=0.0, batch_effect=0.0, n_cells=400):
    rng = np.random.default_rng(0)
    factors, batch = rng.normal(size=(n_cells, 3)), np.arange(n_cells) % 2
    loadings = 0.4 * np.sqrt(300) * np.linalg.qr(rng.normal(size=(300, 3))).Q
    depth = rng.lognormal(0, 0.4, n_cells)
    log_mean = factors @ loadings.T + rng.normal(0.5, 1, 300) + np.log(depth)[:, None]
    mean = np.exp(log_mean + batch_effect * np.outer(batch, rng.normal(size=300)))
    if np.any(overdispersion):
        mean = rng.gamma(1 / overdispersion, mean * overdispersion)
    adata = annotated(rng.poisson(mean))
    adata.obs["batch"] = np.array(["a", "b"])[batch]
    adata.obs["depth"] = depth
    return adata, factors


@pytest.mark.parametrize("k", [2, 10])
@pytest.mark.parametrize(("family", "overdispersion"), [("poisson", 0), ("nb", "global")])
def test_glmpca_is_as_likely_as_the_original(k, family, overdispersion):
    scores, record = fitted("glmpca", n_comps=k, overdispersion=overdispersion)
    assert record["log_likelihood"] > GLMPCA[f"{family}_k{k}_loglik"] - 10
    assert k > 2 or agreement(scores, GLMPCA[f"{family}_k2_factors"]) > 0.97


def test_glmpca_reaches_the_optimum_of_fisher_scoring():
    scores, record = fitted("glmpca", n_comps=2, tolerance=1e-7)
    penalty = record["objective"][-1] + record["log_likelihood"]
    assert record["deviance"] / 2 + penalty < GLMPCA["poisson_fisher_objective"]
    assert agreement(scores, GLMPCA["poisson_fisher_factors"]) > 0.999


@pytest.mark.parametrize(
    ("key", "options", "least"),
    [("k2", {}, 0.999), ("k10", {"n_comps": 10}, 0.99), ("tight", {"tolerance": 1e-9}, 0.99999)],
)
def test_newwave_matches_the_original(key, options, least):
    adata = toy()
    scores, record = fitted("newwave", adata, **{"n_comps": 2} | options)
    assert -record["objective"][-1] > NEWWAVE[f"{key}_objective"] - 2
    assert agreement(scores, NEWWAVE[f"{key}_factors"]) > least
    assert_allclose(1 / adata.var["newwave_overdispersion"], NEWWAVE[f"{key}_theta"], rtol=0.06)
    assert_allclose(scores.std(axis=0), NEWWAVE[f"{key}_factors"].std(axis=0), rtol=0.1)


@given(count_matrices(min_cells=2), st.sampled_from([0, 1, "each"]), st.booleans())
def test_the_objective_and_its_slope(counts, n_spreads, free_offsets):
    counts, rng = counts.clip(max=50), np.random.default_rng(0)
    n_cells, n_genes = counts.shape
    form = Form(1, free_offsets, 0.7, 1.3, 0.2, 1e-4, 1.0)
    cells = cell_columns(*rng.normal(0, 0.5, (2, n_cells)), rng.normal(size=(n_cells, 1)))
    genes = np.column_stack([np.ones(n_genes), rng.normal(0, 0.5, (n_genes, 3))])
    point = Point(cells, genes, rng.normal(size=n_genes if n_spreads == "each" else n_spreads))
    objective = Objective(as_counts(counts), form)

    def plain(flat):
        at = point.like(flat)
        mu, a = np.exp(at.cells @ at.genes.T), objective.overdispersion(at)
        law = stats.nbinom(1 / a, 1 / (1 + a * mu)) if len(a) else stats.poisson(mu)
        return objective.penalty(at) - law.logpmf(counts).sum()

    (value, slope), flat = objective(point), point.flat()
    assert value == pytest.approx(plain(flat), rel=1e-5, abs=1e-3)
    way = 1e-5 * rng.normal(size=len(flat))
    numeric = (plain(flat + way) - plain(flat - way)) / 2
    assert slope.flat() @ way == pytest.approx(numeric, rel=1e-3, abs=1e-7)
    better = balanced(point, form)
    assert_allclose(better.cells @ better.genes.T, cells @ genes.T, atol=1e-10)
    assert objective.penalty(better) <= objective.penalty(point) + 1e-10


@both
@pytest.mark.parametrize("overdispersion", [0, 0.3])
def test_the_truth_is_recovered(method, overdispersion):
    adata, truth = simulated(overdispersion)
    scores, record = fitted(method, adata, n_comps=3, overdispersion="global")
    assert agreement(scores, truth) > 0.97
    assert adata.var[f"{method}_overdispersion"].iloc[0] == pytest.approx(overdispersion, abs=0.03)
    assert record["converged"]
    assert (np.diff(record["objective"]) <= 0).all()


def test_each_gene_gets_its_own_overdispersion():
    truth = np.geomspace(0.05, 2, 300)
    adata, _ = simulated(truth)
    shared = fitted("newwave", adata, n_comps=3)[1]["log_likelihood"]
    assert (
        fitted("newwave", adata, n_comps=3, overdispersion="genewise")[1]["log_likelihood"] > shared
    )
    assert np.corrcoef(adata.var["newwave_overdispersion"], truth)[0, 1] > 0.9


@both
def test_a_covariate_takes_its_effect_out_of_the_factors(method):
    adata, truth = simulated(batch_effect=1)
    assert agreement(fitted(method, adata, n_comps=3)[0], truth) < 0.8
    assert agreement(fitted(method, adata, n_comps=3, covariates="batch")[0], truth) > 0.97


@both
def test_a_saved_fit_projects_new_cells(method, tmp_path):
    adata, truth = simulated(0.1, batch_effect=1, n_cells=600)
    options = {"n_comps": 3, "covariates": ["batch"], "overdispersion": "genewise"}
    cw.fit(adata[:400], method, **known_depth(adata, method), **options).save(tmp_path / "fit.npz")
    fit = cw.load_fit(tmp_path / "fit.npz")
    own = fitted(method, adata[:400].copy(), **options)[0]
    projected = cw.embed(adata, fit, copy=True).obsm[f"X_{method}"]
    assert_allclose(projected[:400], own, atol=0.03 * own.std())
    assert agreement(projected[400:], truth[400:]) > 0.97
    with pytest.warns(cw.CountwiseWarning, match="lack 50"):
        fewer = cw.embed(adata[400:, 50:], fit, copy=True).obsm[f"X_{method}"]
    assert_allclose(fewer, projected[400:], atol=0.5 * own.std())
    adata.obs["batch"] = "c"
    with pytest.raises(cw.InputError, match="new to this fit"):
        cw.embed(adata, fit)


@both
def test_many_cells_are_projected_onto_a_sample(method):
    adata, truth = simulated(n_cells=900)
    scores, record = fitted(method, adata, n_comps=3, fitting_cells=300)
    assert record["fitting_cells"] == 300
    assert agreement(scores, truth) > 0.97


def test_glmpca_factors_and_loadings_give_back_the_means():
    adata = toy()
    scores, record = fitted("glmpca", adata, n_comps=4)
    loadings, counts = adata.varm["glmpca"], dense(adata.X)
    assert_allclose(loadings.T @ loadings, np.eye(4), atol=1e-5)
    depth = counts.sum(axis=1, keepdims=True) / counts.sum(axis=1).mean()
    mu = depth * np.exp(adata.var["glmpca_intercept"].to_numpy() + scores @ loadings.T)
    assert stats.poisson.logpmf(counts, mu).sum() == pytest.approx(record["log_likelihood"], 1e-5)


@both
def test_stopping_early_is_reported(method):
    with pytest.warns(cw.CountwiseWarning, match="still improving"):
        assert not fitted(method, max_steps=2)[1]["converged"]


@both
def test_defaults_converge_on_a_control_with_no_structure(method):
    assert fitted(method, cw.read(shared_file("data/ercc_control.h5ad")))[1]["converged"]
