"""Counts held in memory at half the size of a SciPy matrix, where their values allow."""

from collections.abc import Iterable

import numpy as np

from countwise.core.block import Block
from countwise.core.cluster import active_client
from countwise.core.counts import PIECE_CELLS, Cells, Counts
from countwise.core.jit import kernel
from countwise.core.memory import fits
from countwise.core.room import room

_NARROW = np.iinfo(np.uint16).max
_FEW_GENES, _BYTES_PER_ENTRY = 5000, 4


class PackedCounts(Counts):
    """Compressed rows with 16-bit genes and counts if those fit, and otherwise 32-bit ones."""

    def __init__(self, blocks: Iterable[Block], shape: tuple[int, int], most_entries: int) -> None:
        """Keep consecutive blocks. Room that is reserved and never filled costs no memory."""
        self.n_cells, self.n_genes = shape
        self._indptr = np.zeros(self.n_cells + 1, np.int64)
        self._indices = room((most_entries,), np.uint16 if shape[1] <= _NARROW else np.uint32)
        self._data = room((most_entries,), np.uint16)
        for block in blocks:
            start = self._indptr[block.cells.start]
            if self._data.dtype == np.uint16 and block.data.max(initial=0) > _NARROW:
                narrow, self._data = self._data, room((most_entries,), np.uint32)
                self._data[:start] = narrow[:start]
            entries = slice(start, start + len(block.data))
            self._indices[entries], self._data[entries] = block.indices, block.data
            self._indptr[block.cells.start : block.cells.stop + 1] = start + block.indptr

    @classmethod
    def of(cls, counts: Counts, most_entries: int, activity: str) -> "PackedCounts":
        """Keep a view, so that later passes need not make its blocks again."""
        blocks = counts.map(lambda block: block, activity, max_cells=PIECE_CELLS)
        packed = cls(blocks, counts.shape, most_entries)
        packed.unit = counts.unit
        return packed

    def read(self, cells: Cells) -> Block:
        rows = np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
        starts, indptr = self._indptr[rows], np.zeros(len(rows) + 1, np.uint32)
        indptr[1:] = (self._indptr[rows + 1] - starts).cumsum()
        indices, data = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.uint32)
        _unpack(self._indices, starts, indptr, indices)
        _unpack(self._data, starts, indptr, data)
        place = cells if isinstance(cells, slice) else slice(0, len(rows))
        return Block(place, indptr, indices, data, self.n_genes)


def for_many_passes(counts: Counts) -> Counts:
    """A view of few genes as a copy, if there is room, so that each pass need not sift them out."""
    entries = counts.entries_in_view
    if entries is None or counts.n_genes > _FEW_GENES or not fits(4 * _BYTES_PER_ENTRY * entries):
        return counts
    if counts.on_disk and active_client():
        return counts
    return PackedCounts.of(counts, entries, "Selecting genes")


@kernel
def _unpack(packed: np.ndarray, starts: np.ndarray, indptr: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        source, target = packed[starts[row] :], out[indptr[row] : indptr[row + 1]]
        for entry in range(len(target)):
            target[entry] = source[entry]
