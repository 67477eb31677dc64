"""Sanity's log transcription quotients, and Sanity Distance (Breda et al. 2021)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.histogram import count_histogram
from countwise.core.memory import fits, require_memory
from countwise.core.options import one_of, whole, within
from countwise.core.room import room
from countwise.core.sparse_low_rank import SparsePlusLowRank
from countwise.core.transformed import dense_rows
from countwise.errors import InputError
from countwise.methods.model import Cells, Metric, Transformation
from countwise.methods.sanity_search import all_distances, nearest_cells
from countwise.models.sampling import fitting_sample
from countwise.models.sanity.distance import Profiles, unshrunk
from countwise.models.sanity.points import Depths
from countwise.models.sanity.posterior import Posterior
from countwise.models.sanity.table import Table
from countwise.steps.neighbors import Neighbors

# As Ahlmann-Eltze and Huber (2023) ran it. The program's own range is 0.001 to 50.
_V_MIN, _V_MAX, _N_BINS = 0.01, 20.0, 160
_V_LIMITS = 1e-6, 100.0
_FITTING_CELLS = 20_000
# Four for a count's value, four more while the blocks are joined, and as much again to spare.
_BYTES_TO_KEEP = 16
_ESTIMATING = "Estimating expression"


@dataclass(frozen=True)
class Sanity(Transformation):
    """The posterior mean of the log of a gene's share of a cell's transcripts, or its error bar."""

    posterior: Posterior
    output: str

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        output: str = "ltq",
        max_v: bool = False,
        v_min: float = _V_MIN,
        v_max: float = _V_MAX,
        n_bins: int = _N_BINS,
        fitting_cells: int | None = _FITTING_CELLS,
    ) -> Self:
        one_of("output", output, "ltq", "error")
        best_only = bool(one_of("max_v", max_v, True, False))
        grid, seen = _log_grid(v_min, v_max, n_bins), counts.margins.gene_detected > 0
        sample, depths = _sample(counts, cells, fitting_cells)
        return cls(Posterior.fit(sample, depths, seen, grid, best_only=best_only), str(output))

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> SparsePlusLowRank:
        counts, posterior = counts.select(genes=genes), self.posterior.of_genes(genes)
        quantity = posterior.error_bar if self.output == "error" else posterior.log_quotient
        return _Quotients(counts, Table(quantity, cells.size_factors, count_histogram(counts)))

    def gene_columns(self) -> dict[str, np.ndarray]:
        return _gene_columns(self.posterior)


@dataclass(frozen=True)
class SanityDistance(Metric):
    """The expected distance between cells' true log quotients, over genes with enough signal."""

    posterior: Posterior
    signal_to_noise: np.ndarray
    cutoff: float

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        cutoff: float = 1.0,
        v_min: float = _V_MIN,
        v_max: float = _V_MAX,
        n_bins: int = _N_BINS,
        fitting_cells: int | None = _FITTING_CELLS,
    ) -> Self:
        cutoff = within("cutoff", cutoff, 0, np.inf)
        grid, seen = _log_grid(v_min, v_max, n_bins), counts.margins.gene_detected > 0
        sample, depths = _sample(counts, cells, fitting_cells)
        posterior = Posterior.fit(sample, depths, seen, grid, best_only=False)
        model = cls(posterior, posterior.signal_to_noise(sample, depths), cutoff)
        model._usable_genes(cells)
        return model

    def neighbors(self, counts: Counts, cells: Cells, k: int, exact: bool | None) -> Neighbors:
        return nearest_cells(self._profiles(counts, cells), k, exact, cells.seed)

    def distances(self, counts: Counts, cells: Cells) -> np.ndarray:
        """Every pair's distance, cells x cells."""
        alternative = "cw.neighbors does without it."
        require_memory(12 * counts.n_cells**2, "The matrix of distances", alternative)
        return all_distances(self._profiles(counts, cells))

    def gene_columns(self) -> dict[str, np.ndarray]:
        return _gene_columns(self.posterior) | {"signal_to_noise": self.signal_to_noise}

    def _usable_genes(self, cells: Cells) -> np.ndarray:
        usable = cells.measured & (self.posterior.variance > 0)
        genes = np.flatnonzero(usable & (self.signal_to_noise >= self.cutoff))
        if len(genes) == 0:
            highest = self.signal_to_noise[usable].max(initial=0)
            raise InputError(
                f"No gene has a signal-to-noise ratio of {self.cutoff:g}, which Sanity Distance "
                f"needs; the highest is {highest:.2g}. Lower cutoff, or use sanity_map."
            )
        return genes

    def _profiles(self, counts: Counts, cells: Cells) -> Profiles:
        genes = self._usable_genes(cells)
        counts, posterior = counts.select(genes=genes), self.posterior.of_genes(genes)
        histogram = count_histogram(counts)
        tables = [
            Table(quantity, cells.size_factors, histogram)
            for quantity in (posterior.change, posterior.noise)
        ]
        value, noise = room((2, *counts.shape), np.float32)

        def fill(block: Block) -> None:
            delta, error = (table.dense(block, table.excess(block)) for table in tables)
            value[block.cells], noise[block.cells] = unshrunk(delta, error, posterior.variance)

        list(counts.map(fill, _ESTIMATING, max_cells=dense_rows(len(genes))))
        return Profiles.of(value, noise, posterior.variance)


class _Quotients(SparsePlusLowRank):
    """The non-zero counts' values are kept between passes if the counts are, and there is room."""

    def __init__(self, counts: Counts, table: Table) -> None:
        super().__init__(counts)
        self._table = table
        self._kept: np.ndarray | None = None
        if not counts.on_disk and fits(_BYTES_TO_KEEP * counts.n_entries):
            self._starts = np.append(0, counts.margins.cell_detected.cumsum())
            self._kept = np.concatenate(list(counts.map(self._excess, _ESTIMATING)))

    def values(self, block: Block) -> np.ndarray:
        return self._table.dense(block, self._excess(block)).astype(np.float32)

    def sparse_term(self, block: Block) -> tuple[Block, np.ndarray]:
        return block, self._excess(block)

    def basis(self, block: Block) -> Basis:
        return self._table.basis(block)

    @cached_property
    def profile(self) -> np.ndarray:
        return self._table.at_zero

    def _excess(self, block: Block) -> np.ndarray:
        if self._kept is None:
            return self._table.excess(block).astype(np.float32)
        return self._kept[self._starts[block.cells.start] : self._starts[block.cells.stop]]


def _sample(counts: Counts, cells: Cells, fitting_cells: int | None) -> tuple[Counts, Depths]:
    chosen, sample = fitting_sample(counts, fitting_cells, cells.seed, least=2)
    return sample, Depths.of(cells.size_factors[chosen])


def _log_grid(v_min: float, v_max: float, n_bins: int) -> np.ndarray:
    low, high = within("v_min", v_min, *_V_LIMITS), within("v_max", v_max, *_V_LIMITS)
    if low >= high:
        raise InputError(f"v_min must be below v_max, not {low:g} against {high:g}.")
    return np.linspace(np.log(low), np.log(high), whole("n_bins", n_bins, least=2))


def _gene_columns(posterior: Posterior) -> dict[str, np.ndarray]:
    return {"mu": posterior.mean, "mu_error": posterior.mean_error, "variance": posterior.variance}
