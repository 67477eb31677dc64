"""Sanity's log transcription quotients, and Sanity Distance (Breda et al. 2021)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.gene_major import GeneBlock, map_genes
from countwise.core.memory import require_memory
from countwise.core.options import one_of, whole, within
from countwise.core.sparse_low_rank import Basis, SparsePlusLowRank
from countwise.errors import InputError
from countwise.methods.model import Cells, Metric, Transformation
from countwise.methods.sanity_search import all_distances, nearest_cells
from countwise.models.sanity.distance import Profiles, unshrunk
from countwise.models.sanity.points import Depths
from countwise.models.sanity.posterior import Posterior
from countwise.steps.neighbors import Neighbors

# As Ahlmann-Eltze and Huber (2023) ran it. The program's own range is 0.001 to 50.
_V_MIN, _V_MAX, _N_BINS = 0.01, 20.0, 160
_V_LIMITS = 1e-6, 100.0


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
    ) -> "Sanity":
        one_of("output", output, "ltq", "error")
        best_only = bool(one_of("max_v", max_v, True, False))
        grid, depths = _log_grid(v_min, v_max, n_bins), Depths.of(cells.size_factors)
        return cls(Posterior.fit(counts, depths, grid, best_only=best_only), str(output))

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> SparsePlusLowRank:
        posterior, errors = self.posterior.of_genes(genes), self.output == "error"
        return _Quotients(counts.select(genes=genes), cells, posterior, errors=errors)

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
    ) -> "SanityDistance":
        cutoff = within("cutoff", cutoff, 0, np.inf)
        grid, depths = _log_grid(v_min, v_max, n_bins), Depths.of(cells.size_factors)
        posterior = Posterior.fit(counts, depths, grid, best_only=False)
        model = cls(posterior, posterior.signal_to_noise(counts, depths), cutoff)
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
        genes, depths = self._usable_genes(cells), Depths.of(cells.size_factors)
        posterior = self.posterior.of_genes(genes)
        what = f"Sanity Distance over {len(genes):,} genes"
        require_memory(16 * counts.n_cells * len(genes), what, "Raise cutoff, or set n_genes.")
        value, noise = np.empty((2, counts.n_cells, len(genes)), np.float32)

        def fill(block: GeneBlock) -> None:
            points, places = depths.points(block)
            moments = posterior.at(points, block.genes, errors=True)
            delta, error = (depths.every_cell(block, points, places, part) for part in moments)
            variance = posterior.variance[block.genes]
            value[:, block.genes], noise[:, block.genes] = unshrunk(delta, error, variance)

        list(map_genes(counts.select(genes=genes), fill, "Estimating expression"))
        return Profiles.of(value, noise, posterior.variance)


class _Quotients(SparsePlusLowRank):
    """The non-zero counts' values are too costly to make on each pass, so they are kept."""

    def __init__(self, counts: Counts, cells: Cells, posterior: Posterior, *, errors: bool) -> None:
        super().__init__(counts)
        require_memory(24 * counts.n_entries, "Sanity's values", "Set n_genes, or use logp1.")
        self._depths = Depths.of(cells.size_factors)
        self._at_zero, self._excess = posterior.matrix(counts, self._depths, errors=errors)

    def values(self, block: Block) -> np.ndarray:
        values = self._depths.weights[block.cells] @ self.profile.T
        pattern, excess = self.sparse_term(block)
        values[pattern.entry_rows(), pattern.indices] += excess
        return values.astype(np.float32)

    def sparse_term(self, block: Block) -> tuple[Block, np.ndarray]:
        indptr = self._excess.indptr[block.cells.start : block.cells.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        # The block's own genes may be in another order within a cell.
        genes = self._excess.indices[entries].astype(np.int32, copy=False).view(np.uint32)
        starts = (indptr - indptr[0]).astype(np.uint32)
        pattern = Block(block.cells, starts, genes, np.ones_like(genes), block.n_genes)
        return pattern, self._excess.data[entries]

    def basis(self, block: Block) -> Basis:
        return Basis(np.zeros(block.n_cells, np.int64), self._depths.weights[block.cells])

    @cached_property
    def profile(self) -> np.ndarray:
        return self._at_zero


def _log_grid(v_min: float, v_max: float, n_bins: int) -> np.ndarray:
    low, high = within("v_min", v_min, *_V_LIMITS), within("v_max", v_max, *_V_LIMITS)
    if low >= high:
        raise InputError(f"v_min must be below v_max, not {low:g} against {high:g}.")
    return np.linspace(np.log(low), np.log(high), whole("n_bins", n_bins, least=2))


def _gene_columns(posterior: Posterior) -> dict[str, np.ndarray]:
    return {"mu": posterior.mean, "mu_error": posterior.mean_error, "variance": posterior.variance}
