import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from countwise import cluster, neighbors, umap
from countwise.core.progress import listening
from countwise.errors import CountwiseWarning, InputError


def cells(size=90):
    points = np.random.default_rng(0).normal(size=(size, 6))
    points[:, 0] += 30 * (np.arange(size) % 3)
    names = pd.DataFrame(index=[f"cell{number}" for number in range(size)])
    return ad.AnnData(obs=names, obsm={"X_pca": points})


@pytest.fixture
def linked():
    return neighbors(cells(), copy=True)


def test_scanpys_keys_are_written_and_survive_saving(linked, tmp_path):
    assert cluster(linked) is None
    assert umap(linked) is None
    linked.write_h5ad(tmp_path / "cells.h5ad")
    saved = ad.read_h5ad(tmp_path / "cells.h5ad")
    assert saved.uns["neighbors"] == {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {
            "n_neighbors": 15,
            "method": "umap",
            "metric": "euclidean",
            "random_state": 0,
            "use_rep": "X_pca",
            "exact": True,
        },
    }
    assert (np.diff(saved.obsp["distances"].indptr) == 14).all()
    assert saved.obs["cluster"].tolist() == ["0", "1", "2"] * 30
    assert saved.uns["cluster"]["params"] == {"resolution": 1, "random_state": 0, "n_iterations": 2}
    assert saved.uns["cluster"]["modularity"] == pytest.approx(2 / 3, abs=0.01)
    assert saved.obsm["X_umap"].shape == (90, 2)
    assert saved.uns["umap"]["params"]["a"] == pytest.approx(0.583, abs=1e-3)


def test_scanpy_carries_on_from_the_graph(linked):
    import scanpy as sc

    cluster(linked)
    sc.tl.leiden(linked, flavor="igraph", n_iterations=2)
    assert linked.obs["leiden"].tolist() == linked.obs["cluster"].tolist()


def test_copy_leaves_the_original_alone(linked):
    original = cells()
    neighbors(original, copy=True)
    assert not original.obsp
    assert "cluster" in cluster(linked, copy=True).obs
    assert "X_umap" in umap(linked, copy=True).obsm
    assert set(linked.uns) == {"neighbors"}


def test_added_keys_keep_results_apart():
    adata = cells()
    neighbors(adata, n_pcs=2, key_added="few")
    cluster(adata, n_clusters=12, neighbors_key="few", key_added="fine")
    umap(adata, neighbors_key="few", key_added="map")
    assert set(adata.obsp) == {"few_connectivities", "few_distances"}
    assert set(adata.uns) == {"few", "fine", "map"}
    assert set(adata.obsm) == {"X_pca", "map"}
    assert list(adata.obs["fine"].cat.categories) == [str(label) for label in range(12)]
    assert adata.uns["fine"]["params"]["resolution"] > 1
    assert adata.uns["few"]["params"]["n_pcs"] == 2


def test_the_latest_embedding_is_preferred_and_then_pca():
    adata = cells()
    adata.obsm["pca"] = adata.obsm["X_other"] = adata.obsm["X_pca"]
    adata.uns["countwise_embedding"] = "X_other"
    for expected in ("X_other", "X_pca", "pca"):
        neighbors(adata)
        assert adata.uns["neighbors"]["params"]["use_rep"] == expected
        del adata.obsm[expected]
    with pytest.raises(InputError, match=r"cw\.embed"):
        neighbors(adata)


@pytest.mark.parametrize("points", [np.eye(3), np.zeros((3, 2)), np.arange(3)[:, None]])
def test_three_cells_are_enough(points):
    adata = cells(3)
    adata.obsm["X_pca"] = points
    with pytest.warns(CountwiseWarning, match="only 3 cells"):
        neighbors(adata)
    cluster(adata)
    umap(adata)
    assert adata.uns["neighbors"]["params"]["n_neighbors"] == 3
    assert np.isfinite(adata.obsm["X_umap"]).all()


def test_two_cells_are_not():
    with pytest.raises(InputError, match="at least 3 cells"):
        neighbors(cells(2))


@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.csr_array, lambda g: g.toarray()])
def test_a_users_directed_graph_with_loops_works_without_an_embedding(linked, form):
    adata = cells()
    del adata.obsm["X_pca"]
    adata.obsp["connectivities"] = form((linked.obsp["distances"] + sparse.eye(90)) > 0)
    cluster(adata)
    umap(adata)
    assert adata.obs["cluster"].tolist() == ["0", "1", "2"] * 30
    assert np.isfinite(adata.obsm["X_umap"]).all()


@pytest.mark.parametrize("step", [cluster, umap])
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("data", -1, "negative"),
        ("data", np.nan, "missing"),
        ("data", 0, "links no cells"),
        ("indices", 90, "damaged"),
    ],
)
def test_malformed_graphs_are_refused(linked, step, part, value, message):
    getattr(linked.obsp["connectivities"], part)[:] = value
    with pytest.raises(InputError, match=message):
        step(linked)


@pytest.mark.parametrize("step", [cluster, umap])
def test_a_missing_graph_is_not_made_silently(step):
    with pytest.raises(InputError, match=r"cw\.neighbors"):
        step(cells())


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
def test_unusable_embeddings_are_refused(value):
    adata = cells()
    adata.obsm["X_pca"][5, 2] = value
    with pytest.raises(InputError, match="missing, infinite or huge"):
        neighbors(adata)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (neighbors, {"n_neighbors": 1}, "n_neighbors"),
        (neighbors, {"n_neighbors": 5.5}, "n_neighbors"),
        (neighbors, {"n_pcs": 7}, "only 6 dimensions"),
        (neighbors, {"use_rep": "X_none"}, "holds 'X_pca'"),
        (neighbors, {"exact": "yes"}, "exact"),
        (neighbors, {"key_added": "a/b"}, "slash"),
        (cluster, {"resolution": -1}, "resolution"),
        (cluster, {"resolution": np.nan}, "resolution"),
        (cluster, {"n_clusters": 0}, "number of clusters"),
        (cluster, {"n_clusters": 91}, "90 cells"),
        (cluster, {"n_clusters": 4, "resolution": 2}, "not both"),
        (cluster, {"neighbors_key": "other"}, "named 'other'"),
        (umap, {"min_dist": 2}, "min_dist"),
        (umap, {"spread": 0}, "spread"),
        (umap, {"rng": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(linked, step, options, message):
    with pytest.raises(InputError, match=message):
        step(linked, **options)


def test_every_step_reports_progress():
    adata, activities = cells(), set()
    with listening(lambda activity, done, total: activities.add(activity)):
        for step in (neighbors, cluster, umap):
            step(adata)
    assert activities == {"Finding neighbours", "Clustering", "Laying out the UMAP"}
