"""Figures, axes, labels and keys in the style that all plots share.

Margins are set in inches from the length of the labels, because matplotlib's layout engines
draw a figure several times over. Text from the data goes through `PLAIN`, so that a name such
as ``$x$`` is not read as mathematics.
"""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from countwise.pl.colors import ACCENT, INK, MUTED

FONT_SIZE = 9
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "size": FONT_SIZE, "color": INK}
MAX_SHAPES = 1000
"""More points than this are rasterised in SVG and PDF files, which they would bloat."""

_LONGEST_LABEL = 28
_INCHES_PER_LETTER = 0.68 * FONT_SIZE / 72
_LEGEND_ROWS = 16
_UPRIGHT = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}


class NotebookFigure(Figure):
    """A figure that a notebook can display without pyplot, which would display it twice."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=200)
        return image.getvalue(), {"width": round(100 * self.get_figwidth())}


def new_panels(
    n_panels: int,
    width: float,
    height: float,
    *,
    left: float = 0.75,
    right: float = 0.2,
    bottom: float = 0.55,
    top: float = 0.2,
) -> list[Axes]:
    """Make a figure with a row of panels. Sizes are in inches, and margins are per panel."""
    step, full_height = left + width + right, bottom + height + top
    full_width = n_panels * step
    figure = NotebookFigure(figsize=(full_width, full_height))
    figure.set_layout_engine("none")
    panels = []
    for i in range(n_panels):
        corner = ((i * step + left) / full_width, bottom / full_height)
        panels.append(add_panel(figure, (*corner, width / full_width, height / full_height)))
    return panels


def add_panel(figure: Figure, box: tuple[float, float, float, float]) -> Axes:
    """Axes in the shared style. `box` is their corner and size, as shares of the figure's."""
    ax = figure.add_axes(box)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=FONT_SIZE, length=3)
    ax.grid(False)
    return ax


def panel(ax: Axes | None, width: float, height: float, **margins: float) -> Axes:
    """The caller's axes, or else those of a new figure."""
    return new_panels(1, width, height, **margins)[0] if ax is None else ax


def series(ax: Axes | None, steps: np.ndarray, values: np.ndarray) -> Axes:
    """Draw values at consecutive whole numbers, as joined points."""
    ax = panel(ax, 4.2, 2.4)
    ax.plot(steps, values, "o-", color=ACCENT, markersize=3.5, linewidth=0.8)
    ax.set_xlim(steps[0] - 1, steps[-1] + 1)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return ax


def figure_of(ax: Axes) -> Figure:
    """The whole figure, even if the axes lie in a subfigure."""
    return ax.figure.figure


def shorten(label: object) -> str:
    """Cut a label to a length that leaves room for the plot."""
    text = " ".join(str(label).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def text_width(labels: Iterable[object]) -> float:
    """Roughly the width in inches of the longest label."""
    return _INCHES_PER_LETTER * max((len(shorten(label)) for label in labels), default=0)


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def name_ticks(axis: Axis, labels: Iterable[object], *, upright: bool = False) -> None:
    """Name the positions 0, 1, 2, ... of an axis."""
    names = [shorten(label) for label in labels]
    axis.set_ticks(range(len(names)), names, **(PLAIN | _UPRIGHT if upright else PLAIN))


def count_ticks(axis: Axis, low: float, high: float) -> None:
    """Mark a logarithmic axis with at most five round numbers, such as 500, 1k and 2k."""
    ticks = round_numbers(low, high)
    axis.set_ticks(ticks, [f"{tick:g}" if tick < 1000 else f"{tick / 1000:,g}k" for tick in ticks])
    axis.set_ticks([], minor=True)


def round_numbers(low: float, high: float) -> list[float]:
    """Up to five round numbers that spread over a range of counts on a logarithmic scale.

    >>> round_numbers(400.0, 16_000.0), round_numbers(1_009.5, 1_090.5)
    ([500.0, 1000.0, 2000.0, 5000.0, 10000.0], [1010.0, 1090.0])
    """
    decades = 10.0 ** np.arange(13)
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = np.unique(np.outer(decades, steps).round())
        ticks = ticks[(low <= ticks) & (ticks <= high)]
        if len(ticks) <= 5:
            break
    if len(ticks) < 2:
        ticks = np.unique([np.ceil(low), np.floor(high)])
    return ticks[:: math.ceil(len(ticks) / 5)].tolist()


def legend_width(labels: Sequence[object]) -> float:
    """The margin in inches that `add_legend` needs."""
    return 0.2 + math.ceil(len(labels) / _LEGEND_ROWS) * (0.4 + text_width(labels))


def add_legend(
    ax: Axes, labels: Sequence[object], colors: Sequence[str], outline: str | None = None
) -> None:
    """Put a key to categories on the right of the axes."""
    legend = ax.legend(
        [
            Line2D([], [], linestyle="", marker="o", color=color, mec=outline or color)
            for color in colors
        ],
        # Named afterwards, because matplotlib drops labels that begin with an underscore.
        ["?"] * len(labels),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=max(1, math.ceil(len(labels) / _LEGEND_ROWS)),
        frameon=False,
        fontsize=FONT_SIZE,
        handletextpad=0.3,
        handlelength=1.2,
        columnspacing=1,
        labelspacing=0.35,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=shorten(label), **PLAIN)


def add_colorbar(ax: Axes, points: ScalarMappable, label: str) -> Colorbar:
    """Put a key to a colour scale on the right of the axes."""
    bar = figure_of(ax).colorbar(points, cax=ax.inset_axes((1.03, 0.25, 0.03, 0.5)))
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(color=MUTED, labelcolor=INK, labelsize=FONT_SIZE, length=2)
    bar.set_label(label, **PLAIN)
    return bar
