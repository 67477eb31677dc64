"""The lines of a text file, gzipped or not."""

import gzip
import io
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from countwise.errors import InputError
from countwise.io.limits import MAX_LINE

_GZIP_MAGIC = b"\x1f\x8b"
_BATCH_CHARACTERS = 1 << 22
_LINE_OVERHEAD = 32  # Keeps a batch of very short lines small too.


class Line(NamedTuple):
    number: int
    text: str


def open_bytes(file: Path) -> Any:
    """A binary stream of the file's content, unpacked."""
    # Browsers unpack downloads and keep the name, so ".gz" proves nothing.
    with file.open("rb") as stream:
        packed = stream.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return gzip.open(file) if packed else file.open("rb")


def filled_lines(file: Path) -> Generator[Line, None, None]:
    """The lines that hold more than separators, without their line ends."""
    with io.TextIOWrapper(open_bytes(file), encoding="utf-8-sig") as stream:
        try:
            for number, text in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
                if len(text) > MAX_LINE:
                    raise InputError(
                        f"Line {number:,} of {file} is longer than the limit of {MAX_LINE:,} "
                        "characters. If the file is not damaged, save the data as h5ad."
                    )
                if "\0" in text:
                    raise InputError(
                        f"Line {number:,} of {file} holds a zero byte, so the file is damaged or "
                        "not UTF-8 text. Save it again as UTF-8."
                    )
                if text.lstrip(' \t\n,;|"\x1a'):
                    yield Line(number, text.rstrip("\n"))
        except UnicodeDecodeError as error:
            raise InputError(
                f"{file} is not UTF-8 text: it holds the byte {error.object[error.start]:#x}. "
                'Save it again as UTF-8 (in Excel, as "CSV UTF-8", not "Unicode Text").'
            ) from error


def batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """The lines, a few megabytes at a time."""
    batch: list[Line] = []
    size = 0
    for line in lines:
        batch.append(line)
        size += len(line.text) + _LINE_OVERHEAD
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
