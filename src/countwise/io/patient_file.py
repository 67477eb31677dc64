"""A file for HDF5 to write to."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, TypeVar

Item = TypeVar("Item")


class PatientFile(io.FileIO):
    """Keeps a failed write from HDF5, which crashes the process when it meets a full disk."""

    failure: OSError | None = None

    def write(self, buffer: Any) -> int:
        rest = memoryview(buffer).cast("B")
        size = len(rest)
        try:
            while len(rest) and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        return super().truncate(size) if self.failure is None else 0

    def while_sound(self, blocks: Iterator[Item]) -> Iterator[Item]:
        return takewhile(lambda _: self.failure is None, blocks)

    @contextmanager
    def raising_its_failure(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.failure is not None:
                raise OSError(f"Could not write the result: {self.failure.strerror}.")
