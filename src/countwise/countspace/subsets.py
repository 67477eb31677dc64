"""Fewer molecules, or fewer cells and genes."""

from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.source import counts_of, new_layer_key, to_annotate, validated
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, plural, warn
from countwise.steps import subsampling
from countwise.steps.subsampling import Target

_HEAVY_LOSS = 0.2


def subsample(
    adata: AnnData,
    *,
    gene_cap: Target = None,
    cell_total: Target = None,
    layer: str | None = None,
    key_added: str = "subsampled",
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Draw molecules without replacement into a layer. The counts stay as they are.

    Genes go first, then cells. A cell with fewer molecules than `cell_total` keeps them all.
    ``uns["countwise_subsamples"][key_added]`` records the targets, the number of such cells
    (`n_shallow`) and the share of the molecules that was kept (`share_kept`). Once the AnnData has
    been subset the layer no longer meets its targets, and is refused until it is drawn again.

    Parameters
    ----------
    adata
        Raw counts. Features that are not genes are 0 in the layer.
    gene_cap
        The most molecules that a gene keeps over all cells. "auto" is the number of cells.
    cell_total
        The most that a cell keeps. "min" is the smallest total of a cell with counts, and "auto"
        the lower quartile, which a few poor cells cannot drag down.
    layer
        Where the counts are, if not in `X`.
    key_added
        The new layer's name.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.

    Examples
    --------
    >>> adata = AnnData(np.array([[50, 20, 30], [4, 0, 6]]))
    >>> subsample(adata, cell_total=40)
    >>> adata.layers["subsampled"].toarray().sum(axis=1).tolist()
    [40, 10]
    """
    if gene_cap is None and cell_total is None:
        raise InputError('Give gene_cap, cell_total or both; "auto" chooses a value for either.')
    key = new_layer_key(key_added, layer)
    seed = seed_of(rng)
    counts, features = counts_of(adata, layer, allow_empty=True)
    drawn = subsampling.subsample(counts, gene_cap, cell_total, seed)
    if cell_total == "min" and drawn.share_kept < _HEAVY_LOSS:
        warn(
            f"Cutting every cell to the smallest, {plural(drawn.cell_total or 0, 'count')}, kept "
            f"{drawn.share_kept:.0%} of the molecules. A higher target leaves shallow cells whole."
        )
    matrix = drawn.counts.move_genes(np.arange(len(features)), features, adata.n_vars).to_csr()
    adata = to_annotate(adata, copy)
    adata.layers[key] = matrix
    record = drawn.facts() | {"shape": np.array(adata.shape), "random_state": seed}
    adata.uns[keys.SUBSAMPLES] = {**adata.uns.get(keys.SUBSAMPLES, {}), key: record}
    return adata if copy else None


def subset(
    adata: AnnData,
    cells: Any = None,
    genes: Any = None,
    *,
    drop_empty: bool = True,
    layer: str | None = None,
) -> AnnData:
    """A copy of some cells and genes, without the layers that `subsample` wrote.

    Parameters
    ----------
    adata
        Raw counts, which stay there to return to.
    cells, genes
        Masks, positions or names, as an AnnData takes them. By default all.
    drop_empty
        Also drop the cells and genes that have no counts in the subset.
    layer
        Where the counts are, if not in `X`.
    """
    try:
        part = adata[
            slice(None) if cells is None else cells, slice(None) if genes is None else genes
        ]
    except (IndexError, KeyError) as error:
        raise InputError(f"These cells or genes cannot be selected: {error}") from error
    part = part.to_memory() if part.isbacked else part
    if drop_empty:
        margins = validated(part, layer).margins
        part = part[margins.cell_totals > 0, margins.gene_totals > 0]
    part = part.copy()
    for name in part.uns.pop(keys.SUBSAMPLES, {}):
        part.layers.pop(name, None)
    return part
