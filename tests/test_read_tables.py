"""Tables as people and spreadsheets save them."""

import re

import numpy as np
import pytest

from countwise.errors import InputError
from countwise.io import text as text_module
from countwise.io.read import read

from count_files import notes_of, write_table
from helpers import dense

CLEAN = "gene,A1,A2,A3\nACTB,16777217,0,3\nNA,0,2,0\nGAPDH,5,100000,0\n1-Mar,0,0,1\n"
COUNTS = [[2**24 + 1, 0, 5, 0], [0, 2, 100_000, 0], [3, 0, 0, 1]]
GENES = ["ACTB", "NA", "GAPDH", "1-Mar"]


def read_text(folder, text):
    (folder / "a.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read(folder / "a.csv")


def with_column(heading, values, at):
    rows = [line.split(",") for line in CLEAN.splitlines()]
    fields = zip(rows, [heading, *values], strict=True)
    return "".join(",".join([*row[:at], str(new), *row[at:]]) + "\n" for row, new in fields)


UNTIDY = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "empty last columns": CLEAN.replace("\n", ",,\n"),
    "empty first column": with_column("", [""] * 4, 0),
    "empty middle column": with_column("", [""] * 4, 2),
    "title": "Counts of plate 1,,,\nSaved 2024\n\n" + CLEAN,
    "wide title": "Counts, plate 1, day 2\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "short header": CLEAN.removeprefix("gene,"),
    "empty corner": CLEAN.removeprefix("gene"),
    "exponents": CLEAN.replace("100000", "1e+05"),
    "row numbers": with_column("", range(4), 0),
    "IDs first": with_column("id", [f"ENSG{i:011}" for i in range(4)], 0),
    "IDs last": with_column("id", [f"ENSG{i:011}" for i in range(4)], 4),
    "numeric IDs": with_column("entrez", [60, 7, 2597, 55016], 1),
    "lengths": with_column("Length", [900] * 4, 1),
    "totals": CLEAN + "Total,9,9,9\n__no_feature,1,1,1\n",
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_tables_read_like_the_clean_one(tmp_path, kind):
    adata = read_text(tmp_path, UNTIDY[kind])
    np.testing.assert_array_equal(dense(adata.X), COUNTS)
    assert (list(adata.obs_names), list(adata.var_names)) == (["A1", "A2", "A3"], GENES)
    if kind.startswith("IDs"):
        assert adata.var["gene_ids"].str.startswith("ENSG").all()
    adata.write_h5ad(tmp_path / "a.h5ad")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8.*Excel"),
        (CLEAN.replace("NA,0,2", "NA,0,"), "Line 3 .* nothing under 'A2'"),
        (CLEAN.replace("16777217", "NA"), "Line 2 .* 'NA' under 'A1'"),
        (CLEAN.replace("100000", '"100,000"'), "Line 4 .* '100,000' under 'A2'"),
        (CLEAN.replace(",", ";").replace("\nNA;0", "\nNA;0,5"), "Line 3 .* '0,5'"),
        (CLEAN.replace("100000", "100,000"), "Line 4 .* 5 fields"),
        (CLEAN.replace("16777217", "1").replace("100000", "100.000"), "Line 4 .* mark thousands"),
        (",A1,A2\n,1,2\n,3,4\n", "have no names"),
        (CLEAN[:-3], "Line 5 .* 3 fields"),
        (CLEAN + "Source: lab\n", "Line 6 .* 1 field"),
        (CLEAN.replace("\nNA", '\n"NA'), "Line 3 "),
        (CLEAN.replace("\nACTB", "\ntype,T,B,T\nACTB"), "Line 2 .* one header line"),
        (CLEAN.partition("\n")[2], "Line 1 .* Add a header"),
        (CLEAN.replace(",A3", ""), "Line 1 .* Give every column a name"),
        ("A1,A2\n1,2\n3,4\n", "counts or names"),
        ("gene,cell,n\na,x,1\na,y,2\nb,x,1\nb,y,1\n", "each pair of gene and cell"),
        ("<html>\nNot found\n</html>\n", "no table of counts"),
        ("", "no table of counts"),
    ],
)
def test_bad_tables_are_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("n_cells", [2, 5])
@pytest.mark.parametrize(
    ("cell", "genes"),
    [
        ("s1_ACGTACGTACGTAC-{}", ["x", "y", "z"]),
        ("w{}", [f"ENSMUSG{i:011}.1" for i in range(3)]),
        ("w{}", ["Actb", "mt-Co1", "z"]),
    ],
)
def test_names_decide_the_orientation(tmp_path, n_cells, cell, genes):
    counts = np.arange(3 * n_cells).reshape(n_cells, 3)
    cells = [cell.format(i) for i in range(n_cells)]
    for stored, said in [((counts, cells, genes), "genes"), ((counts.T, genes, cells), "cells")]:
        adata = read(write_table(tmp_path / "a.csv", *stored))
        np.testing.assert_array_equal(dense(adata.X), counts)
        assert f"has {said} in rows" in notes_of(adata)


@pytest.mark.parametrize("shape", [(2, 9), (9, 2)])
def test_shape_does_not_decide_the_orientation(tmp_path, shape):
    names = ([f"{letter}{i}" for i in range(n)] for letter, n in zip("pq", shape, strict=True))
    adata = read(write_table(tmp_path / "a.csv", np.ones(shape, int), *names))
    assert adata.shape == shape
    assert "use `transpose`" in notes_of(adata)


def test_batches_of_different_types_join_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "_BATCH_CHARACTERS", 1)
    adata = read_text(tmp_path, CLEAN + "x,0.1,0,0\n")
    np.testing.assert_array_equal(dense(adata.X), np.c_[COUNTS, [0.1, 0, 0]])
