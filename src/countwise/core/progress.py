"""Long steps say how far they are; whoever listens (the command line) shows it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, int | None], None]
"""Receives what is being done, how many pieces are finished, and how many there are if known."""

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress made in a `with` block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def quietly() -> AbstractContextManager[None]:
    """Keep the progress made in a `with` block from whoever listens."""
    return listening(lambda *_: None)


def announce(activity: str, done: int = 0, total: int | None = None) -> None:
    """Say what is being done now."""
    if listener := _listener.get():
        listener(activity, done, total)


def tracked(items: Iterable[Item], activity: str, total: int | None) -> Iterator[Item]:
    """Yield `items`, announcing each as it is reached."""
    for done, item in enumerate(items):
        announce(activity, done, total)
        yield item
