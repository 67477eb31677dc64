"""Sanity Distance between one cell and a tile of others.

The distance averages over 401 scales `a` of the true difference. Its two sums over genes are smooth
in `log a`, so they are taken at 16 scales and interpolated.
"""

from typing import NamedTuple

import numpy as np

from countwise.core.depth_grid import ChebyshevGrid
from countwise.core.elementwise import exp_of
from countwise.core.jit import fast_inline, kernel
from countwise.models.sanity.special import log_of

TILE = 64

_SCALES = np.linspace(0, 2, 401)
_NODES = 16
# Products of four ratios must fit float32, and those of a chunk float64.
_UNROLLED, _CHUNK, _LEAST_NOISE = 4, 32, 1e-8
_NO_SHRINKAGE_LEFT = 1e-6
_ONE = np.float32(1)


class Profiles(NamedTuple):
    """Cells x genes, without the shrinkage and in units of each gene's variance, as `float32`.

    `likelihood` and `squares` interpolate from the scales at `nodes` to all scales.
    """

    value: np.ndarray
    noise: np.ndarray
    variance: np.ndarray
    nodes: np.ndarray
    likelihood: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, value: np.ndarray, noise: np.ndarray, variance: np.ndarray) -> "Profiles":
        """From the results of `unshrunk`, and the genes' variances."""
        shift = min(2 * float(noise.min()), 1.0)
        position = np.log(_SCALES[1:] + shift)
        grid = ChebyshevGrid(position[0], position[-1], _NODES - 1)
        # The scale 0 is too far from the others, in logarithms, to be interpolated.
        weights = np.zeros((len(_SCALES), _NODES))
        weights[0, 0], weights[1:, 1:] = 1, grid.basis(position).weights
        nodes = np.append(0, np.exp(grid.nodes) - shift)
        tables = variance, nodes, weights, weights.T * _SCALES
        return cls(value, noise, *(np.ascontiguousarray(table, np.float32) for table in tables))


def unshrunk(
    delta: np.ndarray, noise: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log fold changes and their error variances, without the prior's pull and standardised."""
    left = np.where(variance > noise, variance - noise, _NO_SHRINKAGE_LEFT)
    return delta * np.sqrt(variance) / left, (noise / left).clip(_LEAST_NOISE)


@kernel
def gather(profiles: Profiles, cells: np.ndarray, tile: np.ndarray) -> None:
    """Lay up to `TILE` cells side by side in `tile`, which is 2 x genes x `TILE`."""
    for start in range(0, tile.shape[1], _CHUNK):
        for lane in range(TILE):
            cell = cells[min(lane, len(cells) - 1)]
            value, noise = profiles.value[cell], profiles.noise[cell]
            for gene in range(np.uint64(start), np.uint64(min(start + _CHUNK, tile.shape[1]))):
                tile[0, gene, lane], tile[1, gene, lane] = value[gene], noise[gene]


@fast_inline
def to_tile(profiles: Profiles, cell: int, tile: np.ndarray) -> np.ndarray:
    """The distances from a cell to those of a tile."""
    deviance, squares = _sums(profiles, cell, tile)
    least = deviance[0].copy()
    for node in range(_NODES):
        for lane in range(TILE):
            least[lane] = min(least[lane], deviance[node, lane])
    at_nodes = np.empty((_NODES, TILE), np.float32)
    for node in range(_NODES):
        for lane in range(TILE):
            at_nodes[node, lane] = (least[lane] - deviance[node, lane]) / 2
    mass = np.dot(profiles.likelihood, at_nodes)
    peak, total = np.zeros(TILE, np.float32), np.zeros(TILE, np.float32)
    for scale in range(len(mass)):
        for lane in range(TILE):
            peak[lane] = max(peak[lane], mass[scale, lane])
    for scale in range(len(mass)):
        for lane in range(TILE):
            # The floor keeps slow, denormal numbers out of the product below.
            mass[scale, lane] = exp_of(max(mass[scale, lane] - peak[lane], np.float32(-40)))
            total[lane] += mass[scale, lane]
    weights, out = np.dot(profiles.squares, mass), np.zeros(TILE, np.float32)
    for node in range(_NODES):
        for lane in range(TILE):
            out[lane] += weights[node, lane] * squares[node, lane]
    for lane in range(TILE):
        out[lane] = np.sqrt(max(out[lane], np.float32(0)) / total[lane])
    return out


@fast_inline
def _sums(profiles: Profiles, cell: int, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes x lanes: the deviance, and the expected squared distance divided by the scale.

    The deviance is taken relative to the scale 1, or very noisy genes would swamp its digits.
    """
    deviance, squares = np.zeros((_NODES, TILE)), np.zeros((_NODES, TILE), np.float32)
    size = _CHUNK * TILE
    noise, gap, damping = np.empty(size, "f4"), np.empty(size, "f4"), np.empty(size, "f4")
    variance = np.empty(_CHUNK, np.float32)
    misfit, square, ratio = np.empty(TILE, "f4"), np.empty(TILE, "f4"), np.empty(TILE)
    for start in range(0, tile.shape[1], _CHUNK):
        n_genes = min(_CHUNK, tile.shape[1] - start)
        for g in range(n_genes):
            own_value, own_noise = profiles.value[cell, start + g], profiles.noise[cell, start + g]
            values, noises = tile[0, start + g], tile[1, start + g]
            variance[g] = profiles.variance[start + g]
            for lane in range(TILE):
                at, both = np.uint64(g * TILE + lane), own_noise + noises[lane]
                difference = own_value - values[lane]
                noise[at], gap[at] = both, difference * difference
                damping[at] = _ONE / (both + _ONE)
        for g in range(n_genes, -(-n_genes // _UNROLLED) * _UNROLLED):
            # A gene of such noise adds nothing to any sum.
            variance[g] = 0
            for lane in range(TILE):
                at = np.uint64(g * TILE + lane)
                noise[at], gap[at], damping[at] = 2.0**30, 0, 2.0**-30
        for node in range(_NODES):
            a = profiles.nodes[node]
            for lane in range(TILE):
                misfit[lane], square[lane], ratio[lane] = 0, 0, 1
            for first in range(0, n_genes, _UNROLLED):
                for lane in range(TILE):
                    q, s, r = misfit[lane], square[lane], _ONE
                    for offset in range(_UNROLLED):
                        at = np.uint64((first + offset) * TILE + lane)
                        spread = noise[at] + a
                        precision = _ONE / spread
                        scaled = gap[at] * precision
                        q += scaled * damping[at]
                        r *= spread * damping[at]
                        s += (
                            variance[np.uint64(first + offset)]
                            * precision
                            * (a * scaled + noise[at])
                        )
                    misfit[lane], square[lane] = q, s
                    ratio[lane] *= r
            for lane in range(TILE):
                deviance[node, lane] += (1.0 - a) * misfit[lane] + log_of(ratio[lane])
                squares[node, lane] += square[lane]
    return deviance, squares
