"""Choosing from the counts: the held-out score, `compare`, and the defaults of a run."""

import json

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import countwise as cw
from countwise.choosing.clusters import stability
from countwise.choosing.held_out import Links, draw_folds, pooled
from countwise.choosing.merging import merge_alike
from countwise.choosing.trials import Trial, decide, try_methods
from countwise.metrics import adjusted_rand_index

from helpers import annotated, countwise, dense, gamma_poisson, transformed

QUICK = {"qc": False, "umap": False, "doublets": False}
TYPES = cw.simulate.cell_types(500, 800, n_types=4, damaged=0)


def test_the_centred_log_is_the_log_less_its_poisson_mean():
    counts = gamma_poisson(40, 30, spread=1, level=2)
    counts[:, 0] *= 300
    depth = counts.sum(axis=1, keepdims=True) / counts.sum(axis=1).mean()
    law = stats.poisson(depth * counts.mean(axis=0))
    low, width = law.ppf(1e-12), int((law.ppf(1 - 1e-12) - law.ppf(1e-12)).max()) + 1
    mean = sum(law.pmf(low + step) * np.log1p((low + step) / depth) for step in range(width))
    assert_allclose(
        transformed(counts, "logp1_centred"), np.log1p(counts / depth) - mean, atol=1e-5
    )


@pytest.mark.parametrize("overdispersion", [0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_noise_of_varied_depth_has_one_cluster_and_no_markers(overdispersion, seed):
    adata = cw.simulate.null(600, 800, overdispersion=overdispersion, rng=seed)
    with pytest.warns(cw.CountwiseWarning, match="No structure found"):
        result = cw.run(adata, **QUICK)
    assert result.obs["cluster"].nunique() == 1
    assert "rank_genes_groups" not in result.uns


def test_one_percent_of_the_cells_are_found_and_the_rest_stay_whole():
    adata, rng = cw.simulate.null(2000, 800, overdispersion=0.1), np.random.default_rng(0)
    counts = dense(adata.X).astype(int)
    counts[:20, :30] += rng.poisson(0.003 * counts[:20].sum(axis=1, keepdims=True), (20, 30))
    result = cw.run(annotated(counts), **QUICK)
    assert adjusted_rand_index(result.obs["cluster"], np.arange(2000) < 20) > 0.95


def test_a_smooth_trajectory_is_structure():
    rng, position = np.random.default_rng(0), np.linspace(-1, 1, 500)[:, None]
    mean = rng.lognormal(0, 0.5, (500, 1)) * np.exp(
        rng.normal(-1, 1, 600) + 0.3 * position * rng.normal(size=600)
    )
    choices = cw.run(annotated(rng.poisson(mean)), **QUICK).uns["countwise"]["choices"]
    assert choices["n_clusters"] > 1
    assert choices["dims"] <= 5


def test_a_cut_through_a_faint_gradient_is_undone_and_a_rare_type_is_kept():
    adata, rng = cw.simulate.cell_types(1000, 800, n_types=3, damaged=0), np.random.default_rng(0)
    counts, types = dense(adata.X).astype(int), adata.obs["label"].cat.codes.to_numpy(int)
    first, position = types == 0, rng.random(1000)
    counts[first, 70:170] += rng.poisson(4 * position[first, None], (first.sum(), 100))
    rare = np.flatnonzero(types == 1)[:20]
    counts[rare, 40:70] += rng.poisson(8, (20, 30))
    types[rare] = 3
    adata = annotated(counts)
    cw.embed(adata, n_comps=10)
    cw.neighbors(adata)
    folds = draw_folds(adata, None, None, 0)
    links = try_methods(folds, ["logp1"], {}, [10], 0)[0].links
    assert (
        pooled([f.evidence(own, first[f.cells]) for f, own in zip(folds, links, strict=True)]) > 4
    )
    cut = np.where(first & (position > 0.5), 4, types)
    merged = merge_alike(cut, adata.obsp["connectivities"], folds, links)
    assert adjusted_rand_index(merged, types) == 1


def test_dimensions_of_noise_do_not_pass_for_freedom_from_depth():
    def trial(method, dims, score, depth_following):
        return Trial(method, dims, np.full((1, 100), score), 50.0, depth_following, [])

    trials = [trial("logp1", 10, 1.0, 0.7), trial("logp1", 50, 0.99, 0.5)]
    diluted = [trial("logp1_centred", 10, 1.0, 0.6), trial("logp1_centred", 50, 0.99, 0.4)]
    assert decide(trials + diluted).choice is trials[0]
    cleaner = trial("logp1_centred", 5, 0.99, 0.4)
    assert decide([*trials, cleaner, *diluted]).choice is cleaner


def test_cells_of_one_gene_each_leave_nothing_to_hold_out():
    assert draw_folds(annotated(np.eye(60, dtype=int)), None, None, 0) == []


def test_a_named_batch_is_no_structure():
    counts, second = dense(cw.simulate.null(500, 600).X).astype(int), np.arange(500) % 2 == 1
    rng = np.random.default_rng(0)
    counts[second] = rng.binomial(counts[second], rng.uniform(0.3, 1, 600))
    adata = annotated(counts)
    adata.obs["lane"] = second
    assert cw.compare(adata, "logp1").verdict == "no difference"
    assert cw.compare(adata, "logp1", sample="lane").verdict == "no structure"


def test_a_run_says_what_it_chose_and_how_to_pin_it(tmp_path):
    TYPES.write_h5ad(tmp_path / "in.h5ad")
    printed = countwise("run", tmp_path / "in.h5ad", "-o", tmp_path / "auto").stdout
    choices = json.loads((tmp_path / "auto" / "run.json").read_text())["choices"]
    assert 3 <= choices["dims"] <= 10
    assert choices["pin"] in printed
    assert choices["pin"] in (tmp_path / "auto" / "report.html").read_text()
    countwise("run", tmp_path / "in.h5ad", "-o", tmp_path / "pinned", *choices["pin"].split())
    auto, pinned = (cw.read(tmp_path / name / "result.h5ad") for name in ("auto", "pinned"))
    assert_array_equal(auto.obsm["X_pca"], pinned.obsm["X_pca"])
    assert adjusted_rand_index(auto.obs["cluster"], auto.obs["label"]) == 1
    assert auto.obs["cluster_1.5"].nunique() > 4


@pytest.mark.parametrize("method", ["logp1", "glmpca", "countland_subsampled", "sanity_dists"])
def test_real_types_are_stable_and_arbitrary_splits_are_not(method):
    real, split = (
        cw.cluster_summary(cw.run(TYPES, method, n_comps=6, n_clusters=n, qc=False))
        for n in (4, 16)
    )
    assert real["stability"].min() > 0.95
    assert split["stability"].median() < 0.8


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_stability_is_the_best_jaccard_index(pairs):
    one, other = (np.unique(labels, return_inverse=True)[1] for labels in zip(*pairs, strict=True))
    expected = [
        max(
            ((one == a) & (other == b)).sum() / ((one == a) | (other == b)).sum()
            for b in set(other)
        )
        for a in range(one.max() + 1)
    ]
    assert_allclose(stability(one, other), expected)


@given(st.integers(2, 30), st.integers(1, 29))
def test_links_are_those_of_the_graph_made_symmetric_and_divided_by_root_degrees(size, k):
    chances = np.random.default_rng(size).random((size, size)) + np.eye(size)
    graph = chances.argsort()[:, : min(k, size - 1)]
    chosen, found = np.zeros((2, size, size))
    np.put_along_axis(chosen, graph, 1, axis=1)
    both, links = chosen + chosen.T, Links.of(graph)
    found[links.one, links.other] = found[links.other, links.one] = links.weight
    assert_allclose(found, both / np.sqrt(np.outer(both.sum(axis=0), both.sum(axis=0))))
    assert 2 * len(links.weight) == np.count_nonzero(both)


def test_compare_ranks_methods_and_survives_a_failure():
    cw.register("broken", lambda counts: 1 / 0)
    methods = ["raw_counts", "broken", "glmpca", "sanity_dists"]
    with pytest.warns(cw.CountwiseWarning, match="broken failed: ZeroDivisionError"):
        found = cw.compare(TYPES, methods, labels="label")
    del cw.METHODS["broken"]
    assert (found.verdict, found.method) == ("no difference", "logp1")
    assert found.ranking.set_index("method").loc["raw_counts", "lead"] < 0
    assert found.table.query("method == 'logp1' and dims == 5")["purity"].item() > 99
    assert list(found.failed) == ["broken"]


def test_compare_declines_on_too_few_cells(tmp_path):
    found = cw.compare(TYPES[:20].copy())
    assert (found.verdict, found.method) == ("cannot tell", None)
    cw.write_comparison(found, tmp_path)
    assert "Cannot tell" in (tmp_path / "compare.html").read_text()


def test_the_command_keeps_to_its_budget_and_gives_the_next_command(tmp_path):
    AnnData(TYPES.X, TYPES.obs, TYPES.var).write_h5ad(tmp_path / "my data.h5ad")
    done = countwise(
        "compare", tmp_path / "my data.h5ad", "-o", tmp_path, "--budget", 1e-6, "--json"
    )
    facts = json.loads(done.stdout)
    assert set(pd.read_csv(tmp_path / "compare.csv")["method"]) == {
        "logp1",
        "logp1_centred",
        "pearson_analytic",
    }
    assert "glmpca" in facts["skipped"]
    assert (
        f"my data.h5ad' -o results --method {facts['method']} --dims {facts['dims']}"
        in facts["command"]
    )
    page = (tmp_path / "compare.html").read_text()
    assert all(f'id="figure-{name}"' in page for name in ("scores", "maps", "diagnostics"))
    assert str(tmp_path) not in page


def test_the_next_command_keeps_the_rounding_and_the_plugins(tmp_path):
    values = TYPES.X.astype(np.float32)
    values.data[::7] += 0.25
    AnnData(values, TYPES.obs, TYPES.var).write_h5ad(tmp_path / "in.h5ad")
    (tmp_path / "mine.py").touch()
    flags = "--methods", "logp1", "--plugin", tmp_path / "mine.py", "--json"
    done = countwise("compare", tmp_path / "in.h5ad", "-o", tmp_path, *flags)
    assert {"--round", "--plugin"} <= set(json.loads(done.stdout)["command"].split())


def test_the_next_command_takes_the_same_cells_from_the_library_or_the_command(tmp_path):
    adata = AnnData(TYPES.X, TYPES.obs, TYPES.var, layers={"umi": TYPES.X})
    adata.obs["donor"] = np.resize(["a", "b"], adata.n_obs)
    adata.write_h5ad(tmp_path / "DATA.h5ad")
    least = float(np.quantile(np.asarray(adata.X.sum(axis=1)), 0.2))
    flags = f"--layer umi --batch donor --min-counts {least} --seed 7"
    words = "--methods", "logp1", *flags.split(), "--json"
    facts = json.loads(countwise("compare", tmp_path / "DATA.h5ad", "-o", tmp_path, *words).stdout)
    found = cw.compare(adata, "logp1", layer="umi", sample="donor", min_counts=least, rng=7)
    cw.write_comparison(found, tmp_path, overwrite=True)
    assert len(found.cells) <= (adata.X.sum(axis=1) >= least).sum()
    for record in (facts, json.loads((tmp_path / "compare.json").read_text())):
        assert f"-o results {flags} --method" in record["command"]
        assert record["parameters"]["seed"] == 7
