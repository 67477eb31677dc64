"""Keeping an AnnData from being saved over the Zarr store that its matrices still lie in.

anndata deletes a store before it writes one, and has no hook between.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

from anndata import AnnData

from countwise.errors import InputError
from countwise.io.h5ad import matrices_of
from countwise.io.lazy import is_lazy


def protect_store(adata: AnnData, store: Path) -> None:
    """Have `adata.write_zarr` refuse this store."""
    adata.write_zarr = partial(_write_elsewhere, adata, store.resolve())


def share_protection(adata: AnnData, made_from_it: AnnData) -> None:
    if isinstance(guard := vars(adata).get("write_zarr"), partial):
        protect_store(made_from_it, guard.args[1])


def _write_elsewhere(adata: AnnData, own: Path, store: Any, **options: Any) -> None:
    is_own = isinstance(store, str | os.PathLike) and own.is_relative_to(Path(store).resolve())
    if is_own and any(is_lazy(matrix) for _, matrix in matrices_of(adata)):
        raise InputError(
            f"The counts are still being read from {own}, which saving there would delete first. "
            "Save under another name."
        )
    AnnData.write_zarr(adata, store, **options)
