"""Markers by detection or by plain rank sums."""

from functools import partial

import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import GeneMask
from countwise.api.marker_records import marker_table
from countwise.api.markers import Contrast, Test, store_markers
from countwise.core.options import one_of
from countwise.steps.markers import plain_markers


def markers(
    adata: AnnData,
    groupby: str = keys.CLUSTER,
    method: str = "detection",
    *,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str = keys.MARKERS,
) -> pd.DataFrame:
    """Rank each group's genes as countland does, into the table of `countwise.markers`.

    The AUC and p-values are those of a one-sided rank-sum test on the counts as they are. Both
    rankings follow depth, so pass a `layer` in which cells are subsampled to one total.

    Parameters
    ----------
    method
        "detection" ranks by ``detected_in - detected_out``, and "rank_sums" by the AUC.
    adata, groupby, layer, mask_var, key_added
        As for `countwise.markers`.
    """
    by_detection = one_of("method", method, "detection", "rank_sums") == "detection"
    find = partial(plain_markers, by_detection=by_detection)
    test = Test(find, {"method": method}, takes_empty_cells=True)
    store_markers(adata, Contrast(groupby), test, layer, mask_var, key_added)
    return marker_table(adata, key_added)
