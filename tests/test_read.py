"""Reading each format exactly, and refusing what cannot be read."""

import gzip
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from countwise.errors import InputError
from countwise.io.read import read

from count_files import BANNER, BARCODES, COUNTS, SYMBOLS, TYPES, write_h5, write_h5ad, write_mtx
from helpers import shared_file


def assert_is_example(adata):
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS)
    assert adata.X.dtype == np.int32
    assert list(adata.obs_names) == BARCODES
    assert list(adata.var_names) == ["nan", "1-Mar", "nan-1", "CD3"]
    assert list(adata.var["symbol"]) == SYMBOLS
    assert list(adata.var["gene_ids"]) == ["G0", "G1", "G2", "G3"]
    assert list(adata.var["feature_types"]) == TYPES


NAMES = st.sampled_from(["NA", "nan", "None", "001", "1e5", "1-Mar", "#a", "a", "a-1", "é/β"])


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    counts=arrays(
        np.int64,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.integers(-1, 3) | st.integers(0, 2**53),
    ),
    data=st.data(),
)
def test_10x_round_trip(counts, data):
    n_cells, n_genes = counts.shape
    barcodes = data.draw(st.lists(NAMES, min_size=n_cells, max_size=n_cells, unique=True))
    symbols = data.draw(st.lists(NAMES, min_size=n_genes, max_size=n_genes))
    with tempfile.TemporaryDirectory() as folder:
        for path in (
            write_mtx(Path(folder, "a"), counts, barcodes, symbols, gz=data.draw(st.booleans())),
            write_h5(Path(folder, "a.h5"), counts, barcodes, symbols),
        ):
            adata = read(path)
            assert adata.X.format == "csr"
            assert adata.X.has_sorted_indices
            assert adata.X.dtype == (np.int32 if counts.max() < 2**31 else np.int64)
            np.testing.assert_array_equal(adata.X.toarray(), counts)
            assert list(adata.obs_names) == barcodes
            assert list(adata.var["symbol"]) == symbols
            assert adata.var_names.is_unique


def test_10x_result_names_its_source_and_can_be_saved(tmp_path):
    adata = read(write_h5(tmp_path / "a.h5"))
    assert adata.uns["countwise_input"] == {
        "path": str(tmp_path / "a.h5"),
        "format": "10x HDF5",
        "notes": ["1 repeated gene name got a number; none was merged."],
    }
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert_is_example(read(tmp_path / "a.h5ad"))


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.array])
def test_h5ad_keeps_everything(tmp_path, layout):
    adata = read(write_h5ad(tmp_path / "a.h5ad", layout))
    for matrix, factor in [(adata.X, 1), (adata.raw.X, 1), (adata.layers["counts"], 2)]:
        np.testing.assert_array_equal(sparse.csr_matrix(matrix).toarray(), factor * COUNTS)
    assert list(adata.obs["n"]) == [1, 2, 3]
    assert adata.uns["countwise_input"] == {"path": str(tmp_path / "a.h5ad"), "format": "h5ad"}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r\n")[:-1],
        lambda text: text.replace(b"\n", b" \n")[:-1],
        lambda text: text.replace(b"\n", b"\t\n") + b"\t\n",
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text + b"\n\n",
        lambda text: text.replace(b"Gene Expression", "GENE\xa0expression".encode(), 1),
        gzip.compress,
    ],
    ids=[
        "CRLF",
        "ends in CR",
        "ends in space",
        "empty fields",
        "BOM",
        "empty lines",
        "spelling of a type",
        "hidden gzip",
    ],
)
@pytest.mark.parametrize("name", ["matrix.mtx", "barcodes.tsv", "features.tsv"])
def test_untidy_text_reads_like_clean_text(tmp_path, name, change):
    file = write_mtx(tmp_path) / name
    file.write_bytes(change(file.read_bytes()))
    assert_is_example(read(tmp_path))


@pytest.mark.parametrize("start", [0, 1])
def test_row_numbers_are_not_taken_for_names(tmp_path, start):
    for file in write_mtx(tmp_path).glob("*.tsv"):
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(f'"{i}"\t{line}' for i, line in enumerate(lines, start)))
    assert_is_example(read(tmp_path))


def test_numbers_may_be_gene_ids(tmp_path):
    file = write_mtx(tmp_path) / "features.tsv"
    file.write_text("".join(f"{i}\t{name}\tGene Expression\n" for i, name in enumerate("abcd")))
    assert list(read(tmp_path).var["gene_ids"]) == ["0", "1", "2", "3"]


def test_values_are_not_cut_to_the_banners_type(tmp_path):
    (write_mtx(tmp_path) / "matrix.mtx").write_text(
        BANNER + "4 3 4\n1 1 1e+05\n2 1 1.5\n3 1 NaN\n4 1 -2\n"
    )
    np.testing.assert_array_equal(read(tmp_path).X.data, [1e5, 1.5, np.nan, -2])


@pytest.mark.parametrize("text", ["A\nB\nC\nD\n", "A\t\t\nB\nG2\tC\nG3\tD\n"])
def test_ids_stand_in_for_missing_symbols(tmp_path, text):
    (write_mtx(tmp_path) / "features.tsv").rename(tmp_path / "genes.tsv").write_text(text)
    adata = read(tmp_path)
    assert list(adata.var_names) == ["A", "B", "C", "D"]
    assert "feature_types" not in adata.var


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("barcodes.tsv", b"a\nb\n", "2 names, but matrix.mtx has 3 columns"),
        ("features.tsv", b"id\na\nb\nc\nd\n", "5 names, .* 4 rows .* header line"),
        ("features.tsv", b"1,a\n2,b\n3,c\n4,d\n", "not separated by tabs"),
        ("features.tsv", "a\nb\nc\nd\n".encode("utf-16"), "not UTF-8"),
        ("features.tsv", b"Title\nG0\ta\n", "do not form a table"),
        ("features.tsv", b"Gene Expression\ta\tG0\n", "outside its third column"),
        ("features.tsv", b"G0\ta\tGene Expression\nG1\tb\n", "a type, but not 'G1'"),
        ("features.tsv", b"", "features.tsv is incomplete"),
        ("matrix.mtx", b"", "damaged"),
        ("matrix.mtx", b"<html>\nNot found\n</html>\n", "damaged"),
        ("matrix.mtx", BANNER.encode() + b"4 3 2\n1 1 1\n", "Truncated"),
        ("matrix.mtx", BANNER.encode() + b"4 3 1\n5 1 1\n", "out of bounds"),
        ("matrix.mtx", BANNER.encode() + b"4 3 1\n1 1 1\0\0", "among its numbers"),
        ("matrix.mtx", BANNER.encode() + b"4 3 1\n1 1 1,5\n", "',' stands among its numbers"),
    ],
)
def test_bad_text_is_explained(tmp_path, name, content, message):
    (write_mtx(tmp_path) / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_truncated_files_are_named(tmp_path, share):
    folder = write_mtx(tmp_path / "a", gz=True)
    for file in (write_h5(tmp_path / "a.h5"), write_h5ad(tmp_path / "a.h5ad"), *folder.iterdir()):
        whole = file.read_bytes()
        file.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=f"{file.name} is incomplete or damaged"):
            read(folder if file.suffix == ".gz" else file)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [("indices", 4, "from 0 to 3"), ("indices", -1, "from 0 to 3"), ("indptr", 99, "do not rise")],
)
@pytest.mark.parametrize("group", ["matrix", "X", "raw/X", "layers/counts"])
def test_positions_out_of_range_are_refused(tmp_path, group, array, value, message):
    file = write_h5(tmp_path / "a.h5") if group == "matrix" else write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(file, "r+") as root:
        root[group][array][1] = value
    with pytest.raises(InputError, match=message):
        read(file)


def test_hdf5_names_must_match_the_matrix(tmp_path):
    with pytest.raises(InputError, match="3 cells and 4 features, but there are names for 2 and 4"):
        read(write_h5(tmp_path / "a.h5", barcodes=["a", "b"]))


def test_missing_and_unknown_inputs(tmp_path):
    with pytest.raises(InputError, match="no file or folder"):
        read(tmp_path / "absent.h5ad")
    (tmp_path / "a.rds").write_bytes(b"RDX3")
    h5py.File(tmp_path / "molecule_info.h5", "w").close()
    for name in ("a.rds", "molecule_info.h5"):
        with pytest.raises(InputError, match="none of the formats"):
            read(tmp_path / name)
    with pytest.raises(InputError, match="no count matrix"):
        read(tmp_path)
    (write_mtx(tmp_path) / "features.tsv").unlink()
    with pytest.raises(InputError, match=r"no features\.tsv or genes\.tsv"):
        read(tmp_path)


def test_prefixed_samples_are_listed_and_read_one_at_a_time(tmp_path):
    assert_is_example(read(write_mtx(tmp_path, prefix="GSM1_", gz=True)))
    write_mtx(tmp_path, COUNTS[:1], ["a"], prefix="GSM2_", gz=True)
    with pytest.raises(InputError, match=r"(?s)2 data sets.*GSM1_matrix.*GSM2_matrix"):
        read(tmp_path)
    assert read(tmp_path / "GSM2_matrix.mtx.gz").n_obs == 1


def test_cell_ranger_output_folder_gives_the_filtered_matrix(tmp_path):
    def source():
        return Path(read(tmp_path).uns["countwise_input"]["path"]).relative_to(tmp_path / "outs")

    write_mtx(tmp_path / "outs/raw_feature_bc_matrix")
    assert source() == Path("raw_feature_bc_matrix/matrix.mtx")
    write_h5(tmp_path / "outs/raw_feature_bc_matrix.h5")
    write_mtx(tmp_path / "outs/filtered_feature_bc_matrix")
    assert source() == Path("filtered_feature_bc_matrix/matrix.mtx")
    write_h5(tmp_path / "outs/filtered_feature_bc_matrix.h5")
    assert source() == Path("filtered_feature_bc_matrix.h5")


def test_raw_matrix_of_another_sample_is_a_candidate(tmp_path):
    write_mtx(tmp_path / "a/filtered")
    write_mtx(tmp_path / "b/raw")
    with pytest.raises(InputError, match="2 data sets"):
        read(tmp_path)


def test_choosing_a_genome(tmp_path):
    file = write_h5(tmp_path / "a.h5", genomes=["hg", "mm", "mm", ""])
    for genome in (None, "rat"):
        with pytest.raises(InputError, match="one of: hg, mm"):
            read(file, genome=genome)
    np.testing.assert_array_equal(read(file, genome="mm").X.toarray(), COUNTS[:, 1:])

    write_mtx(tmp_path / "v2/hg", COUNTS[:1], ["a"])
    write_mtx(tmp_path / "v2/mm")
    assert_is_example(read(tmp_path / "v2", genome="mm"))
    for path in (tmp_path / "v2/hg", write_h5ad(tmp_path / "a.h5ad")):
        with pytest.raises(InputError, match="genome"):
            read(path, genome="mm")


@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        ("cellranger_v2", (12, 343), 12),
        ("cellranger_v2_outs", (62, 226), 18_209),
        ("cellranger_v2_outs/raw_gene_bc_matrices", (1_289, 226), 112_078),
        ("cellranger_v3", (1_107, 507), 41_549),
        ("cellranger_v3_antibody", (200, 1_017), 1_242_468),
        ("plain_text_named_gz", (269, 1_000), 16_157),
        ("geo_prefixed/GSM0000002_MD4_matrix.mtx.gz", (231, 1_000), 20_617),
        ("geo_prefixed/GSM0000001_BL6_matrix.mtx.gz", (269, 1_000), 16_157),
        ("kallisto", (278, 17), 90),
        ("alevin_fry_usa", (3, 2), 15),
        ("tables/GSM2629435_AB2430.txt.gz", (384, 34_016), 549_537),
        ("tables/cellmix5.count.csv.gz", (21, 29_858), 12_763_529),
        ("tables/GSE100866_CBMC_8K_13AB_10X-RNA_umi.csv.gz", (50, 10), 214_585),
        ("loom/L1_DRG_20_example.loom", (20, 20), 1_039),
        ("loom/kb_python.loom", (29, 17), 2),
        ("starsolo", (20, 20), 83),
        ("h5/v2.h5", (12, 343), 12),
        ("h5/v3.h5", (1_107, 507), 41_549),
        ("h5/v3_probe_barcode.h5", (4_987, 1_000), 3_372),
        ("h5/v3_antibody.h5", (200, 1_017), 1_242_468),
        ("h5ad/old_counts.h5ad", (47, 10), 633),
        ("h5ad/v07_float_counts.h5ad", (200, 3_000), 170_426),
    ],
)
def test_published_files(name, shape, total):
    adata = read(shared_file(f"formats/{name}"))
    assert (adata.shape, adata.X.sum()) == (shape, total)


def test_published_file_with_two_genomes():
    file = shared_file("formats/h5/v2_multiple_genomes.h5")
    with pytest.raises(InputError, match="another_genome, hg19_chr21"):
        read(file)
    assert read(file, genome="another_genome").X.sum() == 13


def test_oldest_h5ad_layout_reads_without_warnings():
    adata = read(shared_file("formats/h5ad/old_no_counts.h5ad"))
    assert adata.shape == adata.raw.shape == (700, 765)


def test_published_h5ad_files_keep_their_counts_where_they_were():
    layer = read(shared_file("formats/h5ad/lognorm_counts_in_layer.h5ad")).layers["counts"]
    raw = read(shared_file("formats/h5ad/scaled_counts_in_raw.h5ad")).raw.X
    assert (layer.shape, layer.sum()) == (raw.shape, raw.sum()) == ((150, 3_176), 331_925)
