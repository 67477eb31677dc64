"""Checks on whether clusters follow something technical."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from countwise.api import keys
from countwise.pl import canvas, colors, lookup


def cluster_depth(adata: AnnData, *, groupby: str = keys.CLUSTER, ax: Axes | None = None) -> Figure:
    """Draw the counts per cell in each cluster.

    A box spans the middle half of a cluster's cells, and its whiskers the middle 90%. The dashed
    line is the median of all cells.

    Parameters
    ----------
    adata
        Counts with clusters and ``obs["total_counts"]``, as from `run`.
    groupby
        The column of ``obs`` that holds the clusters.
    ax
        Axes to draw in, in place of a new figure.

    Returns
    -------
    The figure.
    """
    groups = lookup.categories(adata, groupby)
    # Empty cells are drawn at one count, the foot of a logarithmic axis.
    depths = lookup.column(adata, keys.TOTAL_COUNTS).to_numpy(dtype=np.float64).clip(min=1)
    present = np.unique(groups.codes[groups.codes >= 0])
    palette = np.array(colors.category_colors(adata, groupby, len(groups.categories)))[present]
    low, lower, median, upper, high = np.transpose(
        [np.percentile(depths[groups.codes == code], [5, 25, 50, 75, 95]) for code in present]
    )

    ax = _cluster_panel(ax, groups.categories[present], groupby, left=0.9)
    x = np.arange(len(present))
    ax.set_yscale("log")
    ax.axhline(np.median(depths), color=colors.MUTED, linestyle="--", linewidth=0.8, zorder=0)
    ax.vlines(x, low, high, color=colors.MUTED, linewidth=0.9, zorder=1)
    _add_boxes(ax, x, lower, upper, list(palette))
    ax.hlines(median, x - 0.35, x + 0.35, color=colors.INK, linewidth=1.2, zorder=3)
    ax.set_ylim(low.min() / 1.2, high.max() * 1.2)
    canvas.count_ticks(ax.yaxis, *ax.get_ylim())
    ax.set_ylabel("Counts per cell", **canvas.PLAIN)
    return canvas.figure_of(ax)


def cluster_samples(
    adata: AnnData, sample: str, *, groupby: str = keys.CLUSTER, ax: Axes | None = None
) -> Figure:
    """Draw the share of each cluster's cells that comes from each sample.

    The last bar shows all cells together, which is what a well-mixed cluster looks like. Cells
    of no sample are grey.

    Parameters
    ----------
    adata
        Counts with clusters, as from `run` or `cluster`.
    sample
        The column of ``obs`` that names each cell's sample, or any other annotation.
    groupby
        The column of ``obs`` that holds the clusters.
    ax
        Axes to draw in, in place of a new figure.

    Returns
    -------
    The figure.
    """
    groups = lookup.categories(adata, groupby).remove_unused_categories()
    samples = lookup.categories(adata, sample)
    names = list(samples.categories)
    palette = colors.category_colors(adata, sample, len(names))

    # Missing values have the code -1, and so fall in the spare last row and column.
    cells = np.zeros((len(groups.categories) + 1, len(names) + 1))
    np.add.at(cells, (groups.codes, samples.codes), 1)
    cells[-1] = cells.sum(axis=0)
    percent = 100 * cells / cells.sum(axis=1, keepdims=True)

    labels = pd.Index([*groups.categories, "All"])
    ax = _cluster_panel(ax, labels, groupby, right=canvas.legend_width(names))
    bar, part = np.nonzero(cells)
    tops = percent.cumsum(axis=1)[bar, part]
    fill = np.array([*palette, colors.ABSENT])[part]
    _add_boxes(ax, bar, tops - percent[bar, part], tops, list(fill))
    ax.axvline(len(labels) - 1.5, color=colors.MUTED, linewidth=0.6)
    ax.set_ylim(0, 100)
    ax.set_ylabel("Share of cells (%)", **canvas.PLAIN)
    canvas.add_legend(ax, names, palette)
    return canvas.figure_of(ax)


def _cluster_panel(ax: Axes | None, names: pd.Index, groupby: str, **margins: float) -> Axes:
    """Axes with one named position for each cluster."""
    width, label_width = max(4.0, 0.26 * len(names)), canvas.text_width(names)
    upright = label_width > width / len(names)
    ax = canvas.panel(ax, width, 2.4, bottom=0.4 + (label_width if upright else 0.15), **margins)
    ax.set_xlim(-0.6, len(names) - 0.4)
    canvas.name_ticks(ax.xaxis, names, upright=upright)
    ax.set_xlabel(groupby, **canvas.PLAIN)
    return ax


def _add_boxes(
    ax: Axes, x: np.ndarray, bottom: np.ndarray, top: np.ndarray, fill: list[str]
) -> None:
    """Draw bars as one artist: `Axes.bar` makes one each, which is slow for hundreds."""
    left, right = x - 0.35, x + 0.35
    corners = np.array([(left, bottom), (right, bottom), (right, top), (left, top)])
    boxes = PolyCollection(list(corners.transpose(2, 0, 1)), facecolors=fill, linewidths=0)
    ax.add_collection(boxes, autolim=False)
