"""AnnData's own HDF5 format, in any of its layouts."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import h5py
from scipy import sparse

from countwise.core.rows import Rows
from countwise.errors import InputError
from countwise.io.damage import check_compressed, reading
from countwise.io.stored import StoredRows

_PARTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw")


def recognises(file: Path) -> bool:
    """Whether `file` is laid out as an h5ad, or is named as one and is not HDF5 at all."""
    if not h5py.is_hdf5(file):
        return file.suffix.lower() == ".h5ad"
    with h5py.File(file) as root:
        return "obs" in root and "var" in root and "mod" not in root


def read(file: Path, genome: str | None) -> anndata.AnnData:
    """Read everything in the file, unchanged."""
    if genome is not None:
        raise InputError(f"A genome can be chosen only in 10x output, not in {file}. Leave it out.")
    # anndata's error for an element that it cannot decode is private and derives from Exception.
    with reading(file, failures=(Exception,)), warnings.catch_warnings():
        # An old layout reads correctly, and its age is nothing that the user needs to act on.
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        warnings.filterwarnings("ignore", "Moving element from", FutureWarning)
        adata = anndata.read_h5ad(file)
        _check_matrices(adata)
    return adata


def open_rows(file: Path) -> tuple[anndata.AnnData, Rows] | None:
    """Everything but `X`, and `X` left in the file; None if it cannot be read by rows."""
    with reading(file, failures=(Exception,)):
        root = h5py.File(file)
        modern = root.attrs.get("encoding-type") == "anndata" and "X" in root
        if not modern or root["X"].attrs.get("encoding-type") not in StoredRows.ENCODINGS:
            root.close()
            return None
        parts = {name: anndata.io.read_elem(root[name]) for name in _PARTS if name in root}
        adata, matrix = anndata.AnnData(**parts), StoredRows(file, root["X"])
        if matrix.shape != adata.shape:
            raise ValueError(f"X has shape {matrix.shape}, and its annotations {adata.shape}")
        _check_matrices(adata)
    return adata, matrix


def _check_matrices(adata: anndata.AnnData) -> None:
    for name, matrix in _matrices(adata):
        if sparse.issparse(matrix):
            shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
            check_compressed(name, matrix.data, matrix.indices, matrix.indptr, shape)


def _matrices(adata: anndata.AnnData) -> Iterator[tuple[str, Any]]:
    yield "X", adata.X
    if adata.raw is not None:
        yield "raw.X", adata.raw.X
    for part in ("layers", "obsm", "obsp", "varm", "varp"):
        for key, matrix in getattr(adata, part).items():
            # From anndata 0.13 on, `layers` yields X again, under the key None.
            if key is not None:
                yield f"{part}[{key!r}]", matrix
