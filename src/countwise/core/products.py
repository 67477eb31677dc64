"""Products of a block's sparse values with panels of `LANES` vectors."""

import numpy as np

from countwise.core.block import Block
from countwise.core.jit import kernel
from countwise.core.lanes import add_multiple, load_row, new_panel, store_row


def add_product(block: Block, values: np.ndarray, genes: np.ndarray, cells: np.ndarray) -> None:
    """`cells += S @ genes`, where `S` has the block's pattern and `float32` `values`."""
    _gather(block.indptr, block.indices, values, genes, cells)


def transposed_product(block: Block, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`S.T @ cells`, as a panel."""
    genes = new_panel(block.n_genes)
    _scatter(block.indptr, block.indices, values, cells, genes)
    return genes


@kernel
def _gather(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, genes: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        total = load_row(out, row)
        for entry in range(indptr[row], indptr[row + 1]):
            total = add_multiple(total, values[entry], load_row(genes, indices[entry]))
        store_row(out, row, total)


@kernel
def _scatter(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, cells: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        cell = load_row(cells, row)
        for entry in range(indptr[row], indptr[row + 1]):
            gene = indices[entry]
            store_row(out, gene, add_multiple(load_row(out, gene), values[entry], cell))
