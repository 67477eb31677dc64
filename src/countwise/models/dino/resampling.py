"""Dino's output for a block of cells: a draw from each count's posterior, or that draw's mean.

A component is chosen by rejection: proposed by its weight, from an alias table, and accepted by
its likelihood. That is exact, and a zero in a sparse gene hardly ever needs a second proposal.
"""

import numpy as np

from countwise.core.elementwise import exp_of
from countwise.core.jit import inline, kernel
from countwise.core.random import random_bits, random_uniform
from countwise.models.dino.gamma import draw_gammas
from countwise.models.dino.mixture import MAX_COMPONENTS, Mixtures, relative_likelihoods

_LOW_HALF, _HALF = np.uint64(2**32 - 1), np.uint64(32)
_PER_UNIT = np.float32(1000)


class Resampler:
    """For the genes at positions `genes`. Its methods take and give dense genes x cells arrays.

    Rows of genes without a mixture are left as they are in `out`.
    """

    def __init__(self, mixtures: Mixtures, genes: np.ndarray, concentration: float) -> None:
        self._mixtures, self._genes = mixtures, genes.astype(np.int64)
        self._concentration = concentration
        self._logs = np.log(mixtures.means), np.log(mixtures.weights)
        self._limits = np.empty(len(mixtures.means), np.uint64)
        self._aliases = np.empty_like(self._limits)
        _alias_tables(mixtures.starts, mixtures.weights, self._limits, self._aliases)

    def draw(self, y: np.ndarray, depth: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
        """Draws rounded to 3 decimals, each fixed by its cell's key and its gene's position."""
        fit = self._mixtures
        tables = fit.starts, fit.means, *self._logs, self._limits, self._aliases, fit.bandwidth
        _draw(y, depth, keys, self._genes, *tables, self._concentration, out)

    def expect(self, y: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
        fit = self._mixtures
        tables = fit.starts, fit.means, fit.weights, fit.bandwidth
        _expect(y, depth, self._genes, *tables, self._concentration, out)


@kernel
def _alias_tables(
    starts: np.ndarray, weights: np.ndarray, limits: np.ndarray, aliases: np.ndarray
) -> None:
    """Walker's tables: slot `k` gives `k` if 32 random bits are below its limit, else its alias."""
    mass = np.empty(MAX_COMPONENTS)
    small, large = np.empty(MAX_COMPONENTS, np.int64), np.empty(MAX_COMPONENTS, np.int64)
    for gene in range(len(starts) - 1):
        first, size = starts[gene], starts[gene + 1] - starts[gene]
        n_small = n_large = 0
        for k in range(size):
            mass[k] = size * weights[first + k]
            limits[first + k], aliases[first + k] = 2**32, first + k
            small[n_small] = large[n_large] = k
            n_small += mass[k] < 1
            n_large += mass[k] >= 1
        while n_small and n_large:
            k, donor = small[n_small - 1], large[n_large - 1]
            limits[first + k], aliases[first + k] = mass[k] * 2**32, first + donor
            mass[donor] -= 1 - mass[k]
            if mass[donor] < 1:
                small[n_small - 1] = donor
                n_large -= 1
            else:
                n_small -= 1


@kernel
def _draw(
    y: np.ndarray,
    depth: np.ndarray,
    cell_keys: np.ndarray,
    genes: np.ndarray,
    starts: np.ndarray,
    means: np.ndarray,
    log_means: np.ndarray,
    log_weights: np.ndarray,
    limits: np.ndarray,
    aliases: np.ndarray,
    bandwidth: np.ndarray,
    concentration: float,
    out: np.ndarray,
) -> None:
    n_cells = len(depth)
    keys, bits = np.empty(n_cells, np.uint64), np.empty(n_cells, np.uint64)
    shapes, pending = np.empty(n_cells, np.float32), np.empty(n_cells, np.uint64)
    peaks, terms = np.empty(n_cells), np.empty(MAX_COMPONENTS)
    for row in range(len(genes)):
        gene, counts, draws = genes[row], y[row], out[row]
        first, size = np.uint64(starts[gene]), np.uint64(starts[gene + 1] - starts[gene])
        if size == 0:
            continue
        precision = 1 / bandwidth[gene]
        for cell in range(n_cells):
            keys[cell] = random_bits(cell_keys[cell], gene)
            bits[cell] = random_bits(keys[cell], -2)

        # Most zeros pass a test that needs no exponential. The rest keep their first proposal.
        left = 0
        for cell in range(n_cells):
            mean = means[_propose(bits[cell], first, size, limits, aliases)]
            shapes[cell] = mean * precision
            pending[left] = cell
            left += (counts[cell] > 0) | (_coin(bits[cell]) > 1 - mean * depth[cell])
        for place in range(left):
            own = pending[place]
            peaks[own] = counts[own] * (np.log(max(counts[own], 1) / depth[own]) - 1)

        # Past as many proposals as there are components, weighing them all is cheaper.
        for attempt in range(np.int64(size)):
            waiting, left = left, 0
            for place in range(waiting):
                own = pending[place]
                random = random_bits(keys[own], -2 - attempt)
                k = _propose(random, first, size, limits, aliases)
                log_ratio = counts[own] * log_means[k] - means[k] * depth[own] - peaks[own]
                shapes[own] = means[k] * precision + concentration * counts[own]
                pending[left] = own
                left += int(_coin(random) > exp_of(np.float32(log_ratio)))
        for place in range(left):
            own = pending[place]
            for at in range(first, first + size):
                term = log_weights[at] + counts[own] * log_means[at] - means[at] * depth[own]
                terms[at - first] = term
            chosen = _choose(terms, np.int64(size), random_uniform(keys[own], -2 - MAX_COMPONENTS))
            shapes[own] = means[starts[gene] + chosen] * precision + concentration * counts[own]

        draw_gammas(keys, shapes, draws)
        for cell in range(n_cells):
            rate = np.float32(precision + concentration * depth[cell])
            draws[cell] = np.rint(_PER_UNIT * draws[cell] / rate) / _PER_UNIT


@inline
def _propose(
    bits: np.uint64, first: np.uint64, size: np.uint64, limits: np.ndarray, aliases: np.ndarray
) -> np.uint64:
    scaled = (bits >> _HALF) * size
    slot = first + (scaled >> _HALF)
    # Arithmetic in place of a branch, which could not be predicted.
    return np.uint64(
        slot + np.uint64((scaled & _LOW_HALF) >= limits[slot]) * (aliases[slot] - slot)
    )


@inline
def _coin(bits: np.uint64) -> float:
    """A uniform draw from the bits that `_propose` leaves."""
    return (float(np.int64(bits & _LOW_HALF)) + 0.5) * 2.0**-32


@inline
def _choose(logs: np.ndarray, size: np.int64, uniform: float) -> int:
    """One of the first `size` positions, in proportion to `exp(logs)`, which is overwritten."""
    top, total = -np.inf, 0.0
    for k in range(size):
        top = max(top, logs[k])
    for k in range(size):
        total += float(exp_of(np.float32(logs[k] - top)))
        logs[k] = total
    chosen = 0
    for k in range(size - 1):
        chosen += logs[k] < uniform * total
    return chosen


@kernel
def _expect(
    y: np.ndarray,
    depth: np.ndarray,
    genes: np.ndarray,
    starts: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    bandwidth: np.ndarray,
    concentration: float,
    out: np.ndarray,
) -> None:
    n_cells = len(depth)
    terms = np.empty((MAX_COMPONENTS, n_cells), np.float32)
    counts, top, total = np.empty(n_cells), np.empty(n_cells), np.empty(n_cells)
    for row in range(len(genes)):
        first, last = starts[genes[row]], starts[genes[row] + 1]
        if first == last:
            continue
        for cell in range(n_cells):
            counts[cell] = y[row, cell]
        own = means[first:last]
        relative_likelihoods(counts, depth, own, weights[first:last], terms, top, total)
        level = np.zeros(n_cells)
        for k in range(len(own)):
            mean = own[k]
            for cell in range(n_cells):
                level[cell] += mean * terms[k, cell]
        sharpness = concentration * bandwidth[genes[row]]
        for cell in range(n_cells):
            shape = level[cell] / total[cell] + sharpness * counts[cell]
            out[row, cell] = shape / (1 + sharpness * depth[cell])
