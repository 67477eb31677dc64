"""The map of cells."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from countwise.api import keys
from countwise.api.expression import log_expression
from countwise.api.genes import find_genes, gene_symbols
from countwise.errors import InputError
from countwise.pl import canvas, colors, lookup

_SIDE = 4.4
_COLORBAR_MARGIN = 1.1
_MOST_CATEGORIES = 500
_LABEL_SIZE = 0.04
"""The side of a cluster's label, as a share of the map's."""


def embedding(
    adata: AnnData,
    color: str = keys.CLUSTER,
    *,
    basis: str | None = None,
    components: tuple[int, int] | None = None,
    counts: bool = False,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each cell as a point, coloured by an annotation or a gene.

    Parameters
    ----------
    adata
        Counts with an embedding, as from `run` or `embed`.
    color
        A column of ``obs``, or a gene's ID or symbol. A gene is shown as
        log(1 + count / size factor). Its zeros are grey, as are missing annotations.
    basis
        A key of ``obsm``, with or without ``X_``. By default the UMAP if there is one, and
        otherwise the embedding. "meta_genes" sets two meta-genes against each other.
    components
        Two of its columns, numbered from 1. By default the first two that vary.
    counts
        Show a gene's counts as they are.
    layer
        Where the counts are, if not in `X`.
    ax
        Axes to draw in, in place of a new figure.

    Returns
    -------
    The figure.
    """
    points, axis_name, components, are_counts = lookup.coordinates(adata, basis, components)
    title = color
    if color not in adata.obs and color != keys.CLUSTER:
        gene = _find_gene(adata, color)
        title = gene_symbols(adata.var)[gene[0]]
        if counts:
            ax = _draw_expression(ax, points, lookup.gene_counts(adata, gene, layer)[:, 0], "Count")
        else:
            logs = log_expression(adata, gene, layer).toarray()[:, 0]
            ax = _draw_expression(ax, points, logs, "Log expression")
    elif lookup.is_quantity(values := lookup.column(adata, color)):
        ax = _draw_quantity(ax, points, values)
    else:
        ax = _draw_categories(ax, points, adata, color)

    if are_counts:
        ax.locator_params(nbins=4, integer=True)
        ax.tick_params("y", labelrotation=90)
    else:
        ax.set(xticks=[], yticks=[])
    canvas.name_axes(ax, f"{axis_name} {components[0]}", f"{axis_name} {components[1]}")
    ax.set_title(title, pad=10, **canvas.PLAIN).set_fontsize(canvas.FONT_SIZE + 2)
    return canvas.figure_of(ax)


def label_positions(points: np.ndarray, groups: pd.Categorical) -> dict[str, np.ndarray]:
    """Place each group's label on its most central cell: a median can fall between islands.

    A label that would hide its group goes just above it.
    """
    label_size = _LABEL_SIZE * np.ptp(points, axis=0)
    positions = {}
    for code, name in enumerate(groups.categories):
        members = points[groups.codes == code]
        if len(members):
            offsets = members - np.median(members, axis=0)
            center = members[np.abs(offsets).sum(axis=1).argmin()]
            hidden = (np.abs(members - center) <= label_size / 2).all(axis=1).mean() > 0.5
            positions[str(name)] = center + label_size * (0, hidden)
    return positions


def _find_gene(adata: AnnData, name: str) -> np.ndarray:
    try:
        return np.asarray(find_genes(adata.var, [name]))[:1]
    except InputError as error:
        raise InputError(f"obs has no column {name!r}, so it was read as a gene. {error}") from None


def _draw_expression(ax: Axes | None, points: np.ndarray, values: np.ndarray, units: str) -> Axes:
    ax = _square(ax, right=_COLORBAR_MARGIN)
    _scatter(ax, points, values == 0, color=colors.ABSENT)
    rising = np.argsort(values)[np.count_nonzero(values == 0) :]
    scale = Normalize(0, values.max() or 1)
    drawn = _scatter(ax, points, rising, c=values[rising], cmap=colors.EXPRESSION, norm=scale)
    bar = canvas.add_colorbar(ax, drawn, units)
    if values.dtype.kind in "iu":
        bar.locator = MaxNLocator(5, integer=True)
    return ax


def _draw_quantity(ax: Axes | None, points: np.ndarray, column: pd.Series) -> Axes:
    ax = _square(ax, right=_COLORBAR_MARGIN)
    order = _shuffled(len(points))
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)[order]
    logarithmic = column.name == keys.TOTAL_COUNTS and 0 < values.min() < values.max()
    drawn = _scatter(
        ax,
        points,
        order,
        c=values,
        cmap=colors.QUANTITY.with_extremes(bad=colors.ABSENT),
        norm=LogNorm() if logarithmic else None,
        plotnonfinite=True,
    )
    bar = canvas.add_colorbar(ax, drawn, "")
    if logarithmic:
        canvas.count_ticks(bar.ax.yaxis, values.min(), values.max())
    return ax


def _draw_categories(ax: Axes | None, points: np.ndarray, adata: AnnData, column: str) -> Axes:
    groups = lookup.categories(adata, column)
    names = list(groups.categories)
    label_in_place = column == keys.CLUSTER
    if len(names) > _MOST_CATEGORIES and not label_in_place:
        raise InputError(
            f"obs[{column!r}] has {len(names):,} different values, too many to tell apart by "
            "colour. Merge them into fewer groups, or convert them to numbers."
        )
    palette = colors.category_colors(adata, column, len(names))
    ax = _square(ax, right=0.2 if label_in_place else canvas.legend_width(names))

    order = _shuffled(len(points))
    # A missing value has the code -1, and so takes the last colour.
    fill = to_rgba_array([*palette, colors.ABSENT])[groups.codes[order]]
    _scatter(ax, points, order, c=fill)
    if label_in_place:
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.75, "linewidth": 0}
        for name, (x, y) in label_positions(points, groups).items():
            label = canvas.shorten(name)
            ax.text(x, y, label, ha="center", va="center", weight="bold", bbox=box, **canvas.PLAIN)
    else:
        canvas.add_legend(ax, names, palette)
    return ax


def _square(ax: Axes | None, right: float) -> Axes:
    return canvas.panel(ax, _SIDE, _SIDE, left=0.55, bottom=0.55, top=0.4, right=right)


def _scatter(ax: Axes, points: np.ndarray, cells: np.ndarray, **fill: Any) -> PathCollection:
    """Draw some of the cells, at a size that suits the number of all of them."""
    area = np.clip(25_000 / len(points), 1, 40)
    x, y = points[cells].T
    return ax.scatter(x, y, area, linewidths=0, rasterized=len(points) > canvas.MAX_SHAPES, **fill)


def _shuffled(n_cells: int) -> np.ndarray:
    """A drawing order in which the last sample of a file does not cover the others."""
    return np.random.default_rng(0).permutation(n_cells)
