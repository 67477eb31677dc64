"""Branching walks through expression space, after Breda et al. (2021)."""

from typing import Any

import numpy as np
from anndata import AnnData

from countwise.core.memory import require_memory
from countwise.core.options import whole, within
from countwise.core.parallel import pieces
from countwise.core.random import Rng, seed_of
from countwise.simulate.drawing import (
    CELLS_AT_ONCE,
    Generator,
    assemble,
    gamma_poisson,
    in_blocks,
    numbered,
)
from countwise.simulate.reference import Margins, margins

_MEAN_VARIANCE = 2.0
_JITTER, _LATER_END_SPREAD = 0.1, 5.0
_BRANCH_SHARE = 1200 / 8569


def random_walk(
    n_cells: int | None = None,
    n_genes: int | None = None,
    *,
    reference: AnnData | None = None,
    branch_length: int = 13,
    overdispersion: float = 0.01,
    rng: Rng = 0,
) -> AnnData:
    """Simulate a tree in which each cell is one random step from its parent.

    Parameters
    ----------
    n_cells, n_genes
        By default those of the reference that have counts, or 8,569 and 17,000.
    reference
        Counts that supply the cells' totals and the genes' shares.
    branch_length
        After this many cells, the walk goes on from a random earlier one.
    overdispersion
        `a` in `variance = mu + a mu^2`.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`, log fold changes in `obsm["truth"]`, the branch in `obs["label"]` and the
    parent's position in `obs["parent"]`.
    """
    whole("branch_length", branch_length)
    within("overdispersion", overdispersion, 0, 100)
    generator = np.random.default_rng(seed_of(rng))
    sizes = margins(generator, reference, n_cells, n_genes)
    walk = _steps(generator, sizes)
    parents = np.arange(len(walk)) - 1
    for cell in range(1, len(walk)):
        if (cell + 1) % branch_length == 0:
            parents[cell] = generator.integers(cell)
        walk[cell] += walk[parents[cell]]
    label = numbered("branch", np.arange(1, len(walk) + 1) // branch_length)
    return _observe(generator, walk, sizes, overdispersion, label=label, parent=parents)


def linear_walk(
    n_cells: int | None = None,
    n_genes: int | None = None,
    *,
    reference: AnnData | None = None,
    branch_length: int | None = None,
    overdispersion: float = 0.01,
    rng: Rng = 0,
) -> AnnData:
    """Simulate straight branches, each of which starts at a random earlier cell.

    Parameters
    ----------
    n_cells, n_genes, reference, overdispersion, rng
        As for `random_walk`.
    branch_length
        The cells in a branch. The default gives seven branches and a short eighth.

    Returns
    -------
    Counts in `X`, log fold changes in `obsm["truth"]` and the branch in `obs["label"]`.
    """
    within("overdispersion", overdispersion, 0, 100)
    generator = np.random.default_rng(seed_of(rng))
    sizes = margins(generator, reference, n_cells, n_genes)
    n_cells, n_genes = len(sizes.totals), len(sizes.shares)
    if branch_length is None:
        branch_length = max(2, round(_BRANCH_SHARE * n_cells))
    branches = pieces(n_cells, whole("branch_length", branch_length))
    walk = _steps(generator, sizes)
    walk *= _JITTER
    for branch in branches:
        start, end = generator.standard_normal((2, n_genes), np.float32)
        if branch.start:
            start = walk[generator.integers(branch.start)] + _JITTER * start
            end *= _LATER_END_SPREAD
        for step, cell in enumerate(walk[branch]):
            cell += start + (end - start) * (step / branch_length)
    label = numbered("branch", np.arange(n_cells) // branch_length)
    return _observe(generator, walk, sizes, overdispersion, label=label)


def _steps(generator: Generator, sizes: Margins) -> np.ndarray:
    """Cells x genes standard normal draws, which become the truth."""
    shape = len(sizes.totals), len(sizes.shares)
    require_memory(4 * shape[0] * shape[1], "The walk's truth", "Take fewer cells or genes.")
    return generator.standard_normal(shape, np.float32)


def _observe(
    generator: Generator, walk: np.ndarray, sizes: Margins, overdispersion: float, **obs: Any
) -> AnnData:
    """Scale the walk, in place, to log fold changes, and draw counts from them."""
    variance = generator.exponential(_MEAN_VARIANCE, walk.shape[1])
    walk -= walk.mean(axis=0, dtype=np.float64).astype(np.float32)
    squares = np.zeros(walk.shape[1])
    for cells in pieces(len(walk), CELLS_AT_ONCE):
        squares += np.square(walk[cells]).sum(axis=0)
    walk *= np.sqrt(variance * (len(walk) - 1) / squares).astype(np.float32)
    baseline = sizes.shares * np.exp(-variance / 2)

    def draw(stream: Generator, cells: slice) -> np.ndarray:
        means = np.exp(walk[cells]) * baseline * sizes.totals[cells, None]
        return gamma_poisson(stream, means, overdispersion)

    return assemble(in_blocks(generator, len(walk), draw), walk, sizes.genes, **obs)
