"""kallisto, alevin-fry, loom and CellBender; folders of samples; transposing."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from countwise.errors import CountwiseWarning, InputError
from countwise.io import loom
from countwise.io.read import data_sets_in, open_counts, read

from count_files import (
    BARCODES,
    COUNTS,
    notes_of,
    write_alevin,
    write_h5,
    write_h5ad,
    write_kallisto,
    write_loom,
    write_market,
    write_mtx,
    write_names,
    write_table,
)
from helpers import annotated, dense, shared_file

NAMES = st.sampled_from(["NA", "nan", "None", "001", "1e5", "1-Mar", "#a", "a", "a-1", "é/β"])


@pytest.mark.parametrize(
    ("write", "name"),
    [(write_kallisto, "a"), (write_alevin, "a"), (write_loom, "a.loom"), (write_table, "a.csv.gz")],
)
@settings(max_examples=25)
@given(
    counts=arrays(
        np.int64,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.integers(-1, 3) | st.integers(0, 2**53),
    ),
    halves=st.booleans(),
    data=st.data(),
)
def test_round_trip(write, name, counts, halves, data):
    counts = counts / 2 if halves else counts
    barcodes, symbols = (data.draw(st.lists(NAMES, min_size=n, max_size=n)) for n in counts.shape)
    with tempfile.TemporaryDirectory() as folder:
        adata = read(write(Path(folder, name), counts, barcodes, symbols))
    assert adata.X.format == "csr"
    assert adata.X.dtype.kind == ("f" if (counts % 1).any() else "i")
    np.testing.assert_array_equal(adata.X.toarray(), counts)
    assert (list(adata.obs_names), list(adata.var["symbol"])) == (barcodes, symbols)
    assert adata.var_names.is_unique


@pytest.mark.parametrize("names", [["a", "b"], ["a", "b", "a-U", "b-U", "a-A", "b-A"]])
def test_usa_mode_adds_up_the_three_states(tmp_path, names):
    counts = np.arange(18).reshape(3, 6)
    adata = read(write_alevin(tmp_path, counts, BARCODES, names))
    assert list(adata.var_names) == ["a", "b"]
    np.testing.assert_array_equal(dense(adata.X), counts.reshape(3, 3, 2).sum(axis=1))
    np.testing.assert_array_equal(dense(adata.layers["unspliced"]), counts[:, 2:4])
    assert "spliced, unspliced and ambiguous counts were added up" in notes_of(adata)


def test_names_that_fit_only_the_turned_matrix_turn_it(tmp_path):
    write_market(write_mtx(tmp_path) / "matrix.mtx", COUNTS)
    adata = read(tmp_path)
    np.testing.assert_array_equal(dense(adata.X), COUNTS)
    assert "a row for each barcode" in notes_of(adata)


def test_biotypes_are_not_feature_types(tmp_path):
    kinds = ["protein_coding", "lncRNA", "TEC", "protein_coding"]
    lines = [f"G{i}\tS{i}\t{kind}" for i, kind in enumerate(kinds)]
    write_names(write_mtx(tmp_path) / "features.tsv", lines)
    var = read(tmp_path).var
    assert "feature_types" not in var
    assert list(var["gene_biotype"]) == kinds


@pytest.mark.parametrize(
    "names",
    [
        ("GSM1_matrix_a.mtx", "GSM1_barcodes_a.tsv", "GSM1_genes_a.tsv"),
        ("GSM1.mtx", "GSM1_barcodes.txt", "GSM1_features.txt"),
        ("GSM1_matrix.mtx", "GSM1_barcodes.tsv", "features.tsv"),
        ("spliced.mtx", "barcodes.tsv", "features.tsv"),
    ],
)
def test_name_files_are_found(tmp_path, names):
    write_mtx(tmp_path)
    for old, new in zip(("matrix.mtx", "barcodes.tsv", "features.tsv"), names, strict=True):
        (tmp_path / old).rename(tmp_path / new)
    np.testing.assert_array_equal(dense(read(tmp_path).X), COUNTS)


@pytest.mark.parametrize("chunks", [None, (1, 3), (4, 1), (2, 2)])
def test_loom_in_blocks_with_layers_and_attributes(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(loom, "_BLOCK_VALUES", 1)
    file = write_loom(tmp_path / "a.loom", chunks=chunks)
    with h5py.File(file, "r+") as root:
        root["layers/spliced"] = (COUNTS.T % 7).astype(">u2")
        root["col_attrs/kind"] = ["x", "y", "x"]
        root["col_attrs/tsne"] = np.zeros((3, 2))
        root["row_attrs/Accession"] = list("abcd")
    adata = read(file)
    np.testing.assert_array_equal(dense(adata.X), COUNTS)
    np.testing.assert_array_equal(dense(adata.layers["spliced"]), COUNTS % 7)
    assert list(adata.obs["kind"]) == ["x", "y", "x"]
    assert list(adata.var["gene_ids"]) == list("abcd")
    assert "left out: 'tsne'" in notes_of(adata)
    adata.write_h5ad(tmp_path / "a.h5ad")


def test_cellbender_output(tmp_path):
    for name in ("out.h5", "out_filtered.h5"):
        with h5py.File(write_h5(tmp_path / name), "r+") as root:
            root["droplet_latents/cell_probability"] = [1.0, 0.5, 1.0]
    adata = read(tmp_path)
    assert adata.uns["countwise_input"]["path"].endswith("out_filtered.h5")
    np.testing.assert_array_equal(dense(adata.X), COUNTS)
    assert "CellBender" in notes_of(adata)


def test_data_sets_in_a_folder(tmp_path):
    assert data_sets_in(tmp_path) == []
    tables = [write_table(tmp_path / name) for name in ("a_counts.csv", "b.txt.gz")]
    write_table(tmp_path / "metadata.csv")
    assert data_sets_in(tmp_path) == tables
    write_mtx(tmp_path / "s1/raw")
    matrices = [
        write_mtx(tmp_path / "s1/filtered") / "matrix.mtx",
        write_loom(tmp_path / "s2.loom"),
    ]
    with pytest.warns(CountwiseWarning, match="'a_counts.csv' were not read"):
        assert data_sets_in(tmp_path) == matrices
    with pytest.raises(InputError, match="no folder"):
        data_sets_in(tables[0])


def test_a_cell_ranger_multi_folder_gives_its_samples_and_not_their_pool(tmp_path):
    outs = tmp_path / "study/run/outs"
    write_mtx(outs / "multi/count/raw_feature_bc_matrix")
    samples = [
        write_mtx(outs / f"per_sample_outs/{name}/count/sample_filtered_feature_bc_matrix")
        for name in "AB"
    ]
    for folder in (tmp_path, outs):
        assert [file.parent for file in data_sets_in(folder)] == samples


def test_an_earlier_result_counts_only_alone(tmp_path):
    (results := tmp_path / "results").mkdir()
    annotated(COUNTS).write_h5ad(results / "result.h5ad")
    (results / "run.json").write_text("{}")
    write_table(results / "cells.csv")
    assert data_sets_in(tmp_path) == [results / "result.h5ad"]
    counts = write_table(tmp_path / "a.csv")
    assert data_sets_in(tmp_path) == [counts]


def test_both_published_samples_are_found():
    found = data_sets_in(shared_file("formats/geo_prefixed"))
    assert [read(file).n_obs for file in found] == [269, 231]


@pytest.mark.parametrize(("write", "name"), [(write_h5ad, "a.h5ad"), (write_table, "a.csv")])
def test_transpose(tmp_path, write, name):
    file = write(tmp_path / name)
    opened, rows = open_counts(file, None, transpose=True)
    assert rows is None
    for adata in (read(file, transpose=True), opened):
        np.testing.assert_array_equal(dense(adata.X), COUNTS.T)
        assert list(adata.var_names) == BARCODES
        assert "swapped" in notes_of(adata)
        assert ("`raw`" in notes_of(adata)) == (write is write_h5ad)


def test_notes_of_an_earlier_reading_are_dropped(tmp_path):
    read(write_table(tmp_path / "a.csv")).write_h5ad(file := tmp_path / "a.h5ad")
    assert notes_of(read(file)) == notes_of(open_counts(file, None)[0]) == ""
