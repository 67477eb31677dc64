"""Turning a damaged file into one clear error, before it reaches code that checks no bounds."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from countwise.errors import InputError

# What the libraries raise between them for bytes that are not what their format promises.
_FAILURES = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zlib.error,
)


@contextmanager
def reading(path: Path, failures: tuple[type[Exception], ...] = _FAILURES) -> Iterator[None]:
    """Report any of the `failures` in a `with` block as an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"Not allowed to read {path}. Check its permissions.") from error
    except BlockingIOError as error:
        raise InputError(f"Another program is writing to {path}. Close it there first.") from error
    except MemoryError as error:
        raise InputError(
            f"{path} needs more memory than is free ({error}). "
            "If it is not that large, it is damaged: copy or export it again."
        ) from error
    except failures as error:
        raise InputError(
            f"{path} is incomplete or damaged ({str(error).strip().rstrip('.')}). "
            "Copy, download or export it again."
        ) from error


def check_compressed(
    name: str, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]
) -> None:
    """Raise `ValueError`, for `reading` to report, unless these arrays make a CSR matrix."""
    n_major, n_minor = shape
    check_pointers(name, data, indices, indptr, n_major)
    if len(indices) and (indices.min() < 0 or indices.max() >= n_minor):
        raise ValueError(
            f"the indices of {name} run from {indices.min():,} to {indices.max():,}, "
            f"but must lie from 0 to {n_minor - 1:,}"
        )


def check_pointers(name: str, data: Any, indices: Any, indptr: np.ndarray, n_major: int) -> None:
    """As much of `check_compressed` as needs only the sizes and types of `data` and `indices`."""
    size = data.shape[0]
    if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
        raise ValueError(f"the positions in {name} are not integers")
    if indices.shape[0] != size:
        raise ValueError(f"{name} has {size:,} values but {indices.shape[0]:,} indices")
    if len(indptr) != n_major + 1:
        raise ValueError(f"{name} has {len(indptr):,} index pointers, not {n_major + 1:,}")
    if indptr[0] != 0 or indptr[-1] != size or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"the index pointers of {name} do not rise from 0 to {size:,}")
