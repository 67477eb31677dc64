"""Keeping an entry of the user's that a result would replace."""

from typing import Any


def free_name(name: str, taken: Any) -> str:
    name += "_input"
    return free_name(name, taken) if name in taken else name


def move_aside(entries: Any, name: str) -> str:
    """Give an entry of a table or mapping a free name, which is returned."""
    new_name = free_name(name, entries)
    entries[new_name] = entries[name]
    del entries[name]
    return new_name
