"""Figures of what `compare` found."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, to_rgba_array
from matplotlib.figure import Figure

from countwise.errors import InputError
from countwise.pipeline.comparison import Comparison
from countwise.pl import canvas, colors

_MOST_CURVES = 8
_COLUMNS, _SIDE, _GAP = 4, 2.2, 0.4


def method_scores(found: Comparison, *, ax: Axes | None = None) -> Figure:
    """Draw the held-out score against the number of dimensions, for the best methods.

    Parameters
    ----------
    found
        From `countwise.compare`.
    ax
        Axes to draw in, in place of a new figure.
    """
    if found.table.empty:
        raise InputError(f"There are no scores to plot. {found.conclusion}")
    table = found.table.dropna(subset="dims")
    first = [next(iter(found.portraits)), *filter(None, [found.method])]
    methods = list(dict.fromkeys([*first, *table["method"]]))[:_MOST_CURVES]
    palette = colors.palette(len(methods))
    ax = canvas.panel(ax, 4.6, 2.8, right=canvas.legend_width(methods))
    for method, color in zip(methods, palette, strict=True):
        own = table[table["method"] == method].sort_values("dims")
        ax.semilogx(
            own["dims"].astype(int), own["score"], "o-", color=color, markersize=3, linewidth=1
        )
    ticks = sorted(set(table["dims"]))
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_xticks([], minor=True)
    canvas.name_axes(ax, "Dimensions", "Held-out score")
    canvas.add_legend(ax, methods, palette)
    return canvas.figure_of(ax)


def method_maps(found: Comparison) -> Figure:
    """Draw each method's UMAP, best first, coloured by the labels or else by depth.

    Parameters
    ----------
    found
        From `countwise.compare`.
    """
    layouts = {name: found.portraits[name].layout for name in found.ranking.get("method", [])}
    drawn = {name: layout for name, layout in layouts.items() if layout is not None}
    if not drawn:
        raise InputError(f"There are no embeddings to plot. {found.conclusion}")
    order, step = np.random.default_rng(0).permutation(len(found.cells)), _SIDE + _GAP
    labels = pd.Categorical(found.cells["label"]) if "label" in found.cells else None
    names = [] if labels is None else list(labels.categories)
    palette, n_columns = colors.palette(len(names)), min(_COLUMNS, len(drawn))
    fill = {"c": found.cells["depth"].to_numpy()[order], "cmap": colors.QUANTITY, "norm": LogNorm()}
    if labels is not None:
        fill = {"c": to_rgba_array([*palette, colors.ABSENT])[labels.codes[order]]}
    width = n_columns * step + (0.8 if labels is None else canvas.legend_width(names))
    height = -(-len(drawn) // _COLUMNS) * step + 0.1
    figure = canvas.NotebookFigure(figsize=(width, height))
    for place, (name, layout) in enumerate(drawn.items()):
        row, column = divmod(place, _COLUMNS)
        corner = (column * step + 0.1) / width, 1 - (row + 1) * step / height
        ax = figure.add_axes((*corner, _SIDE / width, _SIDE / height), xticks=[], yticks=[])
        ax.spines[:].set_color(colors.ABSENT)
        area = np.clip(6000 / len(order), 1, 15)
        x, y = layout[order].T
        points = ax.scatter(x, y, area, linewidths=0, rasterized=True, **fill)
        ax.set_title(f"{name}, {found.portraits[name].dims}", **canvas.PLAIN)
        if place == n_columns - 1 and labels is not None:
            canvas.add_legend(ax, names, palette)
        elif place == n_columns - 1:
            bar = canvas.add_colorbar(ax, points, "Counts per cell")
            canvas.count_ticks(bar.ax.yaxis, found.cells["depth"].min(), found.cells["depth"].max())
    return figure
