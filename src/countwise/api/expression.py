"""The expression of a few genes on the scale of `layers["logp1"]`, for plots."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from countwise.api.source import counts_of


def log_expression(
    adata: AnnData, positions: np.ndarray, layer: str | None = None
) -> sparse.csc_matrix:
    """`log1p(count / size factor)` of the genes at `positions`, from the counts, as `float32`."""
    totals = counts_of(adata, layer, allow_empty=True).counts.margins.cell_totals
    matrix = adata.X if layer is None else adata.layers[layer]
    values = sparse.csc_matrix(matrix[:, np.asarray(positions, int)], dtype=np.float32)
    values.sum_duplicates()
    values.eliminate_zeros()
    per_count = totals.mean() / np.maximum(totals, 1)
    values.data = np.log1p(values.data * per_count[values.indices]).astype(np.float32)
    return values
