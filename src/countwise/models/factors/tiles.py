"""The negative binomial loss of `log mu = cells @ genes.T`, and its derivatives, tile by tile.

The mean depends on a cell through all its factors, so there is no way round one exponential per
entry. A tile is small enough to stay in cache between the products on either side of that.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.elementwise import exp_of, log1p_of
from countwise.core.jit import fast_inline, kernel
from countwise.core.parallel import ordered_map, pieces

BYTES_PER_ENTRY = 5

_CELLS, _GENES = 256, 512
_LARGEST_LOG_MEAN = np.float32(40)


class Sums(NamedTuple):
    """Per-entry terms, summed into each cell and gene through the other side's columns.

    `per_gene` has the loss, then its slope and its expected curvature in log overdispersion.
    """

    cells: np.ndarray
    genes: np.ndarray
    per_gene: np.ndarray


@dataclass(frozen=True)
class _Strip:
    """A block of cells with its counts in gene order."""

    cells: slice
    indptr: np.ndarray
    rows: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "_Strip":
        turned = block.to_csr().tocsc()
        indptr, rows = turned.indptr.astype(np.uint32), turned.indices.astype(np.uint8)
        return cls(block.cells, indptr, rows, turned.data.astype(np.float32))


class Tiles:
    """Counts laid out for the many sweeps of a fit."""

    def __init__(self, counts: Counts) -> None:
        self._strips = list(counts.map(_Strip.of, "Laying out counts", max_cells=_CELLS))
        self._gene_pieces = pieces(counts.n_genes, _GENES)

    def gradient(self, cells: np.ndarray, genes: np.ndarray, overdispersion: np.ndarray) -> Sums:
        """The slope of the loss in every column. An overdispersion of 0 is Poisson."""
        return self._sweep(cells, genes, overdispersion, None)

    def curvature(
        self,
        cells: np.ndarray,
        genes: np.ndarray,
        overdispersion: np.ndarray,
        columns: tuple[np.ndarray, np.ndarray],
    ) -> Sums:
        """The curvature in log mean, summed through other `columns` of the cells and the genes."""
        return self._sweep(cells, genes, overdispersion, columns)

    def _sweep(
        self,
        cells: np.ndarray,
        genes: np.ndarray,
        overdispersion: np.ndarray,
        columns: tuple[np.ndarray, np.ndarray] | None,
    ) -> Sums:
        cells, genes = cells.astype(np.float32), genes.astype(np.float32)
        of_cells, of_genes = (cells, genes) if columns is None else columns
        a, wants_curvature = overdispersion.astype(np.float32), columns is not None

        def sweep(strip: _Strip) -> Sums:
            own = np.ascontiguousarray(cells[strip.cells].T)
            sums = Sums(
                np.zeros((own.shape[1], of_genes.shape[1]), np.float32),
                np.empty((len(genes), of_cells.shape[1]), np.float32),
                np.zeros((len(genes), 3), np.float32),
            )
            buffer, row = np.empty((_GENES, own.shape[1]), np.float32), np.zeros(_CELLS, np.float32)
            for part in self._gene_pieces:
                tile = np.matmul(genes[part], own, out=buffer[: part.stop - part.start])
                counts = strip.indptr[part.start : part.stop + 1], strip.rows, strip.counts
                _terms(tile, *counts, a[part], wants_curvature, row, sums.per_gene[part])
                np.add(sums.cells, tile.T @ of_genes[part], out=sums.cells)
                np.matmul(tile, of_cells[strip.cells], out=sums.genes[part])
            return sums

        by_cell, by_gene, per_gene = [], np.zeros(1), np.zeros(1)
        for sums in ordered_map(sweep, self._strips):
            by_cell.append(sums.cells)
            by_gene, per_gene = by_gene + sums.genes, per_gene + sums.per_gene
        return Sums(np.concatenate(by_cell).astype(np.float64), by_gene, per_gene)


@kernel
def _terms(
    tile: np.ndarray,
    indptr: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    overdispersion: np.ndarray,
    wants_curvature: bool,
    y: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Replace a genes x cells tile of log means by slopes or curvatures. `y` is zeroed scratch."""
    for gene in range(len(tile)):
        for entry in range(indptr[gene], indptr[gene + 1]):
            y[rows[entry]] = counts[entry]
        a = overdispersion[gene]
        if wants_curvature:
            sums[gene, 2] = _curvatures(tile[gene], y, a)
        elif a == 0:
            sums[gene, 0] = _poisson_slopes(tile[gene], y)
        else:
            sums[gene, 0], sums[gene, 1] = _negative_binomial_slopes(tile[gene], y, a)
        for cell in range(len(y)):
            y[cell] = 0


@fast_inline
def _poisson_slopes(values: np.ndarray, y: np.ndarray) -> np.float32:
    loss = np.float32(0)
    for cell in range(len(values)):
        mu = exp_of(min(values[cell], _LARGEST_LOG_MEAN))
        loss += mu - y[cell] * min(values[cell], _LARGEST_LOG_MEAN)
        values[cell] = mu - y[cell]
    return loss


@fast_inline
def _negative_binomial_slopes(
    values: np.ndarray, y: np.ndarray, a: np.float32
) -> tuple[np.float32, np.float32]:
    one, theta = np.float32(1), np.float32(1) / a
    loss = slope = np.float32(0)
    for cell in range(len(values)):
        log_mu = min(values[cell], _LARGEST_LOG_MEAN)
        mu = exp_of(log_mu)
        logged, damped = log1p_of(a * mu), mu / (one + a * mu)
        loss += (y[cell] + theta) * logged - y[cell] * log_mu
        slope += (one + a * y[cell]) * damped - theta * logged
        values[cell] = (one + a * y[cell]) * damped - y[cell]
    return loss, slope


@fast_inline
def _curvatures(values: np.ndarray, y: np.ndarray, a: np.float32) -> np.float32:
    one, information = np.float32(1), np.float32(0)
    for cell in range(len(values)):
        mu = exp_of(min(values[cell], _LARGEST_LOG_MEAN))
        # A mean far below its count is about to grow, and its curvature with it.
        mu = max(mu, np.float32(0.5) * (mu + y[cell]))
        values[cell] = mu / (one + a * mu)
        information += np.float32(0.5) * (a * values[cell]) ** 2
    return information
