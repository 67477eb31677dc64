"""From a path to an AnnData: find the file, recognise its format, and call that reader."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anndata import AnnData
from scipy import sparse

from countwise.core.rows import Rows
from countwise.errors import InputError
from countwise.io import alevin, folders, h5ad, kallisto, loom, table, tenx_h5, tenx_mtx
from countwise.io.damage import reading
from countwise.io.hdf5_checks import check_hdf5
from countwise.io.lazy import stored_array
from countwise.io.notes import INPUT_KEY, noted
from countwise.io.own_store import protect_store
from countwise.io.stored import Stored, StoredRows, open_stored

__all__ = ["FORMATS", "INPUT_KEY", "data_sets_in", "open_counts", "read"]


@dataclass(frozen=True)
class Format:
    """A kind of count file. Its `read` takes the file and the genome asked for, if any."""

    name: str
    recognises: Callable[[Path], bool]
    read: Callable[[Path, str | None], AnnData]


def _read_h5ad(file: Path, genome: str | None) -> AnnData:
    _check_h5ad(file)
    adata = h5ad.read(file, genome)
    adata.uns.pop(INPUT_KEY, None)  # It describes an earlier reading.
    return adata


FORMATS = (
    Format("Zarr", h5ad.is_zarr, _read_h5ad),
    Format("h5ad", h5ad.recognises, _read_h5ad),
    Format("alevin-fry", alevin.recognises, alevin.read),
    Format("kallisto", kallisto.recognises, kallisto.read),
    Format("10x Matrix Market", tenx_mtx.recognises, tenx_mtx.read),
    Format("10x HDF5", tenx_h5.recognises, tenx_h5.read),
    Format("loom", loom.recognises, loom.read),
    Format("delimited table", table.recognises, table.read),
)


def read(
    path: str | os.PathLike[str],
    *,
    genome: str | None = None,
    transpose: bool = False,
    lazy: bool = False,
) -> AnnData:
    """Read a count matrix, with cells in rows and its values as stored.

    Parameters
    ----------
    path
        An h5ad, 10x HDF5, loom or Matrix Market file, a Zarr store, a delimited table, or a folder
        that holds one data set. Where a filtered matrix lies beside its raw one, that is read.
    genome
        The genome to read from 10x output that has several.
    transpose
        Swap the cells and genes of what would otherwise be returned.
    lazy
        Leave `X`, the layers and `raw` of an h5ad file or Zarr store on disk, as Dask arrays.
        Save results under another name.

    Returns
    -------
    AnnData
        `uns["countwise_input"]` holds the `path` and `format` of the file that was read and, if
        anything was chosen or left out, `notes` that say so. From every format but h5ad, `X` is
        CSR and has every feature type, `var_names` are the gene symbols made unique, and `var` has
        `gene_ids`, `symbol` and, where the file has them, `feature_types`.

    Raises
    ------
    InputError
        If the input is missing, damaged, too large or of an unknown format, or is ambiguous.
    """
    file, found = _locate(path, genome)
    adata = _read_lazily(file, found, genome) if lazy else found.read(file, genome)
    adata = _with_origin(_turned(adata) if transpose else adata, path, file, found)
    if lazy and file.is_dir():
        protect_store(adata, file)
    return adata


def open_counts(
    path: Path,
    genome: str | None,
    transpose: bool = False,
    leave_on_disk: Callable[[Stored], bool] = lambda _: False,
) -> tuple[AnnData, Rows | None]:
    """Like `read`, lazy if that is possible and `leave_on_disk` says so.

    Otherwise `X` is returned apart, still in its file, if it can be read by rows.
    """
    file, found = _locate(path, genome)
    stored = _open_stored(file, found, genome)
    rows = None
    if stored is not None and leave_on_disk(stored):
        adata = stored.assembled(stored_array, with_x=True)
    elif stored is None or transpose or stored.matrices["X"].is_turned:
        adata = found.read(file, genome)
    else:
        adata, rows = stored.assembled(_in_memory, with_x=False), stored.matrices["X"]
    return _with_origin(_turned(adata) if transpose else adata, path, file, found), rows


def _read_lazily(file: Path, found: Format, genome: str | None) -> AnnData:
    if (stored := _open_stored(file, found, genome)) is None:
        raise InputError(
            f"{file} cannot stay on disk. That takes an h5ad file or Zarr store with an X, from "
            "anndata 0.8 or later, and no genome. Read it once, and save it with `write_h5ad`."
        )
    return stored.assembled(stored_array, with_x=True)


def _open_stored(file: Path, found: Format, genome: str | None) -> Stored | None:
    if found.read is not _read_h5ad or genome is not None:
        return None
    _check_h5ad(file, in_blocks=("X", "layers", "raw"))
    return open_stored(file, h5ad.open_root(file))


def _in_memory(rows: StoredRows) -> Any:
    return rows.whole().T if rows.is_turned else rows.whole()


def data_sets_in(folder: str | os.PathLike[str]) -> list[Path]:
    """Every data set in or a few levels below `folder`, as sorted paths that `read` takes.

    A raw matrix is left out if its filtered form is there, and tables if any other format is.
    """
    folder = Path(folder).expanduser()
    with reading(folder):
        if not folder.is_dir():
            raise InputError(f"There is no folder at {folder}. Check the path.")
        return folders.data_sets(folder, _format_of)


def _check_h5ad(file: Path, in_blocks: tuple[str, ...] = ()) -> None:
    if file.is_dir():
        return
    with reading(file):
        check_hdf5(file, in_blocks=in_blocks)


def _turned(adata: AnnData) -> AnnData:
    turned = adata.T
    if sparse.issparse(turned.X):
        turned.X = turned.X.tocsr()
    noted(turned, "After reading, cells and genes were swapped, as `transpose` asked.")
    if adata.raw is not None:
        noted(turned, "The file's `raw` cannot be transposed, and was left out.")
    return turned


def _locate(path: str | os.PathLike[str], genome: str | None) -> tuple[Path, Format]:
    file = Path(path).expanduser()
    with reading(file):
        if not file.exists():
            raise InputError(f"There is no file or folder at {file}. Check the path.")
        if file.is_dir() and not h5ad.is_zarr(file):
            file = folders.choose(file, data_sets_in(file), genome)
    found = _format_of(file)
    if found is None:
        known = ", ".join(entry.name for entry in FORMATS)
        raise InputError(
            f"{file} is in none of the formats that countwise reads ({known}). "
            "Pass the file or folder that holds the count matrix, or convert it to h5ad."
        )
    return file, found


def _with_origin(
    adata: AnnData, asked: str | os.PathLike[str], file: Path, found: Format
) -> AnnData:
    folder = Path(asked).expanduser()
    if folder != file and "filtered" in (inside := file.relative_to(folder).as_posix()):
        noted(adata, f"Of the folder's contents, the filtered matrix was read: {inside}.")
    adata.uns[INPUT_KEY] = {"path": str(file), "format": found.name} | adata.uns.get(INPUT_KEY, {})
    return adata


def _format_of(file: Path) -> Format | None:
    with reading(file):
        return next((entry for entry in FORMATS if entry.recognises(file)), None)
