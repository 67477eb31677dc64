"""A file for HDF5 to write to."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from countwise.io.hdf5_checks import is_heap

Item = TypeVar("Item")


# HDF5 reads back its own records, which are small, and its heaps of strings, but never numbers.
_LARGEST_RECORD = 2**14


class PatientFile(io.FileIO):
    """Keeps a failed write from HDF5, which crashes the process when it meets a full disk."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, buffer: Any) -> int:
        start = self.tell()
        rest = whole = memoryview(buffer).cast("B")
        try:
            while len(rest) and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        if len(rest) and (len(whole) <= _LARGEST_RECORD or is_heap(whole)):
            self._unwritten.append((start, bytes(whole)))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        if self.failure is None:
            return super().readinto(buffer) or 0
        start, wanted = self.tell(), memoryview(buffer).cast("B")
        wanted[:] = bytes(len(wanted))
        super().readinto(wanted)
        for place, kept in self._unwritten:
            if (low := max(start, place)) < (high := min(start + len(wanted), place + len(kept))):
                wanted[low - start : high - start] = kept[low - place : high - place]
        return len(wanted)

    def truncate(self, size: int | None = None) -> int:
        return super().truncate(size) if self.failure is None else 0

    def while_sound(self, blocks: Iterable[Item]) -> Iterator[Item]:
        return takewhile(lambda _: self.failure is None, blocks)

    @contextmanager
    def raising_its_failure(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.failure is not None:
                raise OSError(f"Could not write the result: {self.failure.strerror}.")
