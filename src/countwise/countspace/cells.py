"""Dot products between cells, their embeddings and their clusters."""

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.embed import embed as embed_with
from countwise.api.embeddings import spectrum_of
from countwise.api.genes import GeneMask, wanted_genes
from countwise.api.labels import numbered
from countwise.api.source import counts_of, to_annotate
from countwise.core.options import storage_key, whole
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, plural
from countwise.steps import pairwise
from countwise.steps.spectral import k_means


def dot_products(
    adata: AnnData, *, layer: str | None = None, mask_var: GeneMask = None
) -> np.ndarray:
    """The cells x cells matrix of dot products, as `int64`, if it fits in memory.

    `embed` and `cluster` do not need it.

    Parameters
    ----------
    adata, layer, mask_var
        As for `embed`.

    Examples
    --------
    >>> dot_products(AnnData(np.array([[1, 2], [3, 0]]))).tolist()
    [[5, 3], [3, 9]]
    """
    counts, features = counts_of(adata, layer, allow_empty=True)
    return pairwise.dot_products(counts.select(genes=wanted_genes(adata.var, mask_var, features)))


def embed(
    adata: AnnData,
    n_comps: int = 10,
    *,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Embed the cells by the eigenvectors of their dot products, which are never formed.

    Writes ``obsm["X_countland"]``, whose first column is constant, and to ``uns["countland"]``
    the `eigenvalues` and the number of clusters that their last clear gap suggests
    (`suggested_clusters`; at most ``n_comps - 4``).

    Parameters
    ----------
    n_comps
        The number of eigenvectors.
    adata, layer, mask_var, key_added, rng, copy
        As for `countwise.embed`.
    """
    return embed_with(
        adata,
        "countland",
        n_comps=n_comps,
        layer=layer,
        mask_var=mask_var,
        key_added=key_added,
        rng=rng,
        copy=copy,
    )


def cluster(
    adata: AnnData,
    n_clusters: int | None = None,
    *,
    n_comps: int | None = None,
    use_rep: str | None = None,
    key_added: str = keys.CLUSTER,
    rng: Rng = 0,
    copy: bool = False,
) -> AnnData | None:
    """Cluster the spectral embedding by k-means, into ``obs["cluster"]``.

    Parameters
    ----------
    adata
        With an embedding from `embed`.
    n_clusters
        By default the number that the eigenvalues suggest.
    n_comps
        How many leading columns to use, the constant one included. By default as many as there
        are clusters.
    use_rep
        The embedding's key in `obsm`. By default the spectral one that was made last.
    key_added
        Where to write in `obs` and `uns`.
    rng
        A seed or generator.
    copy
        Annotate and return a copy.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(300, 1000, n_types=3, damaged=0)
    >>> cw.countspace.subsample(adata, gene_cap="auto", cell_total="auto")
    >>> cw.countspace.embed(adata, layer="subsampled")
    >>> cw.countspace.cluster(adata)
    >>> adata.obs["cluster"].cat.categories.tolist()
    ['0', '1', '2']
    """
    seed = seed_of(rng)
    key = storage_key(key_added)
    use_rep, spectrum = spectrum_of(adata, use_rep)
    if n_clusters is None:
        n_clusters = spectrum["suggested_clusters"]
    n_clusters = whole("n_clusters", n_clusters)
    n_comps = n_clusters if n_comps is None else whole("n_comps", n_comps)
    points = np.asarray(adata.obsm[use_rep])
    if n_comps > points.shape[1]:
        raise InputError(
            f"Clustering needs {n_comps} components, and obsm[{use_rep!r}] has "
            f"{plural(points.shape[1], 'column')}. Embed with more, or pass a smaller n_comps."
        )
    labels = k_means(points[:, :n_comps], n_clusters, seed)
    adata = to_annotate(adata, copy)
    adata.obs[key] = numbered(labels)
    params = {
        "n_clusters": n_clusters,
        "n_comps": n_comps,
        "use_rep": use_rep,
        "random_state": seed,
    }
    adata.uns[key] = {"params": params}
    return adata if copy else None
