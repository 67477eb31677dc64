"""Minimising a factor model's objective: limited-memory BFGS on all parameters at once.

A step costs one sweep, in time linear in the rank, and is taken only if it lowers the objective.
Between rounds of steps the factors are balanced, which never raises it, and the curvature that
stands in for the first Hessian is renewed.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from countwise.core.parallel import serial_blas
from countwise.core.progress import announce
from countwise.models.factors.curvature import Curvature, Free
from countwise.models.factors.objective import Objective, Point, balanced

_FIRST_ROUND, _LONGEST_ROUND = 3, 12
_ACTIVITY = "Fitting factors"
_PART_SHARE = 0.5
_MEMORY = 6
_SUFFICIENT_GAIN = 1e-4
_MAX_BACKTRACKS = 12
_MAX_SPREAD_STEP, _MAX_SPREAD = 1.0, 9.0


@dataclass(frozen=True)
class Solution:
    """The best point, and the objective after each step."""

    point: Point
    trace: list[float]
    converged: bool


@serial_blas()
def minimise(
    objective: Objective, point: Point, free: Free, tolerance: float, max_steps: int
) -> Solution:
    """Go on until a whole round gains less than `tolerance` of the objective for each step."""
    trace: list[float] = []
    length, moves_both = _FIRST_ROUND, bool(free.cells and free.genes)
    while len(trace) <= max_steps:
        point = balanced(point, objective.form) if moves_both else point
        value, slope = objective(point)
        trace = trace or [value]
        before, allowed = trace[-1], min(length, max_steps + 1 - len(trace))
        steps = _steps(objective, point, value, slope, Curvature(objective, point, free))
        for better, value in islice(steps, allowed):
            point = better
            # Balancing is exact only up to rounding.
            trace.append(min(value, trace[-1]))
            announce(_ACTIVITY, len(trace), max_steps)
        if before - trace[-1] < tolerance * allowed * max(abs(trace[-1]), 1):
            return Solution(point, trace, True)
        length = min(2 * length, _LONGEST_ROUND)
    return Solution(point, trace, False)


@serial_blas()
def alternate(
    objective: Objective, point: Point, free: Free, tolerance: float, max_steps: int
) -> Solution:
    """Fit the spread, the genes and the cells in turn, as NewWave does.

    Goes on until a round of all three gains less than `tolerance` of the objective.
    """
    parts = [Free(genes=free.genes), Free(cells=free.cells)]
    if free.spread:
        parts.insert(0, Free(spread=True))
    point = balanced(point, objective.form, centre=False)
    trace = [objective(point)[0]]
    while len(trace) <= max_steps:
        for part in parts:
            point, value = _improved(objective, point, part, _PART_SHARE * tolerance)
            point = balanced(point, objective.form, centre=False)
        trace.append(min(value, trace[-1]))
        announce(_ACTIVITY, len(trace), max_steps)
        if trace[-2] - trace[-1] < tolerance * abs(trace[-1]):
            return Solution(point, trace, True)
    return Solution(point, trace, False)


def _improved(
    objective: Objective, point: Point, free: Free, tolerance: float
) -> tuple[Point, float]:
    """Step until one gains less than `tolerance` of the objective."""
    value, slope = objective(point)
    steps = _steps(objective, point, value, slope, Curvature(objective, point, free))
    for better, lower in islice(steps, _LONGEST_ROUND):
        point, gain, value = better, value - lower, lower
        if gain < tolerance * abs(value):
            break
    return point, value


def _steps(
    objective: Objective, point: Point, value: float, slopes: Point, curvature: Curvature
) -> Iterator[tuple[Point, float]]:
    """Ever better points with their values, until rounding hides any further gain."""
    here, slope = point.flat(), slopes.flat()
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    newton_slope, scale = curvature.solve(slopes).flat(), 1.0

    def direction() -> np.ndarray:
        rest, weights = slope.copy(), []
        for step, change, bend in reversed(history):
            weights.append(step @ rest / bend)
            rest -= weights[-1] * change
        uphill = scale * curvature.solve(point.like(rest)).flat()
        for (step, change, bend), weight in zip(history, reversed(weights), strict=True):
            uphill += (weight - change @ uphill / bend) * step
        return -uphill

    while True:
        step = direction()
        spread = point.like(step).spread
        spread[:] = spread.clip(-_MAX_SPREAD_STEP, _MAX_SPREAD_STEP)
        spread[:] = np.minimum(spread, _MAX_SPREAD - point.like(here).spread)
        for _ in range(_MAX_BACKTRACKS):
            promised = -(slope @ step)
            new_value, new_slopes = objective(point.like(here + step))
            if promised > 0 and value - new_value >= _SUFFICIENT_GAIN * promised:
                break
            # The least of the parabola through what is known, within reason.
            excess = np.nan_to_num(new_value - value + promised, nan=np.inf)
            step *= np.clip(promised / (2 * max(excess, 1e-300)), 0.2, 0.5)
        else:
            return
        new_slope, new_newton_slope = new_slopes.flat(), curvature.solve(new_slopes).flat()
        change = new_slope - slope
        if (bend := step @ change) > 0:
            history.append((step, change, bend))
            scale = bend / (change @ (new_newton_slope - newton_slope))
        here, value, slope, newton_slope = here + step, new_value, new_slope, new_newton_slope
        yield point.like(here), value
