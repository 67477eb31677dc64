"""Pearson and deviance residuals of a gamma-Poisson model, as sparse plus low rank."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.depth_grid import ChebyshevGrid, DepthGrid, LinearGrid
from countwise.core.jit import kernel
from countwise.core.sparse_low_rank import SparsePlusLowRank
from countwise.methods.model import Cells
from countwise.models.means import Means

_KINK_ERROR = 8e-4
_TINY = 1e-30


@dataclass(frozen=True)
class Residual:
    """Which residual, the bound at which it is clipped, and a floor under its variance."""

    kind: str = "pearson"
    clip: float = np.inf
    floor: float = 0.0

    def unclipped(self, y: np.ndarray, mu: np.ndarray, a: np.ndarray) -> np.ndarray:
        """The residual of any counts. It is 0 where the mean is 0, as the gene has no model."""
        modelled = mu > 0
        mu = np.where(modelled, mu, 1)
        if self.kind == "pearson":
            return modelled * (y - mu) / np.sqrt(np.maximum(mu + a * mu**2, self.floor))
        a = a.clip(_TINY)
        deviance = special.xlogy(y, y / mu) - (y + 1 / a) * np.log1p(a * (y - mu) / (1 + a * mu))
        return modelled * np.sign(y - mu) * np.sqrt(2 * deviance.clip(0))

    def of_zeros(self, mu: np.ndarray, a: np.ndarray) -> np.ndarray:
        """`unclipped` at a count of 0, for rows of means over the genes."""
        if self.kind == "deviance":
            return -np.sqrt(2 * np.log1p(a.clip(_TINY) * mu) / a.clip(_TINY))
        residuals = np.empty_like(mu)
        _pearson_of_zeros(mu, a, max(self.floor, _TINY), residuals)
        return residuals


class ResidualMatrix(SparsePlusLowRank):
    """The low-rank term holds the zeros' residuals before clipping, which are smooth in depth.

    Clipping reaches a zero only where the mean is above the number of cells. Such zeros are rare,
    and join the sparse term. A variance floor instead kinks most genes, and needs a local basis.
    """

    def __init__(
        self, counts: Counts, cells: Cells, means: Means, a: np.ndarray, residual: Residual
    ) -> None:
        super().__init__(counts)
        self._depth, self._batch = cells.size_factors, cells.batch
        self._means, self._a, self._residual = means, a, residual

    def values(self, block: Block) -> np.ndarray:
        values, clip = self.unclipped(block), self._residual.clip
        return values.clip(-clip, clip, out=np.empty(values.shape, np.float32))

    def unclipped(self, block: Block) -> np.ndarray:
        """A block's residuals by the direct formula, in double precision."""
        mu = self._means.of_cells(self._depth[block.cells], self._batch[block.cells])
        values = self._residual.of_zeros(np.ascontiguousarray(mu), self._a)
        entries = block.entry_rows(), block.indices
        y = block.data * self.counts.unit
        values[entries] = self._residual.unclipped(y, mu[entries], self._a[block.indices])
        return values

    def sparse_term(self, block: Block) -> tuple[Block, np.ndarray]:
        depth, batch = self._depth[block.cells], self._batch[block.cells]
        residual = self._residual
        if len(genes := self._genes_with_clipped_zeros):
            mu = np.ascontiguousarray(self._means.of_genes(genes).of_cells(depth, batch))
            rows, columns = np.nonzero(residual.of_zeros(mu, self._a[genes]) < -residual.clip)
            block = block.with_stored_zeros(rows, genes[columns])
        if residual.kind == "pearson" and self._means.slope is None:
            values = np.empty(len(block.data), np.float32)
            bounds = np.float32(residual.clip), np.float32(max(residual.floor, _TINY))
            scratch = np.empty((2, block.n_genes), np.float32)
            _pearson_excess(
                *block.arrays,
                np.float32(self.counts.unit),
                depth,
                batch,
                self._packed,
                *bounds,
                scratch,
                values,
            )
            return block, values
        rows, a, y = block.entry_rows(), self._a[block.indices], block.data * self.counts.unit
        mu = self._means.of_entries(depth[rows], batch[rows], block.indices)
        values = residual.unclipped(y, mu, a).clip(-residual.clip, residual.clip)
        return block, (values - residual.of_zeros(mu[None], a)[0]).astype(np.float32)

    def basis(self, block: Block) -> Basis:
        first, weights = self._grid.basis(np.log(self._depth[block.cells]))
        return Basis(first + len(self._grid.nodes) * self._batch[block.cells], weights)

    @cached_property
    def profile(self) -> np.ndarray:
        nodes = self._grid.nodes
        by_batch = self._at_zero(nodes).reshape(len(nodes), -1, self.counts.n_genes)
        return np.ascontiguousarray(by_batch.T).reshape(self.counts.n_genes, -1)

    @cached_property
    def _grid(self) -> DepthGrid:
        if self._residual.floor == 0:
            return ChebyshevGrid.fitted_to(self._at_zero, np.log(self._depth))
        # At its kink a zero's residual changes slope by at most sqrt(floor), and a straight piece
        # across a kink errs by at most a quarter of that times its length.
        spacing = 4 * _KINK_ERROR / np.sqrt(self._residual.floor)
        return LinearGrid.spaced(spacing, np.log(self._depth))

    def _at_zero(self, log_depth: np.ndarray) -> np.ndarray:
        """Depths x (batches, genes)."""
        mu = np.ascontiguousarray(self._means.on_nodes(log_depth).T).reshape(-1, len(self._a))
        return self._residual.of_zeros(mu, self._a).reshape(len(log_depth), -1)

    @cached_property
    def _genes_with_clipped_zeros(self) -> np.ndarray:
        extremes = self._at_zero(np.log([self._depth.min(), self._depth.max()]))
        return np.flatnonzero(extremes.reshape(-1, len(self._a)).min(axis=0) < -self._residual.clip)

    @cached_property
    def _packed(self) -> np.ndarray:
        """Batches x genes x (rate, overdispersion), so that one load fetches both."""
        pairs = np.stack(np.broadcast_arrays(self._means.rate.T, self._a), axis=2)
        return np.ascontiguousarray(pairs, np.float32)


@kernel
def _pearson_of_zeros(mu: np.ndarray, a: np.ndarray, floor: float, out: np.ndarray) -> None:
    for row in range(len(mu)):
        for gene in range(len(a)):
            mean = mu[row, gene]
            out[row, gene] = (0 - mean) / np.sqrt(max(mean + a[gene] * mean * mean, floor))


@kernel
def _pearson_excess(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    unit: np.float32,
    depth: np.ndarray,
    batch: np.ndarray,
    parameters: np.ndarray,
    clip: np.float32,
    floor: np.float32,
    scratch: np.ndarray,
    values: np.ndarray,
) -> None:
    """Each count's clipped residual, less the unclipped residual of a zero in its place."""
    rates, overdispersions = scratch[0], scratch[1]
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        genes, counts, out = indices[start:stop], data[start:stop], values[start:stop]
        of_batch, cell_depth = parameters[batch[row]], np.float32(depth[row])
        # Gathering in a loop of its own lets the arithmetic below vectorise.
        for entry in range(len(genes)):
            rates[entry] = of_batch[genes[entry], 0]
            overdispersions[entry] = of_batch[genes[entry], 1]
        for entry in range(len(genes)):
            mu = rates[entry] * cell_depth
            variance = max(mu + overdispersions[entry] * mu * mu, floor)
            scale = np.float32(mu > 0) / np.sqrt(variance)
            clipped = min(max((np.float32(counts[entry]) * unit - mu) * scale, -clip), clip)
            out[entry] = clipped + mu * scale
