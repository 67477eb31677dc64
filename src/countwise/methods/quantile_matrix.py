"""Randomised quantile residuals (Dunn and Smyth 1996), made a block at a time."""

import numpy as np
from scipy import special

from countwise.core.block import Block
from countwise.core.cell_keys import cell_keys
from countwise.core.counts import Counts
from countwise.core.dense import DenseBlocks
from countwise.core.jit import kernel
from countwise.core.random import random_uniform
from countwise.methods.model import Cells
from countwise.models.means import Means

# Below this overdispersion the gamma-Poisson tails equal the Poisson's to single precision.
_POISSON_BELOW = 1e-14
_SUMMED_UP_TO = 64
_SAFE_TAIL = 1e-8
_UNDERFLOW = 1e-290


class QuantileMatrix(DenseBlocks):
    """Each entry has its own uniform draw, fixed by the seed, the cell's counts and the gene."""

    def __init__(
        self, counts: Counts, cells: Cells, genes: np.ndarray, means: Means, a: np.ndarray
    ) -> None:
        super().__init__(counts.select(genes=genes))
        self._keys, self._genes = cell_keys(counts, cells.seed), genes
        self._cells, self._means, self._a = cells, means, a

    def values(self, block: Block) -> np.ndarray:
        uniforms = np.empty((block.n_cells, block.n_genes))
        _draw_uniforms(self._keys[block.cells], self._genes, uniforms)
        cells = self._cells
        mu = self._means.of_cells(cells.size_factors[block.cells], cells.batch[block.cells])
        return quantile_residuals(block, mu, self._a, uniforms).astype(np.float32)


def quantile_residuals(
    block: Block, mu: np.ndarray, a: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """The normal quantile of `F(y - 1) + uniform * P(y)`, or 0 where the mean is 0."""
    a = a.clip(_POISSON_BELOW)
    log_zero = np.log1p(a * mu)
    log_zero /= -a
    below = np.exp(log_zero)
    below *= uniforms
    entries = block.entry_rows(), block.indices
    y, at_counts = block.data.astype(np.float64), np.empty(len(block.data))
    _sum_masses(
        y, mu[entries], a[block.indices], np.exp(log_zero[entries]), uniforms[entries], at_counts
    )
    below[entries] = at_counts
    residuals = special.ndtri(below)

    in_tail = (below < _UNDERFLOW) | (below > 1 - _SAFE_TAIL)
    rows, genes = np.nonzero(in_tail & (mu > 0))
    if len(rows):
        y = np.asarray(block.to_csr()[rows, genes], np.float64).ravel()
        residuals[rows, genes] = _from_tails(y, mu[rows, genes], a[genes], uniforms[rows, genes])
    residuals[mu == 0] = 0
    return residuals


def _from_tails(y: np.ndarray, mu: np.ndarray, a: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The slower way, for any count: from whichever tail is smaller, in logs."""
    odds = a * mu / (1 + a * mu)
    log_mass = y * np.log(odds) - np.log1p(a * mu) / a - special.betaln(y + 1, 1 / a)
    log_mass -= np.log(y + 1 / a)
    lower = np.where(y > 0, special.betaincc(y.clip(1), 1 / a, odds), 0)
    upper = special.betainc(y + 1, 1 / a, odds)
    is_high = np.where(np.maximum(lower, upper) > _UNDERFLOW, upper < lower, y > mu)
    tail, own_share = np.where(is_high, upper, lower), np.where(is_high, 1 - uniform, uniform)
    # Where a tail underflows, its masses fall off so steeply that they are a geometric series.
    ratio = np.where(is_high, odds * (y + 1 / a) / (y + 1), y / (odds * (y.clip(1) - 1 + 1 / a)))
    ratio = ratio.clip(0, 1 - 1e-12)
    log_share = np.where(
        tail > _UNDERFLOW,
        np.logaddexp(np.log(tail.clip(_UNDERFLOW)), log_mass + np.log(own_share)),
        log_mass + np.log(own_share + ratio / (1 - ratio)),
    )
    return np.where(is_high, -1, 1) * special.ndtri_exp(log_share.clip(max=-1e-16))


@kernel
def _draw_uniforms(keys: np.ndarray, genes: np.ndarray, uniforms: np.ndarray) -> None:
    for row in range(len(keys)):
        for column in range(len(genes)):
            uniforms[row, column] = random_uniform(keys[row], genes[column])


@kernel
def _sum_masses(
    y: np.ndarray,
    mu: np.ndarray,
    a: np.ndarray,
    at_zero: np.ndarray,
    uniforms: np.ndarray,
    below: np.ndarray,
) -> None:
    """`F(y - 1) + uniform * P(y)` for small counts; 0 for the rest, which go by their tails."""
    for entry in range(len(y)):
        total, mass = 0.0, at_zero[entry]
        if y[entry] > _SUMMED_UP_TO or mass < _UNDERFLOW:
            below[entry] = 0
            continue
        damped = mu[entry] / (1 + a[entry] * mu[entry])
        for count in range(int(y[entry])):
            total += mass
            mass *= damped * (1 + a[entry] * count) / (count + 1)
        below[entry] = min(total + uniforms[entry] * mass, 1.0)
