"""Evening out genes and cells by subsampling, in place of normalising (Church et al. 2022)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countwise.core.counts import Counts
from countwise.core.gene_caps import cap_genes
from countwise.core.options import whole
from countwise.core.packed import PackedCounts
from countwise.core.subsample import SubsampledCells
from countwise.errors import InputError

Target = int | str | None
"""A number of molecules, the name of a rule, or None to leave the counts be."""

AUTO_QUANTILE = 0.25


@dataclass(frozen=True)
class Subsample:
    """The counts that are left, and the targets in numbers."""

    counts: Counts
    gene_cap: int | None
    cell_total: int | None
    share_kept: float
    n_shallow: int

    def facts(self) -> dict[str, Any]:
        """What a user should know of it; nothing if the counts were left be."""
        targets = {"gene_cap": self.gene_cap, "cell_total": self.cell_total}
        used = {name: value for name, value in targets.items() if value is not None}
        return used and used | {"share_kept": self.share_kept, "n_shallow": self.n_shallow}


def subsample(counts: Counts, gene_cap: Target, cell_total: Target, seed: int) -> Subsample:
    """Cap the genes, then cut the cells. A cell that is already below its target stays whole."""
    _check("gene_cap", gene_cap, "auto")
    _check("cell_total", cell_total, "auto", "min")
    before, n_shallow = counts.margins.cell_totals.sum(), 0
    cap = counts.n_cells if isinstance(gene_cap, str) else gene_cap
    if cap is not None:
        counts = cap_genes(counts, cap, seed)
    totals = counts.margins.cell_totals
    if isinstance(cell_total, str):
        quantile = 0 if cell_total == "min" else AUTO_QUANTILE
        cell_total = int(np.quantile(totals[totals > 0], quantile, method="lower"))
    if cell_total is not None:
        n_shallow, totals = int((totals < cell_total).sum()), totals.clip(max=cell_total)
        # Drawn once: a view would draw again in each of the many passes to come.
        cut = SubsampledCells(counts, totals, seed)
        counts = PackedCounts(cut, counts.n_entries, "Subsampling cells")
    return Subsample(counts, cap, cell_total, float(totals.sum() / before), n_shallow)


def _check(name: str, target: Target, *rules: str) -> None:
    if isinstance(target, str) and target not in rules:
        words = " or ".join(map(repr, rules))
        raise InputError(f"{name} must be a number of molecules or {words}, not {target!r}.")
    if not isinstance(target, str | None) and whole(name, target) >= 2**63:
        raise InputError(f"{name} must be below 2^63, not {target}.")
