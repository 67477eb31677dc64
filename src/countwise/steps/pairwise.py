"""Dot products and shared counts as explicit matrices of 64-bit integers, where those fit."""

import numpy as np
from scipy import sparse

from countwise.core.counts import Counts
from countwise.core.jit import kernel
from countwise.core.memory import require_memory
from countwise.core.parallel import for_each, pieces
from countwise.errors import InputError

_ROWS_AT_ONCE = 64


def dot_products(counts: Counts) -> np.ndarray:
    """`C C'`."""
    alternative = "cw.countspace.embed and cluster do without it."
    require_memory(8 * counts.n_cells**2, "The matrix of dot products", alternative)
    matrix = counts.to_csr()
    if matrix.astype(np.float64).power(2).sum(axis=1).max() >= 2.0**63:
        raise InputError("These dot products would overflow 64 bits. Cap the genes first.")
    return _all_pairs(matrix, multiply=True)


def shared_counts(counts: Counts) -> np.ndarray:
    """`sum_c min(C_cg, C_ch)` for all genes `g` and `h`."""
    alternative = "Name fewer genes in mask_var; cw.countspace.cluster_genes does without it."
    require_memory(8 * counts.n_genes**2, "The matrix of shared counts", alternative)
    return _all_pairs(counts.to_csr().T.tocsr(), multiply=False)


def _all_pairs(rows: sparse.csr_matrix, *, multiply: bool) -> np.ndarray:
    size = rows.shape[0]
    arrays = [
        (matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.astype("u4"))
        for matrix in (rows, rows.tocsc())
    ]
    pairs = np.zeros((size, size), np.int64)

    def fill(part: slice) -> None:
        _add_lower_triangle(*arrays[0], *arrays[1], multiply, part.start, part.stop, pairs)
        pairs[: part.start, part] = pairs[part, : part.start].T
        pairs[part, part] += np.tril(pairs[part, part], -1).T

    for_each(fill, pieces(size, _ROWS_AT_ONCE))
    return pairs


@kernel
def _add_lower_triangle(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    column_starts: np.ndarray,
    column_rows: np.ndarray,
    column_data: np.ndarray,
    multiply: bool,
    start: int,
    stop: int,
    pairs: np.ndarray,
) -> None:
    for row in range(start, stop):
        sums = pairs[row]
        for entry in range(indptr[row], indptr[row + 1]):
            count, at, other = np.int64(data[entry]), np.uint64(column_starts[indices[entry]]), -1
            # The column is in order and holds this row, which ends the walk.
            while other != row:
                other, value = column_rows[at], np.int64(column_data[at])
                sums[np.uint64(other)] += count * value if multiply else min(count, value)
                at += np.uint64(1)
