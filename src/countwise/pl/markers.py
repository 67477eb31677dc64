"""The dot plot of marker genes."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from countwise.api import keys
from countwise.api.expression import MarkerMeans, marker_means
from countwise.api.marker_records import top_markers
from countwise.errors import InputError
from countwise.pl import canvas, colors, lookup

_PITCH = 0.21
"""Inches from one dot to the next."""
_FULL_AREA = (0.9 * 72 * _PITCH) ** 2


def marker_dots(
    adata: AnnData,
    *,
    n_genes: int = 3,
    key: str = keys.MARKERS,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the best markers of each group against all groups.

    A dot's area is the share of the group's cells in which the gene was detected. Its colour is
    the group's mean of log(1 + count / size factor), as a share of the highest group's mean.
    Only genes with an AUC above 0.5 and an adjusted p-value below 0.05 count as markers.

    Parameters
    ----------
    adata
        Counts with markers, as from `run` or `markers`.
    n_genes
        The most markers to show for a group. A gene that marks several groups appears once.
    key
        The entry of ``uns`` that holds the markers.
    layer
        Where the counts are, if not where the markers were found.
    ax
        Axes to draw in, in place of a new figure.

    Returns
    -------
    The figure.
    """
    if n_genes < 1:
        raise InputError(f"n_genes must be at least 1, not {n_genes}.")
    if key not in adata.uns:
        raise lookup.missing(f"uns[{key!r}]", "cw.markers(adata)")
    markers = top_markers(adata, n_genes, key)
    if markers.empty:
        raise InputError(
            "No gene is significantly higher in one group than in the other cells, so there are "
            "no markers to plot. Try fewer clusters."
        )
    params = adata.uns[key]["params"]
    column = lookup.column(adata, params["groupby"])
    return draw_dots(marker_means(adata, markers, column, layer or params.get("layer")), ax)


def draw_dots(summary: MarkerMeans, ax: Axes | None = None) -> Figure:
    """The drawing in `marker_dots`, which needs no counts."""
    groups, markers, means, detected = summary
    n_rows, n_columns = means.shape
    ax = canvas.panel(
        ax,
        _PITCH * (n_columns + 0.4),
        max(_PITCH * (n_rows + 0.4), 1.9),
        left=0.45 + canvas.text_width(groups),
        bottom=0.25 + canvas.text_width(markers["symbol"]),
        right=1.55,
    )
    rows, columns = np.nonzero(detected)
    dots = ax.scatter(
        columns,
        rows,
        s=_FULL_AREA * detected[rows, columns],
        c=means[rows, columns] / means.max(axis=0)[columns],
        cmap=colors.EXPRESSION,
        vmin=0,
        vmax=1,
        linewidths=0,
        rasterized=len(rows) > canvas.MAX_SHAPES,
    )
    ax.set(xlim=(-0.7, n_columns - 0.3), ylim=(n_rows - 0.3, -0.7))
    borders = np.flatnonzero(np.diff(pd.factorize(markers["group"])[0])) + 0.5
    ax.vlines(borders, -0.7, n_rows - 0.3, color=colors.ABSENT, linewidth=0.6, zorder=0)
    canvas.name_ticks(ax.xaxis, markers["symbol"], upright=True)
    canvas.name_ticks(ax.yaxis, groups)
    ax.set_ylabel(groups.name, **canvas.PLAIN)
    _add_keys(ax, dots)
    return canvas.figure_of(ax)


def _add_keys(ax: Axes, dots: PathCollection) -> None:
    """Explain size and colour, at a fixed size however many rows and columns there are."""
    figure = canvas.figure_of(ax)
    corner = ScaledTranslation(1, 1, ax.transAxes)  # type: ignore[arg-type]
    inches = figure.dpi_scale_trans + corner
    shares = (0.1, 0.5, 1.0)
    sizes = [(_FULL_AREA * share) ** 0.5 for share in shares]
    ax.legend(
        [Line2D([], [], ls="", marker="o", ms=size, mew=0, color=colors.MUTED) for size in sizes],
        [f"{share:.0%}" for share in shares],
        title="Cells with the gene",
        loc="upper left",
        bbox_to_anchor=(0.15, 0),
        bbox_transform=inches,
        alignment="left",
        borderaxespad=0,
        borderpad=0,
        labelspacing=0.7,
        frameon=False,
        fontsize=canvas.FONT_SIZE,
        title_fontsize=canvas.FONT_SIZE,
    )
    strip = ax.inset_axes((0.2, -1.55, 1.0, 0.1), transform=inches)
    figure.colorbar(dots, cax=strip, orientation="horizontal")
    strip.spines[:].set_visible(False)
    strip.set_xticks([0, 1], ["0", "max"], **canvas.PLAIN)
    strip.tick_params(length=0)
    strip.set_title("Mean expression", **canvas.PLAIN)
