"""Counts that stay in their file. Every block is checked as it is read."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Cells, Counts
from countwise.core.csr import as_csr, tidied
from countwise.core.rows import Rows
from countwise.core.scan import Scan, block_of
from countwise.errors import InputError

# Reading a few rows that are not wanted costs less than another call to the file.
_LARGEST_GAP, _LONGEST_FETCH = 16, 4096


class NotWholeCountsError(InputError):
    """A block's values are not whole counts. Only a look at them all can say what they are."""


class CountsOnDisk(Counts):
    """Blocks have the same bounds as in memory, whatever the chunks of the file."""

    on_disk = True

    def __init__(self, rows: Rows, name: str) -> None:
        self._rows, self._name = rows, name
        self.n_cells, self.n_genes = rows.shape

    def read(self, cells: Cells) -> Block:
        if isinstance(cells, slice):
            return self._checked(self._fetch(cells), cells)
        return self._checked(self._gather(cells), slice(0, len(cells)))

    def _fetch(self, rows: slice) -> sparse.csr_matrix:
        return as_csr(self._rows.fetch(rows), self._name)

    def _gather(self, cells: np.ndarray) -> sparse.csr_matrix:
        if not len(cells):
            return sparse.csr_matrix((0, self.n_genes))
        wanted, order = np.unique(cells, return_inverse=True)
        windows = (wanted - wanted[0]) // _LONGEST_FETCH
        breaks = (np.diff(wanted) > _LARGEST_GAP) | (np.diff(windows) > 0)
        parts = []
        for near in np.split(wanted, np.flatnonzero(breaks) + 1):
            span = self._fetch(slice(int(near[0]), int(near[-1]) + 1))
            parts.append(span if span.shape[0] == len(near) else span[near - near[0]])
        csr = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
        return csr if np.array_equal(wanted, cells) else csr[order]

    def _checked(self, csr: sparse.csr_matrix, cells: slice) -> Block:
        rows = slice(0, csr.shape[0])
        scan = Scan.of(csr, rows, self._name)
        if not scan.holds_counts:
            raise NotWholeCountsError(f"{self._name} holds values that are not whole counts.")
        if not scan.is_tidy:
            # Checked again, as repeated entries may add up to too much.
            return self._checked(tidied(csr), cells)
        return replace(block_of(csr, rows, scan.largest), cells=cells)
