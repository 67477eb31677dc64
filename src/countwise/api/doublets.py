"""Doublet scores for an AnnData's cells."""

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.labels import sample_codes
from countwise.api.source import counts_of, to_annotate
from countwise.core.options import within
from countwise.core.random import Rng, seed_of
from countwise.methods.doublets import find_doublets


def doublets(
    adata: AnnData,
    sample: str | None = None,
    *,
    expected_rate: float | None = None,
    layer: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Score how much each cell looks like two cells of its sample. None is removed.

    Writes `doublet_score` (0 to 1) and `predicted_doublet` to `obs`, and each sample's size,
    expected rate and number of calls to ``uns["doublets"]``.

    Parameters
    ----------
    adata
        Raw counts, after quality control.
    sample
        The column of `obs` that says which cells were captured together. Cells with no label
        form one sample.
    expected_rate
        The largest share of a sample to call. By default 0.8% per 1,000 cells, from 1% to 20%.
        It does not affect the scores.
    layer
        Where the counts are, if not in `X`.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 300)
    >>> doublets(adata)
    >>> bool(adata.obs["doublet_score"].between(0, 1).all())
    True
    """
    source = counts_of(adata, layer, allow_fractions=True)
    seed = seed_of(rng)
    if expected_rate is not None:
        expected_rate = within("expected_rate", expected_rate, 0, 1)
    codes, names = sample_codes(adata, sample)
    found = find_doublets(source.counts, codes, expected_rate, seed)
    adata = to_annotate(adata, copy)
    adata.obs[keys.DOUBLET_SCORE] = found.scores
    adata.obs[keys.DOUBLET] = found.called
    adata.uns[keys.DOUBLETS] = {
        "params": {"random_state": seed} | ({} if sample is None else {"sample": sample}),
        "samples": np.array(names, object),
        "n_cells": np.bincount(codes),
        "expected_rate": found.expected_rates,
        "n_called": np.bincount(codes[found.called], minlength=len(names)),
    }
    return adata if copy else None
