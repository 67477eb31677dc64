"""Checks of the options that users pass."""

from numbers import Real
from typing import Any

import numpy as np

from countwise.errors import InputError


def positive(name: str, value: Any) -> float:
    """Check that an option is a finite number above 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def within(name: str, value: Any, least: float, most: float) -> float:
    """Check that an option is a number in a closed range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    """Check that an option is a whole number."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, *choices: Any) -> Any:
    """Check that an option is among its choices."""
    if not np.isscalar(value) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def storage_key(value: Any) -> str:
    """Check a `key_added`. A slash would only fail later, when the AnnData is saved."""
    if not isinstance(value, str) or not value or "/" in value:
        raise InputError(f"key_added must be a name without a slash, not {value!r}.")
    return value
