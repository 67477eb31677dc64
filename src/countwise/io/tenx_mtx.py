"""A Matrix Market matrix with its barcodes and features, as Cell Ranger and STARsolo write them."""

import re
from pathlib import Path

import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.errors import InputError
from countwise.io.matrix_market import pattern_notes, read_header, read_matrix
from countwise.io.name_files import check_length, first_present, read_features, read_names
from countwise.io.notes import noted
from countwise.io.tenx import assemble

MATRIX_NAME = re.compile(r"(?P<stem>.*)\.mtx(\.gz)?")


def recognises(file: Path) -> bool:
    """Whether `file` is named as a Matrix Market file."""
    return MATRIX_NAME.fullmatch(file.name) is not None


def read(file: Path, genome: str | None) -> AnnData:
    """Read the matrix `file` with the barcodes and features that share its folder and prefix."""
    if genome not in (None, file.absolute().parent.name):
        raise InputError(
            f"{file} is not in a folder named after the genome {genome!r}, and Matrix Market files "
            "do not record genomes. Leave `genome` out, or pass Cell Ranger's HDF5 file."
        )
    barcode_file, feature_file = _beside(file, "barcodes"), _beside(file, "features", "genes")
    return read_named(file, barcode_file, feature_file, read_features(feature_file), False)


def read_named(
    file: Path, barcode_file: Path, feature_file: Path, features: pd.DataFrame, cells_in_rows: bool
) -> AnnData:
    """Read a matrix that lies as `cells_in_rows` says, unless its names fit only the other way."""
    header, barcodes = read_header(file), read_names(barcode_file)
    notes = pattern_notes(header)
    expected = (len(barcodes), len(features))[:: 1 if cells_in_rows else -1]
    if header.shape != expected and header.shape == expected[::-1]:
        cells_in_rows = not cells_in_rows
        notes.append(
            f"The matrix has a {'row' if cells_in_rows else 'column'} for each barcode, unlike "
            "others of its format, and was read that way."
        )
    axes = list(zip(header.shape, ("row", "column"), strict=True))
    cell_axis, feature_axis = axes if cells_in_rows else axes[::-1]
    check_length(feature_file, len(features), file, *feature_axis)
    check_length(barcode_file, len(barcodes), file, *cell_axis)
    if "gene_biotype" in features:
        notes.append(f"The third column of {feature_file.name} holds biotypes: all are genes.")
    matrix = read_matrix(file)
    # Rebinding frees the coordinates before the values are narrowed.
    matrix = sparse.csr_matrix(matrix if cells_in_rows else matrix.T)
    return noted(assemble(matrix, barcodes, features), *notes)


def _beside(matrix: Path, *kinds: str) -> Path:
    stem = MATRIX_NAME.sub(r"\g<stem>", matrix.name)
    before, word, after = stem.rpartition("matrix")
    if word:
        stems = [f"{before}{kind}{after}" for kind in kinds]
    else:
        stems = [f"{stem}{joint}{kind}" for joint in ("_", ".", "") for kind in kinds]
    # Samples may share their features, and STARsolo's spliced.mtx shares its barcodes too.
    shared = list(kinds) if not word or "features" in kinds else []
    names = [f"{name}.{ending}" for name in stems + shared for ending in ("tsv", "txt")]
    if (found := first_present(matrix.parent, names)) is not None:
        return found
    wanted = " or ".join(f"{name}.tsv" for name in stems[: len(kinds)])
    raise InputError(
        f"Found {matrix}, but no {wanted} (gzipped or not) beside it. "
        "Put the matrix, its barcodes and its features in one folder, with the same prefix."
    )
