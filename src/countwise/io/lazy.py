"""Counts behind Dask arrays and backed AnnData: ours are read in place, and others copied once."""

import sys
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from countwise.core.counts import Counts
from countwise.core.csr import check_form
from countwise.core.streamed import Streamed
from countwise.core.validate import as_counts, counts_on_disk
from countwise.io.scratch import copied
from countwise.io.stored import StoredRows

_ENTRIES_PER_CHUNK = 2**23


@dataclass(eq=False)
class _Origin:
    """What makes the chunks of a Dask array. The array's graph keeps it alive."""

    make: Callable[[slice], Any]
    rows: StoredRows | None = None
    counts: Counts | None = None

    def chunk(self, part: slice) -> Any:
        return self.make(part)


_ours: weakref.WeakValueDictionary[str, _Origin] = weakref.WeakValueDictionary()
_others: dict[int, tuple[str, Counts]] = {}


def is_lazy(matrix: Any) -> bool:
    return _is_dask(matrix) or _is_backed(matrix)


def any_counts(
    matrix: Any,
    name: str = "The matrix",
    cells: Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
) -> Counts:
    """Like `as_counts`, and lazy counts stay on disk. A Dask array is checked only once."""
    if not is_lazy(matrix):
        return as_counts(matrix, name, cells, genes)
    array = as_dask(matrix)
    check_form(array, name)
    if (origin := _ours.get(array.name)) is not None:
        if origin.counts is None:
            origin.counts = counts_on_disk(origin.rows or copied(array, name), name, cells, genes)
        return origin.counts
    # Its graph may be costly, and an analysis makes many passes.
    if _others.get(id(array), ("",))[0] != array.name:
        _others[id(array)] = array.name, counts_on_disk(copied(array, name), name, cells, genes)
        weakref.finalize(array, _others.pop, id(array), None)
    return _others[id(array)][1]


def as_dask(matrix: Any) -> Any:
    """A backed matrix as a Dask array, and any other as it is."""
    if not _is_backed(matrix):
        return matrix
    element = getattr(matrix, "group", matrix)
    path = element.file.filename if isinstance(element, h5py.HLObject) else str(element.store)
    return stored_array(StoredRows(Path(path), element))


def stored_array(rows: StoredRows) -> Any:
    """A Dask array of the stored values, in chunks of cells, or of genes if it is CSC."""
    parts = _chunks(rows.pointers())
    if rows.is_turned:
        meta = sparse.csc_matrix((0, 0), dtype=rows.dtype)
        return _array(_Origin(partial(_columns, rows)), parts, rows.shape[1], meta)
    meta = np.empty((0, 0), rows.dtype)
    meta = sparse.csr_matrix(meta) if rows.is_sparse else meta
    return _array(_Origin(rows.fetch_sound, rows), parts, rows.shape[1], meta)


def counts_array(counts: Counts) -> Any:
    """A Dask array of counts on disk, such as a view of the cells that were kept."""
    dtype = Streamed.of_counts(counts).dtype
    parts = _chunks(np.append(0, counts.margins.cell_detected.cumsum()))
    origin = _Origin(partial(_block, counts, dtype), counts=counts)
    return _array(origin, parts, counts.n_genes, sparse.csr_matrix((0, 0), dtype=dtype))


def _is_dask(matrix: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(matrix, sys.modules["dask.array"].Array)


def _is_backed(matrix: Any) -> bool:
    zarr = (sys.modules["zarr"].Array,) if "zarr" in sys.modules else ()
    return isinstance(matrix, (CSRDataset, CSCDataset, h5py.Dataset, *zarr))


def _chunks(pointers: np.ndarray) -> list[slice]:
    starts = np.unique(pointers[:-1] // _ENTRIES_PER_CHUNK, return_index=True)[1].tolist() or [0]
    return list(map(slice, starts, [*starts[1:], len(pointers) - 1]))


def _columns(rows: StoredRows, part: slice) -> sparse.csc_matrix:
    return rows.fetch_sound(part).T


def _block(counts: Counts, dtype: type, part: slice) -> sparse.csr_matrix:
    block = counts.read(part)
    return block.to_csr(block.data.astype(dtype))


def _array(origin: _Origin, parts: list[slice], width: int, meta: Any) -> Any:
    import dask.array

    name, by_columns = f"countwise-{uuid.uuid4().hex}", isinstance(meta, sparse.csc_matrix)
    order = slice(None, None, -1 if by_columns else 1)
    graph = {(name, *[n, 0][order]): (partial(origin.chunk, p),) for n, p in enumerate(parts)}
    chunks = tuple(part.stop - part.start for part in parts), (width,)
    _ours[name] = origin
    return dask.array.Array(graph, name, chunks[order], meta=meta)
