"""Double-precision functions that vectorise, which calls to the C library would not."""

import numpy as np

from countwise.core.elementwise import exp_of, log1p_of
from countwise.core.jit import fast_inline

_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_BITS = 52


@fast_inline
def log_of(x: float) -> float:
    """Within 1e-13 of the logarithm of a positive, normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    tail = 2 / 9 + t * (2 / 11 + t * (2 / 13 + t * (2 / 15)))
    return np.int32(exponent) * np.log(2) + s * (
        2 + t * (2 / 3 + t * (0.4 + t * (2 / 7 + t * tail)))
    )


@fast_inline
def omega_of(x: float) -> tuple[float, float]:
    """The Wright omega function, which solves `w + log(w) = x`, and its logarithm, to 1e-8."""
    bounded = max(x, -70.0)
    rough = np.float32(bounded)
    # Winitzki's approximation is within 2%, and one step of Fritsch's iteration is of order four.
    softplus = max(rough, np.float32(0)) + log1p_of(exp_of(-abs(rough)))
    w = np.float64(softplus - softplus * log1p_of(softplus) / (np.float32(2) + softplus))
    log_w = log_of(w)
    miss = bounded - w - log_w
    scale = 2 * (1 + w) * (1 + w + miss * (2 / 3))
    e = miss * (scale - miss) / ((1 + w) * (scale - 2 * miss))
    log_step = e * (1 - e * (1 / 2 - e * (1 / 3 - e * (1 / 4 - e * (1 / 5 - e * (1 / 6))))))
    return w + w * e, log_w + log_step + (x - bounded)
