"""The figures of `countwise.pl`, as SVG to be placed in the page.

To add one, give it a name in `annotation_figures` and call the `figure` macro with that name in a
template. The macro leaves out a figure that was not drawn, along with its caption.
"""

import io
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import matplotlib as mpl
import numpy as np
from anndata import AnnData
from markupsafe import Markup
from matplotlib.figure import Figure

from countwise import pl
from countwise.api import keys
from countwise.api.embeddings import record_of
from countwise.api.expression import MarkerMeans
from countwise.pl import canvas, lookup
from countwise.pl.markers import draw_dots

_MOST_SAMPLES_DRAWN = 60  # The table has them all.
_PIXELS_PER_INCH = 100


@dataclass(frozen=True)
class Picture:
    """An SVG element and its natural width in pixels."""

    svg: Markup
    width: int


def annotation_figures(adata: AnnData, sample: str | None) -> dict[str, Picture]:
    """Draw the figures that apply to these cells, and need neither counts nor markers."""
    figures: dict[str, Callable[..., Figure]] = {
        "qc": pl.qc,
        "map": pl.embedding,
        "depth": pl.cluster_depth,
    }
    if "knee" in adata.uns[keys.QC]["thresholds"]:
        figures["ranks"] = pl.barcode_ranks
    if {keys.DOUBLET_SCORE, keys.DOUBLET} <= set(adata.obs):
        figures["doublets"] = pl.doublet_scores
    if sample is not None and adata.obs[sample].nunique() <= _MOST_SAMPLES_DRAWN:
        figures["sample-depth"] = partial(pl.cluster_depth, groupby=sample)
        figures["samples"] = partial(pl.cluster_samples, sample=sample)
    used = lookup.embedding_used(adata)
    if used == keys.INTEGRATED:
        used = record_of(adata, used)["params"]["use_rep"]
    if used == keys.PCA and used in adata.obsm:
        figures["variance"] = pl.variance
    if "eigenvalues" in record_of(adata, used):
        figures["eigenvalues"] = partial(pl.eigenvalues, use_rep=used)
    if "errors" in record_of(adata, used):
        figures["errors"] = partial(pl.approximation_error, use_rep=used)
    return pictures({name: partial(draw, adata) for name, draw in figures.items()})


def marker_figures(dots: MarkerMeans | None) -> dict[str, Picture]:
    """The dot plot, if there are markers."""
    return pictures({} if dots is None else {"dots": partial(draw_dots, dots)})


def draw_trial_figure() -> None:
    """Have matplotlib load its fonts and the code that writes SVG and pixels."""
    ax = canvas.series(None, np.arange(2), np.arange(2))
    ax.scatter([0], [0], rasterized=True)
    pictures({"trial": partial(canvas.figure_of, ax)})


def pictures(drawings: Mapping[str, Callable[[], Figure]]) -> dict[str, Picture]:
    """Call each drawing, in the page's own style."""
    with mpl.rc_context(), warnings.catch_warnings():
        # The page should look the same whatever style its author's notebook has set.
        mpl.rcdefaults()
        mpl.rcParams["svg.fonttype"] = "none"
        # The browser draws the text, and has the letters that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        return {name: _picture(draw(), name) for name, draw in drawings.items()}


def _picture(figure: Figure, name: str) -> Picture:
    text = io.StringIO()
    # A fixed salt repeats the IDs from run to run, and one per figure keeps them apart.
    with mpl.rc_context({"svg.hashsalt": name}):
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", dpi=150, metadata=no_metadata)
    svg = "<svg" + text.getvalue().partition("<svg")[2]
    # Inside a page, the style sheet would apply to everything and the groups' IDs would repeat.
    svg = re.sub(r"<style.*?</style>", "", svg, count=1)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    return Picture(Markup(svg), round(_PIXELS_PER_INCH * figure.get_figwidth()))
