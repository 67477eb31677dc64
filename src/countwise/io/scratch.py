"""Copying a Dask array to a scratch file, from which its cells can be read in blocks."""

import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from countwise.core.csr import as_csr
from countwise.core.parallel import pieces
from countwise.core.progress import tracked
from countwise.core.streamed import Matrix, Streamed
from countwise.io.h5ad import open_root
from countwise.io.stored import StoredRows
from countwise.io.write_h5ad import require_disk, write_matrix

_ROWS_PER_MERGE = 4096
_COPYING = "Copying the counts to a scratch file"


def copied(array: Any, name: str) -> StoredRows:
    """The array as CSR in a scratch file, which goes when the rows do. One chunk is held at a time.

    Each band of genes is turned and written by itself, and the bands are then joined row by row.
    """
    folder = tempfile.TemporaryDirectory(prefix="countwise-")
    path, grid = Path(folder.name) / "counts.h5", array.to_delayed()
    dtype = as_csr(np.zeros((1, 1), array.dtype), name).dtype.type

    def write(file: h5py.File, key: str, width: int, blocks: Iterator[Matrix]) -> None:
        def roomy(block: Matrix) -> sparse.csr_matrix:
            csr = as_csr(block, name)
            require_disk(csr.data.nbytes + csr.indices.nbytes, path.parent)
            return csr

        filled = (roomy(block) for block in blocks if 0 not in block.shape)
        matrix = Streamed((array.shape[0], width), dtype, True, 2**30, lambda: filled)
        write_matrix(file, key, matrix, filled)

    def chunks(band: int) -> Iterator[Matrix]:
        return (chunk.compute() for chunk in tracked(grid[:, band], _COPYING, len(grid)))

    with h5py.File(path, "w") as file:
        if grid.shape[1] == 1:
            write(file, "X", array.shape[1], chunks(0))
        else:
            with h5py.File(path.with_name("bands.h5"), "w") as turned:
                bands = []
                for band in np.flatnonzero(array.chunks[1]).tolist():
                    write(turned, str(band), array.chunks[1][band], chunks(band))
                    bands.append(StoredRows(path, turned[str(band)]))
                joined = (
                    sparse.hstack([band.fetch(rows) for band in bands], format="csr")
                    for rows in pieces(array.shape[0], _ROWS_PER_MERGE)
                )
                write(file, "X", array.shape[1], joined)
            path.with_name("bands.h5").unlink()
    rows = StoredRows(path, open_root(path)["X"])
    weakref.finalize(rows, folder.cleanup)
    return rows
