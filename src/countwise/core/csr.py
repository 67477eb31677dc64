"""Any matrix in memory as compressed rows that SciPy's routines can safely be given."""

from typing import Any

import numpy as np
from scipy import sparse

from countwise.core.parallel import ordered_map, pieces
from countwise.errors import InputError

MAX_COUNT = 2**32 - 1
MAX_GENES = 1_000_000  # Keeps a block's entries within 31 bits.
ROWS_PER_SCAN = 512

_POSITIONS = np.int32, np.int64


class NotCountsError(InputError):
    """The matrix is sound, but its values are not counts."""


def as_csr(matrix: Any, name: str) -> sparse.csr_matrix:
    if not (sparse.issparse(matrix) or isinstance(matrix, np.ndarray)):
        raise InputError(
            f"{name} is a {type(matrix).__name__}; a NumPy, SciPy or Dask array is needed."
        )
    check_form(matrix, name)
    # SciPy's routines take neither half precision nor a foreign byte order.
    native = matrix.dtype.newbyteorder("=")
    dtype = np.float32 if native == np.float16 else native
    if not sparse.issparse(matrix):
        rows = pieces(len(matrix), ROWS_PER_SCAN)
        parts = ordered_map(lambda r: sparse.csr_matrix(np.asarray(matrix[r], dtype)), rows)
        return sparse.vstack(list(parts), format="csr")
    if matrix.format == "csr":
        _check_pointers(matrix, matrix.shape[0], name)
        usual_positions = any(matrix.indptr.dtype == matrix.indices.dtype == t for t in _POSITIONS)
        if usual_positions and matrix.dtype == dtype:
            return matrix
    elif matrix.format == "csc":
        _check_pointers(matrix, matrix.shape[1], name)
        check_indices(matrix.indices, matrix.shape[0], name)
    else:
        return sparse.csr_matrix(matrix)
    # The constructor brings both arrays of positions to one of the types that SciPy needs.
    arrays = np.asarray(matrix.data, dtype), matrix.indices, matrix.indptr
    return type(matrix)(arrays, shape=matrix.shape).tocsr()


def check_form(matrix: Any, name: str) -> None:
    if matrix.dtype.kind not in "biuf":
        raise NotCountsError(f"{name} holds {matrix.dtype} values; counts are needed.")
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"{name} has shape {matrix.shape}; at least one cell and gene are needed.")
    if matrix.shape[1] > MAX_GENES:
        raise InputError(
            f"{name} has {matrix.shape[1]:,} genes, and the limit is {MAX_GENES:,}. "
            "Cells must be in rows: is it transposed?"
        )


def _check_pointers(matrix: Any, n_lines: int, name: str) -> None:
    indptr = matrix.indptr
    if (
        len(indptr) != n_lines + 1
        or indptr[0] != 0
        or (indptr[1:] < indptr[:-1]).any()
        or indptr[-1] > min(len(matrix.indices), len(matrix.data))
    ):
        raise InputError(f"{name} is damaged: its index pointers do not fit its stored values.")


def check_indices(indices: np.ndarray, limit: int, name: str) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= limit):
        raise InputError(f"{name} is damaged: it has entries outside its own shape.")


def tidied(csr: sparse.csr_matrix) -> sparse.csr_matrix:
    """A copy with sorted indices, repeated entries added up, and no stored zeros."""
    # Widened, so that repeated entries cannot overflow.
    arrays = csr.data.astype(np.float64), csr.indices.copy(), csr.indptr.copy()
    tidy = sparse.csr_matrix(arrays, shape=csr.shape)
    tidy.sum_duplicates()
    tidy.eliminate_zeros()
    if tidy.data.max(initial=0) <= np.iinfo(np.int32).max and not (tidy.data % 1).any():
        tidy.data = tidy.data.astype(np.int32)
    return tidy
