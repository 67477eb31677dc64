"""One gene's posterior over its variance `v`, reduced to a Gauss quadrature rule.

At each `v` a scalar `z` fixes every cell's mode: `w = omega(log depth + v count + z)`, where the
`w` add up to `v` times one more than the gene's total.
"""

import numpy as np

from countwise.core.jit import fast_inline, fast_kernel
from countwise.models.sanity.special import log_of, omega_of

MAX_NODES = 40

# The scan takes steps of about this much in log v, and then fills in where the evidence is high.
_SCAN_STEP = 0.5
_NEGLIGIBLE = 20.0
_LAST_STEP = 3e-4
_LONGEST_STEP = 8.0
_MAX_SWEEPS = 60


@fast_kernel
def fit_genes(
    indptr: np.ndarray,
    log_depth: np.ndarray,
    count: np.ndarray,
    weight: np.ndarray,
    totals: np.ndarray,
    wanted: np.ndarray,
    log_all_counts: float,
    log_grid: np.ndarray,
    best_only: bool,
    rules: np.ndarray,
) -> None:
    """Fill `rules`, genes x nodes x (probability, v, z, curvature). Spare nodes stay 0."""
    for gene in range(len(totals)):
        if not wanted[gene]:
            continue
        own = slice(indptr[gene], indptr[gene + 1])
        points, m = (log_depth[own], count[own], weight[own]), totals[gene] + 1.0
        evidence, offsets = _scan(points, m, np.log(m) - log_all_counts, log_grid)
        if best_only:
            log_v, probability = np.full(1, log_grid[evidence.argmax()]), np.ones(1)
        else:
            log_v, probability = _gauss_rule(log_grid, np.exp(evidence - evidence.max()))
        for node in range(len(log_v)):
            place = (log_v[node] - log_grid[0]) / (log_grid[1] - log_grid[0])
            left = min(max(int(place), 0), len(log_grid) - 2)
            start = offsets[left] + (place - left) * (offsets[left + 1] - offsets[left])
            v = np.exp(log_v[node])
            z, curvature, _ = _solve(points, m, v, start)
            rule = rules[gene, node]
            rule[0], rule[1], rule[2], rule[3] = probability[node], v, z, curvature


@fast_inline
def _scan(
    points: tuple, m: float, log_share: float, log_grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log evidence and `z` over the grid. Far below the peak, they are left rough."""
    last, spacing = len(log_grid) - 1, log_grid[1] - log_grid[0]
    stride = max(1, int(_SCAN_STEP / spacing))
    evidence, offsets = np.full(last + 1, -np.inf), np.empty(last + 1)
    z, slope, before = log_share + log_grid[0], spacing, 0
    for step in range(0, last + stride, stride):
        k = min(step, last)
        z, _, evidence[k] = _solve(points, m, np.exp(log_grid[k]), z + slope * (k - before))
        if k > 0:
            slope = (z - offsets[before]) / (k - before)
        for between in range(before, k + 1):
            offsets[between] = z - slope * (k - between)
        before = k
    floor = evidence.max() - _NEGLIGIBLE
    for left in range(0, last, stride):
        right = min(left + stride, last)
        if max(evidence[left], evidence[right]) < floor:
            continue
        for k in range(left + 1, right):
            z = offsets[k]
            if k >= 3:
                z = 3 * (offsets[k - 1] - offsets[k - 2]) + offsets[k - 3]
            offsets[k], _, evidence[k] = _solve(points, m, np.exp(log_grid[k]), z)
    return evidence, offsets


@fast_inline
def _solve(points: tuple, m: float, v: float, z: float) -> tuple[float, float, float]:
    """Newton's method from `z`, in a bracket. Gives `z`, the curvature and the log evidence."""
    log_depth, count, weight = points
    low, high, half_precision = -np.inf, np.inf, 0.5 / v
    for _ in range(_MAX_SWEEPS):
        total = curvature = second = third = fit = 0.0
        for point in range(len(count)):
            level, share = log_depth[point] + z, weight[point]
            w, log_w = omega_of(level + v * count[point])
            delta, damping = log_w - level, 1 / (1 + w)
            total += share * w
            curvature += share * w * damping
            second += share * w * damping * damping
            third += share * w * damping * damping * damping
            fit += share * (delta * (count[point] - half_precision * delta) - log_of(1 + w) / 2)
        step = np.log(m * v / total) * total / curvature
        if abs(step) < _LAST_STEP:
            break
        low, high = (z, high) if step > 0 else (low, z)
        z += min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
        if not low < z < high:
            z = (low + high) / 2
    # The last step is not swept: its effect on each sum is known from their derivatives.
    fit += m * (z - np.log(v)) - total / v + step * (step * curvature / v - second) / 2
    curvature += step * third
    return z + step, curvature, fit - np.log(curvature / v) / 2


@fast_inline
def _gauss_rule(grid: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights with the moments of `mass`, by Golub and Welsch's method.

    A wide distribution gets more nodes. The hardest averages, of the rarest genes, are then kept
    to a few times 1e-4, like the original's rounding.
    """
    total = mass.sum()
    current, previous = np.sqrt(mass / total), np.zeros(len(grid))
    jacobi = np.zeros((MAX_NODES, MAX_NODES))
    size, wanted, beta = 0, MAX_NODES, 0.0
    while True:
        alpha = squares = 0.0
        for k in range(len(grid)):
            alpha += grid[k] * current[k] ** 2
        for k in range(len(grid)):
            previous[k] = (grid[k] - alpha) * current[k] - beta * previous[k]
            squares += previous[k] ** 2
        jacobi[size, size], beta = alpha, np.sqrt(squares)
        if size == 0:
            wanted = min(int(5 + 9 * beta), MAX_NODES, len(grid))
        size += 1
        if size == wanted or beta < 1e-6:
            break
        jacobi[size, size - 1] = jacobi[size - 1, size] = beta
        for k in range(len(grid)):
            current[k], previous[k] = previous[k] / beta, current[k]
    nodes, vectors = np.linalg.eigh(jacobi[:size, :size].copy())
    return nodes, vectors[0] ** 2
