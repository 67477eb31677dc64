"""A Matrix Market file, checked against its own header before SciPy parses it."""

import codecs
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import scipy  # Loads `scipy.io` on first use.
from scipy import sparse
from threadpoolctl import threadpool_limits

from countwise.core.parallel import thread_count
from countwise.errors import InputError
from countwise.io.damage import reading
from countwise.io.limits import check_claim, check_shape, require_room
from countwise.io.text import open_bytes

_NUMBER_BYTES = b"0123456789+-.eE \t\r\n" + b"naif" + b"NAIF"  # The letters spell NaN and Inf.
_CHUNK_BYTES = 1 << 20
_SHORTEST_LINE, _LONGEST_LINE = 2, 128
_BYTES_PER_VALUE = 32  # Its text and its coordinates, which are held together.


class Header(NamedTuple):
    text: bytes
    shape: tuple[int, int]
    n_values: int
    is_pattern: bool


def read_header(file: Path) -> Header:
    """What the file claims to hold, if that is within the limits and fits in memory."""
    with reading(file), open_bytes(file) as stream:
        return _header(file, stream)


def read_matrix(file: Path) -> sparse.coo_array:
    """The matrix as stored."""
    with reading(file):
        text = _parsable_text(file)
        # Reading the header has loaded SciPy's parser, and only now can its threads be limited.
        with threadpool_limits(thread_count(), user_api="scipy"):
            return sparse.coo_array(scipy.io.mmread(text, spmatrix=False))


def pattern_notes(header: Header) -> list[str]:
    """The note, if any, that the values were implied."""
    note = "The matrix is a pattern, which has no values: each of its entries was read as 1."
    return [note] if header.is_pattern else []


def _header(file: Path, stream: Any) -> Header:
    lines = iter(lambda: stream.readline(_CHUNK_BYTES), b"")
    banner = next(lines, b"").removeprefix(codecs.BOM_UTF8)
    if b"complex" in banner:
        raise InputError(f"{file} holds complex numbers. Pass a matrix of counts.")
    size = next((line for line in lines if line.strip()[:1] not in b"%"), b"")
    _check_numbers(size)
    text = re.sub(rb"(?i)(unsigned-)?integer", b"real", banner) + size.strip() + b"\n"
    n_rows, n_columns, n_values, _, field, symmetry = scipy.io.mminfo(io.BytesIO(text))
    if min(n_rows, n_columns) < 1 or (symmetry != "general" and n_rows != n_columns):
        raise ValueError(f"it claims a {symmetry} matrix of {n_rows:,} x {n_columns:,}")
    check_shape(file, (n_rows, n_columns), n_values)
    check_claim(file, "its values", _SHORTEST_LINE * n_values)
    require_room(file, _BYTES_PER_VALUE * n_values)
    return Header(text, (n_rows, n_columns), n_values, field == "pattern")


def _parsable_text(file: Path) -> io.BytesIO:
    """The text of the matrix, in a form that SciPy's parser reads exactly.

    That parser crashes the process on a zero byte or an unfinished last line, and ignores the rest
    of a number that it cannot read: under an `integer` banner, the 1e+05 that R writes becomes 1.
    So all values are parsed as float64, which is exact for whole numbers up to 2**53.
    """
    text = io.BytesIO()
    with open_bytes(file) as stream:
        header = _header(file, stream)
        text.write(header.text)
        while chunk := stream.read(_CHUNK_BYTES):
            _check_numbers(chunk)
            text.write(chunk)
            if text.tell() > _CHUNK_BYTES + _LONGEST_LINE * header.n_values:
                raise ValueError(f"it goes on far beyond its {header.n_values:,} values")
    text.write(b"\n")
    text.seek(0)
    return text


def _check_numbers(chunk: bytes) -> None:
    if stray := chunk.translate(None, _NUMBER_BYTES):
        raise ValueError(f"{stray[:1].decode('latin-1')!r} stands among its numbers")
