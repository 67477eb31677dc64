"""The totals and detections of cells and genes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from countwise.core.block import Block
from countwise.core.jit import kernel

# A gene's detections are added above its total in one word, which holds those of 2^15 cells.
_TOTAL_BITS = 47


class Margins(NamedTuple):
    """Totals and numbers of non-zero counts, per cell and per gene, as `int64`."""

    cell_totals: np.ndarray
    cell_detected: np.ndarray
    gene_totals: np.ndarray
    gene_detected: np.ndarray

    @classmethod
    def of_run(cls, run: Iterator[Block]) -> "Margins":
        """Of consecutive blocks."""
        return cls.joined(map(_of_block, run))

    @classmethod
    def joined(cls, parts: Iterable["Margins"]) -> "Margins":
        """Of consecutive sets of cells, taken together."""
        cells, genes = [], np.zeros((2, 1), np.int64)
        for part in parts:
            cells.append(part[:2])
            genes = genes + part[2:]
        return cls(*np.hstack(cells), *genes)

    def followed_by(self, later: "Margins") -> "Margins":
        return self.joined([self, later])


def _of_block(block: Block) -> Margins:
    cell_totals, genes = np.empty(block.n_cells, np.int64), np.zeros(block.n_genes, np.int64)
    _add_up(*block.arrays, cell_totals, genes)
    cell_detected = np.diff(block.indptr).astype(np.int64)
    return Margins(cell_totals, cell_detected, genes & 2**_TOTAL_BITS - 1, genes >> _TOTAL_BITS)


@kernel
def _add_up(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, cells: np.ndarray, genes: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        total = 0
        for entry in range(indptr[row], indptr[row + 1]):
            total += data[entry]
            genes[indices[entry]] += data[entry] + (1 << _TOTAL_BITS)
        cells[row] = total
