"""Markers in `uns`, as the record arrays that scanpy reads, and back again as a table."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import gene_symbols
from countwise.api.labels import fingerprints, labels_of
from countwise.core.options import whole
from countwise.errors import InputError, warn
from countwise.steps.markers import Markers

_MARKER_LEVEL = 0.05

# Each column of the table, with its record array in `uns` and that array's type.
_RECORDS = {
    "auc": ("auc", np.float32),
    "log2_fold_change": ("logfoldchanges", np.float32),
    "detected_in": ("detected_in", np.float32),
    "detected_out": ("detected_out", np.float32),
    "p_value": ("pvals", np.float64),
    "p_adjusted": ("pvals_adj", np.float64),
}


def write_markers(
    adata: AnnData,
    key: str,
    found: Markers,
    groups: list[str],
    features: np.ndarray,
    params: dict[str, Any],
) -> None:
    """Store markers as record arrays with a field per group, each sorted best first."""
    order = found.order

    def records(rows: np.ndarray, dtype: type) -> np.ndarray:
        return np.rec.fromarrays(list(rows), dtype=[(group, dtype) for group in groups])

    def ranked(values: np.ndarray, dtype: type) -> np.ndarray:
        return records(np.take_along_axis(values, order, 1), dtype)

    scanpy_params = {"use_raw": False, "corr_method": "benjamini-hochberg"}
    adata.uns[key] = {
        "params": params | scanpy_params,
        "names": records(adata.var_names.to_numpy(object)[features][order], object),
        "positions": records(features[order], np.int32),
        "scores": ranked(found.z, np.float32),
        **{
            name: ranked(getattr(found, column), dtype)
            for column, (name, dtype) in _RECORDS.items()
        },
    }


def marker_table(
    adata: AnnData, key: str = keys.MARKERS, *, n_genes: int | None = None
) -> pd.DataFrame:
    """The table that `markers` returned, from ``uns[key]``.

    Parameters
    ----------
    adata
        Cells on which `markers` or `run` has been called.
    key
        The entry of `uns` that holds the markers.
    n_genes
        Keep only this many of each group's best genes.
    """
    stored = adata.uns.get(key, {})
    if "auc" not in stored:
        raise InputError(f"uns[{key!r}] holds no markers from countwise. Call cw.markers first.")
    if not markers_hold(adata, key):
        warn(
            f"The cells or labels of obs[{stored['params']['groupby']!r}] have changed since "
            "these markers were found. Call cw.markers again."
        )
    groups = list(stored["names"].dtype.names)
    top = slice(None if n_genes is None else whole("n_genes", n_genes))

    def column(name: str) -> np.ndarray:
        return np.concatenate([stored[name][group][top] for group in groups])

    genes = column("names").astype(object)
    per_group = len(genes) // len(groups)
    return pd.DataFrame(
        {
            "group": pd.Categorical.from_codes(np.arange(len(groups)).repeat(per_group), groups),
            "rank": np.tile(np.arange(1, per_group + 1), len(groups)),
            "gene": genes,
            "symbol": _symbols(adata.var, genes, column("positions")),
            **{heading: column(name) for heading, (name, _) in _RECORDS.items()},
        }
    )


def top_markers(adata: AnnData, n_genes: int, key: str = keys.MARKERS) -> pd.DataFrame:
    """Those of each group's best genes that are significantly higher than in other cells."""
    table = marker_table(adata, key=key, n_genes=n_genes)
    return table[(table["auc"] > 0.5) & (table["p_adjusted"] < _MARKER_LEVEL)]


def markers_hold(adata: AnnData, key: str) -> bool:
    """False if a group's name now stands for other cells than it did, or for none."""
    stored = adata.uns[key]
    if (groupby := stored["params"]["groupby"]) not in adata.obs:
        return True
    present = fingerprints(labels_of(adata, groupby, "groupby"))
    return np.array_equal(present.reindex(stored["names"].dtype.names), stored["fingerprints"])


def _symbols(var: pd.DataFrame, genes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """By position, as names may repeat; by name if the genes have since been subset."""
    if positions.max() < len(var) and (var.index[positions] == genes).all():
        return gene_symbols(var.iloc[positions])
    symbol_of = dict(zip(var.index, gene_symbols(var), strict=True))
    return np.array([symbol_of.get(gene, gene) for gene in genes], object)
