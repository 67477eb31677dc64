"""The matrices of an h5ad file or Zarr store, left there and read a range at a time."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import anndata
import h5py
import numpy as np
from anndata import AnnData
from scipy import sparse

from countwise.core.rows import Rows
from countwise.errors import InputError
from countwise.io.damage import check_compressed, check_pointers, reading
from countwise.io.h5ad import check_matrices, open_root
from countwise.io.notes import INPUT_KEY

_ANNOTATIONS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")
_ENCODINGS = ("csr_matrix", "csc_matrix", "array")

Stamp = tuple[int, int] | None
"""The size of a file and the time when it was written, if there is one."""


class StoredRows(Rows):
    """An element of an open file, in anndata's encoding. It can be sent to another process.

    If it `is_turned`, the element is CSC and these rows are its columns.
    """

    def __init__(self, path: Path, element: Any) -> None:
        self._path, self._element = path.absolute(), element
        encoding = element.attrs.get("encoding-type", "array")
        self.is_turned, self.is_sparse = encoding == "csc_matrix", encoding != "array"
        if self.is_sparse:
            self._data, self._indices, self._indptr = (
                element[name] for name in ("data", "indices", "indptr")
            )
            n_rows, n_columns = map(int, element.attrs["shape"][:: -1 if self.is_turned else 1])
            self.shape = n_rows, n_columns
        else:
            self._data, self.shape = element, element.shape
        self.dtype, self.n_entries = self._data.dtype, int(self._data.size)
        self._witness = _witness(self._data)
        self._stamp = _stamp(self._witness)

    def pointers(self) -> np.ndarray:
        """Where each row's entries start, and the last one's end. They are checked on the way."""
        if not self.is_sparse:
            return np.arange(self.shape[0] + 1) * self.shape[1]
        with reading(self._path):
            indptr = self._indptr[...]
            check_pointers(self._name, self._data, self._indices, indptr, self.shape[0])
        return indptr.astype(np.int64)

    def fetch(self, rows: slice) -> np.ndarray | sparse.csr_matrix:
        with reading(self._path):
            try:
                return self._sparse_rows(rows) if self.is_sparse else self._data[rows]
            finally:
                # Both formats read what is gone as zeros.
                _require_unchanged(self._path, self._stamp, _stamp(self._witness))

    def whole(self) -> np.ndarray | sparse.csr_matrix:
        return self.fetch_sound(slice(0, self.shape[0]))

    def fetch_sound(self, rows: slice) -> np.ndarray | sparse.csr_matrix:
        """Like `fetch`, for callers that would trust a damaged file's indices."""
        part = self.fetch(rows)
        if not isinstance(part, np.ndarray):
            with reading(self._path):
                check_compressed(self._name, part.data, part.indices, part.indptr, part.shape)
        return part

    @property
    def _name(self) -> str:
        return self._element.name.lstrip("/")

    def _sparse_rows(self, rows: slice) -> sparse.csr_matrix:
        indptr = self._indptr[rows.start : rows.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        arrays = self._data[entries], self._indices[entries], indptr - indptr[0]
        return sparse.csr_matrix(arrays, (len(indptr) - 1, self.shape[1]))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if isinstance(self._element, h5py.HLObject):
            return _reopened, (self._path, self._element.name, self._stamp)
        return super().__reduce_ex__(protocol)


def _reopened(path: Path, name: str, stamp: Stamp) -> StoredRows:
    if stamp is not None:
        _require_unchanged(path, stamp, _stamp(path))
    with reading(path):
        return StoredRows(path, open_root(path)[name])


def _witness(array: Any) -> Path | int | None:
    """A local file, or its descriptor, that is written whenever the array is."""
    if isinstance(array, h5py.Dataset):
        file = array.file
        return file.id.get_vfd_handle() if (file.driver, file.mode) == ("sec2", "r") else None
    if (root := getattr(array.store, "root", None)) is None:
        return None
    return Path(root, array.path, ".zarray" if array.metadata.zarr_format == 2 else "zarr.json")


def _stamp(file: Path | int | None) -> Stamp:
    if file is not None:
        with suppress(OSError):
            status = file.stat() if isinstance(file, Path) else os.fstat(file)
            return status.st_size, status.st_mtime_ns
    return None


def _require_unchanged(path: Path, then: Stamp, now: Stamp) -> None:
    if now != then:
        raise InputError(
            f"{path} is gone, or has changed since it was opened. Read it again. On a cluster, "
            "put it on a file system that all workers share."
        )


class Stored(NamedTuple):
    """A data set's annotations, and its matrices by their places: X, layers/NAME and raw/X."""

    path: Path
    annotations: dict[str, Any]
    matrices: dict[str, StoredRows]
    raw: dict[str, Any]

    def assembled(self, convert: Callable[[StoredRows], Any], *, with_x: bool) -> AnnData:
        """The annotations, with each matrix in its place in the form that `convert` gives."""
        raw = self.raw | {"X": convert(self.matrices["raw/X"])} if self.raw else None
        with reading(self.path, failures=(Exception,)):
            adata = AnnData(raw=raw, **self.annotations)
            check_matrices(adata)
        adata.uns.pop(INPUT_KEY, None)
        for place, rows in self.matrices.items():
            if place.startswith("layers/"):
                adata.layers[place.removeprefix("layers/")] = convert(rows)
        if with_x:
            adata.X = convert(self.matrices["X"])
        return adata


def open_stored(path: Path, root: Any) -> Stored | None:
    """None if it has no `X`, or a layout from before anndata 0.8."""
    # anndata's error for an element that it cannot decode is private and derives from Exception.
    with reading(path, failures=(Exception,)):
        if root.attrs.get("encoding-type") != "anndata":
            return None
        places = ["X", *(f"layers/{name}" for name in root.get("layers", ()))]
        has_raw = "raw" in root and root["raw"].attrs.get("encoding-type") == "raw"
        elements = {place: root.get(place) for place in places + ["raw/X"] * has_raw}
        if any(
            e is None or e.attrs.get("encoding-type") not in _ENCODINGS for e in elements.values()
        ):
            return None
        annotations = _read_parts(root, _ANNOTATIONS)
        raw = _read_parts(root["raw"], ("var", "varm")) if has_raw else {}
        matrices = {place: StoredRows(path, element) for place, element in elements.items()}
        for place, matrix in matrices.items():
            shape = matrix.shape[:: -1 if matrix.is_turned else 1]
            var = (raw if place == "raw/X" else annotations)["var"]
            if shape != (expected := (len(annotations["obs"]), len(var))):
                raise ValueError(f"{place} has shape {shape}, and its annotations {expected}")
            matrix.pointers()
    return Stored(path, annotations, matrices, raw)


def _read_parts(group: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: anndata.io.read_elem(group[name]) for name in names if name in group}
