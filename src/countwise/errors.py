"""The one error and the one warning that countwise addresses to its users."""

import inspect
import warnings
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """The data or options cannot be used. The message says what was found and what to do."""


class CountwiseWarning(UserWarning):
    """The result stands, but something about it deserves a look."""


def warn(message: str) -> None:
    """Issue a `CountwiseWarning` that points at the user's line, not at ours."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CountwiseWarning, stacklevel=level)  # noqa: TID251


def plural(number: int, noun: str) -> str:
    """Count something in a message.

    >>> plural(1, "cell"), plural(1200, "cell")
    ('1 cell', '1,200 cells')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
