"""Finding embeddings and their records in an AnnData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.errors import InputError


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
