"""Arrays as short text, for `static/benchmark/data.js` to unpack."""

import base64
from typing import Any

import numpy as np


def pack(values: np.ndarray, dtype: str) -> str:
    """The bytes of an array in base 64."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


class Arrays:
    """Rounded arrays, each held once however many settings or methods share it."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}

    @property
    def texts(self) -> list[str]:
        """The packed arrays, in the order in which `add` numbers them."""
        return list(self._positions)

    def add(self, values: np.ndarray, n_bytes: int = 1) -> list[Any]:
        """Round values to even steps over their range. The highest code stands for NaN.

        Whole numbers come back exactly if there are codes enough.

        Returns
        -------
        The position in `texts`, the bytes per value, the lowest value and the step.
        """
        values = np.asarray(values, dtype=np.float64)
        known = np.isfinite(values)
        missing = 256**n_bytes - 1
        finite = values[known] if known.any() else np.zeros(1)
        low = float(finite.min())
        span = float(np.ptp(finite))
        whole = span < missing and (finite == finite.round()).all()
        step = 1 if whole or not span else span / (missing - 1)
        codes = np.where(known, ((values - low) / step).round(), missing)
        position = self._positions.setdefault(pack(codes, f"<u{n_bytes}"), len(self._positions))
        return [position, n_bytes, low, step]
