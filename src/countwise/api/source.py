"""From an AnnData to validated Counts."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.genes import expression_features
from countwise.core.counts import Counts
from countwise.core.csr import NotCountsError
from countwise.core.options import storage_key
from countwise.errors import InputError, plural, some
from countwise.io.lazy import any_counts

RAW = "raw.X"

# Narrower than the signs in `io.orientation`, as nobody can overrule this refusal.
_BARCODE = r"[ACGT]{12,}"
_ENSEMBL_GENE = r"^ENS[A-Z]*G\d{11}"
_NAMES_TO_INSPECT = 100


class Source(NamedTuple):
    """The gene-expression counts, and the position in `var` of each of their columns."""

    counts: Counts
    features: np.ndarray


def counts_of(
    adata: AnnData,
    layer: str | None = None,
    *,
    allow_empty: bool = False,
    allow_fractions: bool = False,
) -> Source:
    """Validate `X` or a layer. Empty cells and fractional counts are errors unless allowed."""
    require_anndata(adata)
    _refuse_transposed(adata)
    counts = validated(adata, layer, allow_fractions=allow_fractions)
    features = expression_features(adata.var)
    counts = counts.of_features(features)
    if not allow_empty and (empty := counts.depths == 0).any():
        raise InputError(
            f"Found {plural(int(empty.sum()), 'cell')} with no counts: "
            f"{some(adata.obs_names[empty])}. Remove them first; `countwise run` and cw.run do."
        )
    return Source(counts, features)


def require_anndata(adata: object) -> None:
    if not isinstance(adata, AnnData):
        raise InputError(f"An AnnData is needed, not a {type(adata).__name__}. See cw.read.")


def to_annotate(adata: AnnData, copy: bool) -> AnnData:
    """The AnnData that a step writes to. anndata can neither copy a backed one nor set its view."""
    require_anndata(adata)
    if adata.isbacked and (copy or adata.is_view):
        raise InputError(
            "A backed AnnData takes results only as a whole and in place. Subsets and copies of "
            "cw.read(path, lazy=True) take them too."
        )
    return adata.copy() if copy else adata


def new_layer_key(key: str, layer: str | None) -> str:
    """Check the name for a layer that is to be made from the counts in `layer`."""
    if storage_key(key) == layer:
        raise InputError(f"layers[{key!r}] holds the counts, so the result needs another name.")
    return key


def matrix_name(layer: str | None) -> str:
    return "X" if layer is None else f"layers[{layer!r}]"


def places_with_counts(adata: AnnData) -> list[str]:
    """The names of the layers that hold counts, and `RAW` if that does."""
    matrices = {name: adata.layers[name] for name in layer_names(adata)}
    for name in adata.uns.get(keys.SUBSAMPLES, {}):
        matrices.pop(name, None)
    if adata.raw is not None:
        matrices[RAW] = adata.raw.X
    return [name for name, matrix in matrices.items() if _holds_counts(matrix)]


def layer_names(adata: AnnData) -> list[str]:
    # From anndata 0.13 on, X is the layer named None.
    return [name for name in adata.layers if name is not None]


def validated(adata: AnnData, layer: str | None, *, allow_fractions: bool = False) -> Counts:
    """`X` or a layer as Counts, with every feature."""
    try:
        counts = _any_counts(adata, layer)
    except NotCountsError as error:
        if places := places_with_counts(adata):
            layers = " or ".join(repr(place) for place in places if place != RAW)
            how = f"{layers} as the layer" if layers else "`adata.raw.to_adata()`"
            raise NotCountsError(
                f"{error} There are counts in {some(places)}: pass {how}."
            ) from None
        raise
    if counts.fractions is not None and not allow_fractions:
        raise InputError(
            f"{matrix_name(layer)} holds fractional counts, as from alevin or SoupX, and "
            "this needs whole ones. Round them at random with --round or cw.round_counts, or use a "
            "method that takes fractions, such as logp1 or pearson_analytic."
        )
    return counts


def _any_counts(adata: AnnData, layer: str | None) -> Counts:
    if layer is not None and layer not in adata.layers:
        raise InputError(
            f"There is no layer {layer!r}. The layers are: {some(layer_names(adata))}."
        )
    if _is_stale(adata, layer):
        raise InputError(
            f"{matrix_name(layer)} was subsampled before these cells and genes were selected, so "
            "its totals no longer hold. Call cw.countspace.subsample again."
        )
    if layer is None and isinstance(adata, Dataset) and adata.matrix is not None:
        return adata.counts
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise NotCountsError("X is empty.")
    return any_counts(matrix, matrix_name(layer), adata.obs_names, adata.var_names)


def _is_stale(adata: AnnData, layer: str | None) -> bool:
    record = adata.uns.get(keys.SUBSAMPLES, {}).get(layer)
    return record is not None and tuple(record["shape"]) != adata.shape


def _holds_counts(matrix: Any) -> bool:
    try:
        any_counts(matrix)
    except InputError:
        return False
    return True


def _refuse_transposed(adata: AnnData) -> None:
    def mostly(names: pd.Index, pattern: str) -> bool:
        sample = pd.Series(names[:_NAMES_TO_INSPECT].astype(str), dtype=object)
        return len(sample) > 0 and bool(sample.str.contains(pattern).mean() > 0.5)

    for pattern, wrong, right, what in [
        (_BARCODE, adata.var_names, adata.obs_names, "genes are named like cell barcodes"),
        (_ENSEMBL_GENE, adata.obs_names, adata.var_names, "cells are named like genes"),
    ]:
        if mostly(wrong, pattern) and not mostly(right, pattern):
            raise InputError(
                f"The matrix looks transposed: its {what} ({some(wrong[:2])}). Cells must be in "
                "rows: use --transpose, or `adata.T` in Python."
            )
