"""Sanity and Sanity Distance: against the original, the plain formulas and the truth."""

import numpy as np
import pytest
import sanity_twin as twin
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from scipy.spatial.distance import pdist, squareform

import countwise as cw
from countwise.api.fits import apply_method
from countwise.core import memory
from countwise.io.write_h5ad import write_h5ad

from helpers import REFERENCE, annotated, count_matrices, gamma_poisson, toy, transformed

ORIGINAL = np.load(REFERENCE / "sanity.npz")
PROGRAM = {"v_min": 0.001, "v_max": 50}


def distances(adata, method="sanity_dists", **options):
    applied = apply_method(adata, method, None, None, 0, options)
    return applied.fit.parameters.model.distances(*applied.selection())


def from_the_model(n_cells, n_genes, level, rank=None):
    """Counts, true log quotients and true variances. With a `rank`, genes vary together."""
    rng = np.random.default_rng(0)
    variance = rng.uniform(0.2, 1.5, n_genes)
    delta = rng.standard_normal((n_cells, rank or n_genes))
    if rank:
        loadings = rng.standard_normal((rank, n_genes))
        delta = delta @ (loadings / np.linalg.norm(loadings, axis=0))
    shares = special.softmax(rng.normal(0, 0.7, n_genes) + delta * np.sqrt(variance), axis=1)
    depth = level * n_genes * rng.lognormal(0, 0.4, (n_cells, 1))
    return rng.poisson(depth * shares), np.log(shares), variance


@pytest.mark.parametrize(("output", "key"), [("ltq", "ltq"), ("error", "ltq_error")])
def test_values_are_the_originals(output, key):
    adata = toy()
    cw.transform(adata, "sanity_map", output=output, **PROGRAM)
    miss = abs(adata.layers["sanity_map"] - ORIGINAL[key])
    assert miss.max() < 2e-3
    assert np.median(miss) < 1e-4
    assert_allclose(adata.var["sanity_map_mu"], ORIGINAL["mu"], atol=1e-3)
    assert_allclose(adata.var["sanity_map_mu_error"], ORIGINAL["mu_error"], atol=2e-4)
    assert_allclose(adata.var["sanity_map_variance"], ORIGINAL["variance"], rtol=2e-3)


@pytest.mark.parametrize(("output", "key"), [("ltq", "maxv_ltq"), ("error", "maxv_ltq_error")])
def test_max_v_is_the_originals_where_rounding_does_not_decide(output, key):
    adata = toy()
    cw.transform(adata, "sanity_map", output=output, max_v=True, **PROGRAM)
    same = np.isclose(adata.var["sanity_map_variance"], ORIGINAL["maxv_variance"], rtol=1e-2)
    assert same.sum() >= 180
    assert_allclose(adata.layers["sanity_map"][:, same], ORIGINAL[key][:, same], atol=2e-3)


def test_distances_and_neighbours_are_the_originals():
    adata = toy()
    assert_allclose(squareform(distances(adata, **PROGRAM)), ORIGINAL["distance"], rtol=1e-3)
    cw.neighbors(adata, "sanity_dists", n_neighbors=11, **PROGRAM)
    assert adata.uns["neighbors"]["params"]["exact"]
    assert_array_equal(adata.var["sanity_dists_signal_to_noise"] >= 1, ORIGINAL["distance_genes"])
    original, graph = squareform(ORIGINAL["distance"]), adata.obsp["distances"].tocoo()
    assert_allclose(graph.data, original[graph.row, graph.col], rtol=1e-3)
    nearest = np.sort(graph.toarray(), axis=1)[:, -10:]
    assert_allclose(nearest, np.sort(original, axis=1)[:, 1:11], rtol=1e-3)


@settings(max_examples=15)
@given(counts=count_matrices(max_genes=3))
def test_any_small_matrix_follows_the_formulas(counts):
    found = {key: transformed(counts, "sanity_map", output=key) for key in ("ltq", "error")}
    for gene in np.flatnonzero(counts.any(axis=0)):
        plain = twin.sanity(counts[:, gene], counts.sum(axis=1))
        for key, values in found.items():
            assert_allclose(values[:, gene], plain[key], atol=1e-3)


def test_rare_genes_follow_the_formulas():
    counts = gamma_poisson(300, 30, level=0, spread=1.0)
    counts[:, :3] = 0
    counts[0, 0], counts[1, 1], counts[:4, 2] = 1, 3, [1, 1, 2, 40]
    values = transformed(counts, "sanity_map")
    for gene in range(4):
        plain = twin.sanity(counts[:, gene], counts.sum(axis=1))
        assert_allclose(values[:, gene], plain["ltq"], atol=5e-4)


@pytest.mark.parametrize("level", [0.5, 300])
def test_distances_over_all_genes_follow_the_formulas(level):
    counts = from_the_model(25, 70, level, rank=2)[0]
    genes = [twin.sanity(y, counts.sum(axis=1)) for y in counts.T if y.any()]
    found = distances(annotated(counts), cutoff=0)
    assert_allclose(found[3], twin.distances_from(3, genes), rtol=1e-3)


def test_the_truth_is_recovered_with_honest_error_bars():
    counts, truth, variance = from_the_model(600, 200, 5)
    adata = annotated(counts)
    cw.transform(adata, "sanity_map")
    assert np.median(abs(adata.var["sanity_map_variance"] / variance - 1)) < 0.1
    miss = adata.layers["sanity_map"] - truth
    assert 0.9 < (miss / transformed(counts, "sanity_map", output="error")).std() < 1.1
    naive = np.log((counts + 0.5) / counts.sum(axis=1, keepdims=True))
    assert miss.std() < 0.9 * (naive - truth).std()


def test_true_distances_are_recovered_from_deep_counts():
    counts, truth, _ = from_the_model(150, 200, 300, rank=3)
    found = squareform(distances(annotated(counts), cutoff=0))
    assert np.corrcoef(found, pdist(truth))[0, 1] > 0.97
    assert abs(np.median(found / pdist(truth)) - 1) < 0.1


def test_saved_fits_apply_to_cells_of_other_depths(tmp_path):
    counts, truth, _ = from_the_model(400, 100, 5)
    for method in ("sanity_map", "sanity_dists"):
        cw.fit(annotated(counts), method).save(tmp_path / f"{method}.npz")
    fitted, rng = cw.load_fit(tmp_path / "sanity_map.npz"), np.random.default_rng(1)
    deep, shallow = rng.poisson(1e6 * np.exp(truth[:50])), rng.poisson(20 * np.exp(truth[:50]))
    values = transformed(np.vstack([deep, shallow]), fitted)
    assert abs(values[:50] - truth[:50]).mean() < 0.03
    assert abs(values[50:] - truth[:50]).mean() < abs(truth - truth.mean(axis=0)).mean()
    assert_allclose(transformed(shallow[:1], fitted), values[50:51], atol=1e-5)
    some = distances(annotated(counts[:30]), cw.load_fit(tmp_path / "sanity_dists.npz"))
    assert_allclose(some, distances(annotated(counts))[:30, :30], rtol=1e-3)


def test_the_shortlist_finds_most_neighbours_on_any_number_of_threads():
    adata, graphs = annotated(from_the_model(900, 60, 5, rank=8)[0]), []
    for exact, threads in [(True, 1), (False, 1), (False, 3)]:
        with cw.threads(threads):
            cw.neighbors(adata, "sanity_dists", exact=exact)
        assert adata.uns["neighbors"]["params"]["exact"] == exact
        graphs.append(adata.obsp["distances"].toarray())
    true, found, threaded = graphs
    assert_array_equal(found, threaded)
    both = (true > 0) & (found > 0)
    assert both.sum() > 0.97 * (true > 0).sum()
    assert_allclose(found[both], true[both], rtol=1e-5)


def test_a_fit_to_a_sample_is_nearly_the_fit_to_all():
    counts, truth, _ = from_the_model(2000, 60, 3)
    whole, sampled = (transformed(counts, "sanity_map", fitting_cells=n) for n in (None, 500))
    assert_array_equal(transformed(counts, "sanity_map", fitting_cells=2000), whole)
    assert 0 < abs(sampled - whole).mean() < 0.05
    assert (sampled - truth).std() < 1.01 * (whole - truth).std()
    backwards = transformed(counts[::-1], "sanity_map", fitting_cells=500)
    assert_allclose(backwards[::-1], sampled, atol=1e-5)
    some = annotated(counts[:600])
    whole, sampled = (squareform(distances(some, fitting_cells=n, cutoff=0)) for n in (None, 200))
    assert 0.99 < np.corrcoef(whole, sampled)[0, 1] < 1


def test_a_gene_that_the_sample_lacks_is_rare_and_not_empty():
    counts = gamma_poisson(1000, 50)
    counts[:, :21] = 0
    counts[np.arange(20), np.arange(20)] = 1
    values = transformed(counts, "sanity_map", fitting_cells=100)
    share = np.log(1 / counts.sum())
    assert (abs(values[20:, :20].mean(axis=0) - share) < 3).all()
    assert (values.diagonal()[:20] > values[20:, :20].max(axis=0)).all()
    assert not values[:, 20].any()


@pytest.mark.parametrize("method", ["sanity_map", "sanity_dists"])
def test_a_file_and_no_memory_to_spare_give_the_same(method, tmp_path, monkeypatch):
    def result(adata):
        if method == "sanity_dists":
            cw.neighbors(adata, method, fitting_cells=300, exact=False)
            return adata.obsp["distances"].toarray()
        cw.embed(adata, method, n_comps=4, fitting_cells=300)
        return adata.obsm["X_pca"]

    adata = annotated(sparse.csr_matrix(from_the_model(1200, 150, 5, rank=4)[0]))
    write_h5ad(adata.copy(), tmp_path / "counts.h5ad", {})
    expected, lazy = result(adata), cw.read(tmp_path / "counts.h5ad", lazy=True)
    # Room for a copy of the sample, and for no array over all the counts.
    monkeypatch.setattr(memory, "available_bytes", lambda: 3 * adata.X.nnz)
    assert_array_equal(result(lazy), expected)


def test_counts_without_signal_are_refused():
    adata = annotated(gamma_poisson(200, 30, overdispersion=0, level=-1))
    with pytest.raises(cw.InputError, match=r"No gene has a signal-to-noise.*Lower cutoff"):
        cw.neighbors(adata, "sanity_dists")


@pytest.mark.parametrize(
    "options",
    [
        {"v_min": 30},
        {"v_max": 0},
        {"n_bins": 1},
        {"output": "mean"},
        {"max_v": "yes"},
        {"fitting_cells": 1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(cw.InputError, match=next(iter(options))):
        cw.transform(toy(), "sanity_map", **options)


def test_a_poor_shortlist_is_reported(monkeypatch):
    def unrelated(profiles, seed):
        return np.random.default_rng(seed).normal(size=(len(profiles.value), 5))

    monkeypatch.setattr("countwise.methods.sanity_search._coordinates", unrelated)
    monkeypatch.setattr("countwise.methods.sanity_search._ROUNDS", 0)
    with pytest.warns(cw.CountwiseWarning, match=r"found about \d+% of the true neighbours"):
        cw.neighbors(annotated(from_the_model(400, 20, 5)[0]), "sanity_dists", exact=False)
