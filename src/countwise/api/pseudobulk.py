"""Counts added up by cluster and sample, for tools that compare conditions."""

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.labels import labels_of, sample_column
from countwise.api.source import counts_of
from countwise.core.groups import group_totals
from countwise.core.memory import require_memory
from countwise.core.options import whole
from countwise.errors import InputError, some


def pseudobulk(
    adata: AnnData,
    groupby: str | None = keys.CLUSTER,
    sample: str | None = None,
    *,
    min_cells: int = 1,
    layer: str | None = None,
) -> AnnData:
    """Add up the counts of each group within each sample.

    Parameters
    ----------
    adata
        Raw counts. Fractional ones are rounded at random.
    groupby
        A column of `obs`, or None for whole samples.
    sample
        The column that names the samples. By default the one that `run` used.
    min_cells
        Leave out the combinations with fewer cells.
    layer
        Where the counts are, if not in `X`.

    Returns
    -------
    A row of dense `int64` counts for each combination, over the genes that every sample measured.
    `obs` has the group, the sample, `n_cells`, and each category that is constant within samples.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(100, 50, n_types=2)
    >>> adata.obs["donor"] = ["a", "b"] * 50
    >>> cw.pseudobulk(adata, "label", "donor").obs_names.tolist()
    ['type 1_a', 'type 1_b', 'type 2_a', 'type 2_b']
    """
    whole("min_cells", min_cells, least=0)
    counts, features = counts_of(adata, layer, allow_empty=True, allow_fractions=True)
    if (sample := sample or sample_column(adata)) is None:
        raise InputError("Name the column of obs that holds the samples, with sample= or --batch.")
    columns = [name for name in dict.fromkeys([groupby, sample]) if name is not None]
    labels = pd.DataFrame({name: labels_of(adata, name, "pseudobulk") for name in columns})
    grouped = labels.groupby(columns, observed=True)
    codes = grouped.ngroup().fillna(-1).to_numpy(np.int64)
    obs = grouped.size().reset_index(name="n_cells")
    if obs.empty:
        raise InputError(f"No cell has a value in each of {some(columns)}.")
    require_memory(8 * len(obs) * counts.n_genes, "These sums", "Use fewer groups.")
    totals = group_totals(counts.select(cells=codes >= 0), codes[codes >= 0], len(obs))

    others = [name for name, values in adata.obs.items() if name not in columns and _plain(values)]
    by_sample = adata.obs[others].groupby(labels[sample].array, observed=True)
    for name, n_values in by_sample.nunique(dropna=False).max().items():
        if n_values == 1 and name not in obs:
            obs[name] = by_sample[name].first().reindex(obs[sample]).array
    obs.index = obs[columns].astype(str).agg("_".join, axis=1).to_numpy(object)
    kept = (obs["n_cells"] >= min_cells).to_numpy()
    return AnnData(totals[kept].toarray(), obs[kept].copy(), adata.var.iloc[features].copy())


def _plain(column: pd.Series) -> bool:
    """Lists and the like cannot be counted."""
    return column.dtype != object or column.map(pd.api.types.is_hashable).all()
