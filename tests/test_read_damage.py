"""Files that claim too much, and files with random damage."""

import gzip
import os
import tracemalloc

import h5py
import numpy as np
import pytest
from anndata import AnnData

from countwise.core import memory
from countwise.errors import InputError
from countwise.io import limits, text
from countwise.io.read import open_counts, read

from count_files import (
    BANNER,
    write_alevin,
    write_h5,
    write_h5ad,
    write_kallisto,
    write_loom,
    write_mtx,
    write_table,
)

WRITERS = {
    "a.csv": write_table,
    "tenx": write_mtx,
    "kallisto": write_kallisto,
    "alevin": write_alevin,
    "a.h5": write_h5,
    "a.loom": write_loom,
    "a.h5ad": write_h5ad,
}


def assert_refused_in_little_memory(path, message):
    tracemalloc.start()
    try:
        for call in (read, lambda path: open_counts(path, None)):
            with pytest.raises(InputError, match=message):
                call(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("4 3000000000 1\n", "limits are"),
        ("2000000 2000000 1\n", "limits are"),
        ("4 3 99999999999999\n", "limits are"),
        ("4 3 9000000000\n", "but claims"),
        ("4 1000000000 1\n", "needs a name for each"),
        ("4 3 1\n" + "1" * 5_000_000, "far beyond"),
    ],
    ids=["cells", "genes", "values", "file size", "names", "endless line"],
)
def test_matrix_market_claims(tmp_path, rest, message):
    (write_mtx(tmp_path) / "matrix.mtx").write_text(BANNER + rest)
    assert_refused_in_little_memory(tmp_path, message)


@pytest.mark.parametrize(
    ("name", "array", "shape", "message"),
    [
        ("a.h5", "matrix/data", (10**10,), "but claims"),
        ("a.h5", "matrix/barcodes", (10**9,), "but claims"),
        ("a.h5ad", "X/indptr", (10**10,), "but claims"),
        ("a.h5ad", "obs/n", (10**9,), "but claims"),
        ("a.loom", "matrix", (30_000, 10**8), "but claims"),
        ("a.loom", "matrix", (10**7, 10**7), "limits are"),
    ],
)
def test_hdf5_claims(tmp_path, name, array, shape, message):
    file = WRITERS[name](tmp_path / name)
    with h5py.File(file, "r+") as root:
        del root[array]
        root.create_dataset(array, shape, "i4", chunks=True)
    assert_refused_in_little_memory(file, message)


def test_the_limit_on_genes_applies_to_counts_and_not_to_graphs(tmp_path, monkeypatch):
    adata = read(write_h5ad(file := tmp_path / "a.h5ad"))
    monkeypatch.setattr(limits, "MAX_GENES", 2)
    assert_refused_in_little_memory(file, "limits are")
    adata = AnnData(adata.X[:, :2], obsp={"graph": adata.X[:, :3]})
    adata.write_h5ad(file)
    assert read(file).obsp["graph"].shape == (3, 3)


def test_an_endless_line_is_not_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 10_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"gene,a\n" + b"1," * 15_000_000, 1))
    assert_refused_in_little_memory(tmp_path / "a.csv.gz", "Line 2 .* longer than the limit")


@pytest.mark.parametrize("name", WRITERS)
def test_what_does_not_fit_in_memory_is_refused(tmp_path, monkeypatch, name):
    path = WRITERS[name](tmp_path / name)
    monkeypatch.setattr(memory, "available_bytes", lambda: 10)
    with pytest.raises(InputError, match=r"would take .* of memory"):
        read(path)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.loom"])
def test_truncated_files_are_named(tmp_path, name):
    file = WRITERS[name.removesuffix(".gz")](tmp_path / name)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{name} is incomplete or damaged"):
        read(file)


def test_a_heap_of_strings_on_which_hdf5_would_hang_is_refused(tmp_path):
    content = bytearray(write_h5ad(file := tmp_path / "a.h5ad").read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    file.write_bytes(content)
    with pytest.raises(InputError, match="sizes of its strings"):
        read(file)


def test_a_type_of_string_on_which_hdf5_would_crash_is_refused(tmp_path):
    content = write_h5ad(file := tmp_path / "a.h5ad").read_bytes()
    utf8_string = b"\x19\x01\x01\x00\x10\x00\x00\x00"
    if utf8_string not in content:
        pytest.skip("this HDF5 encodes its strings another way")
    file.write_bytes(content.replace(utf8_string, b"\x19\x09" + utf8_string[2:], 1))
    with pytest.raises(InputError, match="unknown type"):
        read(file)


def mutated(content, rng):
    content = bytearray(content)
    filled = np.flatnonzero(np.frombuffer(bytes(content), np.uint8))
    for at in sorted(rng.choice(filled, rng.integers(1, 4)), reverse=True):
        byte = rng.choice(list(b'0919-e.,\t\n" ')) if rng.random() < 0.6 else rng.integers(256)
        # Moving the bytes of an HDF5 file would only ever break its first check.
        removed, added = (1, 1) if content[1:4] == b"HDF" else rng.integers(0, 4, 2)
        content[at : at + removed] = bytes([byte]) * added
    return content[: rng.integers(len(content) + 1)] if rng.random() < 0.1 else content


@pytest.mark.parametrize("name", WRITERS)
def test_random_damage_gives_an_input_error_or_a_sound_matrix(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    files = [path] if path.is_file() else sorted(path.rglob("*.*"))
    rounds, refused = int(os.environ.get("COUNTWISE_FUZZ_ROUNDS", "40")), 0
    for seed in range(rounds):
        file = files[seed % len(files)]
        whole = file.read_bytes()
        file.write_bytes(mutated(whole, np.random.default_rng(seed)))
        try:
            adata = read(path)
        except InputError:
            refused += 1
        else:
            if adata.X is not None:
                adata.X.check_format(full_check=True)
                assert adata.X.shape == (len(adata.obs), len(adata.var))
        file.write_bytes(whole)
    assert refused
