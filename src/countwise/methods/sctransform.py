"""sctransform v2: Pearson residuals with parameters regularised over genes of like expression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.options import whole
from countwise.methods.model import Cells
from countwise.methods.residual_matrix import Residual, ResidualMatrix
from countwise.methods.residuals import Residuals
from countwise.models.means import Means
from countwise.models.regularised import regularised_parameters


@dataclass(frozen=True)
class Sctransform(Residuals):
    """The size factors are the cells' totals. Genes seen in fewer than 5 cells get 0."""

    residual_variance: np.ndarray
    median_depth: float

    takes_batch = False

    @classmethod
    def fit(  # type: ignore[override]
        cls,
        counts: Counts,
        cells: Cells,
        *,
        fitting_cells: int | None = 2000,
        fitting_genes: int | None = 2000,
    ) -> Self:
        if fitting_genes is not None:
            whole("fitting_genes", fitting_genes)
        depth = cells.size_factors
        fitted = regularised_parameters(counts, depth, fitting_cells, fitting_genes, cells.seed)
        means, a = Means(fitted.rate[:, None]), fitted.overdispersion
        residual = Residual(clip=float(np.sqrt(counts.n_cells)), floor=fitted.variance_floor)
        variance = ResidualMatrix(counts, cells, means, a, residual).moments.variance
        return cls(means, a, residual, variance, float(np.exp(np.median(np.log(depth)))))

    def gene_columns(self) -> dict[str, np.ndarray]:
        return super().gene_columns() | {"residual_variance": self.residual_variance}

    def corrected(
        self, counts: Counts, cells: Cells, genes: np.ndarray
    ) -> Iterator[sparse.csr_matrix]:
        """Blocks of the counts that each cell would have at the fit's median depth."""
        matrix = self.transform(counts, cells, genes)
        mu = self.means.rate[genes, 0] * self.median_depth
        spread = np.sqrt(mu + self.overdispersion[genes] * mu**2)

        def correct(block: Block) -> sparse.csr_matrix:
            return sparse.csr_matrix(
                np.rint(mu + matrix.unclipped(block) * spread).clip(0), dtype=int
            )

        return matrix.counts.map(correct, "Correcting counts", max_cells=matrix.dense_rows)
