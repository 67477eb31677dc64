"""Figures of raw counts and of the count-space analysis."""

from collections.abc import Iterable

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from countwise.api import keys
from countwise.api.embeddings import embedding_with, spectrum_of
from countwise.api.genes import find_genes, gene_symbols
from countwise.api.source import validated
from countwise.core.options import whole
from countwise.errors import InputError
from countwise.pl import canvas, colors, lookup

_LEVELS = {"0": "#ffffff", "1": "#9ecae1", "2": "#3274a1", "3": "#f28e2b", "4 or more": "#8c1d2f"}
_MOST_STRIPS = 100


def count_matrix(
    adata: AnnData,
    n_cells: int = 60,
    n_genes: int = 120,
    *,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the first cells and genes of the matrix, with counts of 0, 1, 2, 3 and more told apart.

    Parameters
    ----------
    adata
        Raw counts.
    n_cells, n_genes
        The size of the corner.
    layer
        Where the counts are, if not in `X`.
    ax
        Axes to draw in, in place of a new figure.
    """
    cells = slice(0, min(whole("n_cells", n_cells), adata.n_obs))
    corner = validated(adata, layer).read(cells).to_csr()[:, : whole("n_genes", n_genes)].toarray()
    height = float(np.clip(6 * corner.shape[0] / corner.shape[1], 1.5, 6))
    ax = canvas.panel(ax, 6, height, right=canvas.legend_width(list(_LEVELS)))
    palette = ListedColormap(list(_LEVELS.values()))
    edges = 0.5, corner.shape[1] + 0.5, corner.shape[0] + 0.5, 0.5
    ax.imshow(
        corner.clip(max=4),
        palette,
        vmin=0,
        vmax=4,
        aspect="auto",
        interpolation="none",
        extent=edges,
    )
    ax.spines[:].set(visible=True, color=colors.MUTED)
    ax.locator_params(integer=True)
    canvas.name_axes(ax, "Gene", "Cell")
    canvas.add_legend(ax, list(_LEVELS), list(_LEVELS.values()), outline=colors.MUTED)
    return canvas.figure_of(ax)


def gene_counts(
    adata: AnnData, genes: str | Iterable[str], *, layer: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw a strip for each gene, with a point at each cell's count. Zeros are grey.

    Parameters
    ----------
    adata
        Raw counts.
    genes
        IDs or symbols.
    layer
        Where the counts are, if not in `X`.
    ax
        Axes to draw in, in place of a new figure.
    """
    positions = find_genes(adata.var, genes)
    if not 1 <= len(positions) <= _MOST_STRIPS:
        raise InputError(f"Name 1 to {_MOST_STRIPS} genes, not {len(positions):,}.")
    counts, names = lookup.gene_counts(adata, positions, layer), gene_symbols(adata.var)[positions]
    ax = canvas.panel(ax, 5, max(1.2, 0.32 * len(names)), left=0.3 + canvas.text_width(names))
    rows = np.arange(len(names)) + np.random.default_rng(0).uniform(-0.32, 0.32, counts.shape)
    for shown, color in ((counts == 0, colors.ABSENT), (counts > 0, colors.ACCENT)):
        rasterized = shown.sum() > canvas.MAX_SHAPES
        ax.scatter(counts[shown], rows[shown], 5, color, linewidths=0, rasterized=rasterized)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    canvas.name_ticks(ax.yaxis, names)
    canvas.name_axes(ax, "Count", "")
    return canvas.figure_of(ax)


def eigenvalues(adata: AnnData, *, use_rep: str | None = None, ax: Axes | None = None) -> Figure:
    """Draw the eigenvalues of a spectral embedding, with a line at their last clear gap.

    Parameters
    ----------
    adata
        With an embedding from `countwise.countspace.embed`.
    use_rep
        The embedding's key in `obsm`. By default the spectral one that was made last.
    ax
        Axes to draw in, in place of a new figure.
    """
    _, spectrum = spectrum_of(adata, use_rep)
    values, gap = np.asarray(spectrum["eigenvalues"]), int(spectrum["suggested_clusters"])
    ax = canvas.series(ax, np.arange(1, len(values) + 1), values)
    if gap > 1:
        ax.axvline(gap + 0.5, color=colors.MUTED, linestyle="--", linewidth=0.8)
        along = ax.get_xaxis_transform()
        ax.text(gap + 0.5, 0.05, f" gap after {gap}", transform=along, **canvas.PLAIN)
    canvas.name_axes(ax, "Index", "Eigenvalue")
    return canvas.figure_of(ax)


def approximation_error(
    adata: AnnData, *, use_rep: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw the error of an integer approximation with its first 0, 1, 2, ... components.

    Parameters
    ----------
    adata
        With an approximation from `countwise.countspace.approximate`.
    use_rep
        Its embedding's key in `obsm`. By default the one that was made last.
    ax
        Axes to draw in, in place of a new figure.
    """
    if (found := embedding_with(adata, "errors", use_rep)) is None:
        raise lookup.missing("integer approximation", "cw.countspace.approximate(adata)")
    return _errors(ax, found[1]["errors"], "Components")


def elbow(adata: AnnData, *, ax: Axes | None = None) -> Figure:
    """Draw the error of the integer approximation of each rank.

    Parameters
    ----------
    adata
        With errors from `countwise.countspace.elbow`.
    ax
        Axes to draw in, in place of a new figure.
    """
    if keys.ELBOW not in adata.uns:
        raise lookup.missing("elbow", "cw.countspace.elbow(adata)")
    return _errors(ax, adata.uns[keys.ELBOW]["errors"], "Rank")


def _errors(ax: Axes | None, errors: np.ndarray, step: str) -> Figure:
    ax = canvas.series(ax, np.arange(len(errors)), np.asarray(errors))
    canvas.name_axes(ax, step, "Error (Frobenius norm)")
    return canvas.figure_of(ax)
