"""Quality control of an AnnData's cells."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import mitochondrial
from countwise.api.source import Source, counts_of, gene_mask
from countwise.errors import InputError
from countwise.steps.qc import (
    Thresholds,
    adaptive_thresholds,
    reasons_to_set_aside,
)


def qc(
    adata: AnnData,
    *,
    min_counts: float | None = None,
    max_counts: float | None = None,
    min_genes: float | None = None,
    max_mito: float | None = None,
    mito_genes: Iterable[str] | None = None,
    layer: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Measure the cells and say which should be set aside. None is removed.

    Writes `total_counts`, `n_genes_by_counts`, `pct_counts_mt` (if there are mitochondrial genes)
    and `qc_reason` ("" for a cell that passes) to `obs`, and the thresholds to ``uns["qc"]``.

    Parameters
    ----------
    adata
        Raw counts.
    min_counts, min_genes
        By default, three median absolute deviations below the median on a log scale, and at most
        a fifth of the median. Unless one is given, the empty droplets of an unfiltered matrix are
        first found by the knee of its rank plot.
    max_counts
        By default there is no upper limit.
    max_mito
        A percentage. By default three deviations above the median, and at least 10.
    mito_genes
        By default those named ``MT-``, ``mt-`` or ``mt:``, or with a human or mouse Ensembl ID.
    layer
        Where the counts are, if not in `X`.
    copy
        Annotate and return a copy.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 300, damaged=0.05)
    >>> cw.qc(adata)
    >>> bool(((adata.obs["qc_reason"] != "") == adata.obs["damaged"]).all())
    True
    """
    overrides = Thresholds(min_counts, max_counts, min_genes, max_mito)
    source = counts_of(adata, layer, allow_empty=True, allow_fractions=True)
    adata = adata.copy() if copy else adata
    annotate_quality(adata, source, overrides, mito_genes, adapt=True)
    return adata if copy else None


def annotate_quality(
    adata: AnnData,
    source: Source,
    overrides: Thresholds,
    mito_genes: Iterable[str] | None,
    *,
    adapt: bool,
) -> None:
    """Do what `qc` does. Unless told to `adapt`, only `overrides` and emptiness fail a cell."""
    totals, detected = source.counts.depths, source.counts.exact.margins.cell_detected
    is_mito = mitochondrial(adata.var) if mito_genes is None else gene_mask(adata, list(mito_genes))
    is_mito, mito_percent = is_mito[source.features], None
    if is_mito.any():
        mito_totals = source.counts.select(genes=is_mito).depths
        mito_percent = 100 * mito_totals / np.maximum(totals, 1)
    elif overrides.max_mito is not None:
        raise InputError("max_mito needs mitochondrial genes, and none was found: name them.")
    limits = overrides
    if adapt:
        limits = adaptive_thresholds(totals, detected, mito_percent, overrides)

    adata.obs[keys.TOTAL_COUNTS] = totals
    adata.obs[keys.GENES_DETECTED] = detected
    if mito_percent is not None:
        adata.obs[keys.MITO_PERCENT] = mito_percent
    reasons = reasons_to_set_aside(totals, detected, mito_percent, limits)
    adata.obs[keys.QC_REASON] = pd.Categorical(reasons)
    adata.uns[keys.QC] = {"thresholds": limits.given(), "n_mito_genes": int(is_mito.sum())}
