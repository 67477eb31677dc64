"""Clusters under two conditions, in the manner of muscat (Crowell et al. 2020)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api.labels import labels_of
from countwise.core.options import whole, within
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.simulate import drawing
from countwise.simulate.drawing import Generator, numbered, pick
from countwise.simulate.reference import clusters_of, likeliest_overdispersion, read_reference, sums

_RESPONSES = np.array([1, 0.5, 0.1, 0.05])
_N_CLUSTERS = len(_RESPONSES)
_FOLD_SHAPE = 4
_LEAST_CELLS_ABOVE_ONE, _LEAST_DETECTED = 10, 100
_PRIOR_COUNT, _SCALINGS, _CELLS_FOR_OVERDISPERSION = 0.125, 30, 3000


class _Model(NamedTuple):
    """A mean is a cell's total, times its cluster's share, times its sample's effect."""

    shares: np.ndarray
    sample_effects: np.ndarray
    overdispersion: np.ndarray
    totals: list[list[np.ndarray]]
    genes: pd.Index | None


def muscat_like(
    n_cells: int | None = None,
    n_genes: int | None = None,
    *,
    reference: AnnData | None = None,
    groupby: str | None = None,
    sample: str | None = None,
    min_cells: int = 100,
    changed: float = 0.3,
    log2_fold_change: float = 2.0,
    rng: Rng = 0,
) -> AnnData:
    """Simulate four clusters that respond to a condition, from strongly to hardly at all.

    Parameters
    ----------
    n_cells, n_genes
        By default 5,000 and 1,000.
    reference
        Counts, of one condition, that supply means, overdispersions and totals.
    groupby, sample
        Columns of the reference's `obs`. By default it is clustered, and is one sample.
    min_cells
        The cells that the reference must have of each cluster in each sample that is used.
    changed
        The expected share of genes that respond in a cluster.
    log2_fold_change
        Their mean change in the first cluster. The others have 0.5, 0.1 and 0.05 times that.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`; `cluster`, `condition`, `sample` and `label` (cluster and condition) in `obs`;
    coordinates of the groups' log10 means in `obsm["truth"]`; and each cluster's change from A to
    B in `varm["log2_fold_change"]`.
    """
    n_cells = drawing.size("n_cells", n_cells, 5000)
    n_genes = drawing.size("n_genes", n_genes, 1000)
    whole("min_cells", min_cells)
    within("changed", changed, 0, 1)
    within("log2_fold_change", log2_fold_change, 0, 3)
    generator = np.random.default_rng(seed_of(rng))
    if reference is not None:
        model = _fit(generator, reference, n_genes, groupby, sample, min_cells)
    elif groupby is None and sample is None:
        model = _built_in(generator, n_genes)
    else:
        raise InputError("groupby and sample name columns of a reference: give one.")

    per_condition = max(1, len(model.sample_effects) // 2)
    cluster, condition = generator.integers(0, [[_N_CLUSTERS], [2]], (2, n_cells))
    sample_of = condition * per_condition + generator.integers(per_condition, size=n_cells)
    like_cluster = pick(generator, len(model.shares), _N_CLUSTERS)[cluster]
    like_sample = pick(generator, len(model.sample_effects), 2 * per_condition)[sample_of]
    pools = [model.totals[k][s] for k, s in zip(like_cluster, like_sample, strict=True)]
    totals = np.array([pool[generator.integers(len(pool))] for pool in pools])

    changes = np.zeros((_N_CLUSTERS, n_genes))
    n_changed = generator.binomial(n_genes, changed)
    for change, response in zip(changes, _RESPONSES, strict=True):
        sizes = generator.gamma(_FOLD_SHAPE, log2_fold_change / _FOLD_SHAPE, n_changed)
        signs = generator.choice([-1, 1], n_changed)
        change[generator.permutation(n_genes)[:n_changed]] = signs * response * sizes
    folds = 2 ** np.stack([-changes, changes], axis=1).clip(0).reshape(-1, n_genes)
    group = 2 * cluster + condition

    def means(cells: slice | np.ndarray) -> np.ndarray:
        shares = model.shares[like_cluster[cells]] * model.sample_effects[like_sample[cells]]
        return totals[cells, None] * shares * folds[group[cells]]

    present, codes = np.unique(group, return_inverse=True)
    profiles = np.array([means(group == one).mean(axis=0) for one in present])
    adata = drawing.assemble(
        drawing.in_blocks(
            generator,
            n_cells,
            lambda stream, cells: drawing.gamma_poisson(stream, means(cells), model.overdispersion),
        ),
        drawing.coordinates(np.log10(profiles + 1e-4))[codes],
        model.genes,
        label=pd.Categorical.from_codes(
            codes, [f"cluster {one // 2 + 1} {'AB'[one % 2]}" for one in present]
        ),
        cluster=numbered("cluster", cluster),
        condition=pd.Categorical.from_codes(condition, ["A", "B"]),
        sample=numbered("sample", sample_of),
    )
    adata.varm["log2_fold_change"] = changes.T.copy()
    return adata


def _built_in(generator: Generator, n_genes: int, n_samples: int = 4) -> _Model:
    shares = drawing.lognormal_shares(generator, n_genes, 1.7)
    shares = shares * generator.lognormal(0, 0.7, (_N_CLUSTERS, n_genes))
    return _Model(
        shares / shares.sum(axis=1, keepdims=True),
        generator.lognormal(0, 0.15, (n_samples, n_genes)),
        generator.lognormal(np.log(0.4), 0.7, n_genes),
        [list(generator.lognormal(np.log(1550), 0.35, (n_samples, 500))) for _ in shares],
        None,
    )


def _fit(
    generator: Generator,
    adata: AnnData,
    n_genes: int,
    groupby: str | None,
    sample_column: str | None,
    min_cells: int,
) -> _Model:
    reference = read_reference(adata)
    cluster = clusters_of(generator, adata, reference, groupby).codes.astype(np.int64)
    sample = np.zeros_like(cluster)
    if sample_column is not None:
        sample[:] = labels_of(adata, sample_column, "sample").codes[reference.cells]
    expressed = np.flatnonzero(sums(reference.counts > 1, 0) >= _LEAST_CELLS_ABOVE_ONE)
    counts = reference.counts[:, expressed]
    usable = (np.diff(counts.indptr) >= _LEAST_DETECTED) & (cluster >= 0) & (sample >= 0)
    if not usable.any():
        raise InputError(
            f"No labelled cell of the reference has {_LEAST_DETECTED} genes that have a count "
            f"above 1 in {_LEAST_CELLS_ABOVE_ONE} cells. Use a larger or deeper reference."
        )
    table = _well_filled(pd.crosstab(cluster[usable], sample[usable]), min_cells)
    cluster, sample = table.index.get_indexer(cluster), table.columns.get_indexer(sample)
    usable &= (cluster >= 0) & (sample >= 0)
    genes = np.sort(pick(generator, len(expressed), n_genes))
    totals, counts = sums(counts, 1)[usable], counts[usable][:, genes]
    cluster, sample = cluster[usable], sample[usable]

    pair = cluster * table.shape[1] + sample
    members = sparse.csr_matrix((np.ones(len(pair)), (pair, np.arange(len(pair)))))
    observed = (members @ counts).toarray().reshape(*table.shape, n_genes) + _PRIOR_COUNT
    exposure = (members @ totals).reshape(table.shape)
    effects = np.ones((table.shape[1], n_genes))
    for _ in range(_SCALINGS):
        shares = observed.sum(axis=1) / (exposure @ effects)
        effects = observed.sum(axis=0) / (exposure.T @ shares)

    some = generator.permutation(len(pair))[:_CELLS_FOR_OVERDISPERSION]
    means = totals[some, None] * shares[cluster[some]] * effects[sample[some]]
    pools = [
        [totals[(cluster == k) & (sample == s)] for s in range(len(effects))]
        for k in range(len(shares))
    ]
    overdispersion = likeliest_overdispersion(counts[some], means)
    return _Model(shares, effects, overdispersion, pools, reference.genes[expressed[genes]])


def _well_filled(table: pd.DataFrame, min_cells: int) -> pd.DataFrame:
    """Drop the worst-filled cluster or sample until every combination has enough cells."""
    if (most := table.to_numpy().max()) < min_cells:
        raise InputError(
            f"No cluster of the reference has {min_cells} usable cells in one sample; the most is "
            f"{most}. Lower min_cells."
        )
    while (short := table < min_cells).to_numpy().any():
        clusters, samples = short.mean(axis=1), short.mean(axis=0)
        if clusters.max() >= samples.max():
            table = table.drop(index=clusters.idxmax())
        else:
            table = table.drop(columns=samples.idxmax())
    return table
