"""The command line and the files that it writes."""

import json
import shutil
import subprocess
import sys
import textwrap

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import countwise as cw
from countwise.outputs import run as outputs
from countwise.report import render_report

from helpers import BRIEF, annotated, contents, countwise, dense, shared_file, transformed


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    adata = cw.simulate.cell_types(400, 800, n_types=3)
    adata.obs_names = ["=1+1", "café, 7", *adata.obs_names[2:]]
    adata.obs["lane"] = pd.Categorical(["a/1", "b"] * 200)
    path = tmp_path_factory.mktemp("data") / "counts.h5ad"
    adata.write_h5ad(path)
    return path


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "it's" / "out"
    return folder, countwise("run", data, "-o", folder).stdout


def test_the_files_agree_with_the_library(data, finished):
    folder, summary = finished
    assert sorted(contents(folder)) == sorted(outputs.Files())
    saved, expected = ad.read_h5ad(folder / "result.h5ad"), cw.run(cw.read(data))
    assert list(saved.obs["cluster"]) == list(expected.obs["cluster"])
    assert_array_equal(dense(saved.X), dense(expected.X))
    assert_array_equal(dense(saved.layers["logp1"]), dense(expected.layers["logp1"]))
    pd.testing.assert_frame_equal(cw.marker_table(saved), cw.marker_table(expected))
    assert f"Kept      {saved.n_obs} cells" in summary

    markers = pd.read_csv(folder / "markers.csv", dtype={"group": str})
    assert list(markers.query("rank == 1")["gene"]) == list(
        cw.marker_table(saved, n_genes=1)["gene"]
    )
    record = json.loads((folder / "run.json").read_text())
    assert record["input"]["total_counts"] == cw.read(data).X.sum()
    assert record["choices"]["n_clusters"] == 3
    assert {"read", "embed", "markers", "write"} <= set(record["seconds"])


def test_without_a_report_no_earlier_one_is_left_to_mislead(data, tmp_path):
    (tmp_path / "report.html").write_text("earlier")
    words = "run", data, "-o", tmp_path, "--no-report", *BRIEF
    assert "report.html already exists" in countwise(*words, status=2).stderr
    assert "report.html" not in countwise(*words, "--overwrite").stdout
    assert sorted(contents(tmp_path)) == ["cells.csv", "markers.csv", "result.h5ad", "run.json"]


def test_the_counts_and_their_logs_can_each_be_replaced_in_the_file(finished, tmp_path):
    saved = ad.read_h5ad(finished[0] / "result.h5ad")
    path = shutil.copy(finished[0] / "result.h5ad", tmp_path)
    with h5py.File(path, "r+") as file:
        assert file["X/indices"] == file["layers/logp1/indices"]
        ad.io.write_elem(file, "X", sparse.csr_matrix(saved.shape))
    assert_array_equal(dense(ad.read_h5ad(path).layers["logp1"]), dense(saved.layers["logp1"]))


def test_every_cell_is_listed_in_order_with_its_fate(data, finished):
    cells, adata = pd.read_csv(finished[0] / "cells.csv"), cw.read(data)
    assert list(cells["cell"]) == ["'=1+1", *adata.obs_names[1:]]
    assert_array_equal(cells["kept"], ~adata.obs["damaged"])
    assert_array_equal(cells["qc_reason"].isna(), cells["kept"])
    assert_array_equal(cells["cluster"].notna(), cells["kept"])
    assert_array_equal(cells["total_counts"], dense(adata.X).sum(axis=1))


def test_text_is_stored_in_the_encoding_that_every_reader_knows(finished):
    encodings = set()
    with h5py.File(finished[0] / "result.h5ad") as file:
        file.visititems(lambda _, item: encodings.add(item.attrs.get("encoding-type")))
    assert "string-array" in encodings
    assert "nullable-string-array" not in encodings


def test_scanpy_carries_on_from_the_printed_lines(finished):
    pytest.importorskip("igraph")
    lines = textwrap.dedent(finished[1].partition("Carry on in scanpy:")[2])
    checks = """
        assert adata.X.max() < 10 < adata.layers["counts"].max()
        assert sc.pl.umap(adata, color=["cluster", "GENE1"], show=False)
        sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
        assert adata.obs.groupby("leiden", observed=True)["cluster"].nunique().max() == 1
        # igraph fails on groups that share no link, as the three types do not.
        sc.tl.paga(adata, groups="lane")
        assert adata.uns["paga"]["connectivities"][0, 1] > 0.5
        table = sc.get.rank_genes_groups_df(adata, "0")
        assert len(table) == 800 and table.notna().all(axis=None)
        assert adata.var.loc[table["names"][0], "marker_of"] == "type 1"
        assert sc.pl.rank_genes_groups_dotplot(adata, n_genes=3, show=False)
        sc.pl.pca_variance_ratio(adata, show=False)
    """
    # Its own process keeps scanpy's warnings and pyplot's state out of the other tests.
    script = "import matplotlib; matplotlib.use('agg')" + lines + textwrap.dedent(checks)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("form", ["dense", "csc", "untidy", "huge count", "in a layer"])
def test_a_file_gives_its_counts_however_they_are_stored(form, tmp_path):
    counts = dense(cw.simulate.cell_types(700, 60, n_types=2).X).astype(np.int64)
    counts[600, 3] += 70_000 * (form == "huge count")
    adata = annotated(sparse.csr_matrix(counts))
    if form in ("dense", "csc"):
        adata.X = None
        adata.X = counts.astype(np.float32) if form == "dense" else sparse.csc_matrix(counts)
    elif form == "untidy":
        reverse = np.tile(np.arange(60)[::-1], 700)
        adata.X = sparse.csr_matrix((counts[:, ::-1].ravel(), reverse, 60 * np.arange(701)))
    elif form == "in a layer":
        adata = annotated(sparse.csr_matrix(np.log1p(counts)))
        adata.layers["counts"] = counts
    adata.write_h5ad(tmp_path / "in.h5ad")
    countwise("run", tmp_path / "in.h5ad", "-o", tmp_path / "out", "--no-qc", *BRIEF)
    saved = ad.read_h5ad(tmp_path / "out" / "result.h5ad")
    assert_array_equal(dense(saved.X), counts)
    assert form != "in a layer" or np.allclose(dense(saved.layers["X_input"]), np.log1p(counts))


def test_a_bad_value_late_in_a_file_is_named(tmp_path):
    counts = np.ones((1500, 4))
    counts[[700, 1400], 2] = -1
    annotated(sparse.csr_matrix(counts)).write_h5ad(tmp_path / "in.h5ad")
    done = countwise("run", tmp_path / "in.h5ad", "-o", tmp_path / "out", status=2)
    assert "2 negative values; the first is -1, for cell 'c700' and gene 'g2'" in done.output


def test_nothing_is_overwritten_unasked(data, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "cells.csv").write_text("earlier")
    before = contents(tmp_path)
    assert "cells.csv already exists" in countwise("run", data, "-o", tmp_path, status=2).stderr
    assert contents(tmp_path) == before
    countwise("run", data, "-o", tmp_path, "--overwrite", *BRIEF, "--no-qc", "--batch", "lane")
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert pd.read_csv(tmp_path / "cells.csv")["kept"].all()
    refused = countwise("run", tmp_path / "result.h5ad", "-o", tmp_path, "--overwrite", status=2)
    assert "is the input" in refused.stderr


@pytest.mark.parametrize("stage", ["write_matrices", "add_annotations"])
def test_a_failure_while_writing_leaves_everything_as_it_was(stage, data, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(outputs, stage, full_disk)
    (tmp_path / "report.html").write_text("earlier")
    for folder in (tmp_path, tmp_path / "new"):
        done = countwise("run", data, "-o", folder, "--overwrite", *BRIEF, status=1)
        assert "No space" in done.stderr
        assert contents(tmp_path) == {"report.html": b"earlier"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "pearsons"], "Did you mean pearson?"),
        (["--set", "clip"], "NAME=VALUE"),
        (["--set", "n_comps=3"], "the option 'n_comps'"),
        (["--method", "pearson", "--overdispersion", "-1"], "between 0 and"),
        (["--size-factors", "lane"], "one number for each"),
        (["--mito-genes", "GENE1,nope"], "No gene is named 'nope'"),
    ],
)
def test_bad_options_get_one_message_and_no_output(data, tmp_path, arguments, message):
    assert message in countwise("run", data, "-o", tmp_path / "out", *arguments, status=2).stderr
    assert not contents(tmp_path)


def test_info(data):
    facts, counts = json.loads(countwise("info", data, "--json").stdout), dense(cw.read(data).X)
    assert (facts["cells"], facts["genes"], facts["total_counts"]) == (400, 800, counts.sum())
    assert facts["mitochondrial_genes"] == 5
    assert f"{int(counts.sum()):,}" in countwise("info", data).stdout


def test_info_finds_the_counts_of_real_files():
    for name, total in [
        ("h5/v3_antibody.h5", 148_479),
        ("h5ad/lognorm_counts_in_layer.h5ad", 331_925),
        ("h5ad/scaled_counts_in_raw.h5ad", 331_925),
    ]:
        done = countwise("info", shared_file(f"formats/{name}"), "--json")
        assert json.loads(done.stdout)["total_counts"] == total
    refused = countwise("info", shared_file("formats/h5ad/old_no_counts.h5ad"), status=2)
    assert "look scaled" in refused.stderr


def test_methods_lists_the_registry():
    listed = json.loads(countwise("methods", "--json").stdout)
    assert [row["name"] for row in listed] == list(cw.METHODS)
    assert set(cw.METHODS) <= set(countwise("methods").stdout.split())


@pytest.mark.parametrize("method", ["acosh", "pearson_clip", "pearson_clip_zscore"])
@pytest.mark.parametrize("genes", [None, ["GENE7", "GENE2"]])
def test_transform_writes_what_the_library_computes(data, tmp_path, method, genes):
    chosen = ["--genes", ",".join(genes)] if genes else []
    arguments = "--method", method, "--overdispersion", "0.05", *chosen
    countwise("transform", data, "-o", tmp_path / "out.h5ad", *arguments)
    saved, adata = ad.read_h5ad(tmp_path / "out.h5ad"), cw.read(data)
    expected = transformed(adata, method, overdispersion=0.05, mask_var=genes)
    assert_array_equal(dense(saved.layers[method]), expected)
    assert_array_equal(dense(saved.X), dense(adata.X))
    assert np.count_nonzero(expected.any(axis=0)) >= (2 if genes else 790)


def test_transform_saves_and_applies_a_fit(data, tmp_path):
    first, second, fit = tmp_path / "1.h5ad", tmp_path / "2.h5ad", tmp_path / "fit.npz"
    options = "--method", "pearson", "--set", "batch=lane"
    countwise("transform", data, "-o", first, *options, "--save-fit", fit)
    countwise("transform", data, "-o", second, "--fit", fit)
    assert_allclose(*(ad.read_h5ad(path).layers["pearson"] for path in (first, second)))
    assert cw.load_fit(fit).batches == ["a/1", "b"]


def test_demo(tmp_path):
    assert "Found     6 clusters" in countwise("demo", "-o", tmp_path).stdout


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "countwise", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "matplotlib", "anndata"}


def test_rounding_leaves_what_is_shown_as_the_library_has_it(data, tmp_path):
    adata = ad.read_h5ad(data)
    adata.X = adata.X.astype(np.float32)
    adata.X.data[::3] -= 0.75
    adata.write_h5ad(tmp_path / "in.h5ad")
    countwise("run", tmp_path / "in.h5ad", "-o", tmp_path, "--round", *BRIEF)
    saved = ad.read_h5ad(tmp_path / "result.h5ad")
    assert_allclose(dense(saved.layers["logp1"]), transformed(saved, "logp1"), 1e-5)
    assert (tmp_path / "report.html").read_text("utf-8") == render_report(saved)


def test_every_command_finds_counts_in_a_layer(data, tmp_path):
    adata = ad.read_h5ad(data)
    expected = transformed(adata, "acosh")
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    adata.write_h5ad(logged := tmp_path / "in.h5ad")
    countwise("transform", logged, "-o", tmp_path / "out.h5ad", "--method", "acosh")
    assert_array_equal(dense(ad.read_h5ad(tmp_path / "out.h5ad").layers["acosh"]), expected)
    for name, reference in (("a.h5ad", data), ("b.h5ad", logged)):
        countwise("simulate", "null", "--reference", reference, "-o", tmp_path / name)
    assert_array_equal(*(dense(ad.read_h5ad(tmp_path / name).X) for name in ("a.h5ad", "b.h5ad")))


def test_a_plugins_method_is_listed_and_written_as_a_layer(data, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(
        'import countwise\ncountwise.register("root", lambda c: c.sqrt())'
    )
    try:
        assert "root" in countwise("methods", "--plugin", plugin).stdout.split()
        del cw.METHODS["root"]
        countwise(
            "transform", data, "-o", tmp_path / "o.h5ad", "--plugin", plugin, "--method", "root"
        )
    finally:
        cw.METHODS.pop("root", None)
    saved = ad.read_h5ad(tmp_path / "o.h5ad")
    assert_allclose(dense(saved.layers["root"]) ** 2, dense(saved.X), 1e-6)
