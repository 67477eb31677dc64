"""`cw.run`: what it finds, and what it keeps of the user's data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import countwise as cw

from helpers import annotated, dense, gamma_poisson, shared_file


@pytest.fixture(scope="module")
def simulated():
    return cw.simulate.cell_types(600, 1500, n_types=4)


@pytest.fixture(scope="module")
def result(simulated):
    return cw.run(simulated)


def test_finds_the_types_and_their_markers(simulated, result):
    table = pd.crosstab(result.obs["cluster"], result.obs["label"])
    assert table.shape == (4, 4)
    assert table.max(axis=1).sum() == result.n_obs
    assert table.sum(axis=1).is_monotonic_decreasing
    best = cw.marker_table(result, n_genes=10)
    truth = simulated.var.loc[best["gene"], "marker_of"]
    assert list(truth) == list(table.idxmax(axis=1)[best["group"]])


def test_keeps_counts_genes_and_annotations(simulated, result):
    set_aside = result.uns["qc"]["set_aside"]
    assert list(set_aside.index) == list(simulated.obs_names[simulated.obs["damaged"]])
    counts = dense(simulated[result.obs_names].X)
    assert_array_equal(dense(result.X), counts)
    assert result.var["marker_of"].equals(simulated.var["marker_of"])
    depth = counts.sum(axis=1, keepdims=True)
    assert_allclose(dense(result.layers["logp1"]), np.log1p(counts / depth * depth.mean()), 1e-6)
    assert list(simulated.obs) == ["label", "damaged"]
    assert not simulated.uns


def test_the_result_shares_no_memory_with_the_input(simulated):
    kept = cw.run(simulated, qc=False, umap=False)
    assert kept.n_obs == simulated.n_obs
    assert not np.shares_memory(kept.X.data, simulated.X.data)
    assert not np.shares_memory(kept.X.indices, kept.layers["logp1"].indices)


@pytest.mark.parametrize("method", ["logp1", "pearson_analytic"])
def test_threads_change_nothing(method):
    adata = cw.simulate.cell_types(1200, 2500, n_types=12, depth=500)
    one, two = (cw.run(adata, method, threads=threads, rng=7) for threads in (1, 2))
    assert one.obs["cluster"].equals(two.obs["cluster"])
    assert_array_equal(one.obsm["X_umap"], two.obsm["X_umap"])
    pd.testing.assert_frame_equal(cw.marker_table(one), cw.marker_table(two), check_exact=True)


@pytest.mark.parametrize("place", ["layer", "raw"])
def test_counts_are_found_beside_logged_values(simulated, result, place):
    adata = simulated.copy()
    if place == "raw":
        adata.raw = adata.copy()
        adata = adata[:, :100].copy()
    else:
        adata.layers["umi"] = adata.X.copy()
    logged = adata.X.astype(float).log1p()
    adata.X = None
    adata.X, adata.uns["log1p"] = logged, {"base": None}
    found = cw.run(adata)
    assert found.obs["cluster"].equals(result.obs["cluster"])
    assert_array_equal(dense(found.X), dense(result.X))
    assert "log1p" not in found.uns
    assert (
        found.uns["countwise"]["input"]["checksum"] == result.uns["countwise"]["input"]["checksum"]
    )
    if place == "layer":
        assert_array_equal(dense(found.layers["X_input"]), dense(adata[found.obs_names].X))


def test_several_layers_of_counts_are_listed():
    counts = gamma_poisson(30, 20)
    adata = annotated(np.log1p(counts))
    adata.layers["spliced"], adata.layers["unspliced"] = counts, counts
    with pytest.raises(cw.InputError, match="counts in 'spliced', 'unspliced'"):
        cw.run(adata)


def test_earlier_results_are_kept_and_do_not_pass_for_new_ones(result):
    again = cw.run(result, n_clusters=7, umap=False, qc=False)
    assert_array_equal(again.obs["cluster_input"], result.obs["cluster"])
    assert_array_equal(again.obsm["X_umap_input"], result.obsm["X_umap"])
    assert again.uns["neighbors_input"]["connectivities_key"] == "connectivities_input"
    assert again.obs["cluster"].nunique() == 7
    assert "X_umap" not in again.obsm


def test_antibodies_are_kept_but_change_nothing(simulated, result):
    tags = np.random.default_rng(0).poisson(5000 * np.eye(3)[np.arange(600) % 3])
    adata = annotated(np.hstack([simulated.X.toarray(), tags]))
    adata.var_names = [*simulated.var_names, "tag1", "tag2", "tag3"]
    adata.var["feature_types"] = ["Gene Expression"] * 1500 + ["Antibody Capture"] * 3
    found = cw.run(adata)
    assert found.n_vars == 1503
    assert_array_equal(found.obsm["X_pca"], result.obsm["X_pca"])


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_repeated_gene_names_are_numbered_not_merged(simulated, result):
    adata = simulated.copy()
    adata.var_names = ["TWIN", "TWIN", *adata.var_names[2:]]
    found = cw.run(adata)
    assert list(found.var_names[:2]) == ["TWIN", "TWIN-1"]
    assert_array_equal(dense(found.X), dense(result.X))


def test_a_transposed_matrix_is_refused():
    adata = annotated(gamma_poisson(30, 40))
    adata.var_names = ["".join(row) for row in np.random.default_rng(0).choice([*"ACGT"], (40, 16))]
    with pytest.raises(cw.InputError, match="looks transposed"):
        cw.run(adata)


@pytest.mark.parametrize("n_cells", [3, 8, 20])
def test_a_handful_of_cells(n_cells):
    with pytest.warns(cw.CountwiseWarning) as caught:
        found = cw.run(annotated(gamma_poisson(n_cells, 300)), n_comps=30)
    assert found.obsm["X_pca"].shape == (n_cells, min(n_cells - 1, 30))
    assert [str(warning.message) for warning in caught] == found.uns["countwise"]["warnings"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "log1p"}, "Did you mean logp1"),
        ({"method": "logp1", "clip": 3}, "logp1 has no option 'clip'"),
        ({"overdispersion": 0.1}, "Name a method that has the option 'overdispersion'.* 'acosh'"),
        ({"dims": 10}, "no option 'dims'.* n_comps"),
        ({"batch": "donor"}, "Samples are named by"),
        ({"n_comps": 0}, "dimensions must be a whole number"),
        ({"resolution": 2, "n_clusters": 3}, "not both"),
        ({"qc": False, "min_genes": 3}, "quality control is off"),
        ({"min_counts": 1e9}, "Only 0 of 600 cells"),
        ({"sample": "donor"}, "no column of obs"),
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"threads": 0}, "at least 1"),
        ({"rng": -1}, "seed"),
    ],
)
def test_bad_options(simulated, options, message):
    with pytest.raises(cw.InputError, match=message):
        cw.run(simulated, **options)


def test_clusters_that_follow_depth_or_a_sample_are_flagged(result):
    noise = annotated(gamma_poisson(600, 1500, level=-2, spread=0.7))
    noise = cw.run(noise, "logp1", n_comps=5, resolution=1, umap=False)
    assert cw.cluster_summary(noise)["follows_depth"].any()
    adata = result.copy()
    adata.obs["donor"] = np.where(adata.obs["cluster"] == "3", 0, np.arange(adata.n_obs) % 2)
    summary = cw.cluster_summary(adata, sample="donor")
    assert summary["follows_sample"].tolist() == [False, False, False, True]
    assert not summary["follows_depth"].any()


def test_the_known_markers_of_blood_cells():
    best = cw.marker_table(cw.run(cw.read(shared_file("data/pbmc3k.h5ad")), umap=False), n_genes=10)
    assert {"MS4A1", "LYZ", "NKG7", "CD3D", "PPBP"} <= set(best["symbol"])
