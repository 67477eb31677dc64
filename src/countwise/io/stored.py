"""A matrix inside an h5ad file, read a range of rows at a time."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from countwise.core.rows import Rows
from countwise.io.damage import check_pointers, reading


class StoredRows(Rows):
    """An element of an open file in anndata's encoding of CSR or dense matrices."""

    ENCODINGS = ("csr_matrix", "array")

    def __init__(self, path: Path, element: Any) -> None:
        self._path, self._indptr = path, None
        if element.attrs["encoding-type"] == "array":
            self._data, self.shape, self.n_entries = element, element.shape, element.size
        else:
            self._data, self._indices = element["data"], element["indices"]
            self.shape = int(element.attrs["shape"][0]), int(element.attrs["shape"][1])
            self._indptr, self.n_entries = element["indptr"][...], self._data.shape[0]
            check_pointers("X", self._data, self._indices, self._indptr, self.shape[0])
        self.dtype = self._data.dtype

    def fetch(self, rows: slice) -> np.ndarray | sparse.csr_matrix:
        with reading(self._path):
            if self._indptr is None:
                return self._data[rows]
            indptr = self._indptr[rows.start : rows.stop + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            arrays = self._data[entries], self._indices[entries], indptr - indptr[0]
            return sparse.csr_matrix(arrays, (len(indptr) - 1, self.shape[1]))
