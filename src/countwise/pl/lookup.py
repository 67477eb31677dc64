"""Find what a figure needs in an AnnData, or say which call would put it there."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.embeddings import first_varying
from countwise.api.source import validated
from countwise.errors import InputError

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


class Coordinates(NamedTuple):
    """Two columns of an embedding, the word that names its axes, and their numbers from 1."""

    points: np.ndarray
    name: str
    components: tuple[int, int]
    are_counts: bool


def embedding_used(adata: AnnData) -> str:
    """The key in `obsm` of the embedding in which neighbours were found, or else the latest."""
    latest = adata.uns.get(keys.LATEST_EMBEDDING, keys.PCA)
    return adata.uns.get(keys.NEIGHBORS, {}).get("params", {}).get("use_rep", latest)


def coordinates(
    adata: AnnData, basis: str | None = None, components: tuple[int, int] | None = None
) -> Coordinates:
    """Two coordinates per cell. By default they are the first two that vary."""
    wanted = [keys.UMAP, embedding_used(adata)] if basis is None else [basis, f"X_{basis}"]
    key = next((key for key in wanted if key in adata.obsm), None)
    if key is None:
        if basis is None or keys.PCA in wanted:
            raise missing("embedding", "cw.embed(adata)")
        if keys.UMAP in wanted:
            raise missing("UMAP", "cw.umap(adata)")
        raise InputError(f"obsm has no embedding {basis!r}. It holds {list(adata.obsm)}.")
    stored = np.asarray(adata.obsm[key])
    if components is None:
        components = first_varying(stored) + 1, first_varying(stored) + 2
    elif len(components) != 2 or not set(components) <= set(range(1, stored.shape[1] + 1)):
        raise InputError(f"components must be two of 1 to {stored.shape[1]}, not {components}.")
    points = np.zeros((len(stored), 2))
    for axis, component in enumerate(components):
        if component <= stored.shape[1]:
            points[:, axis] = stored[:, component - 1]
    name = {keys.UMAP: "UMAP", keys.PCA: "PC", keys.META_GENES: "Meta-gene"}.get(key)
    return Coordinates(
        points, name or key.removeprefix("X_"), components, stored.dtype.kind in "iu"
    )


def gene_counts(adata: AnnData, positions: np.ndarray, layer: str | None) -> np.ndarray:
    """Cells x genes: the counts of the genes at `positions`."""
    genes, order = np.unique(positions, return_inverse=True)
    return validated(adata, layer).select(genes=genes).to_csr().toarray()[:, order]
