"""What each dimension of the embedding holds."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from countwise.pl import canvas, colors, lookup


def variance(adata: AnnData, *, ax: Axes | None = None) -> Figure:
    """Draw the share of the variance that each principal component explains.

    Parameters
    ----------
    adata
        Counts with a PCA, as from `run` or `embed`.
    ax
        Axes to draw in, in place of a new figure.

    Returns
    -------
    The figure.
    """
    if "variance_ratio" not in adata.uns.get("pca", {}):
        raise lookup.missing("PCA", "cw.embed(adata)")
    percent = 100 * np.asarray(adata.uns["pca"]["variance_ratio"])

    ax = canvas.panel(ax, 4.2, 2.4)
    components = np.arange(1, len(percent) + 1)
    ax.plot(components, percent, "o-", color=colors.ACCENT, markersize=3.5, linewidth=0.8)
    ax.set_xlim(0, len(percent) + 1)
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel("Principal component", **canvas.PLAIN)
    ax.set_ylabel("Variance explained (%)", **canvas.PLAIN)
    return canvas.figure_of(ax)
