"""Products of a block's sparse values with panels of `LANES` vectors, or with any columns."""

from collections.abc import Iterable

import numpy as np

from countwise.core.block import Block
from countwise.core.instructions import lowest_bit, prefetch
from countwise.core.jit import fast_kernel, inline, kernel
from countwise.core.lanes import add_multiple, load_row, new_panel, store_row

# The genes' panel outgrows the cache, so both products visit a tile of cells x genes at a time.
# A gathered tile gives each of its genes and cells so many entries.
_ENTRIES_PER_GENE, _ENTRIES_PER_CELL = 24, 32
# A scattered tile has a cell for each bit of a word.
_TILE_CELLS, _TILE_GENES = 64, 512


def add_product(block: Block, values: np.ndarray, genes: np.ndarray, cells: np.ndarray) -> None:
    """`cells += S @ genes`, where `S` has the block's pattern and `float32` `values`."""
    add_rows_product(block.indptr, block.indices, values, genes, cells)


def add_rows_product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, panel: np.ndarray, out: np.ndarray
) -> None:
    """Likewise for any compressed rows. `indptr` need not start at 0."""
    sparseness = max(len(out) * len(panel) / max(int(indptr[-1] - indptr[0]), 1), 1)
    tile = round(_ENTRIES_PER_GENE * sparseness), round(_ENTRIES_PER_CELL * sparseness)
    _gather(indptr, indices, values, panel, out, *tile)


def transposed_product(
    terms: Iterable[tuple[Block, np.ndarray, np.ndarray]], n_genes: int
) -> np.ndarray:
    """The sum of `S.T @ cells` over some blocks, each with its `values` and `cells`."""
    genes = new_panel(n_genes)
    for block, values, cells in terms:
        _scatter(block.indptr, block.indices, values, cells, genes)
    return genes


@kernel
def _gather(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    genes: np.ndarray,
    out: np.ndarray,
    height: int,
    width: int,
) -> None:
    """The last tile takes all that is left, so genes that are out of order cost only time."""
    reached = indptr[:-1].astype(np.uint64)
    for top in range(0, len(reached), height):
        for edge in range(width, len(genes) + width, width):
            for row in range(top, min(top + height, len(reached))):
                total, entry, stop = load_row(out, row), reached[row], indptr[row + 1]
                while entry < stop and indices[entry] < edge:
                    total = add_multiple(total, values[entry], load_row(genes, indices[entry]))
                    entry += np.uint64(1)
                store_row(out, row, total)
                reached[row] = entry
                _ready_for_next_tile(indices, values, entry)


@kernel
def _scatter(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, cells: np.ndarray, out: np.ndarray
) -> None:
    """Each tile is first sorted by gene, so that a gene's sum stays in registers."""
    reached = indptr[:-1].astype(np.uint64)
    # Rows whose length is a power of two would compete for the same places in the cache.
    tile = np.empty((_TILE_GENES, _TILE_CELLS + 16), np.float32)
    filled = np.zeros(_TILE_GENES, np.int64)
    for top in range(0, len(reached), _TILE_CELLS):
        for left in range(0, len(out), _TILE_GENES):
            for row in range(top, min(top + _TILE_CELLS, len(reached))):
                entry, stop, bit = reached[row], indptr[row + 1], 1 << (row - top)
                while entry < stop and indices[entry] < left + _TILE_GENES:
                    gene, value = indices[entry], values[entry]
                    column = np.uint64(gene - left)
                    if gene < left or filled[column] & bit:  # Out of order, or repeated.
                        total = add_multiple(load_row(out, gene), value, load_row(cells, row))
                        store_row(out, gene, total)
                    else:
                        filled[column] |= bit
                        tile[column, np.uint64(row - top)] = value
                    entry += np.uint64(1)
                reached[row] = entry
                _ready_for_next_tile(indices, values, entry)
            _empty_tile(tile, filled, cells[top:], out[left:])


@inline
def _empty_tile(tile: np.ndarray, filled: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
    for gene in range(len(filled)):
        rows = filled[gene]
        if not rows:
            continue
        total, filled[gene] = load_row(out, gene), 0
        while rows:
            row = lowest_bit(rows)
            total = add_multiple(total, tile[gene, np.uint64(row)], load_row(cells, row))
            rows &= rows - 1
        store_row(out, gene, total)


@inline
def _ready_for_next_tile(indices: np.ndarray, values: np.ndarray, entry: np.uint64) -> None:
    for ahead in (np.uint64(16), np.uint64(32)):
        prefetch(indices, entry + ahead)
        prefetch(values, entry + ahead)


def precise_product(block: Block, values: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """`S @ genes` for any number of columns, in double precision: exact for whole numbers."""
    cells = np.zeros((block.n_cells, genes.shape[1]))
    _precise_gather(block.indptr, block.indices, _doubles(values), _doubles(genes), cells)
    return cells


def precise_transposed_product(block: Block, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`S.T @ cells`, likewise."""
    genes = np.zeros((block.n_genes, cells.shape[1]))
    _precise_scatter(block.indptr, block.indices, _doubles(values), _doubles(cells), genes)
    return genes


def _doubles(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float64)


@fast_kernel
def _precise_gather(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, genes: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            gene, value = indices[entry], values[entry]
            for column in range(out.shape[1]):
                out[row, column] += value * genes[gene, column]


@fast_kernel
def _precise_scatter(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, cells: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            gene, value = indices[entry], values[entry]
            for column in range(out.shape[1]):
                out[gene, column] += value * cells[row, column]
