"""The distributions on which quality control decides."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from countwise.api import keys
from countwise.errors import plural
from countwise.pl import canvas, colors, lookup

_MEASURES = {
    keys.TOTAL_COUNTS: ("Counts per cell", ("knee", "min_counts", "max_counts")),
    keys.GENES_DETECTED: ("Genes detected per cell", ("min_genes",)),
    keys.MITO_PERCENT: ("Mitochondrial counts (%)", ("max_mito",)),
}
_N_BINS = 50


def qc(adata: AnnData) -> Figure:
    """Draw histograms of depth, genes detected and mitochondrial share, with the thresholds.

    Cells that failed any threshold are red in every panel. Empty cells have no place on a
    logarithmic axis, and are only counted. Without mitochondrial genes there are two panels.

    Parameters
    ----------
    adata
        A result of `run`, which remembers the cells it set aside, or counts annotated by `qc`.

    Returns
    -------
    The figure.
    """
    record = _quality_record(adata)
    measures = [name for name in _MEASURES if name in adata.obs]
    cells = _all_cells(adata, measures)
    is_empty = cells[keys.TOTAL_COUNTS] == 0
    cells = cells[~is_empty]
    failed = cells["failed"].to_numpy(dtype=bool)

    panels = canvas.new_panels(len(measures), 2.5, 1.9, left=0.7, right=0.15, top=0.45)
    for ax, measure in zip(panels, measures, strict=True):
        label, names = _MEASURES[measure]
        limits = [record["thresholds"][name] for name in names if name in record["thresholds"]]
        values = cells[measure].to_numpy(dtype=np.float64)
        _draw_histogram(ax, values, failed, limits, logarithmic=measure != keys.MITO_PERCENT)
        ax.set_xlabel(label, **canvas.PLAIN)
    panels[0].set_ylabel("Cells", **canvas.PLAIN)

    not_drawn = f" (and {plural(int(is_empty.sum()), 'empty cell')})" if is_empty.any() else ""
    labels = [f"Passed: {(~failed).sum():,}", f"Set aside: {failed.sum():,}{not_drawn}"]
    handles: list[Artist] = [*panels[0].patches[::-1]]
    if lines := [line for ax in panels for line in ax.lines]:
        handles, labels = [*handles, lines[0]], [*labels, "Threshold"]
    figure = canvas.figure_of(panels[0])
    figure.legend(
        handles, labels, loc="upper center", ncols=3, frameon=False, fontsize=canvas.FONT_SIZE
    )
    return figure


def barcode_ranks(adata: AnnData, *, ax: Axes | None = None) -> Figure:
    """Draw each barcode's total against its rank, with the knee if empty droplets were found.

    Parameters
    ----------
    adata
        A result of `run`, which remembers the cells it set aside, or counts annotated by `qc`.
    ax
        Axes to draw in, in place of a new figure.
    """
    record = _quality_record(adata)
    totals = _all_cells(adata, [keys.TOTAL_COUNTS])[keys.TOTAL_COUNTS].to_numpy(np.float64)
    totals = np.sort(totals[totals > 0])[::-1]
    ranks = np.unique(np.geomspace(1, len(totals), 400).round().astype(int))
    knee = record["thresholds"].get("knee", 0)
    if np.isnan(knee):
        knee = record["samples"]["knee"].median()
    n_cells = int((totals >= knee).sum())
    ranks = np.union1d(ranks, np.clip([n_cells, n_cells + 1], 1, len(totals)))

    ax = canvas.panel(ax, 4.2, 2.6)
    for shown, color, width in (
        (ranks, colors.ALERT, 2),
        (ranks[ranks <= n_cells], colors.ACCENT, 2.2),
    ):
        ax.loglog(shown, totals[shown - 1], color=color, linewidth=width)
    if knee:
        ax.axhline(knee, color=colors.INK, linestyle="--", linewidth=0.9)
        which = "median knee" if "samples" in record else "knee"
        label = f"{n_cells:,} barcodes above the {which}, at {knee:,.0f}"
        ax.text(1, knee * 0.85, label, va="top", **canvas.PLAIN)
    canvas.count_ticks(ax.xaxis, 1, len(totals))
    canvas.count_ticks(ax.yaxis, totals[-1], totals[0])
    canvas.name_axes(ax, "Barcode rank", "Counts")
    return canvas.figure_of(ax)


def doublet_scores(adata: AnnData, *, ax: Axes | None = None) -> Figure:
    """Draw a histogram of the doublet scores, with the likely doublets in red.

    Parameters
    ----------
    adata
        A result of `run`, or counts annotated by `doublets`.
    ax
        Axes to draw in, in place of a new figure.
    """
    if not {keys.DOUBLET_SCORE, keys.DOUBLET} <= set(adata.obs):
        raise lookup.missing("doublet score", "cw.doublets(adata)")
    singlets = adata.obs.loc[~adata.obs[keys.DOUBLET], keys.DOUBLET_SCORE]
    removed = adata.uns.get(keys.QC, {}).get("set_aside", {}).get(keys.DOUBLET_SCORE, [])
    scores, edges = np.append(adata.obs[keys.DOUBLET_SCORE], removed), np.linspace(0, 1, 41)
    ax = canvas.panel(ax, 4.2, 2.4)
    for values, color in ((scores[~np.isnan(scores)], colors.ALERT), (singlets, colors.ACCENT)):
        ax.stairs(np.histogram(values, edges)[0], edges, baseline=0.7, fill=True, color=color)
    ax.set_yscale("log", nonpositive="clip")
    ax.set(xlim=(0, 1), ylim=(0.7, 1.2 * len(scores)))
    canvas.count_ticks(ax.yaxis, 1, len(scores))
    canvas.name_axes(ax, "Doublet score", "Cells")
    return canvas.figure_of(ax)


def _quality_record(adata: AnnData) -> dict:
    if keys.QC not in adata.uns or keys.TOTAL_COUNTS not in adata.obs:
        raise lookup.missing("quality control", "cw.qc(adata)")
    return adata.uns[keys.QC]


def _all_cells(adata: AnnData, measures: list[str]) -> pd.DataFrame:
    """The measures of the cells present and of those that `run` dropped."""
    cells = adata.obs[measures].assign(failed=adata.obs.get(keys.QC_REASON, "") != "")
    dropped = adata.uns[keys.QC].get("set_aside")
    if dropped is None or dropped.empty:
        return cells
    return pd.concat([cells, dropped.reindex(columns=measures).assign(failed=True)])


def _draw_histogram(
    ax: Axes, values: np.ndarray, failed: np.ndarray, limits: list[float], *, logarithmic: bool
) -> None:
    limits = [limit for limit in limits if np.isfinite(limit) and (limit > 0 or not logarithmic)]
    extent = np.concatenate([values, limits])
    if logarithmic:
        low, high = extent[extent > 0].min() / 1.1, extent.max() * 1.1
        edges = np.geomspace(low, high, _N_BINS + 1)
        ax.set_xscale("log")
        canvas.count_ticks(ax.xaxis, low, high)
    else:
        edges = np.linspace(0, max(1.05 * np.nanmax(extent), 1), _N_BINS + 1)
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    everything, passed = np.histogram(values, edges)[0], np.histogram(values[~failed], edges)[0]
    ax.stairs(everything, edges, fill=True, color=colors.ALERT, linewidth=0)
    ax.stairs(passed, edges, fill=True, color=colors.ACCENT, linewidth=0)
    # The bar of a lone outlier is too low to see.
    outliers = ((edges[:-1] + edges[1:]) / 2)[(everything > 0) & (passed == 0)]
    ax.vlines(outliers, 0, 0.03 * everything.max(), color=colors.ALERT, linewidth=0.8)
    ax.set_ylim(bottom=0)
    for limit in limits:
        ax.axvline(limit, color=colors.INK, linestyle="--", linewidth=0.9)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter("{x:,.0f}")
