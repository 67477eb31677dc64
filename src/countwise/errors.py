"""The one error and the one warning that countwise addresses to its users."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)
_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class InputError(ValueError):
    """The data or options cannot be used. The message says what was found and what to do."""


class CountwiseWarning(UserWarning):
    """The result stands, but something about it deserves a look."""


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Gather the messages of `warn` in a `with` block, in place of issuing them."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str) -> None:
    """Issue a `CountwiseWarning` that points at the user's line, not at ours."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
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


def some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names in a message.

    >>> some(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    listed = list(names)
    shown = ", ".join(repr(str(name)) for name in listed[:most]) or "none"
    return f"{shown} and {len(listed) - most:,} more" if len(listed) > most else shown


def describe(error: Exception) -> str:
    """A failure, for a table."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
