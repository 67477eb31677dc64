"""Refusing what cannot fit in memory, before any of it is allocated."""

import os
from pathlib import Path

import psutil

from countwise.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_USABLE_SHARE = 0.8


def available_bytes() -> int:
    """What the machine has free, or what a container's limit leaves us if that is less."""
    available = psutil.virtual_memory().available
    for path in _CONTAINER_LIMITS:
        if os.access(path, os.R_OK) and (limit := Path(path).read_text().strip()).isdigit():
            available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return max(available, 0)


def require_memory(n_bytes: int, what: str, alternative: str) -> None:
    """Raise an `InputError` that offers `alternative` if `what` would not fit."""
    if n_bytes > _USABLE_SHARE * (available := available_bytes()):
        raise InputError(
            f"{what} would take {size_text(n_bytes)} of memory, and {size_text(available)} is "
            f"free. {alternative}"
        )


def size_text(n_bytes: float) -> str:
    """A size for a message.

    >>> size_text(3.4e9), size_text(250_000)
    ('3.4 GB', '0.2 MB')
    """
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"
