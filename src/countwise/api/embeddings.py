"""Finding embeddings and their records in an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.core.options import whole
from countwise.errors import InputError, plural

# Distances are stored in float32, which ends at 3e38.
_MAX_COORDINATE = 1e30


def default_embedding(adata: AnnData) -> str:
    """The key of the embedding that `embed` wrote last, or else of scanpy's PCA."""
    for key in (adata.uns.get(keys.LATEST_EMBEDDING), keys.PCA, "pca"):
        if isinstance(key, str) and key in adata.obsm:
            return key
    raise InputError("There is no embedding. Call cw.embed first, or name one with use_rep.")


def points_of(adata: AnnData, key: str, n_pcs: int | None = None) -> np.ndarray:
    """``obsm[key]``, or its leading columns, checked to be finite numbers."""
    if key not in adata.obsm:
        found = ", ".join(map(repr, adata.obsm)) or "nothing"
        raise InputError(f"obsm has no {key!r}; it holds {found}. Call cw.embed to make one.")
    points = checked_points(adata.obsm[key], f"obsm[{key!r}]")
    if n_pcs is not None and whole("n_pcs", n_pcs) > points.shape[1]:
        available = plural(points.shape[1], "dimension")
        raise InputError(f"n_pcs is {n_pcs}, but obsm[{key!r}] has only {available}.")
    return points[:, :n_pcs]


def checked_points(stored: Any, name: str) -> np.ndarray:
    """Cells x dimensions as a dense array of finite numbers."""
    points = stored.toarray() if sparse.issparse(stored) else np.asarray(stored)
    if points.ndim != 2 or 0 in points.shape or points.dtype.kind not in "fiu":
        raise InputError(f"{name} must be a matrix of numbers, cells x dimensions.")
    if not -_MAX_COORDINATE < float(points.min()) <= float(points.max()) < _MAX_COORDINATE:
        raise InputError(
            f"{name} has missing, infinite or huge values. Remove those cells, or call "
            "cw.embed again."
        )
    return points


def embedding_with(adata: AnnData, fact: str, use_rep: str | None) -> tuple[str, Mapping] | None:
    """The key and record of `use_rep`, or else of the latest embedding that records `fact`."""
    latest = adata.uns.get(keys.LATEST_EMBEDDING)
    for key in [latest, *reversed(list(adata.obsm))] if use_rep is None else [use_rep]:
        if key in adata.obsm and fact in (record := record_of(adata, key)):
            return key, record
    return None


def record_of(adata: AnnData, key: str) -> Mapping[str, Any]:
    """What `embed` recorded of ``obsm[key]``."""
    record = adata.uns.get(key, adata.uns.get(key.removeprefix("X_")))
    return record if isinstance(record, Mapping) else {}


def spectrum_of(adata: AnnData, use_rep: str | None) -> tuple[str, Mapping]:
    """The key and record of a spectral embedding."""
    if (found := embedding_with(adata, "eigenvalues", use_rep)) is None:
        named = "" if use_rep is None else f" named {use_rep!r}"
        raise InputError(f"There is no spectral embedding{named}. Call cw.countspace.embed first.")
    return found


def first_varying(points: np.ndarray) -> int:
    """The first column worth showing: a spectral embedding begins with a constant one."""
    return int(points.shape[1] > 1 and np.ptp(points[:, 0]) == 0)
