"""Counter-based random numbers for kernels.

A draw is a function of a seed and of what it is for (a cell, an epoch), never of what was drawn
before it elsewhere, so results depend on neither blocks nor threads. The generator is SplitMix64
(Steele, Lea and Flood 2014).
"""

import numpy as np

from countwise.core.jit import inline
from countwise.errors import InputError

Rng = int | np.random.Generator

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MAX_SEED = 2**63 - 1


def seed_of(rng: Rng) -> int:
    """Turn a user's seed or generator into an integer that can be recorded."""
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**31))
    if not isinstance(rng, int | np.integer) or not 0 <= rng <= _MAX_SEED:
        raise InputError(f"The seed must be a whole number from 0 to 2^63 - 1, not {rng!r}.")
    return int(rng)


@inline
def random_bits(key: int | np.uint64, counter: int) -> np.uint64:
    """Draw number `counter` of the stream `key`. Its 64 bits can key a further stream."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def random_uniform(key: int | np.uint64, counter: int) -> float:
    """A draw from the open interval (0, 1)."""
    return (float(np.int64(random_bits(key, counter) >> np.uint64(12))) + 0.5) * 2.0**-52


@inline
def random_below(key: int | np.uint64, counter: int, limit: int) -> int:
    """A draw from `range(limit)`."""
    return int(random_uniform(key, counter) * limit)
