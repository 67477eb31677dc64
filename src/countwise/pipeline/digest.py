"""What a report shows of a result, which is small: it needs the counts no more."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api import keys
from countwise.api.embeddings import record_of
from countwise.api.expression import MarkerMeans, log_expression, marker_means
from countwise.api.genes import find_genes
from countwise.api.marker_records import top_markers

MOST_MAPPED = 20_000
"""More points than this add megabytes to the page and little to the picture."""

_MANY_CLUSTERS = 24
_DOT_PLOT_COLUMNS = 60
_GRAPHS = keys.DISTANCES, keys.CONNECTIVITIES
_RECORDS = keys.RUN, keys.QC, keys.CLUSTER, keys.LATEST_EMBEDDING
_USERS_OF_POINTS = keys.NEIGHBORS, keys.INTEGRATION


@dataclass(frozen=True)
class Digest:
    """`expression` is of the `mapped` cells, with a column for each distinct gene of `markers`."""

    annotations: AnnData
    markers: pd.DataFrame
    dots: MarkerMeans | None
    mapped: np.ndarray
    expression: sparse.csc_matrix


def digest_of(adata: AnnData) -> Digest:
    """Of a result that is fresh or `up_to_date`."""
    clusters = pd.Categorical(adata.obs[keys.CLUSTER])
    markers, mapped = _shown_markers(adata), _cells_to_map(clusters)
    if markers.empty:
        return Digest(annotations_of(adata), markers, None, mapped, sparse.csc_matrix((0, 0)))
    n_dots = min(5, max(1, _DOT_PLOT_COLUMNS // markers["group"].nunique()))
    dotted = markers[markers["rank"] <= max(n_dots, markers["rank"].min())]
    dots = marker_means(adata, dotted, adata.obs[keys.CLUSTER])
    # Cells on disk are read fastest in their own order.
    in_order, places = np.unique(mapped, return_inverse=True)
    genes = find_genes(adata.var, markers["gene"].drop_duplicates())
    expression = log_expression(adata, genes, cells=in_order)[places]
    return Digest(annotations_of(adata), markers, dots, mapped, expression)


def annotations_of(adata: AnnData) -> AnnData:
    """Shares `obs` and the results that a report reads. The user's other entries may be huge."""
    used = [adata.uns.get(step, {}).get("params", {}).get("use_rep") for step in _USERS_OF_POINTS]
    maps = [keys.UMAP, keys.PCA, adata.uns.get(keys.LATEST_EMBEDDING), *used]
    obsm = {key: adata.obsm[key] for key in maps if isinstance(key, str) and key in adata.obsm}
    obsp = {key: adata.obsp[key] for key in _GRAPHS if key in adata.obsp}
    names = [*_RECORDS, *_USERS_OF_POINTS, *(f"{column}_colors" for column in adata.obs)]
    uns = {name: adata.uns[name] for name in names if name in adata.uns}
    uns |= {key: record_of(adata, key) for key in obsm}
    if keys.MARKERS in adata.uns:
        uns[keys.MARKERS] = {"params": adata.uns[keys.MARKERS]["params"]}
    return AnnData(obs=adata.obs, obsm=obsm, obsp=obsp, uns=uns)


def _shown_markers(adata: AnnData) -> pd.DataFrame:
    """Fewer each if there are many clusters, for the page's size."""
    if keys.MARKERS not in adata.uns:
        return pd.DataFrame(columns=["group", "gene", "symbol"])
    many = adata.obs[keys.CLUSTER].nunique() > _MANY_CLUSTERS
    return top_markers(adata, n_genes=5 if many else 10)


def _cells_to_map(clusters: pd.Categorical) -> np.ndarray:
    """A random sample in random order, so that the page can take fewer from the front.

    One cell of each cluster comes first, or a rare cluster could vanish.
    """
    order = np.random.default_rng(0).permutation(len(clusters))
    _, firsts = np.unique(clusters.codes[order], return_index=True)
    return np.concatenate([order[firsts], np.delete(order, firsts)])[:MOST_MAPPED]
