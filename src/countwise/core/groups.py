"""Sums over groups of cells, at a cost that does not grow with the number of groups."""

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.jit import kernel


def members(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's cells, for codes from 0."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def membership(codes: np.ndarray, n_groups: int) -> sparse.csr_array:
    """Items x groups, with a 1 for each item's group. An item with the code -1 is in none."""
    items = np.flatnonzero(codes >= 0)
    ones = np.ones(len(items), np.int64)
    return sparse.csr_array((ones, (items, codes[items])), (len(codes), n_groups))


def links_between(graph: sparse.spmatrix, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """Groups x groups: the total weight of the links from the cells of one to those of another."""
    cells = membership(codes, n_groups)
    return (cells.T @ sparse.csr_array(graph) @ cells).toarray()


def block_sums(
    block: Block, values: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The groups that a block's cells are in, and their sums of `values`, groups x genes."""
    present, local = np.unique(codes[block.cells], return_inverse=True)
    sums = np.zeros((len(present), block.n_genes))
    _add_rows(block.indptr, block.indices, values.astype(np.float64), local, sums)
    return present, sums


def group_totals(counts: Counts, codes: np.ndarray, n_groups: int) -> sparse.csr_matrix:
    """Groups x genes: the total counts, as `int64`."""

    def add(block: Block) -> tuple:
        return (sparse.csr_matrix(membership(codes[block.cells], n_groups).T) @ block.to_csr(),)

    return counts.sum(add, "Adding up groups")[0]


@kernel
def _add_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    groups: np.ndarray,
    sums: np.ndarray,
) -> None:
    for cell in range(len(indptr) - 1):
        group_sums = sums[groups[cell]]
        for entry in range(indptr[cell], indptr[cell + 1]):
            group_sums[indices[entry]] += values[entry]
