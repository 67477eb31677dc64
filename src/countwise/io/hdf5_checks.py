"""A look through an HDF5 file for what would exhaust memory or hang or crash the library."""

import io
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from countwise.core.jit import kernel
from countwise.io.limits import check_claim, check_shape, require_room

_BYTES_PER_NAME = 64
_COUNT_MATRIX = re.compile(r"(raw/)?X|layers/.*")
_HEAP_SIGNATURE = b"GCOL\x01"


def check_hdf5(file: Path, group: str = "/", in_blocks: tuple[str, ...] = ()) -> None:
    """Check all in `group`. Arrays at or under the names `in_blocks` need not fit in memory."""
    sizes, texts = [], []

    def check(name: str, element: Any) -> None:
        for key in element.attrs:
            if _is_in_heap(element.attrs.get_id(key)):
                element.attrs[key]
        if isinstance(element, h5py.Group):
            # Graphs of cells x cells are not held to the limit on genes.
            if _COUNT_MATRIX.fullmatch(name) and "shape" in element.attrs:
                check_shape(file, [int(n) for n in element.attrs["shape"]])
        elif isinstance(element, h5py.Dataset) and element.shape is not None:
            if element.ndim == 2:
                check_shape(file, element.shape)
            check_claim(file, repr(name), element.nbytes)
            if _is_in_heap(element.id):
                texts.append(element)
            if name.split("/")[0] not in in_blocks:
                is_text = element.dtype.kind in "OS"
                sizes.append(element.nbytes + is_text * element.size * _BYTES_PER_NAME)

    with _HeapCheckingFile(file) as stream, h5py.File(stream) as root:
        check(group, root[group])
        root[group].visititems(check)
        require_room(file, sum(sizes))
        for element in texts:
            element[()]


def is_heap(buffer: Any) -> bool:
    """Whether these bytes begin a heap of strings."""
    return bytes(memoryview(buffer)[: len(_HEAP_SIGNATURE)]) == _HEAP_SIGNATURE


def _is_in_heap(stored: Any) -> bool:
    """Whether the values of an attribute or array vary in length."""
    kind = stored.get_type()
    # These bits say sequence (0) or string (1). HDF5 opens any other kind, and crashes on reading.
    if kind.get_class() == h5py.h5t.VLEN and kind.encode()[3] & 0x0F > 1:
        raise ValueError("it has strings of an unknown type")
    return stored.dtype.hasobject


class _HeapCheckingFile(io.FileIO):
    """Checks each heap of strings as HDF5 fetches it.

    HDF5 steps through a heap by the sizes of its objects, and on a size of zero it loops for ever,
    deaf to Ctrl-C. Reading every string once through this file finds that first.
    """

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        n_read = super().readinto(buffer) or 0
        if is_heap(buffer):
            self._check_heap(start)
            self.seek(start + n_read)
        return n_read

    def _check_heap(self, start: int) -> None:
        end = self.seek(0, io.SEEK_END)
        self.seek(start)
        size = int.from_bytes(self.read(16)[8:], "little")
        if start + size > end:
            raise ValueError("its strings run past its end")
        self.seek(start)
        if not _sizes_add_up(np.frombuffer(self.read(size), "<i8", size // 8)):
            raise ValueError("the sizes of its strings do not add up")


@kernel
def _sizes_add_up(words: np.ndarray) -> bool:
    """A heap and each object in it start with two words, the second of which is their size."""
    at = 2
    while at + 2 <= len(words):
        # Object 0 is the free space, whose size includes those two. Others are padded to words.
        is_free, size = words[at] & 0xFFFF == 0, words[at + 1]
        step = size // 8 if is_free else 2 + (size + 7) // 8
        if size < 0 or (is_free and size % 8) or not 0 < step <= len(words) - at:
            return False
        at += step
    return True
