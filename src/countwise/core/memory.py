"""Refusing what cannot fit in memory, before any of it is allocated."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from countwise.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_USABLE_SHARE = 0.8
_LEAST_LIMIT = 10**6
_LARGER_THAN_A_PIECE = 2**24

_limit: ContextVar[float] = ContextVar("memory", default=math.inf)


@contextmanager
def memory(limit: str | float | None) -> Iterator[None]:
    """Hold the process to `limit` during the countwise calls in a `with` block.

    Counts that do not fit are then left on disk, and other work that does not is refused.

    Parameters
    ----------
    limit
        Bytes, or a size such as "4G" or "500 MiB". None leaves the limit as it is.

    Examples
    --------
    >>> with memory("1M"):
    ...     available_bytes()
    0
    """
    token = _limit.set(_limit.get() if limit is None else _bytes_in(limit))
    try:
        yield
    finally:
        _limit.reset(token)


def available_bytes() -> int:
    """What may still be allocated: most of what is free, and no more than the limit leaves."""
    free, used = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for path in _CONTAINER_LIMITS:
        if os.access(path, os.R_OK) and (limit := Path(path).read_text().strip()).isdigit():
            free = min(free, int(limit) - used)
    return max(int(min(_USABLE_SHARE * free, _limit.get() - used)), 0)


def fits(n_bytes: float) -> bool:
    return n_bytes <= available_bytes()


def require_memory(n_bytes: float, what: str, alternative: str) -> None:
    """Raise an `InputError` that offers `alternative` if `what` would not fit."""
    if n_bytes > (available := available_bytes()):
        within = f" of the {size_text(_limit.get())} allowed" if _limit.get() < math.inf else ""
        raise InputError(
            f"{what} would take {size_text(n_bytes)} of memory, and {size_text(available)} is "
            f"free{within}. {alternative}"
        )


@cache
def keep_freed_blocks() -> None:
    """Stop glibc from handing each block's memory back to the system, only to ask for it again.

    It keeps up to twice the largest allocation that it has seen freed (see mallopt's manual).
    """
    np.empty(_LARGER_THAN_A_PIECE, np.uint8)


def _bytes_in(limit: str | float) -> float:
    from dask.utils import parse_bytes

    with suppress(ValueError, OverflowError):
        if (n_bytes := parse_bytes(limit)) >= _LEAST_LIMIT:
            return n_bytes
    raise InputError(f"The memory limit must be a size with its unit, such as 4G, not {limit!r}.")


def size_text(n_bytes: float) -> str:
    """A size for a message.

    >>> size_text(3.4e9), size_text(250_000)
    ('3.4 GB', '0.2 MB')
    """
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"
