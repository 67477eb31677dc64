"""Each sample's quality, and how well it mixes with the others."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.clusters import sample_mixing


def describe_samples(adata: AnnData, sample: str | None) -> list[dict[str, Any]]:
    """A row of the table for each sample that was read. What is unknown is None."""
    if sample is None:
        return []
    record = adata.uns[keys.QC]
    by_sample = adata.obs.groupby(adata.obs[sample].astype(str).to_numpy())
    # Once an analyst has changed the samples, what the run recorded by their names is left out.
    is_known = sample in record["set_aside"]
    lost = record["set_aside"].get(sample, pd.Series()).dropna().astype(str).value_counts()
    mixing = sample_mixing(adata, sample)
    table = mixing.reindex(mixing.index.union(lost.index, sort=False)).to_frame("mixing")
    table["n_kept"] = by_sample.size().reindex(table.index, fill_value=0)
    table["n_read"] = (
        table["n_kept"] + lost.reindex(table.index, fill_value=0) if is_known else np.nan
    )
    for name, column in (
        ("counts", keys.TOTAL_COUNTS),
        ("genes", keys.GENES_DETECTED),
        ("mito", keys.MITO_PERCENT),
    ):
        table[name] = by_sample[column].median() if column in adata.obs else np.nan
    table["doublets"] = by_sample[keys.DOUBLET].mean() if keys.DOUBLET in adata.obs else np.nan
    limits = record["samples"] if is_known and "samples" in record else table[[]]
    table = table.join(limits.reindex(columns=["min_counts", "max_mito"]))
    table = table.astype(object).where(table.notna(), None)
    return [{"name": name, **row} for name, row in table.to_dict("index").items()]
