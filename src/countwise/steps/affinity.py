"""Dot products between cells and shared counts between genes, as graphs that are never formed.

Each is a Gram matrix less its diagonal. Where the diagonal dwarfs the rest of its row, subtracting
it would leave only rounding error, so both first take such entries out in an exact way.
"""

from collections.abc import Iterator
from operator import iadd
from typing import Protocol

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.elementwise import scaled_counts
from countwise.core.jit import kernel
from countwise.core.lanes import LANES, as_panel, new_panel
from countwise.core.products import add_product, transposed_product

_ACTIVITY = "Finding eigenvectors"
# A deep cell's layers hold many times its non-zeros.
_LAYERED_CELLS = 256


class Affinity(Protocol):
    """A symmetric, non-negative matrix `A` with a zero diagonal, and its row sums."""

    degrees: np.ndarray

    def product(self, vectors: np.ndarray) -> np.ndarray:
        """`A @ vectors`, for at most `LANES` vectors."""
        ...

    def sketch(self, rng: np.random.Generator) -> np.ndarray:
        """`LANES` random vectors to start from, leaning towards the range of `A` if cheap."""
        ...


class DotProducts:
    """`C C'` without its diagonal.

    With `C = M + B`, where `B` holds the counts that are over half of their gene's total, `B B'`
    is diagonal and drops out. What is left is `C M' + M B'`, less the diagonal of `M M'`.
    """

    def __init__(self, counts: Counts) -> None:
        self._counts, self._totals = counts, counts.margins.gene_totals
        sums, entries, majorities = zip(*counts.map(self._survey, "Linking cells"), strict=True)
        self.degrees, self._diagonal = np.concatenate(sums).T
        starts = (cells.start for cells in counts.bounds())
        self._majority_entries = dict(zip(starts, entries, strict=True))
        whole = sparse.vstack(majorities, format="csr")
        self._held_genes = np.unique(whole.indices)
        self._majorities = whole[:, self._held_genes]
        self._genes = new_panel(counts.n_genes)

    def product(self, vectors: np.ndarray) -> np.ndarray:
        cells, genes = as_panel(vectors), self._genes

        def to_genes(run: Iterator[Block]) -> np.ndarray:
            terms = ((block, self._minorities(block), cells[block.cells]) for block in run)
            return transposed_product(terms, len(genes))

        genes[:] = self._counts.fold(to_genes, iadd, _ACTIVITY)
        result = self._majorities @ genes[self._held_genes]
        result -= self._diagonal.astype(np.float32)[:, None] * cells
        genes[self._held_genes] += self._majorities.T @ cells
        return self._to_cells(result)[:, : vectors.shape[1]]

    def sketch(self, rng: np.random.Generator) -> np.ndarray:
        self._genes[:] = rng.random(self._genes.shape, np.float32) - np.float32(0.5)
        return self._to_cells(new_panel(self._counts.n_cells))

    def _to_cells(self, cells: np.ndarray) -> np.ndarray:
        """`cells + M @ self._genes`."""

        def add(block: Block) -> np.ndarray:
            own = as_panel(cells[block.cells])
            add_product(block, self._minorities(block), self._genes, own)
            return own

        return self._counts.stack(add, _ACTIVITY)

    def _minorities(self, block: Block) -> np.ndarray:
        values = scaled_counts(block, np.ones(block.n_cells))
        values[self._majority_entries[block.cells.start]] = 0
        return values

    def _survey(self, block: Block) -> tuple[np.ndarray, np.ndarray, sparse.csr_matrix]:
        sums, is_majority = np.zeros((block.n_cells, 2)), np.empty(len(block.data), bool)
        _add_degrees(*block.arrays, self._totals, is_majority, sums)
        entries = np.flatnonzero(is_majority)
        arrays = block.data[entries], block.indices[entries], np.searchsorted(entries, block.indptr)
        return sums, entries, sparse.csr_matrix(arrays, (block.n_cells, block.n_genes), np.float32)


class SharedCounts:
    """`sum_c min(C_cg, C_ch)` between different genes.

    Cut each cell's counts into layers at its distinct values. A pair of genes shares the thickness
    of each layer that both reach, so this is `F' diag(thickness) F` for the layers' patterns `F`.
    A layer that only one gene reaches adds to the diagonal alone, and is left out.
    """

    def __init__(self, counts: Counts) -> None:
        self._counts = counts

        def survey(block: Block) -> tuple:
            layers, thickness = _layers(block)
            sizes = np.diff(layers.indptr).astype(np.int64)
            weights = (np.repeat(weight, sizes) for weight in (thickness * (sizes - 1), thickness))
            return tuple(1.0 * np.bincount(layers.indices, w, block.n_genes) for w in weights)

        self.degrees, self._diagonal = counts.sum(survey, "Linking genes", max_cells=_LAYERED_CELLS)

    def product(self, vectors: np.ndarray) -> np.ndarray:
        genes = as_panel(vectors)

        def there(block: Block) -> tuple[Block, np.ndarray, np.ndarray]:
            layers, thickness = _layers(block)
            ones, sums = np.ones(len(layers.indices), np.float32), new_panel(layers.n_cells)
            add_product(layers, ones, genes, sums)
            sums *= thickness[:, None]
            return layers, ones, sums

        def there_and_back(run: Iterator[Block]) -> np.ndarray:
            return transposed_product(map(there, run), len(genes))

        shared = self._counts.fold(there_and_back, iadd, _ACTIVITY, max_cells=_LAYERED_CELLS)
        return (shared - self._diagonal[:, None] * genes)[:, : vectors.shape[1]]

    def sketch(self, rng: np.random.Generator) -> np.ndarray:
        return np.sqrt(self.degrees)[:, None] * rng.standard_normal((len(self.degrees), LANES))


def _layers(block: Block) -> tuple[Block, np.ndarray]:
    """A pattern with a row for each layer, and the layers' thicknesses."""
    scratch = np.empty((2, block.n_genes), np.uint32)
    indptr, thickness = np.zeros(len(block.data) + 1, np.uint32), np.empty(len(block.data))
    n_layers = _cut_layers(*block.arrays, scratch, indptr, thickness, np.empty(0, np.uint32))
    indices = np.empty(indptr[n_layers], np.uint32)
    _cut_layers(*block.arrays, scratch, indptr, thickness, indices)
    pattern = Block(slice(0, n_layers), indptr[: n_layers + 1], indices, indices[:0], block.n_genes)
    return pattern, thickness[:n_layers]


@kernel
def _cut_layers(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    scratch: np.ndarray,
    starts: np.ndarray,
    thickness: np.ndarray,
    members: np.ndarray,
) -> int:
    """Returns the number of layers. With no room for `members` it only measures them."""
    genes, counts, layer = scratch[0], scratch[1], 0
    for row in range(len(indptr) - 1):
        size, floor = len(data[indptr[row] : indptr[row + 1]]), 0
        for entry in range(size):
            genes[entry], counts[entry] = indices[indptr[row] + entry], data[indptr[row] + entry]
        while size > 1:
            lowest, higher = counts[0], 0
            for entry in range(size):
                lowest = min(lowest, counts[entry])
            for entry in range(size):
                if len(members):
                    members[starts[layer] + entry] = genes[entry]
                genes[higher], counts[higher] = genes[entry], counts[entry]
                higher += counts[entry] > lowest
            starts[layer + 1], thickness[layer] = starts[layer] + size, lowest - floor
            size, floor, layer = higher, lowest, layer + 1
    return layer


@kernel
def _add_degrees(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    totals: np.ndarray,
    is_majority: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Per cell: its degree, and the sum of squares of its counts that are no majority."""
    for row in range(len(indptr) - 1):
        degree, diagonal = 0.0, 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            count, others = np.float64(data[entry]), totals[indices[entry]] - data[entry]
            is_majority[entry] = count > others
            degree += count * others
            diagonal += count * count * (count <= others)
        sums[row, 0], sums[row, 1] = degree, diagonal
