"""What each dimension of the embedding holds."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from countwise.api import keys
from countwise.api.embeddings import record_of
from countwise.pl import canvas, lookup


def variance(adata: AnnData, *, use_rep: str = keys.PCA, ax: Axes | None = None) -> Figure:
    """Draw the share of the variance that each principal component explains.

    Parameters
    ----------
    adata
        Counts with a PCA, as from `run` or `embed`.
    use_rep
        Its key in ``obsm``.
    ax
        Axes to draw in, in place of a new figure.

    Returns
    -------
    The figure.
    """
    if "variance_ratio" not in (record := record_of(adata, use_rep)):
        raise lookup.missing("PCA", "cw.embed(adata)")
    percent = 100 * np.asarray(record["variance_ratio"])

    ax = canvas.series(ax, np.arange(1, len(percent) + 1), percent)
    ax.set_ylim(bottom=0)
    canvas.name_axes(ax, "Principal component", "Variance explained (%)")
    return canvas.figure_of(ax)
