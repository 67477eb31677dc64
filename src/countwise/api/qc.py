"""Quality control of an AnnData's cells."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import gene_mask, mitochondrial
from countwise.api.labels import sample_codes
from countwise.api.source import Source, counts_of, to_annotate
from countwise.core.groups import members
from countwise.errors import InputError
from countwise.steps.qc import (
    FEWEST_CELLS,
    Measures,
    Thresholds,
    reasons_to_set_aside,
    thresholds_by_sample,
)


def qc(
    adata: AnnData,
    sample: str | None = None,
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
    sample
        A column of `obs`. Each sample of 30 cells or more then gets thresholds of its own, which
        ``uns["qc"]["samples"]`` lists.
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
    adata = to_annotate(adata, copy)
    if "set_aside" in adata.uns.get(keys.QC, {}):
        adata.uns[keys.QC_OF_RUN] = adata.uns[keys.QC]
    annotate_quality(adata, source, overrides, mito_genes, sample, adapt=True)
    return adata if copy else None


def annotate_quality(
    adata: AnnData,
    source: Source,
    overrides: Thresholds,
    mito_genes: Iterable[str] | None,
    sample: str | None,
    *,
    adapt: bool,
) -> None:
    """Do what `qc` does. Unless told to `adapt`, only `overrides` and emptiness fail a cell."""
    is_mito = _mito_mask(adata.var, mito_genes)[source.features]
    if overrides.max_mito is not None and not is_mito.any():
        raise InputError("max_mito needs mitochondrial genes, and none was found: name them.")
    totals = source.counts.depths
    detected = source.counts.exact.margins.cell_detected
    mito_percent = None
    if is_mito.any():
        mito_percent = 100 * source.counts.select(genes=is_mito).depths / np.maximum(totals, 1)
    measures = Measures(totals, detected, mito_percent)

    codes, names = sample_codes(adata, sample)
    samples = members(codes)
    limits = [overrides] * len(samples)
    if adapt:
        limits = thresholds_by_sample(measures, samples, overrides)
    reasons = np.empty(adata.n_obs, object)
    for cells, own in zip(samples, limits, strict=True):
        reasons[cells] = reasons_to_set_aside(*measures.of(cells), own)

    adata.obs[keys.TOTAL_COUNTS] = totals
    adata.obs[keys.GENES_DETECTED] = detected
    if mito_percent is not None:
        adata.obs[keys.MITO_PERCENT] = mito_percent
    adata.obs[keys.QC_REASON] = pd.Categorical(reasons)
    table = pd.DataFrame([own.given() for own in limits], pd.Index(names, dtype=object))
    # A limit that differs between samples is NaN.
    common = {
        name: values.iloc[0] if values.nunique(dropna=False) == 1 else np.nan
        for name, values in table.items()
    }
    adata.uns[keys.QC] = {"thresholds": common, "n_mito_genes": int(is_mito.sum())}
    if sample is not None:
        passed = [cells[reasons[cells] == ""] for cells in samples]
        adata.uns[keys.QC]["samples"] = table.assign(
            pooled=[len(cells) < FEWEST_CELLS for cells in samples],
            n_passed=[len(cells) for cells in passed],
            median_counts=[np.median(totals[cells]) if len(cells) else np.nan for cells in passed],
        )


def _mito_mask(var: pd.DataFrame, names: Iterable[str] | None) -> np.ndarray:
    if names is None:
        return mitochondrial(var)
    return gene_mask(var, [names] if isinstance(names, str) else names)
