"""Large arrays that may have to do without memory."""

import math
import tempfile

import numpy as np

from countwise.core.memory import fits


def room(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """In memory if a few such arrays fit, and otherwise in a scratch file that the system pages."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if fits(3 * n_bytes) or not n_bytes:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
