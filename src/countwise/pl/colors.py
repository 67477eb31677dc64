"""The colours that the figures and the report share."""

import itertools
from functools import cache

import numpy as np
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, to_hex, to_rgb

INK = "#1f2933"
MUTED = "#616e7c"
ABSENT = "#d9dde2"
"""For zeros and missing values. No category is ever given a grey."""
ACCENT = "#3274a1"
ALERT = "#d1495b"

QUANTITY = colormaps["viridis"]
EXPRESSION = ListedColormap(colormaps["magma_r"](np.linspace(0.12, 0.88, 256)), "expression")
"""Magma without its ends, which would vanish against the page and the labels."""

_FIRST_COLORS = (
    "#3274a1", "#f28e2b", "#3a9e58", "#d63f45", "#9467bd",
    "#8c564b", "#e983c6", "#bcbd22", "#2bbccf",
)  # fmt: skip

# Linear sRGB to cone responses, and their cube roots to Oklab (Ottosson 2020).
_TO_CONES = np.array([[0.412, 0.536, 0.051], [0.212, 0.681, 0.107], [0.088, 0.282, 0.630]])
_TO_OKLAB = np.array([[0.210, 0.794, -0.004], [1.978, -2.429, 0.451], [0.026, 0.783, -0.809]])


def palette(n_colors: int) -> list[str]:
    """Colours for any number of categories, each as unlike the earlier ones as it can be.

    >>> len(set(palette(60))), palette(60)[:5] == palette(5)
    (60, True)
    """
    candidates, seen_as = _candidates()
    colors: list[str] = []
    nearest = np.full(len(candidates), np.inf)
    for i in range(n_colors):
        color = _FIRST_COLORS[i] if i < len(_FIRST_COLORS) else to_hex(candidates[nearest.argmax()])
        distance = np.linalg.norm(seen_as - _oklab(np.array(to_rgb(color))), axis=1)
        nearest = np.minimum(nearest, distance)
        colors.append(color)
    return colors


def category_colors(adata: AnnData, column: str, n_categories: int) -> list[str]:
    """The colours that scanpy or the user stored for a column, or else the palette."""
    stored = adata.uns.get(f"{column}_colors", ())
    if len(stored) == n_categories:
        return [to_hex(color) for color in stored]
    return palette(n_categories)


@cache
def _candidates() -> tuple[np.ndarray, np.ndarray]:
    """Colours that are neither pale, dark, grey nor garish, in sRGB and in Oklab."""
    colors = np.array(list(itertools.product(np.linspace(0.05, 0.95, 14), repeat=3)))
    lightness, a, b = _oklab(colors).T
    colors = colors[(abs(lightness - 0.62) < 0.24) & (abs(np.hypot(a, b) - 0.125) < 0.06)]
    return colors, _oklab(colors)


def _oklab(rgb: np.ndarray) -> np.ndarray:
    """Move to a space in which distance is perceived difference."""
    return np.cbrt(rgb**2.2 @ _TO_CONES.T) @ _TO_OKLAB.T
