"""Further work on a result: other clusters, other contrasts, and pseudobulk counts."""

from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import countwise as cw
from countwise.metrics import adjusted_rand_index

from helpers import BRIEF, contents, countwise, dense


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    adata, path = cw.simulate.cell_types(500, 600, n_types=4), tmp_path_factory.mktemp("first")
    adata.obs["donor"] = np.resize([*"abc"], 500)
    adata.obs["treated"] = adata.obs["donor"] == "c"
    adata.write_h5ad(path / "in.h5ad")
    countwise("run", path / "in.h5ad", "-o", path / "out", "--batch", "donor", "--clusters", 4)
    return path / "out"


@pytest.fixture
def result(folder):
    return ad.read_h5ad(folder / "result.h5ad")


def test_subclusters_part_two_merged_types(result):
    result.obs["coarse"] = result.obs["label"].astype(str).replace({"type 2": "type 1"})
    cw.subcluster(result, "type 1", "coarse", n_clusters=2)
    assert list(result.obs["subcluster"].cat.categories) == [
        "type 1.0",
        "type 1.1",
        "type 3",
        "type 4",
    ]
    assert adjusted_rand_index(result.obs["subcluster"], result.obs["label"]) == 1
    with pytest.raises(cw.InputError, match="no group 'type 9'"):
        cw.subcluster(result, ["type 9"], "coarse")


def test_some_groups_and_a_reference(result):
    everything = cw.markers(result, "label")
    some = cw.markers(result, "label", groups=["type 3"])
    assert_array_equal(some["p_value"], everything.query("group == 'type 3'")["p_value"])
    pair = cw.markers(result, "label", groups="type 3", reference="type 1")
    assert result.uns["rank_genes_groups"]["params"]["reference"] == "type 1"
    alone = cw.markers(result[result.obs["label"].isin(["type 1", "type 3"])].copy(), "label")
    assert_array_equal(pair["auc"], alone.query("group == 'type 3'")["auc"])
    assert result.var.loc[pair["gene"].iloc[-1], "marker_of"] == "type 1"


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--clusters", 6], [*"012345"]),
        (["--split", "1", "--clusters", 2], ["0", "1.0", "1.1", "2", "3"]),
        (["--labels", "label"], ["type 1", "type 2", "type 3", "type 4"]),
    ],
)
def test_recluster_writes_a_whole_result_on_the_same_embedding(
    folder, result, tmp_path, flags, names
):
    before = contents(folder)
    countwise("recluster", folder, "-o", tmp_path, *flags)
    again = ad.read_h5ad(tmp_path / "result.h5ad")
    assert list(again.obs["cluster"].cat.categories) == names
    assert list(again.uns["rank_genes_groups"]["names"].dtype.names) == names
    assert_array_equal(again.obs["cluster_previous"], result.obs["cluster"])
    assert_array_equal(again.obsm["X_umap"], result.obsm["X_umap"])
    assert_array_equal(dense(again.layers["logp1"]), dense(result.layers["logp1"]))
    assert len(pd.read_csv(tmp_path / "cells.csv")) == 500
    assert contents(folder) == before


def test_markers_for_labels_in_a_file(folder, result, tmp_path):
    result.obs["label"][::-1].rename_axis("Barcode").to_csv(tmp_path / "labels.csv", sep=";")
    flags = "--labels", tmp_path / "labels.csv", "--groups", "type 2", "--reference", "type 4"
    countwise("markers", folder, "-o", tmp_path / "out.csv", *flags)
    expected = cw.markers(result, "label", groups="type 2", reference="type 4")
    assert list(pd.read_csv(tmp_path / "out.csv")["gene"]) == list(expected["gene"])


def test_a_column_of_a_wider_table(folder, result, tmp_path):
    result.obs.to_csv(tmp_path / "obs.csv")
    command = "recluster", folder, "-o", tmp_path / "out", "--labels", tmp_path / "obs.csv"
    assert "--column" in countwise(*command, status=2).stderr
    countwise(*command, "--column", "donor")
    again = ad.read_h5ad(tmp_path / "out" / "result.h5ad")
    assert_array_equal(again.obs["cluster"], result.obs["donor"])


def test_a_mistyped_table_is_not_taken_for_a_column(folder, tmp_path):
    done = countwise("markers", folder, "-o", tmp_path / "m.csv", "--labels", "x.csv", status=2)
    assert "neither a file nor a column" in done.stderr


@pytest.mark.parametrize(
    ("command", "output"),
    [("markers", "result.h5ad"), ("pseudobulk", "result.h5ad"), ("recluster", ".")],
)
def test_the_result_is_never_replaced(folder, command, output):
    flags = "--labels", "label", "--overwrite"
    done = countwise(command, folder, "-o", folder / output, *flags, status=2)
    assert "is the input" in done.stderr


def test_a_table_of_labels_is_never_replaced(folder, result, tmp_path):
    result.obs["label"].to_csv(tmp_path / "cells.csv")
    flags = "--labels", tmp_path / "cells.csv", "--overwrite"
    assert "is the input" in countwise("recluster", folder, "-o", tmp_path, *flags, status=2).stderr


def test_pseudobulk_counts_and_their_annotations(folder, result, tmp_path):
    sums = cw.pseudobulk(result)
    expected = (
        result.to_df().groupby([result.obs["cluster"], result.obs["donor"]], observed=True).sum()
    )
    assert_array_equal(sums.X, expected)
    assert_array_equal(sums.obs["treated"], sums.obs["donor"] == "c")
    countwise("pseudobulk", folder, "-o", tmp_path / "sums.csv")
    assert_array_equal(pd.read_csv(tmp_path / "sums.csv")[result.var_names], expected)
    countwise("pseudobulk", folder, "-o", tmp_path / "sums.h5ad")
    assert_array_equal(ad.read_h5ad(tmp_path / "sums.h5ad").X, expected)


def test_a_second_pass_takes_the_runs_seed_and_can_be_repeated_from_its_record(folder, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    countwise("run", folder.parent / "in.h5ad", "-o", first, "--seed", 7, *BRIEF)
    assert not countwise("markers", first, "-o", tmp_path / "m.csv.gz", "--quiet").output
    of_run = pd.read_csv(first / "markers.csv")
    assert len(of_run.merge(pd.read_csv(tmp_path / "m.csv.gz"))) == len(of_run)
    countwise("recluster", first, "-o", second, "--clusters", 6)
    countwise("run", folder.parent / "in.h5ad", "-o", third, "--config", second / "run.json")
    assert contents(second)["markers.csv"] == contents(third)["markers.csv"]
    countwise("recluster", first, "-o", second, "--clusters", 6, "--seed", 8, "--overwrite")
    assert "these clusters and markers was 8." in (second / "report.html").read_text("utf-8")


def test_no_result_in_the_other_format_outlives_its_tables(folder, tmp_path):
    countwise("recluster", folder, "-o", tmp_path, "--clusters", 3)
    countwise("recluster", folder, "-o", tmp_path, "--clusters", 2, "--zarr", "--overwrite")
    assert [path.name for path in tmp_path.glob("result*")] == ["result.zarr"]


def test_summaries_and_sums_follow_the_runs_samples_whatever_else_obs_holds(result):
    result.obs["clones"] = [[1, 2]] * result.n_obs
    assert {"treated", "clones"} & set(cw.pseudobulk(result).obs) == {"treated"}
    assert set(cw.cluster_summary(result)["main_sample"]) <= set("abc")


@pytest.mark.parametrize("step", [cw.run, cw.cluster, partial(cw.subcluster, groups="0")])
def test_no_step_takes_both_a_resolution_and_a_number_of_clusters(step, result):
    with pytest.raises(cw.InputError, match="not both"):
        step(result, resolution=1.0, n_clusters=2)
