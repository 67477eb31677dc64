"""Expression on the scale of `layers["logp1"]`, for plots."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.api.genes import all_genes, expression_features, find_genes
from countwise.api.source import validated
from countwise.core.block import Block
from countwise.core.counts import PIECE_CELLS
from countwise.core.elementwise import log1p
from countwise.core.groups import membership
from countwise.core.streamed import Streamed
from countwise.methods.delta import Curve
from countwise.models.size_factors import fit_size_factors, mean_depth


def plot_layer(adata: AnnData) -> Streamed:
    """The layer itself. It also shows the genes that some samples lack, which no step uses."""
    counts, genes = validated(adata, None, allow_fractions=True).exact, all_genes(adata.var)
    _, size_factors = fit_size_factors(counts.of_features(expression_features(adata.var)), "totals")
    logs = Curve(counts.of_features(genes), size_factors, log1p)
    return Streamed.in_columns(logs.blocks, genes, adata.shape, logs.counts.n_entries)


def log_expression(
    adata: AnnData,
    positions: np.ndarray,
    layer: str | None = None,
    *,
    cells: np.ndarray | None = None,
) -> sparse.csc_matrix:
    """`log1p(count / size factor)` of the genes at `positions`, from the counts, as `float32`.

    `cells` are the positions of some cells, if not all are wanted.
    """
    counts = validated(adata, layer, allow_fractions=True).exact
    totals = counts.of_features(expression_features(adata.var)).depths
    per_count = counts.unit * mean_depth(totals) / np.where(totals > 0, totals, 1)
    if cells is not None:
        counts = counts.select(cells=cells)
        per_count = per_count[cells]
    genes, order = np.unique(np.asarray(positions, int), return_inverse=True)

    def logs(block: Block) -> sparse.csr_matrix:
        scaled = block.data * per_count[block.cells][block.entry_rows()]
        return block.to_csr(np.log1p(scaled).astype(np.float32))

    blocks = list(counts.select(genes=genes).map(logs, "Fetching genes", max_cells=PIECE_CELLS))
    return sparse.vstack(blocks, format="csc")[:, order]


class MarkerMeans(NamedTuple):
    """Groups x markers: the mean log expression, and the share of cells that have the gene."""

    groups: pd.Index
    markers: pd.DataFrame
    means: np.ndarray
    detected: np.ndarray


def marker_means(
    adata: AnnData, markers: pd.DataFrame, column: pd.Series, layer: str | None = None
) -> MarkerMeans:
    """For the groups in a column of `obs`. A gene that marks several appears once."""
    markers = markers.drop_duplicates("gene")
    groups = pd.Categorical(column).remove_unused_categories()
    members = membership(groups.codes, len(groups.categories))
    logs = log_expression(adata, find_genes(adata.var, markers["gene"]), layer)
    sums = [(members.T @ values).toarray() for values in (logs, logs > 0)]
    means, detected = sums / members.sum(axis=0)[:, None]
    return MarkerMeans(groups.categories.rename(column.name), markers, means, detected)
