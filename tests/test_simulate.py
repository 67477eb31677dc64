"""The simulators' defining properties, and their command."""

import anndata
import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.spatial.distance import pdist
from typer.testing import CliRunner

import countwise as cw
from countwise import simulate as sim
from countwise.cli.simulate import simulate
from countwise.errors import InputError
from countwise.simulate import copula, drawing


def totals(adata, axis=1):
    return np.asarray(adata.X.sum(axis=axis)).ravel()


@pytest.fixture(scope="module")
def reference():
    return sim.cell_types(600, 200, n_types=2, damaged=0)


@pytest.mark.parametrize("name", [name for name in sim.SIMULATORS if name != "dyngen_like"])
def test_form_and_seed(name):
    one, other = (sim.SIMULATORS[name](300, 80, rng=seed) for seed in (1, 2))
    with cw.threads(1):
        same = sim.SIMULATORS[name](300, 80, rng=1)
    assert (one.shape, one.X.format, one.X.dtype) == ((300, 80), "csr", np.int32)
    assert (one.X != same.X).nnz == 0 < (one.X != other.X).nnz
    if name != "atlas":
        assert one.obsm["truth"].dtype == np.float32
        assert np.isfinite(one.obsm["truth"]).all()


@pytest.mark.parametrize(
    "name", ["random_walk", "linear_walk", "muscat_like", "scdesign2_like", "null"]
)
def test_unlabelled_reference_sets_genes_and_depth(name, reference):
    bare = anndata.AnnData(reference.X, var=reference.var)
    adata = sim.SIMULATORS[name](400, 200, reference=bare)
    assert adata.var_names.equals(reference.var_names)
    assert np.corrcoef(np.log1p([totals(adata, 0), totals(reference, 0)]))[0, 1] > 0.85
    assert 0.6 < totals(adata).mean() / totals(reference).mean() < 1.8
    assert bare.obs.columns.empty


def test_no_cell_is_empty():
    shallow = anndata.AnnData(sparse.identity(20, np.int32, "csr"))
    assert totals(sim.null(200, reference=shallow)).min() == 1


@pytest.mark.parametrize("overdispersion", [0, 0.3])
def test_null_marginals(overdispersion):
    adata = sim.null(2000, 50, overdispersion=overdispersion)
    depth, counts = adata.obs["depth"].to_numpy(), adata.X.toarray()
    assert depth.max() / depth.min() == pytest.approx(10, rel=0.02)
    mu = np.outer(depth, counts.sum(axis=0) / depth.sum())
    ratio = (counts - mu) ** 2 / (mu + overdispersion * mu**2)
    assert ratio.mean() == pytest.approx(1, abs=0.04)


def test_random_walk_branches():
    adata = sim.random_walk(130, 3000)
    truth, parents = adata.obsm["truth"], adata.obs["parent"].to_numpy()
    assert truth.var(axis=0, ddof=1).mean() == pytest.approx(2, rel=0.06)
    assert set(np.flatnonzero(parents != np.arange(130) - 1) % 13) == {12}
    for cell in range(1, 130):
        assert np.linalg.norm(truth[:cell] - truth[cell], axis=1).argmin() == parents[cell]


def test_linear_walk_has_straight_branches():
    adata = sim.linear_walk(500, 300)
    assert adata.obs["label"].nunique() == 8
    branch = adata.obsm["truth"][adata.obs["label"] == "branch 3"]
    variances = np.linalg.svd(branch - branch.mean(axis=0), compute_uv=False) ** 2
    assert variances[0] > 0.98 * variances.sum()


def test_muscat_fold_changes(reference):
    adata = sim.muscat_like(4000, 200, reference=reference, groupby="label")
    changes = adata.varm["log2_fold_change"]
    sizes = np.abs(changes).sum(axis=0) / np.count_nonzero(changes, axis=0)
    np.testing.assert_allclose(sizes, [2, 1, 0.2, 0.1], rtol=0.25)
    a, b = (adata[adata.obs["label"] == f"cluster 1 {side}"].X.toarray() for side in "AB")
    assert np.abs(np.log2(b.mean(axis=0) / a.mean(axis=0)) - changes[:, 0]).mean() < 0.1
    assert len(np.unique(adata.obsm["truth"], axis=0)) == 8


def test_scdesign2_keeps_marginals_and_correlation(reference):
    one = reference[reference.obs["label"] == "type 1"].copy()
    real = one.X.toarray()
    made = sim.scdesign2_like(3000, reference=one, groupby="label").X.toarray()
    top = np.argsort(-real.mean(axis=0))[:30]
    real, made = real[:, top], made[:, top]
    np.testing.assert_allclose(made.mean(axis=0), real.mean(axis=0), rtol=0.05)
    np.testing.assert_allclose(made.std(axis=0), real.std(axis=0), rtol=0.2)
    assert np.abs(stats.spearmanr(made)[0] - stats.spearmanr(real)[0]).mean() < 0.04


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.floats(0.01, 3000), st.floats(0.001, 5))
def test_quantiles_match_scipy(mean, a):
    u = np.random.default_rng(0).random((20, 1))
    found = copula._quantiles(u, *np.array([[mean], [a], [-np.log1p(a * mean) / a]]))
    np.testing.assert_array_equal(found, stats.nbinom.ppf(u, 1 / a, 1 / (1 + a * mean)))


def test_compact_truth_keeps_distances():
    profiles = np.random.default_rng(0).normal(size=(6, 90))
    np.testing.assert_allclose(pdist(drawing.coordinates(profiles)), pdist(profiles), rtol=1e-5)


def test_dyngen_forks_twice(reference):
    adata = sim.dyngen_like(600, 120, reference=reference)
    assert adata.obs["label"].nunique() == 5
    assert 52 <= (adata.var["role"] == "factor").sum() <= 64
    assert np.median(totals(adata)) == pytest.approx(np.median(totals(reference)), rel=0.02)
    graph = cw.metrics.neighbors_of(adata.obsm["truth"], 10)
    assert cw.metrics.same_label(graph, adata.obs["label"]) > 0.7
    truth = pd.DataFrame(adata.obsm["truth"], adata.obs_names)
    assert pdist(truth.groupby(adata.obs["label"], observed=True).mean()).min() > 0.05


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("null", {"depth_range": 0.5}),
        ("null", {"overdispersion": -1}),
        ("random_walk", {"n_cells": 1}),
        ("linear_walk", {"branch_length": 0}),
        ("muscat_like", {"sample": "donor"}),
        ("muscat_like", {"groupby": "label", "min_cells": 5000}),
        ("scdesign2_like", {"groupby": "missing"}),
        ("dyngen_like", {"n_genes": 20}),
    ],
)
def test_bad_options(name, options, reference):
    with pytest.raises(InputError, match=list(options)[-1]):
        sim.SIMULATORS[name](reference=reference, **options)


@pytest.mark.parametrize("name", ["cell_types", "atlas"])
@pytest.mark.parametrize("options", [{"n_cells": 50.5}, {"n_types": "two"}, {"depth": -1}])
def test_bad_options_of_the_simulators_without_a_reference(name, options):
    with pytest.raises(InputError, match=next(iter(options))):
        sim.SIMULATORS[name](**options)


@pytest.mark.parametrize("name", ["random_walk", "linear_walk"])
def test_a_walk_too_large_for_memory_is_refused(name):
    with cw.memory("1M"), pytest.raises(InputError, match="truth would take"):
        sim.SIMULATORS[name](100, 100)


def test_command(tmp_path):
    app, out, data = typer.Typer(), tmp_path / "out.h5ad", tmp_path / "in.h5ad"
    app.command()(simulate)
    sim.SIMULATORS["null"](40, 30).write_h5ad(data)

    def run(*words):
        return CliRunner().invoke(app, [*words, "-o", str(out), "--n-cells", "30"])

    assert "depth_range" in str(vars(run("null", "--set", "nonsense=1")))
    assert run("nonsense").exit_code != 0
    assert run("null", "--set", "depth_range=2", "--reference", str(data)).exit_code == 0
    expected = sim.null(30, reference=anndata.read_h5ad(data), depth_range=2)
    assert (anndata.read_h5ad(out).X != expected.X).nnz == 0
    assert run("null").exit_code != 0
