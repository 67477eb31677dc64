"""Loom: a dense genes x cells matrix in HDF5, read in blocks."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.core.parallel import pieces
from countwise.errors import some
from countwise.io.assembly import assemble, refuse_genome
from countwise.io.blocks import stacked
from countwise.io.damage import reading
from countwise.io.hdf5_checks import check_hdf5
from countwise.io.limits import require_room
from countwise.io.notes import noted

# The format fixes no names, so these are the habits of its writers, in lower case.
_CELL_NAMES = ("cellid", "obs_names", "cell_id", "cell_names", "barcode", "barcodes", "colnames")
_SYMBOLS = ("gene", "gene_name", "gene_names", "symbol", "var_names", "rownames")
_IDS = ("accession", "gene_ids", "gene_id", "ensembl_id", "ensembl_ids", "var_names")
_BLOCK_VALUES = 1 << 22


def recognises(file: Path) -> bool:
    """Whether `file` is laid out as a loom, or is named as one and is not HDF5 at all."""
    if not h5py.is_hdf5(file):
        return file.suffix.lower() == ".loom"
    with h5py.File(file) as root:
        return all(name in root for name in ("matrix", "row_attrs", "col_attrs"))


def read(file: Path, genome: str | None) -> AnnData:
    """Read the matrix, its layers, and the attributes that have one value a cell or gene."""
    refuse_genome(file, genome)
    with reading(file), h5py.File(file) as root:
        check_hdf5(file, in_blocks=("matrix", "layers"))
        n_genes, n_cells = shape = root["matrix"].shape
        if 0 in shape:
            raise ValueError(f"its matrix has shape {shape}")
        left_out = [name for kind in ("col_graphs", "row_graphs") for name in root.get(kind, ())]
        obs = _attributes(root["col_attrs"], n_cells, left_out)
        var = _attributes(root["row_attrs"], n_genes, left_out)
        cell, symbol = _find(obs, _CELL_NAMES), _find(var, _SYMBOLS + _IDS)
        gene_id = _find(var, _IDS) or symbol
        features = pd.DataFrame({"gene_ids": _names(var, gene_id), "symbol": _names(var, symbol)})
        features = features.join(var[[n for n in var if n not in (gene_id, symbol, *features)]])
        adata = assemble(_matrix(file, root["matrix"], shape), _names(obs, cell), features)
        adata.obs = obs[[name for name in obs if name != cell]].set_axis(adata.obs_names)
        for name, layer in root.get("layers", {}).items():
            adata.layers[name] = _matrix(file, layer, shape)
    for what, found in (("cells", cell), ("genes", symbol)):
        if found is None:
            noted(adata, f"No attribute of the loom is known to name {what}, so they are numbered.")
    if left_out:
        noted(adata, f"The loom's graphs and embeddings were left out: {some(left_out)}.")
    return adata


def _attributes(group: h5py.Group, length: int, left_out: list[str]) -> pd.DataFrame:
    columns = {}
    for name, values in group.items():
        if values.shape[:1] != (length,):
            raise ValueError(f"{values.name} has shape {values.shape}, not {length:,} values")
        if values.ndim > 1 or values.dtype.names:
            left_out.append(name)
        elif h5py.check_string_dtype(values.dtype):
            columns[name] = values.asstr("utf-8")[:]
        else:
            columns[name] = values[:].astype(values.dtype.newbyteorder("="))
    return pd.DataFrame(columns, index=range(length))


def _find(table: pd.DataFrame, names: tuple[str, ...]) -> str | None:
    present = {column.lower(): column for column in table}
    return next((present[name] for name in names if name in present), None)


def _names(table: pd.DataFrame, column: str | None) -> list[str]:
    return [str(name) for name in (table.index if column is None else table[column])]


def _matrix(file: Path, stored: h5py.Dataset, shape: tuple[int, int]) -> sparse.csr_matrix:
    if stored.shape != shape or stored.dtype.kind not in "biuf":
        raise ValueError(f"{stored.name} is not a matrix of numbers with shape {shape}")
    # Whole chunks at a time, so that none is unpacked twice, along the axis where they are thin.
    chunks = stored.chunks or (1, shape[1])
    by_gene = chunks[0] * shape[1] < chunks[1] * shape[0]
    (length, width), step = (shape, chunks[0]) if by_gene else (shape[::-1], chunks[1])
    step *= max(_BLOCK_VALUES // (step * width), 1)
    # SciPy holds neither half precision nor a foreign byte order.
    dtype = np.result_type(stored.dtype, np.int32)
    require_room(file, 2 * min(step, length) * width * dtype.itemsize)
    blocks = (stored[part] if by_gene else stored[:, part].T for part in pieces(length, step))
    matrix = stacked(file, (block.astype(dtype, copy=False) for block in blocks))
    return matrix.T.tocsr() if by_gene else matrix
