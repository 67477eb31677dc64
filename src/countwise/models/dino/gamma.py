"""Gamma draws by Marsaglia and Tsang's (2000) method, with the first attempts vectorised."""

import numpy as np

from countwise.core.elementwise import exp_of, log1p_of
from countwise.core.jit import inline, kernel
from countwise.core.random import random_bits

_ONE, _THREE = np.float32(1), np.float32(3)
_FIELD = 21
_LEAST_STEP = np.float32(-0.9999)


@kernel
def draw_gammas(keys: np.ndarray, shapes: np.ndarray, draws: np.ndarray) -> None:
    """A `float32` draw at rate 1 for each shape, which depends on that shape and its key alone."""
    for entry in range(len(keys)):
        draws[entry] = _attempt(random_bits(keys[entry], 1), shapes[entry])
    for entry in range(len(keys)):
        attempts = 1
        while draws[entry] < 0:
            attempts += 1
            draws[entry] = _attempt(random_bits(keys[entry], attempts), shapes[entry])
    for entry in range(len(keys)):
        # A shape below 1 was raised by 1, which a power of a uniform draw undoes.
        lowered = exp_of(_log_uniform(random_bits(keys[entry], 0), 0) / shapes[entry])
        draws[entry] *= lowered if shapes[entry] < _ONE else _ONE


@inline
def _attempt(bits: np.uint64, shape: np.float32) -> np.float32:
    """A draw, or -1 if it is rejected."""
    d = (shape + _ONE if shape < _ONE else shape) - np.float32(1 / 3)
    normal = np.sqrt(np.float32(-2) * _log_uniform(bits, 0)) * _sine(_uniform(bits, 1))
    t = max(normal / (_THREE * np.sqrt(d)), _LEAST_STEP)
    # 1 - v + log(v) for v = (1 + t)**3, with the terms that cancel taken out.
    excess = _THREE * (log1p_of(t) - t) - t * t * (_THREE + t)
    rejected = _log_uniform(bits, 2) > np.float32(0.5) * normal * normal + d * excess
    return -_ONE if rejected | (t == _LEAST_STEP) else d * (_ONE + t) * (_ONE + t) * (_ONE + t)


@inline
def _uniform(bits: np.uint64, field: int) -> np.float32:
    """One of the three uniform draws that 64 bits hold."""
    number = np.int32((bits >> np.uint64(_FIELD * field)) & np.uint64(2**_FIELD - 1))
    return (np.float32(number) + np.float32(0.5)) * np.float32(2.0**-_FIELD)


@inline
def _log_uniform(bits: np.uint64, field: int) -> np.float32:
    return log1p_of(-_uniform(bits, field))


@inline
def _sine(uniform: np.float32) -> np.float32:
    """The sine of an angle between -pi/2 and pi/2, for the Box-Muller transform."""
    x = np.float32(np.pi) * (uniform - np.float32(0.5))
    s = x * x
    tail = np.float32(1 / 5040) - s * (np.float32(1 / 362880) - s * np.float32(1 / 39916800))
    return x * (_ONE - s * (np.float32(1 / 6) - s * (np.float32(1 / 120) - s * tail)))
