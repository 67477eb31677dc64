"""What simulators learn from a user's counts."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from countwise.api.labels import labels_of
from countwise.api.source import counts_of
from countwise.errors import InputError
from countwise.simulate.drawing import Generator, lognormal_shares, pick, size

_PANCREAS_CELLS, _PANCREAS_GENES, _PANCREAS_DEPTH = 8569, 17_000, 4800
_PANCREAS_GENE_SPREAD, _PANCREAS_DEPTH_SPREAD = 1.9, 0.55
_LOG_OVERDISPERSIONS = np.log([1e-4, 1e4])
_BISECTIONS = 14


class Reference(NamedTuple):
    """Counts without empty cells or genes, and the positions in `obs` of the cells."""

    counts: sparse.csr_matrix
    genes: pd.Index
    cells: np.ndarray


class Margins(NamedTuple):
    """A total for each simulated cell, and a share of it for each gene."""

    totals: np.ndarray
    shares: np.ndarray
    genes: pd.Index | None


def read_reference(adata: AnnData) -> Reference:
    counts, features = counts_of(adata, allow_empty=True)
    cells = np.flatnonzero(counts.margins.cell_totals)
    genes = np.flatnonzero(counts.margins.gene_totals)
    if min(len(cells), len(genes)) < 2:
        raise InputError("The reference needs at least two cells and two genes with counts.")
    matrix = counts.select(cells=cells, genes=genes).to_csr().astype(np.int64)
    return Reference(matrix, adata.var_names[features[genes]], cells)


def sums(counts: sparse.csr_matrix, axis: int) -> np.ndarray:
    return np.asarray(counts.sum(axis=axis)).ravel()


def margins(
    generator: Generator, adata: AnnData | None, n_cells: int | None, n_genes: int | None
) -> Margins:
    """The margins of a reference, or some like those of the human pancreas."""
    if adata is None:
        n_cells = size("n_cells", n_cells, _PANCREAS_CELLS)
        n_genes = size("n_genes", n_genes, _PANCREAS_GENES)
        depths = generator.lognormal(np.log(_PANCREAS_DEPTH), _PANCREAS_DEPTH_SPREAD, n_cells)
        return Margins(depths, lognormal_shares(generator, n_genes, _PANCREAS_GENE_SPREAD), None)
    counts, names, _ = read_reference(adata)
    cells = pick(generator, counts.shape[0], size("n_cells", n_cells, counts.shape[0]))
    genes = np.sort(pick(generator, len(names), size("n_genes", n_genes, len(names))))
    gene_totals = sums(counts, 0)[genes]
    return Margins(sums(counts, 1)[cells], gene_totals / gene_totals.sum(), names[genes])


def clusters_of(
    generator: Generator, adata: AnnData, reference: Reference, groupby: str | None
) -> pd.Categorical:
    """The labels in `obs[groupby]`, or else Leiden clusters of the shifted logarithm."""
    if groupby is not None:
        return labels_of(adata, groupby, "groupby")[reference.cells]
    # Slow to import, and only references without labels need them.
    from countwise.api.embed import embed
    from countwise.api.graph import cluster
    from countwise.api.neighbors import neighbors

    copy, seed = AnnData(reference.counts), int(generator.integers(2**31))
    embed(copy, "logp1", n_comps=min(30, min(copy.shape) - 1), rng=seed)
    neighbors(copy, n_neighbors=min(15, copy.n_obs - 1), rng=seed)
    cluster(copy, key_added="cluster", rng=seed)
    return labels_of(copy, "cluster", "groupby")


def likeliest_overdispersion(counts: sparse.csr_matrix, means: np.ndarray) -> np.ndarray:
    """Each gene's maximum-likelihood estimate, given its sample mean or cells x genes means."""
    n_cells, n_genes = counts.shape
    histogram = sparse.csr_matrix(
        (np.ones(counts.nnz), (counts.indices, counts.data)),
        (n_genes, counts.data.max(initial=0) + 1),
    ).tocoo()
    residuals = means - counts.toarray() if means.ndim == 2 else None
    low, high = (np.full(n_genes, end) for end in _LOG_OVERDISPERSIONS)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        shape = np.exp(-middle)
        steps = special.digamma(histogram.col + shape[histogram.row])
        steps -= special.digamma(shape)[histogram.row]
        slope = np.bincount(histogram.row, histogram.data * steps, n_genes)
        if residuals is None:
            slope = slope - n_cells * np.log1p(means / shape)
        else:
            slope = slope + (residuals / (means + shape) - np.log1p(means / shape)).sum(axis=0)
        low, high = np.where(slope > 0, low, middle), np.where(slope > 0, middle, high)
    return np.exp((low + high) / 2)
