"""The steps of `countwise transform`: a layer that is computed only as it is written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anndata import AnnData

from countwise.api.dataset import Dataset
from countwise.api.fits import apply_method, method_of
from countwise.api.fitted import Fit
from countwise.api.genes import GeneMask
from countwise.api.rounding import rounded
from countwise.api.source import RAW, layer_names, new_layer_key
from countwise.api.transform import annotate_genes, require_values, transformed_layer
from countwise.core.progress import announce
from countwise.core.streamed import Streamed
from countwise.errors import InputError
from countwise.io.read import INPUT_KEY
from countwise.pipeline.intake import locate_counts


@dataclass(frozen=True)
class LayerRequest:
    """Checked when made, so that a mistake costs no work. `countwise.transform` explains each."""

    method: str | Fit
    options: Mapping[str, Any]
    layer: str | None
    mask_var: GeneMask
    round_counts: bool
    seed: int

    def __post_init__(self) -> None:
        require_values(self.method)
        new_layer_key(self.key, self.layer)

    @property
    def key(self) -> str:
        return method_of(self.method).name


def prepare_layer(
    adata: AnnData, request: LayerRequest, *, overwrite: bool
) -> tuple[Streamed, Fit]:
    """Fit, and ready `adata` to be written with the layer."""
    layer = request.layer or _layer_with_counts(adata)
    new_layer_key(request.key, layer)
    if request.key in adata.layers and not overwrite:
        raise InputError(
            f"The input has a layer {request.key!r}. --overwrite replaces it in the output."
        )
    adata.layers.pop(request.key, None)
    del adata.uns[INPUT_KEY]
    announce("Fitting")
    source = adata
    if request.round_counts:
        source = Dataset(adata, rounded(adata, layer, request.seed))
        layer = None
    applied = apply_method(
        source, request.method, layer, request.mask_var, request.seed, request.options
    )
    annotate_genes(adata, applied)
    return transformed_layer(applied, adata.n_vars), applied.fit


def _layer_with_counts(adata: AnnData) -> str | None:
    """As a run finds it. Counts in `raw` will not do, as its genes may be others."""
    place = locate_counts(adata, None)[0] if layer_names(adata) else None
    return None if place == RAW else place
