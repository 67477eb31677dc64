"""Figures of a result.

Every function takes an AnnData and returns a matplotlib figure, which a notebook displays and
``savefig`` writes. None of them changes the AnnData, ``rcParams`` or pyplot's list of figures.
To draw in a pyplot window or in a grid of your own, pass ``ax``.
"""

from countwise.pl.cells import embedding
from countwise.pl.clusters import cluster_depth, cluster_samples
from countwise.pl.components import variance
from countwise.pl.markers import marker_dots
from countwise.pl.quality import qc

__all__ = ["cluster_depth", "cluster_samples", "embedding", "marker_dots", "qc", "variance"]
