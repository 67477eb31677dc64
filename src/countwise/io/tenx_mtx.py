"""Cell Ranger's three text files: a Matrix Market matrix, its barcodes and its features."""

import codecs
import gzip
import io
import re
from pathlib import Path

import pandas as pd
import scipy.io
from anndata import AnnData
from scipy import sparse
from threadpoolctl import threadpool_limits

from countwise.core.parallel import thread_count
from countwise.errors import InputError, plural
from countwise.io.damage import reading
from countwise.io.tenx import assemble

_MATRIX_NAME = re.compile(r"(?P<prefix>.*?)(matrix)?\.mtx(\.gz)?")
_GENE_TYPE = "Gene Expression"
_GZIP_MAGIC = b"\x1f\x8b"
_NUMBER_BYTES = b"0123456789+-.eE \t\r\n" + b"naif" + b"NAIF"  # The letters spell NaN and Inf.
_CHUNK_BYTES = 1 << 20


def recognises(file: Path) -> bool:
    """Whether `file` is named as a Matrix Market file."""
    return _MATRIX_NAME.fullmatch(file.name) is not None


def read(file: Path, genome: str | None) -> AnnData:
    """Read the matrix `file` with the barcodes and features that share its folder and prefix."""
    if genome not in (None, file.absolute().parent.name):
        raise InputError(
            f"{file} is not in a folder named after the genome {genome!r}, and Matrix Market files "
            "do not record genomes. Leave `genome` out, or pass Cell Ranger's HDF5 file."
        )
    barcode_file, feature_file = _beside(file, "barcodes"), _beside(file, "features", "genes")
    barcodes, features = _names(barcode_file)[0].to_list(), _features(feature_file)
    matrix = _matrix(file)
    n_features, n_cells = matrix.shape
    if (n_features, n_cells) == (len(barcodes), len(features)) and n_features != n_cells:
        raise InputError(
            f"{file} has a row for each barcode and a column for each feature, but the 10x format "
            "needs features in rows. Write the matrix transposed, or save the data as h5ad."
        )
    _check_length(feature_file, len(features), file, n_features, "row")
    _check_length(barcode_file, len(barcodes), file, n_cells, "column")
    # Rebinding frees the coordinates before the values are narrowed.
    matrix = sparse.csr_matrix(matrix.T)
    return assemble(matrix, barcodes, features)


def _beside(matrix: Path, *kinds: str) -> Path:
    prefix = _MATRIX_NAME.sub(r"\g<prefix>", matrix.name)
    names = [f"{prefix}{kind}.tsv" for kind in kinds]
    for name in names:
        for file in (matrix.with_name(f"{name}.gz"), matrix.with_name(name)):
            if file.is_file():
                return file
    raise InputError(
        f"Found {matrix}, but no {' or '.join(names)} (gzipped or not) beside it. "
        "Put the matrix, its barcodes and its features in one folder, with the same prefix."
    )


def _open(file: Path) -> io.BufferedIOBase:
    # Browsers unpack downloads and keep the name, so ".gz" proves nothing.
    with file.open("rb") as stream:
        packed = stream.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return gzip.open(file) if packed else file.open("rb")


def _names(file: Path) -> pd.DataFrame:
    with reading(file), _open(file) as stream:
        try:
            table = pd.read_csv(
                stream, sep="\t", header=None, dtype=str, na_filter=False, encoding="utf-8-sig"
            )
        except UnicodeDecodeError as error:
            raise InputError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from error
        except pd.errors.ParserError as error:
            raise InputError(
                f"The lines of {file} do not form a table ({str(error).strip()}). "
                "Leave one line for each name, with no title or notes."
            ) from error
    table = table.apply(lambda column: column.str.strip())
    # Spreadsheets leave rows of empty fields.
    table = table[(table != "").any(axis=1)]
    if _has_row_numbers(table):
        table = table.drop(columns=0).rename(columns=lambda column: column - 1)
    return table


def _has_row_numbers(table: pd.DataFrame) -> bool:
    """Whether the first of several columns only counts the rows, as R and pandas write it."""
    if 1 not in table or (table[1] == "").any():
        return False
    if 2 in table and (table[2] == _GENE_TYPE).any():
        return False  # The types are in their place, so the numbers are the IDs.
    first = table[0].to_list()
    return any(first == [str(start + row) for row in range(len(first))] for start in (0, 1))


def _features(file: Path) -> pd.DataFrame:
    table = _names(file)
    if table.shape[1] == 1:
        if len(table) and table[0].str.contains(r"[,;| ]").all():
            raise InputError(
                f"The fields of {file} are not separated by tabs: its first line is "
                f"{table.iloc[0, 0]!r}. Save it again with tabs between ID, symbol and type."
            )
        table[1] = table[0]
    if (table.drop(columns=2, errors="ignore") == _GENE_TYPE).any(axis=None):
        raise InputError(
            f"{file} has feature types outside its third column. "
            "Order its columns as Cell Ranger does: ID, symbol, type."
        )
    features = pd.DataFrame({"gene_ids": table[0], "symbol": table[1]})
    if 2 in table and (table[2] != "").any():
        features["feature_types"] = table[2]
    return features


def _check_length(names: Path, found: int, matrix: Path, needed: int, axis: str) -> None:
    if found != needed:
        advice = "Remove its header line, if it has one, or check" if found > needed else "Check"
        raise InputError(
            f"{names} has {plural(found, 'name')}, but {matrix.name} has {plural(needed, axis)} "
            f"and needs a name for each. {advice} that the files are whole and from one sample."
        )


def _matrix(file: Path) -> sparse.coo_array:
    with reading(file):
        text = _parsable_text(file)
        # SciPy loads its parser on first use, and threads can be limited only once it is loaded.
        scipy.io.mminfo(text)
        text.seek(0)
        with threadpool_limits(thread_count(), user_api="scipy"):
            return scipy.io.mmread(text, spmatrix=False)


def _parsable_text(file: Path) -> io.BytesIO:
    """The text of the matrix, in a form that SciPy's parser reads exactly.

    That parser crashes the process on a zero byte or an unfinished last line, and ignores the rest
    of a number that it cannot read: under an `integer` banner, the 1e+05 that R writes becomes 1.
    So all values are parsed as float64, which is exact for whole numbers up to 2**53.
    """
    text = io.BytesIO()
    with _open(file) as stream:
        banner = stream.readline().removeprefix(codecs.BOM_UTF8)
        if b"complex" in banner:
            raise InputError(f"{file} holds complex numbers. Pass a matrix of counts.")
        text.write(re.sub(rb"(?i)(unsigned-)?integer", b"real", banner))
        chunk = next((line for line in stream if line.strip()[:1] not in b"%"), b"")
        while chunk:
            if stray := chunk.translate(None, _NUMBER_BYTES):
                raise ValueError(f"{stray[:1].decode('latin-1')!r} stands among its numbers")
            text.write(chunk)
            chunk = stream.read(_CHUNK_BYTES)
    text.write(b"\n")
    text.seek(0)
    return text
