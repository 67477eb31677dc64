"""Dino (Brown et al. 2021): each count becomes a draw from its posterior under a mixture."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countwise.core import elementwise
from countwise.core.block import Block
from countwise.core.cell_keys import cell_keys
from countwise.core.counts import Counts
from countwise.core.dense import DenseBlocks
from countwise.core.jit import kernel
from countwise.core.options import one_of, within
from countwise.errors import warn
from countwise.methods.dino_clusters import quick_clusters
from countwise.methods.model import Cells, Transformation
from countwise.models.dino.depth import capped_slope, effective_depth, log_depth, mean_slope
from countwise.models.dino.mixture import MIN_CELLS, Mixtures, fit_mixtures
from countwise.models.dino.resampling import Resampler
from countwise.models.sampling import fitting_sample

# The sampler vectorises over a block's cells, so it wants whole multiples of this many.
_CELLS_AT_ONCE = 128


@dataclass(frozen=True)
class Dino(Transformation):
    """The size factors are the cells' totals. Genes seen in under 10 cells are only scaled."""

    median_log_total: float
    slope: float
    mixtures: Mixtures
    seen: np.ndarray
    concentration: float
    expected: bool
    log: bool

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        expected: bool = False,
        log: bool = True,
        concentration: float = 15.0,
        fitting_cells: int | None = 10_000,
    ) -> Self:
        expected = bool(one_of("expected", expected, True, False))
        log = bool(one_of("log", log, True, False))
        concentration = within("concentration", concentration, 1e-3, 1e6)
        median = float(np.median(np.log(cells.size_factors)))
        depth = log_depth(cells.size_factors, median)

        # Shuffled, since the clusters depend on the order of the cells.
        chosen, sample = fitting_sample(
            counts, fitting_cells, cells.seed, least=MIN_CELLS, shuffled=True
        )
        clusters = quick_clusters(sample, cells.size_factors[chosen], cells.seed)
        slope = capped_slope(mean_slope(sample, depth[chosen], clusters), depth)
        mixtures = fit_mixtures(sample, effective_depth(depth[chosen], slope))
        if len(mixtures.means) == 0:
            warn(f"No gene is detected in {MIN_CELLS} cells, so dino only divides by depth.")
        seen = counts.margins.gene_detected > 0
        return cls(median, slope, mixtures, seen, concentration, expected, log)

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> "DinoMatrix":
        return DinoMatrix(self, counts, cells, genes)

    def gene_columns(self) -> dict[str, np.ndarray]:
        sizes = np.diff(self.mixtures.starts)
        return {
            "components": sizes,
            "bandwidth": np.where(sizes > 0, self.mixtures.bandwidth, np.nan),
        }


class DinoMatrix(DenseBlocks):
    """Each entry's draw is fixed by the seed, the cell's counts and the gene."""

    def __init__(self, fit: Dino, counts: Counts, cells: Cells, genes: np.ndarray) -> None:
        super().__init__(counts.select(genes=genes))
        self._keys = None if fit.expected else cell_keys(counts, cells.seed)
        self._fit, self._seen = fit, fit.seen[genes]
        self._depth = log_depth(cells.size_factors, fit.median_log_total)
        self._resampler = Resampler(fit.mixtures, genes, fit.concentration)

    @property
    def dense_rows(self) -> int:
        return _CELLS_AT_ONCE * max(1, super().dense_rows // _CELLS_AT_ONCE)

    def values(self, block: Block) -> np.ndarray:
        depth = self._depth[block.cells]
        y = np.zeros((block.n_genes, block.n_cells), np.uint32)
        values = np.zeros(y.shape, np.float32)
        _spread(*block.arrays, np.exp(-depth), self._seen, y, values)
        effective = effective_depth(depth, self._fit.slope)
        if self._keys is None:
            self._resampler.expect(y, effective, values)
        else:
            self._resampler.draw(y, effective, self._keys[block.cells], values)
        if self._fit.log:
            elementwise.log1p(values.ravel())
        return values.T


@kernel
def _spread(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    factors: np.ndarray,
    seen: np.ndarray,
    y: np.ndarray,
    scaled: np.ndarray,
) -> None:
    """The counts as genes x cells, and the values that genes without a mixture keep."""
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            gene = indices[entry]
            y[gene, row] = data[entry]
            scaled[gene, row] = data[entry] * factors[row] * seen[gene]
