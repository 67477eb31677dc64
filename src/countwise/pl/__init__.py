"""Figures of a result.

Most functions take an AnnData. All return a matplotlib figure, which a
notebook displays and ``savefig`` writes. None of them changes its input, ``rcParams`` or pyplot's
list of figures. To draw in a pyplot window or in a grid of your own, pass ``ax``.
"""

from countwise.pl.cells import embedding
from countwise.pl.clusters import cluster_depth, cluster_samples
from countwise.pl.comparison import method_maps, method_scores
from countwise.pl.components import variance
from countwise.pl.count_space import (
    approximation_error,
    count_matrix,
    eigenvalues,
    elbow,
    gene_counts,
)
from countwise.pl.diagnostics import diagnostics
from countwise.pl.markers import marker_dots
from countwise.pl.quality import barcode_ranks, doublet_scores, qc

__all__ = [
    "approximation_error",
    "barcode_ranks",
    "cluster_depth",
    "cluster_samples",
    "count_matrix",
    "diagnostics",
    "doublet_scores",
    "eigenvalues",
    "elbow",
    "embedding",
    "gene_counts",
    "marker_dots",
    "method_maps",
    "method_scores",
    "qc",
    "variance",
]
