"""Each gene's mixture of Poissons, `y ~ sum_k weight_k Poisson(mean_k * depth)`, by EM."""

from dataclasses import dataclass

import numpy as np

from countwise.core.counts import Counts
from countwise.core.elementwise import exp_of
from countwise.core.gene_major import GeneBlock, map_genes
from countwise.core.jit import fast_inline, inline, kernel

MIN_CELLS, MAX_COMPONENTS = 10, 100

# Cells with the same small count and nearly the same depth are one point, at their mean depth.
# That hides a variance of `_BIN_WIDTH**2 / 12` in log depth: under 3% of the Poisson's own.
_BIN_WIDTH, _BINNED_BELOW = 0.1, 32
_START_TAIL = 1e-4
_STEPS_ON_MEANS, _MAX_STEPS, _LEAST_GAIN = 5, 200, 0.01
_LEAST_MEAN = float(np.exp(-75))
_GOLDEN, _SECTIONS = (3 - 5**0.5) / 2, 12
_LEAST_RELATIVE_BANDWIDTH = 1e-6


@dataclass(frozen=True)
class Mixtures:
    """Gene `g` has the components `starts[g]:starts[g + 1]`: none if it is too rare to model."""

    starts: np.ndarray
    means: np.ndarray
    weights: np.ndarray
    bandwidth: np.ndarray


def fit_mixtures(counts: Counts, depth: np.ndarray) -> Mixtures:
    """Fit every gene that is detected in `MIN_CELLS` cells, given their effective depths."""
    detected = counts.margins.gene_detected
    sizes = np.ceil(np.sqrt(detected)).clip(2, MAX_COMPONENTS) * (detected >= MIN_CELLS)
    starts = np.concatenate([[0], sizes.cumsum()]).astype(np.int64)
    means, weights, widths = np.empty(starts[-1]), np.empty(starts[-1]), np.ones(counts.n_genes)
    bins = np.unique(np.floor(np.log(depth) / _BIN_WIDTH), return_inverse=True)[1]
    in_bins = np.column_stack([np.bincount(bins), np.bincount(bins, depth)])

    def fit(block: GeneBlock) -> None:
        points = np.empty((3, counts.n_cells + len(in_bins)))
        for row, gene in enumerate(range(block.genes.start, block.genes.stop)):
            if not sizes[gene]:
                continue
            entries, own = slice(*block.indptr[row : row + 2]), slice(*starts[gene : gene + 2])
            used = _group(block.cells[entries], block.data[entries], depth, bins, in_bins, points)
            y, at, repeats = points[:, :used]
            shrunk = (y + 0.5) / (at + 0.5 * (repeats @ at) / (repeats @ y))
            _quantiles(shrunk, shrunk.argsort(kind="stable"), repeats, means[own])
            _maximise(y, at, repeats, means[own], weights[own])
            widths[gene] = bandwidth(means[own])

    for _ in map_genes(counts, fit, "Fitting mixtures"):
        pass
    return Mixtures(starts, means, weights, widths)


@kernel
def _group(
    cells: np.ndarray,
    data: np.ndarray,
    depth: np.ndarray,
    bins: np.ndarray,
    in_bins: np.ndarray,
    points: np.ndarray,
) -> int:
    """Fill `points` with counts, depths and numbers of cells, zeros included. Returns how many."""
    table = np.zeros((_BINNED_BELOW, len(in_bins), 2))
    used = 0
    for entry in range(len(cells)):
        count, at, place = data[entry], depth[cells[entry]], bins[cells[entry]]
        table[0, place, 0] -= 1
        table[0, place, 1] -= at
        if count < _BINNED_BELOW:
            table[count, place, 0] += 1
            table[count, place, 1] += at
        else:
            points[0, used], points[1, used], points[2, used] = count, at, 1
            used += 1
    for place in range(len(in_bins)):
        table[0, place, 0] += in_bins[place, 0]
        table[0, place, 1] += in_bins[place, 1]
        for small in range(_BINNED_BELOW):
            repeats = table[small, place, 0]
            if repeats > 0:
                points[0, used], points[2, used] = small, repeats
                points[1, used] = table[small, place, 1] / repeats
                used += 1
    return used


@kernel
def _quantiles(values: np.ndarray, order: np.ndarray, repeats: np.ndarray, out: np.ndarray) -> None:
    last_rank = repeats.sum() - 1
    place, passed = 0, repeats[order[0]]
    for k in range(len(out)):
        rank = last_rank * (_START_TAIL + (1 - 2 * _START_TAIL) * k / (len(out) - 1))
        while passed <= rank:
            place += 1
            passed += repeats[order[place]]
        low, high = values[order[place]], values[order[min(place + 1, len(order) - 1)]]
        out[k] = low + max(rank - (passed - 1), 0.0) * (high - low)


@kernel
def relative_likelihoods(
    y: np.ndarray,
    depth: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    top: np.ndarray,
    total: np.ndarray,
) -> None:
    """Components x points: each term of the likelihood over the largest, whose log is `top`."""
    for point in range(len(y)):
        top[point], total[point] = -np.inf, 0
    for k in range(len(means)):
        mean, log_mean, log_weight = means[k], np.log(means[k]), np.log(weights[k])
        for point in range(len(y)):
            term = log_weight + y[point] * log_mean - mean * depth[point]
            top[point] = max(top[point], term)
    for k in range(len(means)):
        mean, log_mean, log_weight = means[k], np.log(means[k]), np.log(weights[k])
        row = terms[k]
        for point in range(len(y)):
            term = log_weight + y[point] * log_mean - mean * depth[point]
            row[point] = np.float32(term - top[point])
        for point in range(len(y)):
            row[point] = exp_of(row[point])
            total[point] += row[point]


@kernel
def _maximise(
    y: np.ndarray, depth: np.ndarray, repeats: np.ndarray, means: np.ndarray, weights: np.ndarray
) -> None:
    terms = np.empty((len(means), len(y)), np.float32)
    top, total, sizes = np.empty(len(y)), np.empty(len(y)), np.empty(len(means))
    n_cells, previous = repeats.sum(), -np.inf
    weights[:] = 1 / len(means)
    for step in range(_MAX_STEPS):
        relative_likelihoods(y, depth, means, weights, terms, top, total)
        likelihood = 0.0
        for point in range(len(y)):
            likelihood += repeats[point] * (top[point] + np.log(total[point]))
            total[point] = repeats[point] / total[point]
        if step > _STEPS_ON_MEANS and likelihood - previous < _LEAST_GAIN:
            break
        previous = likelihood
        _move_means(y, depth, terms, total, means, sizes)
        if step >= _STEPS_ON_MEANS:
            for k in range(len(means)):
                weights[k] = sizes[k] / n_cells


@fast_inline
def _move_means(
    y: np.ndarray,
    depth: np.ndarray,
    terms: np.ndarray,
    factor: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
) -> None:
    for k in range(len(means)):
        size, counted, exposed = 0.0, 0.0, 0.0
        for point in range(len(y)):
            share = terms[k, point] * factor[point]
            size += share
            counted += share * y[point]
            exposed += share * depth[point]
        means[k], sizes[k] = max(counted / exposed, _LEAST_MEAN), size


@kernel
def bandwidth(means: np.ndarray) -> float:
    """The unbiased cross-validation bandwidth of the means, by golden section, but at most 1."""
    size = len(means)
    gaps = np.empty(size * (size - 1) // 2, np.float32)
    pair, squares = 0, 0.0
    for one in range(size):
        for other in range(one):
            gaps[pair] = (means[one] - means[other]) ** 2
            squares += gaps[pair]
            pair += 1
    high = 1.144 * np.sqrt(squares / (2 * pair)) * size**-0.2
    low, least = high / 10, _LEAST_RELATIVE_BANDWIDTH * means.sum() / size
    if low >= 1 or high <= least:
        return float(min(max(low, least), 1.0))
    terms = np.empty_like(gaps)
    best = low + _GOLDEN * (high - low)
    risk = _risk(gaps, best, size, terms)
    for _ in range(_SECTIONS):
        trial = best + _GOLDEN * (high - best if high - best > best - low else low - best)
        found = _risk(gaps, trial, size, terms)
        if found < risk:
            best, trial, risk = trial, best, found
        low, high = (trial, high) if trial < best else (low, trial)
    return float(min(best, 1.0))


@inline
def _risk(gaps: np.ndarray, width: float, size: int, terms: np.ndarray) -> float:
    factor = np.float32(-0.25 / width**2)
    for pair in range(len(gaps)):
        # The floor keeps the square clear of subnormal numbers, which are slow.
        near = exp_of(max(factor * gaps[pair], np.float32(-40)))
        terms[pair] = near - np.float32(8**0.5) * near * near
    return (0.5 + _total(terms) / size) / width


@fast_inline
def _total(terms: np.ndarray) -> float:
    total = 0.0
    for entry in range(len(terms)):
        total += terms[entry]
    return total
