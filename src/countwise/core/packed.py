"""Counts held in memory at three bytes each, where a SciPy matrix takes eight."""

from collections.abc import Callable
from threading import Lock

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.cluster import active_client
from countwise.core.counts import PIECE_CELLS, Cells, Counts
from countwise.core.jit import inline, kernel
from countwise.core.memory import fits
from countwise.core.room import room

_SMALL_COUNT = np.iinfo(np.uint8).max
_FEW_GENES = 5000
# A copy is a luxury, so it is made only where it would fit several times over.
_ROOM_PER_ENTRY = 16


class PackedCounts(Counts):
    """Rows of 16-bit genes, if those fit, and 8-bit counts. Larger counts are kept apart."""

    def __init__(
        self,
        counts: Counts,
        most_entries: int,
        activity: str,
        alter: Callable[[Block], Block] | None = None,
    ) -> None:
        """Keep a view, so that later passes need not make its blocks again.

        Each may be altered first. Room that is reserved and never filled costs no memory.
        """
        self.n_cells, self.n_genes = counts.shape
        self.unit = counts.unit
        self._indices = room((most_entries,), np.uint16 if self.n_genes <= 2**16 else np.uint32)
        self._data = room((most_entries,), np.uint8)
        self._starts, self._lengths = np.empty((2, self.n_cells), np.int64)
        filled, turn = 0, Lock()

        # Fresh memory is slow to touch, so each thread fills its own, in whatever order they come.
        def keep(block: Block) -> sparse.csr_array:
            nonlocal filled
            block = alter(block) if alter else block
            with turn:
                start, filled = filled, filled + len(block.data)
            entries = slice(start, start + len(block.data))
            self._indices[entries], self._data[entries] = block.indices, block.data
            self._starts[block.cells] = np.int64(start) + block.indptr[:-1]
            self._lengths[block.cells] = np.diff(block.indptr)
            return _large_counts(block)

        # What `alter` draws may follow from the bounds of the usual blocks.
        size = {} if alter else {"max_cells": PIECE_CELLS}
        parts = list(counts.map(keep, activity, **size))
        self._large = sparse.vstack(parts, "csr") if parts else sparse.csr_array(counts.shape)

    def read(self, cells: Cells) -> Block:
        lengths = self._lengths[cells]
        indptr = np.zeros(len(lengths) + 1, np.uint32)
        indptr[1:] = lengths.cumsum()
        indices, data = np.empty((2, indptr[-1]), np.uint32)
        _unpack(self._indices, self._data, self._starts[cells], indptr, indices, data)
        if (large := self._large).nnz:
            bounds = large.indptr[:-1][cells], large.indptr[1:][cells]
            _restore(*bounds, large.indices, large.data, indptr, data)
        place = cells if isinstance(cells, slice) else slice(0, len(lengths))
        return Block(place, indptr, indices, data, self.n_genes)


def _large_counts(block: Block) -> sparse.csr_array:
    """Each at its place among its cell's entries."""
    entries = np.flatnonzero(block.data > _SMALL_COUNT)
    indptr = np.searchsorted(entries, block.indptr).astype(np.int32)
    places = (entries - block.indptr[:-1].repeat(np.diff(indptr))).astype(np.int32)
    return sparse.csr_array((block.data[entries], places, indptr), (block.n_cells, block.n_genes))


def for_many_passes(counts: Counts) -> Counts:
    """A view of few genes as a copy, if there is room, so that each pass need not sift them out."""
    entries = counts.entries_in_view
    if entries is None or counts.n_genes > _FEW_GENES or not fits(_ROOM_PER_ENTRY * entries):
        return counts
    if counts.on_disk and active_client():
        return counts
    return PackedCounts(counts, entries, "Selecting genes")


@kernel
def _unpack(
    genes: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    for row in range(len(starts)):
        entries = slice(indptr[row], indptr[row + 1])
        _widen(genes[starts[row] :], indices[entries])
        _widen(counts[starts[row] :], data[entries])


@kernel
def _restore(
    starts: np.ndarray,
    stops: np.ndarray,
    places: np.ndarray,
    large: np.ndarray,
    indptr: np.ndarray,
    data: np.ndarray,
) -> None:
    for row in range(len(starts)):
        for entry in range(starts[row], stops[row]):
            data[indptr[row] + places[entry]] = large[entry]


@inline
def _widen(source: np.ndarray, target: np.ndarray) -> None:
    for entry in range(len(target)):
        target[entry] = source[entry]
