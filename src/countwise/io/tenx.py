"""The AnnData that both 10x formats become."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse


def assemble(counts: sparse.csr_matrix, barcodes: Sequence[str], features: pd.DataFrame) -> AnnData:
    """Name the cells x features `counts`. `features` has at least `gene_ids` and `symbol`."""
    counts.data = _narrowed(counts.data)
    counts.sort_indices()
    names = features["symbol"].where(features["symbol"] != "", features["gene_ids"])
    with warnings.catch_warnings():
        # anndata fears that a suffix may be misread, but the original stays in `symbol`.
        warnings.filterwarnings("ignore", "Suffix used", UserWarning)
        var = features.set_axis(make_index_unique(pd.Index(names.to_list(), dtype=str)))
    return AnnData(counts, obs=pd.DataFrame(index=pd.Index(barcodes, dtype=str)), var=var)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """The same values as int32, or else int64, if that changes none of them."""
    if values.dtype == np.int32:
        return values
    for dtype in (np.int32, np.int64):
        with np.errstate(invalid="ignore"):
            whole = values.astype(dtype)
        if np.array_equal(whole, values):
            return whole
    return values
