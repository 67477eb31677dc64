"""A result that an analyst has worked on, and then hands back."""

import re

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import countwise as cw
from countwise.api.labels import fingerprints
from countwise.pipeline.edited import up_to_date
from countwise.report import render_report
from countwise.report.samples import describe_samples

from helpers import countwise, dense

NAMES = {"0": "T cell, CD4", "1": "NK", "2": "Mono", "3": "B"}


@pytest.fixture(scope="module")
def finished():
    adata = cw.simulate.cell_types(500, 600, n_types=4, depth=400)
    adata.obs["donor"] = np.resize([*"abc"], 500)
    return cw.run(adata, "logp1", n_comps=8, n_clusters=4)


@pytest.fixture
def result(finished):
    return finished.copy()


def name_clusters(adata):
    adata.obs["cluster"] = adata.obs["cluster"].map(NAMES).astype(str).astype("category")


def swap_names(adata):
    adata.obs["cluster"] = adata.obs["cluster"].cat.rename_categories([*"1023"])


def swap_x(adata):
    adata.layers["counts"], adata.X = adata.X.copy(), adata.layers["logp1"]


def rank_in_scanpy(adata):
    sc.tl.rank_genes_groups(adata, "cluster", layer="logp1", method="t-test")


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1, max_size=30))
def test_fingerprints_are_equal_for_the_same_cells_only(pairs):
    one, other = (pd.Categorical.from_codes(codes, [*"abcd"]) for codes in np.array(pairs).T)
    for name, mark in fingerprints(one).items():
        for other_name, other_mark in fingerprints(other).items():
            assert (mark == other_mark) == np.array_equal(one == name, other == other_name)


@pytest.mark.parametrize(
    "edit",
    [
        name_clusters,
        swap_names,
        rank_in_scanpy,
        lambda adata: cw.cluster(adata, n_clusters=6),
        lambda adata: cw.markers(adata, "donor"),
        lambda adata: cw.markers(adata, groups="1"),
        lambda adata: cw.markers(adata, reference="1"),
        lambda adata: cw.markers(adata, sample="donor"),
        lambda adata: cw.markers(adata, mask_var=adata.var_names[:20]),
        lambda adata: sc.pp.filter_genes(adata, min_cells=100),
    ],
)
def test_the_report_has_the_markers_of_the_present_clusters(result, edit):
    edit(result)
    before = result.uns["rank_genes_groups"]["names"].copy()
    shown = up_to_date(result)
    pd.testing.assert_frame_equal(cw.marker_table(shown), cw.markers(result.copy()))
    assert shown.uns["countwise"]["choices"]["n_clusters"] == result.obs["cluster"].nunique()
    assert_array_equal(result.uns["rank_genes_groups"]["names"], before)


def test_the_methods_paragraph_follows_new_clusters_but_not_new_names(result):
    name_clusters(result)
    assert "divided into 4 clusters" in render_report(result)
    cw.cluster(result, n_clusters=6)
    page = render_report(result)
    assert "divided into 4 clusters" in page
    assert f"changed the cells or their clusters, leaving {result.n_obs} cells in 6" in page


def test_markers_of_earlier_clusters_come_with_a_warning(result):
    swap_names(result)
    with pytest.warns(cw.CountwiseWarning, match="have changed"):
        cw.marker_table(result)


@pytest.mark.parametrize(
    "edit",
    [
        lambda adata: adata.obs.insert(0, "cluster", adata.obs.pop("cluster").astype(int)),
        lambda adata: cw.qc(adata, min_counts=1000),
    ],
)
def test_edits_that_leave_the_analysis_alone_leave_its_tables_alone(result, edit):
    def tables(page):
        return re.findall("<table.*?</table>", page, re.DOTALL)

    before = tables(render_report(result))
    edit(result)
    assert tables(render_report(result)) == before != []


def test_renamed_samples_are_not_listed_twice():
    adata = cw.simulate.cell_types(300, 200, n_types=2, damaged=0.1)
    adata.obs["donor"] = np.resize([*"ab"], 300)
    result = cw.run(adata, "logp1", n_comps=3, n_clusters=2, sample="donor")
    assert [row["n_read"] for row in describe_samples(up_to_date(result), "donor")] == [150, 150]
    result.obs["donor"] = result.obs["donor"].map({"a": "P1", "b": "P2"})
    rows = describe_samples(up_to_date(result), "donor")
    assert [(row["name"], row["n_read"]) for row in rows] == [("P1", None), ("P2", None)]
    assert "P2" in render_report(result)
    del result.obs["donor"]
    with pytest.raises(cw.InputError, match="lost 'donor'"):
        render_report(result)


def test_stability_follows_the_cells_and_not_the_names(result):
    result.uns["cluster"]["stability"] = np.array([0.1, 0.2, 0.3, 0.4])
    name_clusters(result)
    found = cw.cluster_summary(result)["stability"]
    assert found[list(NAMES.values())].tolist() == [0.1, 0.2, 0.3, 0.4]
    result.obs["cluster"] = np.roll(result.obs["cluster"], 1)
    assert "stability" not in cw.cluster_summary(result)


def test_the_swap_for_scanpy_changes_neither_report_nor_second_passes(result, tmp_path):
    page, expected = render_report(result), cw.marker_table(result)
    swap_x(result)
    result.layers["spliced"] = result.layers["counts"] * 2
    assert render_report(result) == page
    assert cw.pl.marker_dots(result, layer="counts").axes
    result.write_h5ad(file := tmp_path / "swapped.h5ad")
    countwise("markers", file, "-o", tmp_path / "m.csv")
    assert list(pd.read_csv(tmp_path / "m.csv")["gene"]) == list(expected["gene"])
    countwise("recluster", file, "-o", tmp_path, "--clusters", 5, "--zarr", "--no-report")
    again = ad.read_zarr(tmp_path / "result.zarr")
    assert_array_equal(dense(again.X), dense(result.layers["counts"]))
    assert not (tmp_path / "report.html").exists()


def test_a_subset_is_reclustered_and_earlier_clusters_are_kept(tmp_path):
    adata = cw.simulate.cell_types(400, 300, n_types=3)
    result = cw.run(adata, "logp1", n_comps=5, n_clusters=3, min_counts=adata.X[-1].sum() + 1)
    part = result[result.obs["cluster"] == "0"].copy()
    part.obs["cluster_previous"] = "mine"
    part.write_h5ad(tmp_path / "part.h5ad")
    countwise("recluster", tmp_path / "part.h5ad", "-o", tmp_path, "--clusters", 2)
    cells = pd.read_csv(tmp_path / "cells.csv")
    assert list(cells.loc[cells["kept"], "cell"]) == list(part.obs_names)
    obs = ad.read_h5ad(tmp_path / "result.h5ad").obs
    assert (set(obs["cluster_previous"]), set(obs["cluster_previous_input"])) == ({"0"}, {"mine"})


def test_any_counts_have_markers_and_sums_and_a_label_may_hold_a_comma(result, tmp_path):
    name_clusters(result)
    ad.AnnData(result.X, result.obs).write_h5ad(file := tmp_path / "plain.h5ad")
    countwise("markers", file, "-o", tmp_path / "m.csv", "--groups", "B, T cell, CD4")
    assert set(pd.read_csv(tmp_path / "m.csv")["group"]) == {"B", "T cell, CD4"}
    assert "end in .csv" in countwise("markers", file, "-o", tmp_path / "m.tsv", status=2).stderr
    countwise("pseudobulk", file, "-o", tmp_path / "sums.h5ad", "--batch", "donor")
    assert ad.read_h5ad(tmp_path / "sums.h5ad").X.sum() == result.X.sum()
    refused = countwise("recluster", file, "-o", tmp_path, "--clusters", 2, status=2)
    assert "not the result" in " ".join(refused.stderr.split())


def test_a_selection_of_genes_is_not_lost(result):
    result.var["highly_variable"] = mine = np.arange(result.n_vars) < 100
    cw.embed(result, n_comps=3, n_genes=50, key_added="other")
    assert_array_equal(result.var["highly_variable"], mine)
    assert result.var["other_highly_variable"].sum() == 50
    for n_genes in (20, 30):
        cw.embed(result, n_comps=3, n_genes=n_genes)
        assert result.var["highly_variable"].sum() == n_genes
        assert_array_equal(result.var["highly_variable_input"], mine)
    assert "highly_variable_input_input" not in result.var


def test_what_a_run_keeps_still_refers_to_the_earlier_clusters(result):
    sc.tl.dendrogram(result, "cluster", use_rep="X_pca")
    cw.qc(result)
    uns = cw.run(result, "logp1", n_comps=5, n_clusters=2, umap=False).uns
    assert "qc_of_run" not in uns
    assert uns["rank_genes_groups_input"]["params"]["groupby"] == "cluster_input"
    assert list(uns["dendrogram_cluster_input"]["groupby"]) == ["cluster_input"]
    assert uns["neighbors_input"]["params"]["use_rep"] == "X_pca_input"
    assert result.uns["rank_genes_groups"]["params"]["groupby"] == "cluster"


@pytest.mark.parametrize("function", [cw.pseudobulk, cw.cluster_summary])
def test_a_column_that_names_no_sample_is_refused(result, function):
    result.obs["donor"] = np.nan
    with pytest.raises(cw.InputError, match="donor"):
        function(result, sample="donor")
