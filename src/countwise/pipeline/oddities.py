"""Things in a count matrix that are allowed, yet would distort a result if nobody knew."""

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.genes import gene_symbols
from countwise.api.source import Source
from countwise.core.counts import Counts
from countwise.errors import plural, some, warn
from countwise.models.size_factors import outsized

_FEW = 20
_FEWEST_TO_JUDGE = 500
_MOST = 0.5
_TAG_NAME = r"(?i)^(?:hto|hashtag|adt|cmo)[-_ .]?(?:\d|[a-z]$|cd\d)|totalseq"
_HUGE = 2**24


def warn_of_oddities(adata: AnnData, source: Source) -> None:
    """Warn of outsized cells, and of features that are probably not genes."""
    counts = source.counts
    names = gene_symbols(adata.var)[source.features]
    totals = counts.margins.cell_totals
    odd = outsized(totals) | ((totals > _HUGE) & (totals > 10 * np.median(totals)))
    if odd.any():
        deepest = counts.read(np.array([totals.argmax()]))
        warn(
            f"{plural(int(odd.sum()), 'outlier cell')} ({some(adata.obs_names[odd])}) with far "
            f"more counts than the rest: the deepest has {totals.max():,}, of which "
            f"{deepest.data.max():,} are of {names[deepest.indices[deepest.data.argmax()]]}. Check "
            "the input, or set max_counts."
        )
        counts = counts.select(cells=~odd)
    if keys.FEATURE_TYPES not in adata.var:
        _warn_of_other_features(counts, names)


def _warn_of_other_features(counts: Counts, names: np.ndarray) -> None:
    advice = (
        "Antibodies, hashtags or guides among the genes distort the clusters. Remove them, or mark "
        "the genes as 'Gene Expression' in var['feature_types']."
    )
    gene_totals = counts.margins.gene_totals
    top = np.argsort(-gene_totals, kind="stable")[:_FEW]
    shares = gene_totals[top].cumsum() / max(gene_totals.sum(), 1)
    if (tags := pd.Series(names, dtype=object).str.contains(_TAG_NAME).to_numpy(bool)).any():
        warn(f"Some features are not named like genes: {some(names[tags])}. {advice}")
    elif counts.n_genes >= _FEWEST_TO_JUDGE and shares[-1] > _MOST and _stand_out(gene_totals):
        few = top[: np.searchsorted(shares, _MOST) + 1]
        warn(
            f"A few features dominate: {len(few)} hold {shares[len(few) - 1]:.0%} of all counts "
            f"({some(names[few])}). {advice}"
        )


def _stand_out(gene_totals: np.ndarray) -> bool:
    """Whether the top features are more than the end of a long tail, as a small panel has."""
    descending = np.sort(gene_totals)[::-1]
    return bool(descending[:_FEW].sum() > 4 * descending[_FEW : 2 * _FEW].sum())
