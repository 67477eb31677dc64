"""A small `sparse + basis @ profile.T` held by rows and by columns, for products both ways."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.lanes import LANES, as_panel, new_panel
from countwise.core.parallel import for_each, pieces
from countwise.core.products import add_rows_product

MOST_ENTRIES = 12_000_000
"""Each takes 12 bytes."""

_GENES_PER_TASK = 2048


class _Lines(NamedTuple):
    """Compressed rows or columns."""

    starts: np.ndarray
    places: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_matrix | sparse.csc_matrix) -> "_Lines":
        narrow = np.uint16 if max(matrix.shape) <= 2**16 else np.uint32
        return cls(matrix.indptr.astype(np.uint32), matrix.indices.astype(narrow), matrix.data)


class HeldBlock(NamedTuple):
    """Some cells' sparse term, twice, and their basis."""

    cells: slice
    rows: _Lines
    columns: _Lines
    basis: Basis

    @classmethod
    def of(cls, pattern: Block, values: np.ndarray, basis: Basis) -> "HeldBlock":
        rows = pattern.to_csr(values)
        return cls(pattern.cells, _Lines.of(rows), _Lines.of(rows.tocsc()), basis)


class Held:
    """A centred matrix `A`. The last column of `profile` is the genes' mean."""

    def __init__(self, blocks: Iterable[HeldBlock], profile: np.ndarray) -> None:
        self._blocks, self._profile = list(blocks), profile
        self._n_cells = self._blocks[-1].cells.stop
        self._genes = pieces(len(profile), _GENES_PER_TASK)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """`A @ vectors`, for at most `LANES` of them."""
        return self._to_cells(as_panel(vectors))[:, : vectors.shape[1]]

    def transposed_product(self, vectors: np.ndarray) -> np.ndarray:
        """`A.T @ vectors`, likewise."""
        return self._to_genes(as_panel(vectors))[:, : vectors.shape[1]]

    def cell_gram_product(self, vectors: np.ndarray) -> np.ndarray:
        """`A @ A.T @ vectors`, likewise."""
        return self._to_cells(self._to_genes(as_panel(vectors)))[:, : vectors.shape[1]]

    def _to_cells(self, genes: np.ndarray) -> np.ndarray:
        reduced = np.sum([self._profile[part].T @ genes[part] for part in self._genes], axis=0)
        cells = new_panel(self._n_cells)

        def fill(block: HeldBlock) -> None:
            rows = cells[block.cells]
            rows[:] = block.basis.centred_product(reduced)
            add_rows_product(*block.rows, genes, rows)

        for_each(fill, self._blocks)
        return cells

    def _to_genes(self, cells: np.ndarray) -> np.ndarray:
        reduced = np.zeros((self._profile.shape[1], LANES))
        for block in self._blocks:
            block.basis.add_transposed_product(cells[block.cells], reduced)
        genes = new_panel(len(self._profile))

        def fill(part: slice) -> None:
            # With a single column, `@` would not use BLAS.
            genes[part] = np.dot(self._profile[part], reduced)
            for block in self._blocks:
                starts, places, values = block.columns
                starts = starts[part.start : part.stop + 1]
                add_rows_product(starts, places, values, cells[block.cells], genes[part])

        for_each(fill, self._genes)
        return genes
