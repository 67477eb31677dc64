"""Settings for the whole process, which a command may make and a library may not."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def is_fresh() -> bool:
    """False if a program that calls the command has loaded the libraries already."""
    return "numpy" not in sys.modules


@contextmanager
def importing() -> Iterator[None]:
    """Load the libraries faster, and set them up for a run."""
    if not is_fresh():
        yield
        return
    # A run threads BLAS's calls itself. If the user asks for BLAS's own threads, they wait asleep.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    _reuse_memory()
    # Nearly all the objects that are made here last.
    gc.disable()
    try:
        yield
    finally:
        # A frozen cycle keeps them whole at exit too, which is then quicker.
        lasting = gc.get_objects()
        lasting.append(lasting)
        gc.freeze()
        gc.enable()


def _reuse_memory() -> None:
    """Fresh memory is slow to touch, so let any thread have what another has freed."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_ARENA_MAX, 1), (_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(option, value)
