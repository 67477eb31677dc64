"""Transformed values as a layer."""

from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api.fits import apply_method, method_of
from countwise.api.fitted import Applied, Fit
from countwise.api.genes import GeneMask
from countwise.api.source import new_layer_key, to_annotate
from countwise.core.random import Rng
from countwise.core.streamed import Streamed
from countwise.errors import InputError
from countwise.methods.registry import DEFAULT_METHOD
from countwise.methods.sctransform import Sctransform

_SMALLER_WAYS = (
    "cw.embed needs no such matrix. Or pass a list of genes as mask_var, or let "
    "`countwise transform` write it straight to a file."
)


def transform(
    adata: AnnData,
    method: str | Fit = DEFAULT_METHOD,
    *,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
    **options: Any,
) -> AnnData | None:
    """Transform the counts into ``layers[method]``, as `float32`.

    The layer is sparse if the method keeps zeros or fewer than half of the genes are selected.
    Unselected genes are 0, and ``var["highly_variable"]`` then marks the others. What the fit
    says of each gene goes to ``var[f"{method}_overdispersion"]`` and the like.

    Parameters
    ----------
    adata
        Raw counts, with no empty cell.
    method
        A name from `METHODS`, or a `Fit` to apply.
    layer
        Where the counts are, if not in `X`.
    mask_var
        The genes to transform: a column of `var`, a mask, or a list of names. Depth and the fit
        still come from all genes.
    key_added
        The layer's name, which also begins those of the columns that are added to `var`.
    rng
        A seed or generator, for the methods that draw random numbers.
    copy
        Annotate and return a copy.
    **options
        Any method takes `n_genes`, to keep those whose values vary most (within the samples of the
        column `sample`, if named), and `zscore`. Most take `size_factors`: "totals", "normed_sum",
        "poscounts", "deconvolution", a target total, or a column of `obs`.
        ``METHODS[method].options()`` lists the rest.

    Raises
    ------
    InputError
        Also if the layer would not fit in memory, before it is allocated.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(100, 50)
    >>> cw.transform(adata, "acosh", overdispersion=0.05)
    >>> adata.layers["acosh"].nnz == adata.X.nnz
    True
    """
    require_values(method)
    key = new_layer_key(method_of(method).name if key_added is None else key_added, layer)
    applied = apply_method(adata, method, layer, mask_var, rng, options)
    values = transformed_layer(applied, adata.n_vars).to_memory(f"layers[{key!r}]", _SMALLER_WAYS)
    adata = to_annotate(adata, copy)
    adata.layers[key] = values
    annotate_genes(adata, applied, key_added)
    return adata if copy else None


def corrected_counts(
    adata: AnnData,
    fit: Fit | None = None,
    *,
    layer: str | None = None,
    key_added: str = "corrected_counts",
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Write sctransform's corrected counts, as if every cell had the median depth, to a layer.

    Genes that sctransform does not model are 0.

    Parameters
    ----------
    fit
        An earlier fit of sctransform. By default one is made.
    adata, layer, key_added, rng, copy
        As for `transform`.
    """
    key = new_layer_key(key_added, layer)
    applied = apply_method(adata, fit or "sctransform", layer, rng=rng)
    if not isinstance(model := applied.model, Sctransform):
        raise InputError(f"Corrected counts need a fit of sctransform, not {applied.fit.method}.")
    values = Streamed.in_columns(
        lambda: model.corrected(applied.counts, applied.cells, applied.genes),
        applied.positions,
        adata.shape,
        int(applied.counts.margins.cell_detected.sum()),
        np.int64,
    ).to_memory(f"layers[{key!r}]", "Correct fewer cells at a time, with one saved fit.")
    adata = to_annotate(adata, copy)
    adata.layers[key] = values
    return adata if copy else None


def require_values(method: str | Fit) -> None:
    """Refuse a method that has no value for each count."""
    entry = method_of(method)
    if entry.gives != "values":
        instead = {
            "embedding": "an embedding: use cw.embed",
            "neighbors": "neighbours: use cw.neighbors",
        }
        raise InputError(
            f"{entry.name} gives no transformed values, but {instead[entry.gives]} or `countwise "
            "run`."
        )


def transformed_layer(applied: Applied, n_vars: int) -> Streamed:
    """The values, over all of `var`, still to be computed."""
    matrix = applied.transformed()
    n_stored = None
    if matrix.keeps_zeros:
        n_stored = int(applied.counts.margins.gene_detected[applied.genes].sum())
    return Streamed.in_columns(
        matrix.blocks, applied.positions, (matrix.shape[0], n_vars), n_stored
    )


def annotate_genes(adata: AnnData, applied: Applied, key_added: str | None = None) -> None:
    """Write what the fit says of each gene to `var`, and the selection if one was made."""
    applied.describe_genes(adata.var, key_added or applied.fit.method)
    if applied.fit.options["n_genes"] is not None:
        applied.mark_genes(adata, key_added)
