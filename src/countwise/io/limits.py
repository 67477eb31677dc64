"""Refusing what a file claims to hold, before any of it is allocated."""

from collections.abc import Sequence
from pathlib import Path

from countwise.core.csr import MAX_GENES
from countwise.core.memory import require_memory, size_text
from countwise.errors import InputError

MAX_CELLS = 2_000_000_000
MAX_VALUES = 10**13
MAX_COLUMNS = 5_000_000
MAX_LINE = 2**26  # Characters: a header of two million barcodes.

# Ten times what gzip can reach. Small HDF5 arrays may be left unwritten, so they are exempt.
_MOST_COMPRESSION, _SMALL_BYTES = 10_000, 2**26


def check_shape(file: Path, shape: Sequence[int], n_values: int = 0) -> None:
    """Hold a matrix to the limits, whichever way round it is stored."""
    if min(shape) > MAX_GENES or max(shape) > MAX_CELLS or n_values > MAX_VALUES:
        values = f" with {n_values:,} values" if n_values else ""
        raise InputError(
            f"{file} claims a matrix of {' x '.join(f'{n:,}' for n in shape)}{values}. The limits "
            f"are {MAX_CELLS:,} cells, {MAX_GENES:,} genes and {MAX_VALUES:,} stored values. "
            "If it is not that large, it is damaged: copy or export it again."
        )


def check_claim(file: Path, what: str, n_bytes: int) -> None:
    """Refuse more content than a file of this size can hold, however well it is compressed."""
    if n_bytes > _SMALL_BYTES + _MOST_COMPRESSION * (size := file.stat().st_size):
        raise InputError(
            f"{file} is incomplete or damaged: it has {size:,} bytes, but claims "
            f"{size_text(n_bytes)} for {what}. Copy, download or export it again."
        )


def require_room(file: Path, n_bytes: int) -> None:
    """Refuse to go on reading `file` unless another `n_bytes` fit in memory."""
    require_memory(
        n_bytes,
        f"Reading {file}",
        "Give it more memory, or fewer cells. Of an h5ad file or Zarr store, commands and "
        "cw.read(lazy=True) need to hold only the annotations.",
    )
