"""From a path to an AnnData: find the file, recognise its format, and call that reader."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from anndata import AnnData

from countwise.core.rows import Rows
from countwise.errors import InputError
from countwise.io import folders, h5ad, tenx_h5, tenx_mtx
from countwise.io.damage import reading

INPUT_KEY = "countwise_input"


@dataclass(frozen=True)
class Format:
    """A kind of count file. Its `read` takes the file and the genome asked for, if any."""

    name: str
    recognises: Callable[[Path], bool]
    read: Callable[[Path, str | None], AnnData]


FORMATS = (
    Format("h5ad", h5ad.recognises, h5ad.read),
    Format("10x Matrix Market", tenx_mtx.recognises, tenx_mtx.read),
    Format("10x HDF5", tenx_h5.recognises, tenx_h5.read),
)


def read(path: str | os.PathLike[str], *, genome: str | None = None) -> AnnData:
    """Read a count matrix into memory, with cells in rows and its values as stored.

    Parameters
    ----------
    path
        An h5ad file, a 10x HDF5 file, a 10x Matrix Market file, or a folder that holds one data
        set. Where a filtered matrix lies beside its raw one, the filtered one is read.
    genome
        The genome to read from 10x output that has several.

    Returns
    -------
    AnnData
        `uns["countwise_input"]` holds the `path` and `format` of the file that was read. From 10x
        files, `X` is CSR and has every feature type, `var_names` are the gene symbols made unique,
        and `var` has `gene_ids`, `symbol` and, where the file has them, `feature_types`.

    Raises
    ------
    InputError
        If the input is missing, damaged, of an unknown format, or could mean several data sets.
    """
    file, found = _locate(path, genome)
    return _with_origin(found.read(file, genome), file, found)


def open_counts(path: Path, genome: str | None) -> tuple[AnnData, Rows | None]:
    """Like `read`, but `X` is returned apart, still in its file, if it can be read by rows."""
    file, found = _locate(path, genome)
    opened = h5ad.open_rows(file) if found.name == "h5ad" and genome is None else None
    adata, rows = opened or (found.read(file, genome), None)
    return _with_origin(adata, file, found), rows


def _locate(path: str | os.PathLike[str], genome: str | None) -> tuple[Path, Format]:
    file = Path(path).expanduser()
    with reading(file):
        if not file.exists():
            raise InputError(f"There is no file or folder at {file}. Check the path.")
        if file.is_dir():
            file = folders.find_data_set(file, _format_of, genome)
    found = _format_of(file)
    if found is None:
        known = ", ".join(entry.name for entry in FORMATS)
        raise InputError(
            f"{file} is in none of the formats that countwise reads ({known}). "
            "Pass the file or folder that holds the count matrix, or convert it to h5ad."
        )
    return file, found


def _with_origin(adata: AnnData, file: Path, found: Format) -> AnnData:
    adata.uns[INPUT_KEY] = {"path": str(file), "format": found.name}
    return adata


def _format_of(file: Path) -> Format | None:
    with reading(file):
        return next((entry for entry in FORMATS if entry.recognises(file)), None)
