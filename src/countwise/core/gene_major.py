"""Counts seen a few genes at a time, for fits that iterate within each gene."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from countwise.core.counts import Counts
from countwise.core.parallel import ordered_map, pieces, serial_blas
from countwise.core.progress import tracked

Result = TypeVar("Result")

_GENES_PER_TASK = 128
_ENTRIES_PER_PASS = 2**24


@dataclass(frozen=True)
class GeneBlock:
    """Some consecutive genes' non-zero counts, with each gene's cells in order. All `uint32`."""

    genes: slice
    indptr: np.ndarray
    cells: np.ndarray
    data: np.ndarray

    @property
    def n_genes(self) -> int:
        return len(self.indptr) - 1

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.indptr, self.cells, self.data


def map_genes(
    counts: Counts, function: Callable[[GeneBlock], Result], activity: str
) -> Iterator[Result]:
    """Yield `function` of each block of genes, in order, computed on threads.

    Only about 17 million counts are turned at a time, for one pass over the cells each.
    """
    tasks = pieces(counts.n_genes, _GENES_PER_TASK)
    with serial_blas():
        yield from tracked(_results(counts, function, tasks), activity, len(tasks))


def _results(
    counts: Counts, function: Callable[[GeneBlock], Result], tasks: list[slice]
) -> Iterator[Result]:
    before = np.concatenate([[0], counts.margins.gene_detected.cumsum()])
    pass_of = before[[task.start for task in tasks]] // _ENTRIES_PER_PASS
    for number in np.unique(pass_of):
        own = [task for task, its in zip(tasks, pass_of, strict=True) if its == number]
        yield from ordered_map(function, _blocks(counts, own))


def _blocks(counts: Counts, tasks: list[slice]) -> Iterator[GeneBlock]:
    first = tasks[0].start
    turned = counts.select(genes=np.arange(first, tasks[-1].stop)).to_csr().tocsc()
    for genes in tasks:
        indptr = turned.indptr[genes.start - first : genes.stop - first + 1]
        entries = slice(indptr[0], indptr[-1])
        arrays = indptr - indptr[0], turned.indices[entries], turned.data[entries]
        yield GeneBlock(genes, *(array.astype(np.uint32) for array in arrays))
