"""Scores of cells and genes."""

import re

import numpy as np
from anndata import AnnData

from countwise.api.genes import gene_symbols
from countwise.api.source import counts_of, to_annotate, validated
from countwise.core.options import storage_key
from countwise.errors import InputError, warn
from countwise.steps.count_scores import SCORES, cell_scores, gene_scores


def score_cells(
    adata: AnnData,
    pattern: str | None = None,
    *,
    layer: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Summarise each cell's counts in `obs`.

    The columns are `max_count`, `sum_counts`, the numbers of counts above a level (`n_above_0`,
    `n_above_1`, `n_above_10`), the number of distinct non-zero values (`n_distinct`), and
    `count_index`, the largest `h` such that `h` counts are at least `h`.

    Parameters
    ----------
    adata
        Raw counts.
    pattern
        A regular expression, such as ``"^MT-"``. Adds `pattern_counts`, the total over the genes
        whose name or symbol holds a match.
    layer
        Where the counts are, if not in `X`.
    key_added
        A prefix for the columns.
    copy
        Annotate and return a copy.

    Examples
    --------
    >>> adata = AnnData(np.array([[5, 2, 2, 0], [1, 0, 0, 0]]))
    >>> score_cells(adata)
    >>> adata.obs["count_index"].tolist()
    [2, 1]
    """
    prefix = _prefix(key_added)
    counts, features = counts_of(adata, layer, allow_empty=True)
    columns = {}
    if pattern is not None:
        matching = counts.select(genes=_matching(adata, pattern)[features])
        columns["pattern_counts"] = matching.margins.cell_totals
    adata = to_annotate(adata, copy)
    for name, values in (dict(zip(SCORES, cell_scores(counts).T, strict=True)) | columns).items():
        adata.obs[prefix + name] = values
    return adata if copy else None


def score_genes(
    adata: AnnData, *, layer: str | None = None, key_added: str | None = None, copy: bool = False
) -> AnnData | None:
    """Summarise each gene's counts in `var`, with the columns of `score_cells`.

    Parameters
    ----------
    adata, layer, key_added, copy
        As for `score_cells`.
    """
    prefix = _prefix(key_added)
    scores = gene_scores(validated(adata, layer))
    adata = to_annotate(adata, copy)
    for name, values in zip(SCORES, scores.T, strict=True):
        adata.var[prefix + name] = values
    return adata if copy else None


def _prefix(key_added: str | None) -> str:
    return "" if key_added is None else f"{storage_key(key_added)}_"


def _matching(adata: AnnData, pattern: str) -> np.ndarray:
    try:
        search = re.compile(pattern).search
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from error
    names = zip(adata.var_names.astype(str), gene_symbols(adata.var), strict=True)
    matches = np.array([bool(search(name) or search(symbol)) for name, symbol in names])
    if not matches.any():
        warn(f"No gene's name matches {pattern!r}, so pattern_counts is 0.")
    return matches
