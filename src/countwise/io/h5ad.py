"""AnnData's own formats: h5ad in any of its layouts, and Zarr."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import h5py
from scipy import sparse

from countwise.io.assembly import refuse_genome
from countwise.io.damage import check_compressed, reading


def recognises(file: Path) -> bool:
    """Whether `file` is laid out as an h5ad, or is named as one and is not HDF5 at all."""
    if not h5py.is_hdf5(file):
        return file.suffix.lower() == ".h5ad"
    with h5py.File(file) as root:
        return "obs" in root and "var" in root and "mod" not in root


def is_zarr(path: Path) -> bool:
    marked = (path / "zarr.json").is_file() or (path / ".zgroup").is_file()
    return marked and (path / "obs").is_dir()


def open_root(file: Path) -> Any:
    """The top group of an h5ad file or Zarr store, for reading."""
    with reading(file):
        if not file.is_dir():
            # Blocks outgrow the cache of chunks, through which each value would be copied again.
            return h5py.File(file, rdcc_nbytes=0)
        import zarr

        # Zarr looks the path up again for each chunk, from whichever folder is then current.
        return zarr.open_group(file.absolute(), mode="r")


def read(file: Path, genome: str | None) -> anndata.AnnData:
    """Read everything in the file, unchanged."""
    refuse_genome(file, genome)
    # anndata's error for an element that it cannot decode is private and derives from Exception.
    with reading(file, failures=(Exception,)), warnings.catch_warnings():
        # An old layout reads correctly, and its age is nothing that the user needs to act on.
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        warnings.filterwarnings("ignore", "Moving element from", FutureWarning)
        adata = anndata.read_zarr(file) if file.is_dir() else anndata.read_h5ad(file)
        check_matrices(adata)
    return adata


def check_matrices(adata: anndata.AnnData) -> None:
    for name, matrix in matrices_of(adata):
        if sparse.issparse(matrix):
            shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
            check_compressed(name, matrix.data, matrix.indices, matrix.indptr, shape)


def matrices_of(adata: anndata.AnnData) -> Iterator[tuple[str, Any]]:
    yield "X", adata.X
    if adata.raw is not None:
        yield "raw.X", adata.raw.X
    for part in ("layers", "obsm", "obsp", "varm", "varp"):
        for key, matrix in getattr(adata, part).items():
            # From anndata 0.13 on, `layers` yields X again, under the key None.
            if key is not None:
                yield f"{part}[{key!r}]", matrix
