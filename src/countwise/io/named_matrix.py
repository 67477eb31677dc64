"""A Matrix Market file joined with the lists of names that lie beside it."""

import re
from pathlib import Path

import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.io.assembly import assemble
from countwise.io.matrix_market import pattern_notes, read_header, read_matrix
from countwise.io.name_files import check_length, read_names
from countwise.io.notes import noted

MATRIX_NAME = re.compile(r"(?P<stem>.*)\.mtx(\.gz)?")


def read_named(
    file: Path,
    barcode_file: Path,
    feature_file: Path,
    features: pd.DataFrame,
    *,
    cells_in_rows: bool,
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
