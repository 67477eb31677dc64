"""A method's dependence on depth, its variances and a marker's histogram."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from countwise.api.diagnostics import Diagnostics
from countwise.errors import InputError
from countwise.pl import canvas, colors

_SIDE = 2.1
_N_BINS = 40


def diagnostics(found: Diagnostics | Iterable[Diagnostics] | Mapping[str, Diagnostics]) -> Figure:
    """Draw the diagnostics of one method or several, a row for each.

    The panels show the first two components coloured by size factor, each gene's variance after
    the transformation against its mean count, and the marker's histogram. A method that gives no
    values for genes has the first alone.

    Parameters
    ----------
    found
        What `countwise.diagnose` returns, or several such. A mapping's keys name the rows.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 100)
    >>> figure = cw.pl.diagnostics([cw.diagnose(adata, name) for name in ("logp1", "raw_counts")])
    """
    rows = _named(found)
    drawings = [
        (_draw_components, [True] * len(rows)),
        (_draw_variances, [row.gene_variances is not None for _, row in rows]),
        (_draw_marker, [row.marker_values is not None for _, row in rows]),
    ]
    columns = [(draw, present) for draw, present in drawings if any(present)]
    # The first panel has a colour bar on its right.
    lefts = 0.5 + np.array([0, _SIDE + 1.55, 2 * _SIDE + 2.4])[: len(columns)]
    step = _SIDE + 1.05
    width, height = lefts[-1] + _SIDE + (0.2 if len(columns) > 1 else 0.9), len(rows) * step
    figure = canvas.NotebookFigure(figsize=(width, height))
    figure.set_layout_engine("none")
    for i, (name, row) in enumerate(rows):
        bottom = height - (i + 1) * step + 0.55
        for left, (draw, present) in zip(lefts, columns, strict=True):
            if present[i]:
                box = (left / width, bottom / height, _SIDE / width, _SIDE / height)
                draw(canvas.add_panel(figure, box), row)
        corner = (lefts[0] / width, (bottom + _SIDE + 0.26) / height)
        figure.text(*corner, canvas.shorten(name), weight="bold", **canvas.PLAIN)
    return figure


def marker_histogram(counts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The edges of bins, and the cells in each without and with a count of the gene."""
    edges = np.histogram_bin_edges(values[np.isfinite(values)].astype(np.float64), _N_BINS)
    return edges, *(np.histogram(values[cells], edges)[0] for cells in (counts == 0, counts > 0))


def _named(found: Any) -> list[tuple[str, Diagnostics]]:
    several = found.values() if isinstance(found, Mapping) else found
    rows: list[Any] = list(several) if isinstance(several, Iterable) else [several]
    if not rows or not all(isinstance(row, Diagnostics) for row in rows):
        raise InputError(
            f"Found no diagnostics to draw in this {type(found).__name__}. "
            "Pass what cw.diagnose(adata, method) returns, or a list of such."
        )
    names = found if isinstance(found, Mapping) else [row.method for row in rows]
    return list(zip(names, rows, strict=True))


def _draw_components(ax: Axes, found: Diagnostics) -> None:
    depth = found.size_factors
    order = np.random.default_rng(0).permutation(len(depth))
    low, high = depth[depth > 0].min(), depth.max()
    x, y = found.components[order].T
    drawn = ax.scatter(
        x,
        y,
        np.clip(4000 / len(depth), 1, 20),
        depth[order].clip(low),
        cmap=colors.QUANTITY,
        norm=LogNorm(low, high),
        linewidths=0,
        rasterized=len(depth) > canvas.MAX_SHAPES,
    )
    bar = canvas.add_colorbar(ax, drawn, "Size factor")
    ticks = np.unique([low, np.sqrt(low * high), high])
    bar.set_ticks(ticks.tolist(), labels=[f"{tick:.3g}" for tick in ticks.round(2)])
    bar.minorticks_off()
    ax.set(xticks=[], yticks=[])
    title = f"Correlation with size factor: {found.depth_correlation:.2f}"
    ax.set_title(title, loc="left", **canvas.PLAIN)
    canvas.name_axes(ax, "Component 1", "Component 2")


def _draw_variances(ax: Axes, found: Diagnostics) -> None:
    means, variances = np.asarray(found.gene_means), np.asarray(found.gene_variances)
    shown = (means > 0) & (variances > 0)
    ax.set(xscale="log", yscale="log")
    ax.scatter(
        means[shown],
        variances[shown],
        4,
        color=colors.ACCENT,
        alpha=0.5,
        linewidths=0,
        rasterized=shown.sum() > canvas.MAX_SHAPES,
    )
    if shown.any():
        # Room for a power of ten, so that nearly equal variances look so.
        ax.set_ylim(variances[shown].min() / 3.2, variances[shown].max() * 3.2)
    ax.yaxis.set_minor_formatter(NullFormatter())
    canvas.name_axes(ax, "Mean count", "Variance once transformed")


def _draw_marker(ax: Axes, found: Diagnostics) -> None:
    counts, values = np.asarray(found.marker_counts), np.asarray(found.marker_values)
    edges, absent, detected = marker_histogram(counts, values)
    ax.stairs(absent + detected, edges, fill=True, color=colors.ABSENT, label="No count")
    ax.stairs(detected, edges, fill=True, color=colors.ACCENT, label="Detected")
    place = {"bbox_to_anchor": (1, 1), "borderaxespad": 0, "ncols": 2}
    ax.legend(loc="lower right", frameon=False, fontsize=canvas.FONT_SIZE, handlelength=1, **place)
    canvas.name_axes(ax, f"{canvas.shorten(found.marker)}\ntransformed", "Cells")
