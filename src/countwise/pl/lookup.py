"""Find what a figure needs in an AnnData, or say which call would put it there."""

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.markers import marker_table
from countwise.errors import InputError

MARKER_LEVEL = 0.05
"""A gene is shown as a marker only if its adjusted p-value is below this."""

_MADE_BY = {keys.CLUSTER: "cw.cluster(adata)", keys.TOTAL_COUNTS: "cw.qc(adata)"}


def missing(what: str, call: str) -> InputError:
    """The error for a step that has not been run."""
    return InputError(f"There is no {what} to plot. Call {call} first.")


def column(adata: AnnData, name: str) -> pd.Series:
    """A column of `obs`."""
    if name in adata.obs:
        return adata.obs[name]
    if name in _MADE_BY:
        raise missing(f"obs[{name!r}]", _MADE_BY[name])
    raise InputError(f"obs has no column {name!r}. Its columns are {list(adata.obs.columns)}.")


def categories(adata: AnnData, name: str) -> pd.Categorical:
    """A column of `obs` as categories, whatever its type."""
    return pd.Categorical(column(adata, name))


def is_quantity(values: pd.Series) -> bool:
    """Whether a column calls for a colour scale rather than a colour per value."""
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def embedding_used(adata: AnnData) -> str:
    """The key in `obsm` of the embedding in which neighbours were found."""
    return adata.uns.get(keys.NEIGHBORS, {}).get("params", {}).get("use_rep", keys.PCA)


def coordinates(adata: AnnData, basis: str | None = None) -> tuple[np.ndarray, str]:
    """Two coordinates per cell, and the word that names their axes."""
    wanted = [keys.UMAP, embedding_used(adata)] if basis is None else [basis, f"X_{basis}"]
    key = next((key for key in wanted if key in adata.obsm), None)
    if key is None:
        if basis is None or keys.PCA in wanted:
            raise missing("embedding", "cw.embed(adata)")
        if keys.UMAP in wanted:
            raise missing("UMAP", "cw.umap(adata)")
        raise InputError(f"obsm has no embedding {basis!r}. It holds {list(adata.obsm)}.")
    points = np.asarray(adata.obsm[key])[:, :2].astype(np.float64)
    points = np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
    return points, {keys.UMAP: "UMAP", keys.PCA: "PC"}.get(key, key.removeprefix("X_"))


def top_markers(adata: AnnData, n_genes: int, key: str = keys.MARKERS) -> pd.DataFrame:
    """Those of each group's best genes that are significantly higher than in other cells."""
    if key not in adata.uns:
        raise missing(f"uns[{key!r}]", "cw.markers(adata)")
    table = marker_table(adata, key=key, n_genes=n_genes)
    return table[(table["auc"] > 0.5) & (table["p_adjusted"] < MARKER_LEVEL)]
