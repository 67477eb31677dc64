"""Doublets, found by their likeness to sums of two cells.

The embedding is linear in a cell's proportions, as Scrublet's is (Wolock et al. 2019). The sum of
two cells then lies exactly at the mean of their places, weighted by depth, so doublets are
simulated without going back to the counts.
"""

from typing import NamedTuple

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.groups import members
from countwise.core.lanes import as_panel
from countwise.core.packed import PackedCounts
from countwise.core.parallel import serial_blas
from countwise.core.products import add_product
from countwise.methods.delta import Curve
from countwise.steps.doublets import default_rate, judge_sample
from countwise.steps.pca import max_components, pca

_TRAINING_CELLS, _GENES, _COMPONENTS = 4000, 4000, 30
_LEAST_DETECTED = 3
_ACTIVITY = "Looking for doublets"


class Doublets(NamedTuple):
    """A score and a call for each cell, and the rate expected of each sample."""

    scores: np.ndarray
    called: np.ndarray
    expected_rates: np.ndarray


@serial_blas()
def find_doublets(
    counts: Counts, samples: np.ndarray, expected_rate: float | None, seed: int
) -> Doublets:
    """Score cells, none of them empty, within `samples`, which are numbered from 0 with no gaps."""
    places, depths = linear_embedding(counts, seed), counts.depths
    sizes = np.bincount(samples)
    rates = default_rate(sizes) if expected_rate is None else np.full(len(sizes), expected_rate)
    scores, called = np.zeros(counts.n_cells), np.zeros(counts.n_cells, bool)
    for cells, rate in zip(members(samples), rates, strict=True):
        # Each sample starts the same stream, so that the samples' names do not matter.
        rng = np.random.default_rng([seed, 1])
        scores[cells], called[cells] = judge_sample(places[cells], depths[cells], rate, rng)
    return Doublets(scores, called, rates)


def linear_embedding(counts: Counts, seed: int) -> np.ndarray:
    """Principal components of scaled proportions, fitted on some cells, in two passes."""
    exact, sizes = counts.exact, counts.depths / counts.depths.mean()
    rows = np.sort(np.random.default_rng(seed).permutation(counts.n_cells)[:_TRAINING_CELLS])
    entries = int(exact.margins.cell_detected[rows].sum())
    training = PackedCounts(exact.select(cells=rows), entries, _ACTIVITY)

    moments = Curve(training, sizes[rows], None).moments
    detected = training.margins.gene_detected
    genes = np.flatnonzero((moments.variance > 0) & (detected >= _LEAST_DETECTED))
    dispersion = moments.variance[genes] / moments.mean[genes]
    genes = np.sort(genes[np.argsort(-dispersion, kind="stable")[:_GENES]])
    featureless = np.zeros((counts.n_cells, 1), np.float32)
    if not len(genes):
        return featureless

    weight = moments.variance[genes] ** -0.5
    training = PackedCounts(training.select(genes=genes), int(detected[genes].sum()), _ACTIVITY)
    n_comps = min(_COMPONENTS, max_components(training.shape))
    fitted = pca(Curve(training, sizes[rows], None, gene_weight=weight), n_comps, seed=seed)
    # Sums are less noisy than cells, so along components of noise they would be near every cell.
    n_comps = int((fitted.variance > _noise_edge(len(genes), sizes[rows])).sum())
    if not n_comps:
        return featureless
    panel = as_panel(fitted.loadings[:, :n_comps] * weight[:, None])

    def project(block: Block) -> np.ndarray:
        sums = as_panel(np.zeros((block.n_cells, 1)))
        add_product(block, block.data.astype(np.float32), panel, sums)
        return sums[:, :n_comps] * (exact.unit / sizes[block.cells, None]).astype(np.float32)

    return exact.select(genes=genes).stack(project, _ACTIVITY)


def _noise_edge(n_genes: int, sizes: np.ndarray) -> float:
    """The largest variance that standardised noise gives a component (Marchenko and Pastur)."""
    # A cell's noise falls with its depth, so cells of uneven depth count as fewer.
    n_cells = (1 / sizes).sum() ** 2 / (1 / sizes**2).sum()
    return float((1 + np.sqrt(n_genes / n_cells)) ** 2)
