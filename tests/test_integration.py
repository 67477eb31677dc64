"""Integration: samples mix, types do not, and the uncorrected embedding is kept."""

import anndata
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import countwise as cw
from countwise import metrics
from countwise.api.integrate import integrate
from countwise.errors import CountwiseWarning, InputError
from countwise.steps import soft_clusters
from countwise.steps.integration import MAX_DIVERSITY, shifted_harmony

from helpers import annotated, shared_file


def study(n_samples=2, n_cells=1500, planted=0):
    """Five types, moved by sample and by type within sample; type 5 is only in sample 0."""
    rng = np.random.default_rng(0)
    types = np.r_[rng.integers(5, size=n_cells), np.full(planted, 5)]
    samples = np.r_[rng.integers(n_samples, size=n_cells), np.zeros(planted, int)]
    effects = rng.normal(0, 0.9, (n_samples, 1, 20)) + rng.normal(0, 0.25, (n_samples, 6, 20))
    points = rng.normal(0, 2, (6, 20))[types] + rng.normal(size=(len(types), 20))
    adata = annotated(np.ones((len(types), 1)))
    adata.obs["batch"], adata.obs["label"] = samples, types
    adata.obsm["X_pca"] = (points + effects[samples, types]).astype(np.float32)
    return adata


def same(adata, key, column):
    return metrics.same_label(metrics.neighbors_of(adata.obsm[key], 20), adata.obs[column])


def own_cluster_score(adata, label):
    cw.neighbors(adata)
    cw.cluster(adata)
    planted = adata.obs["label"] == label
    found = planted.groupby(adata.obs["cluster"], observed=True).transform("mean") > 0.5
    return 2 * (found & planted).sum() / (found.sum() + planted.sum())


@pytest.mark.parametrize("n_samples", [2, 30])
def test_samples_mix_and_types_do_not(n_samples):
    adata = study(n_samples)
    integrate(adata, "batch")
    before, after = (same(adata, key, "batch") - 1 / n_samples for key in ("X_pca", "X_integrated"))
    assert before > 0.2
    assert after < 0.2 * before
    assert same(adata, "X_integrated", "label") > 0.99


@pytest.mark.parametrize("planted", [20, 1000])
def test_a_type_in_one_sample_stays_its_own_cluster(planted):
    adata = study(planted=planted)
    integrate(adata, "batch")
    assert own_cluster_score(adata, 5) > 0.97
    assert same(adata[adata.obs["label"] != 5], "X_integrated", "batch") < 0.6


@pytest.mark.parametrize(
    ("name", "label"), [("cell_lines_5", "H1975"), ("rna_mix", "0.33_0.33_0.33")]
)
def test_a_real_type_in_one_sample_stays_its_own_cluster(name, label):
    adata = anndata.read_h5ad(shared_file(f"data/{name}.h5ad"))
    batch = adata.obs["batch"]
    adata = adata[(adata.obs["label"] != label) | (batch == batch.iloc[0])].copy()
    cw.embed(adata, "logp1")
    integrate(adata, "batch")
    assert own_cluster_score(adata, label) > 0.85


def test_two_protocols_mix():
    adata = anndata.read_h5ad(shared_file("data/rna_mix.h5ad"))
    cw.embed(adata, "logp1", n_comps=50)
    integrate(adata, "batch")
    assert same(adata, "X_integrated", "batch") < 0.62 < 0.9 < same(adata, "X_pca", "batch")
    assert same(adata, "X_integrated", "label") > same(adata, "X_pca", "label") + 0.02


def test_offsets_are_those_of_the_ridge_regression(monkeypatch):
    monkeypatch.setattr(soft_clusters, "_BACKFITS", 2000)
    rng = np.random.default_rng(0)
    observed, ridge = rng.uniform(1, 9, (2, 3, 4))
    table = rng.normal(size=(3, 4, 2))
    sums = (table * observed[:, :, None]).astype(np.float32)
    means, offsets = soft_clusters._fit_offsets(sums, observed, ridge)

    design = np.hstack([np.tile(np.eye(4), (3, 1)), np.repeat(np.eye(3), 4, axis=0), np.eye(12)])
    penalty = np.diag(np.r_[np.zeros(4), np.ones(3), ridge.ravel()])
    weighted = design.T * observed.ravel()
    solved = np.linalg.solve(weighted @ design + penalty, weighted @ table.reshape(12, 2))
    np.testing.assert_allclose(means, solved[:4], atol=1e-4)
    np.testing.assert_allclose(offsets.reshape(12, 2), design[:, 4:] @ solved[4:], atol=1e-4)


def test_only_the_seed_changes_the_result():
    adata = study(3, 4000)

    def run(threads, seed):
        with cw.threads(threads):
            return integrate(adata, "batch", rng=seed, copy=True).obsm["X_integrated"]

    assert np.array_equal(run(1, 0), run(3, 0))
    assert not np.array_equal(run(1, 0), run(1, 1))
    assert "X_integrated" not in adata.obsm


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_units_do_not_matter(scale):
    adata = study(n_cells=300)
    points, samples = adata.obsm["X_pca"], adata.obs["batch"].to_numpy()
    scaled = shifted_harmony(points * scale, samples).points / scale
    np.testing.assert_allclose(scaled, shifted_harmony(points, samples).points, atol=1e-4)


def test_tiny_samples_break_nothing():
    adata = study()
    adata.obs.loc[adata.obs_names[:3], "batch"] = [7, 8, 8]
    integrate(adata, "batch")
    graph = metrics.neighbors_of(adata.obsm["X_integrated"], 20)
    assert metrics.same_label(graph, adata.obs["label"], per_cell=True)[:3].min() == 1
    assert metrics.same_label(graph, adata.obs["batch"]) < 0.6


@settings(deadline=None, max_examples=40)
@given(
    arrays(np.int8, st.tuples(st.integers(2, 40), st.integers(1, 4))),
    st.integers(2, 40),
    st.integers(1, 50),
    st.sampled_from([0.0, 1.0, MAX_DIVERSITY]),
)
def test_any_points_stay_finite_and_near(points, n_samples, n_clusters, diversity):
    samples = np.arange(len(points)) % n_samples
    found = shifted_harmony(points, samples, n_clusters=n_clusters, diversity=diversity).points
    assert np.abs(found - points).max() <= 2 * np.ptp(points.astype(float))


def test_one_sample_is_left_alone():
    adata = study(1, 100)
    with pytest.warns(CountwiseWarning, match="one sample"):
        integrate(adata, "batch")
    assert np.array_equal(adata.obsm["X_integrated"], adata.obsm["X_pca"])


def test_the_result_is_used_saved_and_never_corrected_twice(tmp_path):
    adata = study(n_cells=200)
    uncorrected = adata.obsm["X_pca"].copy()
    integrate(adata, "batch")
    adata.write_h5ad(tmp_path / "saved.h5ad")
    adata = anndata.read_h5ad(tmp_path / "saved.h5ad")
    integrate(adata, "batch", key_added="again")
    cw.neighbors(adata)
    assert adata.uns["neighbors"]["params"]["use_rep"] == "again"
    assert np.array_equal(adata.obsm["again"], adata.obsm["X_integrated"])
    assert np.array_equal(adata.obsm["X_pca"], uncorrected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": "absent"}, "absent"),
        ({"sample": "gaps"}, "missing for 'c0'"),
        ({"use_rep": "absent"}, "obsm has no"),
        ({"key_added": "X_pca"}, "would replace"),
        ({"key_added": "pca"}, "would replace"),
        ({"diversity": -1}, "diversity"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"max_rounds": 0}, "max_rounds"),
    ],
)
def test_bad_input_is_explained(options, message):
    adata = study(n_cells=50)
    adata.obs["gaps"] = [None] + ["a"] * 49
    with pytest.raises(InputError, match=message):
        integrate(adata, **{"sample": "batch"} | options)
