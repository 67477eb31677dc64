"""The random cells to which a costly model is fitted."""

import numpy as np

from countwise.core.cell_keys import cell_keys
from countwise.core.counts import Counts
from countwise.core.options import whole
from countwise.core.packed import PackedCounts


def fitting_sample(
    counts: Counts, fitting_cells: int | None, seed: int, *, least: int, shuffled: bool = False
) -> tuple[np.ndarray, Counts]:
    """The positions and counts of at most `fitting_cells` cells, or of all if that is None.

    The choice follows from the seed and the counts, not from the order of the cells. If `shuffled`,
    so does the order of the sample.
    """
    size = counts.n_cells if fitting_cells is None else whole("fitting_cells", fitting_cells, least)
    if size >= counts.n_cells and not shuffled:
        return np.arange(counts.n_cells), counts
    chosen = cell_keys(counts, seed).argsort()[:size]
    if not shuffled:
        chosen.sort()
    # Scattered cells are slow to read from a file, and a fit reads them many times.
    entries = int(counts.margins.cell_detected[chosen].sum())
    return chosen, PackedCounts(counts.select(cells=chosen), entries, "Choosing cells")
