"""The analysis of Church et al. (2022, countland), in which counts are never normalised.

Every function reads `X` unless it is given a `layer`, such as the one that `subsample` writes.
"""

from countwise.countspace.cells import cluster, dot_products, embed
from countwise.countspace.genes import cluster_genes, meta_genes, shared_counts
from countwise.countspace.integers import approximate, elbow
from countwise.countspace.marker_genes import markers
from countwise.countspace.scores import score_cells, score_genes
from countwise.countspace.subsets import subsample, subset

__all__ = [
    "approximate",
    "cluster",
    "cluster_genes",
    "dot_products",
    "elbow",
    "embed",
    "markers",
    "meta_genes",
    "score_cells",
    "score_genes",
    "shared_counts",
    "subsample",
    "subset",
]
