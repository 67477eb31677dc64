"""Counts that genes share, the clusters of genes that follow, and their sums."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.genes import GeneMask, wanted_genes
from countwise.api.source import counts_of, to_annotate, validated
from countwise.core.counts import Counts
from countwise.core.groups import membership
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.steps import pairwise
from countwise.steps.affinity import SharedCounts
from countwise.steps.spectral import k_means, spectral_embedding


def shared_counts(
    adata: AnnData, *, layer: str | None = None, mask_var: GeneMask = None
) -> pd.DataFrame:
    """For each pair of genes, the smaller of their two counts, summed over all cells.

    The table must fit in memory; `cluster_genes` does not need it.

    Parameters
    ----------
    adata, layer, mask_var
        As for `cluster_genes`.

    Examples
    --------
    >>> shared_counts(AnnData(np.array([[1, 2], [3, 0]]))).to_numpy().tolist()
    [[4, 1], [1, 2]]
    """
    counts, columns = _chosen_genes(adata, layer, mask_var)
    names = adata.var_names[columns]
    return pd.DataFrame(pairwise.shared_counts(counts), names, names, copy=False)


def cluster_genes(
    adata: AnnData,
    n_clusters: int,
    *,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str = keys.META_GENES,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Cluster the genes spectrally by their shared counts, and add each cluster up.

    Writes each gene's cluster to ``var["meta_genes"]``, from "1" for the largest total, and the
    cells' sums to ``obsm["meta_genes"]``. A gene that shares no count has no cluster.

    Parameters
    ----------
    adata
        Raw counts.
    n_clusters
        The number of meta-genes.
    layer
        Where the counts are, if not in `X`.
    mask_var
        The genes to use: a column of `var`, a mask, or a list of names.
    key_added
        Where to write in `var` and `obsm`.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.
    """
    seed = seed_of(rng)
    key = storage_key(key_added)
    n_clusters = whole("n_clusters", n_clusters)
    counts, columns = _chosen_genes(adata, layer, mask_var)
    spectrum = spectral_embedding(SharedCounts(counts), n_clusters, seed)
    labels = k_means(spectrum.coordinates[spectrum.linked], n_clusters, seed)
    totals = np.bincount(labels, counts.margins.gene_totals[spectrum.linked])
    codes = np.full(adata.n_vars, -1)
    codes[columns[spectrum.linked]] = np.argsort(-totals, kind="stable").argsort()[labels]
    sums = _add_up(counts, codes[columns], len(totals)).toarray()
    adata = to_annotate(adata, copy)
    adata.var[key] = pd.Categorical.from_codes(codes, np.arange(1, len(totals) + 1).astype(str))
    adata.obsm[key] = sums
    return adata if copy else None


def meta_genes(
    adata: AnnData,
    *,
    keep_others: bool = False,
    layer: str | None = None,
    key: str = keys.META_GENES,
) -> AnnData:
    """The cells with one column for each cluster of genes, as a new AnnData.

    Parameters
    ----------
    adata
        Counts with clusters from `cluster_genes`.
    keep_others
        Append the genes that have no cluster, so that each cell keeps its total.
    layer
        Where the counts are, if not in `X`.
    key
        The column of `var` that holds the clusters.
    """
    if key not in adata.var:
        raise InputError(f"var has no column {key!r}. Call cw.countspace.cluster_genes first.")
    clusters = pd.Categorical(adata.var[key])
    codes = clusters.codes.astype(np.int64)
    names = [f"meta_gene_{c}" for c in clusters.categories]
    if keep_others:
        others = np.flatnonzero(codes < 0)
        codes[others] = len(names) + np.arange(len(others))
        names += list(adata.var_names[others])
    sums = _add_up(validated(adata, layer), codes, len(names))
    return AnnData(sums, obs=adata.obs.copy(), var=pd.DataFrame(index=names))


def _chosen_genes(
    adata: AnnData, layer: str | None, mask_var: GeneMask
) -> tuple[Counts, np.ndarray]:
    counts, features = counts_of(adata, layer, allow_empty=True)
    wanted = wanted_genes(adata.var, mask_var, features)
    return counts.select(genes=wanted), features[wanted]


def _add_up(counts: Counts, codes: np.ndarray, n_groups: int) -> sparse.csr_matrix:
    """Cells x groups of genes. A gene with the code -1 is in no group."""
    groups = membership(codes, n_groups)
    sums = counts.map(lambda block: block.to_csr() @ groups, "Adding up genes")
    return sparse.vstack(list(sums), format="csr")
