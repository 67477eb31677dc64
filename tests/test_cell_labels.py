"""Tables of labels, as other programs write them."""

import pandas as pd
import pytest

import countwise as cw
from countwise.io.cell_labels import read_labels

CELLS = pd.Index(["AAC-1", "=GT-1", "TTG-1"], dtype=object)
TABLES = {
    "Loupe": "Barcode,Cluster\nTTG-1,B\nAAC-1,10\n=GT-1,9\n",
    "pandas": ",type\nAAC-1,10\n=GT-1,9\nTTG-1,B\n",
    "pandas, with row numbers": ",cell_id,type\n0,AAC-1,10\n1,=GT-1,9\n2,TTG-1,B\n",
    "write.csv": '"","x"\n"AAC-1","10"\n"=GT-1","9"\n"TTG-1","B"\n',
    "write.table": "type\nAAC-1\t10\n=GT-1\t9\nTTG-1\tB\n",
    "write.table, after a cell that was set aside": "x\nCCC-1\tB\nAAC-1\t10\n=GT-1\t9\nTTG-1\tB\n",
    "no header": "AAC-1,10\n=GT-1,9\nTTG-1,B\n",
    "labels first": "type;barcode\n10;AAC-1\n9;=GT-1\nB;TTG-1\n",
    "a title and a total": "Types,\nindex,type\nAAC-1,10\n=GT-1,9\nTTG-1,B\nTotal,3\n",
    "our own": "cell,cluster\nAAC-1,10\nCCC-1,\n'=GT-1,9\nTTG-1,B\n",
    "a row twice": "cell,type\nAAC-1,10\n=GT-1,9\nTTG-1,B\nAAC-1,10\n",
}


@pytest.fixture
def labels_in(tmp_path):
    def read(text, column=None):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
        return read_labels(tmp_path / "labels.csv", CELLS, column)

    return read


@pytest.mark.parametrize("columns", [["barcode", "type"], ["type", "barcode"]])
def test_the_first_worksheet_that_names_the_cells_is_read(tmp_path, columns):
    cells = ["c1", "c2", "c3"]
    sheets = {
        "empty": pd.DataFrame(),
        "legend": pd.DataFrame({"column": ["barcode", "type"], "meaning": ["a cell", "its type"]}),
        "types": pd.DataFrame({"barcode": cells, "type": ["T", "B", "T"]})[columns],
        "quality": pd.DataFrame({"barcode": cells, "passed": ["yes", "no", "yes"]}),
    }
    with pd.ExcelWriter(file := tmp_path / "labels.xlsx") as book:
        for name, sheet in sheets.items():
            sheet.to_excel(book, sheet_name=name, index=False)
    assert list(read_labels(file, pd.Index(cells))) == ["T", "B", "T"]


@pytest.mark.parametrize("form", TABLES)
def test_each_cell_gets_its_label(labels_in, form):
    labels = labels_in(TABLES[form])
    assert list(labels) == ["10", "9", "B"]
    assert list(labels.categories) == ["9", "10", "B"]


@pytest.mark.parametrize("header", [",lane,type", "lane,type"])
def test_one_of_several_columns(labels_in, header):
    text = f"{header}\nCCC-1,1,z\nAAC-1,1,a\n=GT-1,1,b\nTTG-1,2,c\n"
    assert list(labels_in(text, "type")) == ["a", "b", "c"]


def test_cells_without_a_label_are_counted(labels_in):
    with pytest.warns(cw.CountwiseWarning, match="no label for 2 cells"):
        assert list(labels_in("cell,type\nAAC-1,\nTTG-1,B\n").isna()) == [True, True, False]


@pytest.mark.parametrize(
    ("label", "message"),
    [("NA", "counts as a label"), ("#N/A", "counts as a label"), ("b\xa0cell", "look alike")],
)
def test_a_doubtful_label_is_kept_with_a_warning(labels_in, label, message):
    with pytest.warns(cw.CountwiseWarning, match=message):
        assert labels_in(f"cell,type\nAAC-1,{label}\n=GT-1,B cell\nTTG-1,T\n")[0] == label


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cell\nAAC-1\n", "needs a column of labels"),
        ("cell,type\nAAC-1,\n", "'type' of .* is empty"),
        ("barcode,type\nAAC,B\n", "named like 'AAC-1', '=GT-1', and its own like 'AAC'"),
        (",type\nAAC,B\n", "nor a first column with names like 'AAC-1'"),
        ("cell,type\nAAC-1,B\nAAC-1,T\n", "more than one label to 'AAC-1'"),
        ("cell,lane,type\nAAC-1,1,B\n", "'lane', 'type'.*--column"),
        ("cell,type\nTTG-1,B\nAAC-1,T, naive\n", "Line 3 .* more fields"),
        ("cell,type\nAAC-1,T, naive\nTTG-1,B\n", "Line 2 .* more fields"),
    ],
)
def test_an_unclear_table_is_refused(labels_in, text, message):
    with pytest.raises(cw.InputError, match=message):
        labels_in(text)
