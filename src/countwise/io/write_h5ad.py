"""Writing an h5ad file or Zarr store, whose new matrices go there block by block."""

import io
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.core.cluster import active_client
from countwise.core.memory import size_text
from countwise.core.streamed import Matrix, Streamed
from countwise.errors import InputError
from countwise.io.patient_file import PatientFile

_CHUNK_ENTRIES = 2**18
_CELLS_TO_TRY = 1000
ZARR = ".zarr"
_TEXT = ("str", "string")


def write_h5ad(
    adata: AnnData, path: Path, layers: Mapping[str, Streamed], x: Streamed | None = None
) -> None:
    """Write `adata` with further `layers` and perhaps its `X`, none of them whole in memory."""
    write_matrices(path, layers, x)
    add_annotations(adata, path)


def write_matrices(
    path: Path, layers: Mapping[str, Streamed], x: Streamed | None, *, one_pattern: bool = False
) -> None:
    """Begin a file. If the matrices have `one_pattern` of entries, an h5ad holds it once."""
    matrices = ({"X": x} if x else {}) | {f"layers/{name}": layer for name, layer in layers.items()}
    require_disk(sum(matrix.n_bytes for matrix in matrices.values()), path.parent)
    with _opened(path, "w") as (root, while_sound):
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        anndata.io.write_elem(root, "layers", {})
        for name, matrix in matrices.items():
            blocks = while_sound(matrix.blocks())
            if one_pattern and name != "X" and path.suffix != ZARR:
                _write_sparse(root, name, matrix, blocks, pattern=root["X"])
            else:
                write_matrix(root, name, matrix, blocks)


def add_annotations(adata: AnnData, path: Path) -> None:
    """Complete what `write_matrices` began, with all that `adata` holds."""
    _plain_text_columns(adata)
    adata.strings_to_categoricals()
    parts = {name: getattr(adata, name) for name in ("X", "raw", "obs", "var")}
    parts |= {name: dict(getattr(adata, name)) for name in ("obsm", "varm", "obsp", "varp", "uns")}
    with (
        _opened(path, "r+") as (root, while_sound),
        anndata.settings.override(allow_write_nullable_strings=True),
        _dask_in_this_process(),
    ):
        for name, part in while_sound(parts.items()):
            if part is not None and name not in root:
                anndata.io.write_elem(root, name, part)
        for name, layer in while_sound(adata.layers.items()):
            # From anndata 0.13 on, X is the layer named None.
            if name is not None and name not in root["layers"]:
                anndata.io.write_elem(root["layers"], name, layer)


@contextmanager
def _opened(
    path: Path, mode: Literal["w", "r+"]
) -> Iterator[tuple[Any, Callable[[Iterable], Iterator]]]:
    """The top group, and a filter that ends a stream of blocks once writing has failed."""
    if path.suffix == ZARR:
        import zarr

        # Format 2 is the one that every reader knows.
        yield zarr.open_group(path, mode=mode, zarr_format=2), iter
        return
    with (
        PatientFile(path, "w+" if mode == "w" else mode) as raw,
        raw.raising_its_failure(),
        h5py.File(raw, mode, rdcc_nbytes=0) as file,
    ):
        yield file, raw.while_sound


def write_matrix(parent: Any, name: str, matrix: Streamed, blocks: Iterator[Matrix]) -> None:
    """Write `blocks`, which are those of `matrix`, into an HDF5 or Zarr group."""
    (_write_sparse if matrix.is_sparse else _write_dense)(parent, name, matrix, blocks)


def _new_array(group: Any, name: str, shape: tuple[int, ...], dtype: type, chunk: int) -> Any:
    """With no rows it can grow. `chunk` is in entries, for an array that needs chunks."""
    chunks = (max(1, chunk // int(np.prod(shape[1:]))), *shape[1:])
    if not isinstance(group, h5py.Group):
        return group.create_array(name, shape=shape, dtype=dtype, chunks=chunks)
    growing = {} if shape[0] else {"maxshape": (None, *shape[1:]), "chunks": chunks}
    return group.create_dataset(name, shape, dtype, **growing)


def _dask_in_this_process() -> AbstractContextManager:
    """A cluster's workers cannot write to a file that is open here."""
    return sys.modules["dask"].config.set(scheduler="sync") if active_client() else nullcontext()


def require_disk(n_bytes: int, folder: Path) -> None:
    """Refuse to begin what the disk cannot hold."""
    if n_bytes > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The result would take {size_text(n_bytes)}, and the disk has {size_text(free)} free. "
            "Free some space, or write elsewhere."
        )


def check_annotations(adata: AnnData) -> None:
    """Write the annotations of a few cells to memory, to learn whether they can be written."""
    parts = {"obs": adata.obs.head(_CELLS_TO_TRY), "var": adata.var, "uns": dict(adata.uns)}
    with (
        h5py.File(io.BytesIO(), "w") as file,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        for name, part in parts.items():
            try:
                anndata.io.write_elem(file, name, _with_categories(part))
            except Exception as error:
                where = " ".join(getattr(error, "__notes__", []))
                raise InputError(
                    f"The input's {name} could not be saved in an h5ad: {error} {where}".strip()
                ) from error


def _with_categories(part: object) -> object:
    """Text columns as anndata stores them, so that missing values are no obstacle."""
    if not isinstance(part, pd.DataFrame):
        return part
    return part.astype({name: "category" for name in part if part[name].dtype == object})


def _plain_text_columns(adata: AnnData) -> None:
    """pandas 3's text would be stored in a newer encoding, which R's readers do not all know."""
    raw_var = None if adata.raw is None else adata.raw.var
    for frame in _frames([adata.obs, adata.var, raw_var, adata.uns]):
        if frame.index.dtype in _TEXT:
            frame.index = frame.index.astype(object)
        for name, column in frame.items():
            if column.dtype in _TEXT and not column.hasnans:
                frame[name] = column.astype(object)


def _frames(items: Iterable[object]) -> Iterator[pd.DataFrame]:
    for item in items:
        if isinstance(item, pd.DataFrame):
            yield item
        elif isinstance(item, Mapping):
            yield from _frames(item.values())


def _write_dense(parent: Any, name: str, layer: Streamed, blocks: Iterator[Matrix]) -> None:
    dataset = _new_array(parent, name, layer.shape, layer.dtype, _CHUNK_ENTRIES)
    dataset.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    start = 0
    for block in blocks:
        dataset[start : start + len(block)] = block
        start += len(block)


def _write_sparse(
    parent: Any, name: str, layer: Streamed, blocks: Iterator[Matrix], pattern: Any = None
) -> None:
    """With a `pattern`, the HDF5 group of a like matrix, its positions are linked to."""
    group = parent.create_group(name)
    group.attrs.update(
        {
            "encoding-type": "csr_matrix",
            "encoding-version": "0.1.0",
            "shape": [int(size) for size in layer.shape],
        }
    )
    chunk = int(np.clip(layer.n_bytes // 64, 1024, _CHUNK_ENTRIES))
    data = _new_array(group, "data", (0,), layer.dtype, chunk)
    if pattern is not None:
        group["indices"], group["indptr"] = pattern["indices"], pattern["indptr"]
        for block in blocks:
            _append(data, block.data)
        return
    indices = _new_array(group, "indices", (0,), np.int32, chunk)
    indptr = [np.zeros(1, np.int64)]
    for block in map(sparse.csr_matrix, blocks):
        indptr.append(data.shape[0] + block.indptr[1:].astype(np.int64))
        _append(data, block.data)
        _append(indices, block.indices)
    fits_32_bits = data.shape[0] <= np.iinfo(np.int32).max
    pointers = np.concatenate(indptr)
    dtype = np.int32 if fits_32_bits else np.int64
    _new_array(group, "indptr", pointers.shape, dtype, chunk)[:] = pointers


def _append(dataset: Any, values: Any) -> None:
    start = dataset.shape[0]
    dataset.resize((start + len(values),))
    dataset[start:] = values
