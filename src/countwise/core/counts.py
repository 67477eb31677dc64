"""Counts: a cells x genes matrix seen as blocks of rows.

Algorithms see nothing else of the data. They map a function over the blocks, or sum one, and so
need not know where the blocks lie or what runs them.

A *block* is some consecutive cells, with bounds that follow from the number of cells. A *run* is
the consecutive blocks that are added up in turn. A *piece* is a block of at most
`PIECE_CELLS` cells, for passes that gain from the cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from operator import iadd
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.cluster import active_client, cluster_map, total_threads
from countwise.core.folding import Join, add_each, added, branches, joined
from countwise.core.margins import Margins
from countwise.core.memory import keep_freed_blocks, require_memory
from countwise.core.parallel import ordered_map, pieces, serial_blas
from countwise.core.progress import tracked

Result = TypeVar("Result")
Cells = slice | np.ndarray

# A block should outweigh the per-gene arrays that it returns, yet small data should still give
# every thread work.
_MIN_BLOCK, _MAX_BLOCK, _MIN_BLOCKS = 256, 2048, 4
# Blocks are added up in runs where they are read, so that less travels back.
_MIN_RUNS, _MAX_RUN = 24, 16
PIECE_CELLS = 512
"""So many cells stay in cache, and take little memory when they queue behind a slow writer."""


def block_bounds(n_cells: int, max_cells: int = _MAX_BLOCK) -> list[slice]:
    """The blocks' cells. They follow from the number of cells alone, so sums are repeatable."""
    return pieces(n_cells, min(max(_MIN_BLOCK, -(-n_cells // _MIN_BLOCKS)), max_cells))


class Counts(ABC):
    """Validated counts with no stored zeros. `countwise.core.validate.as_counts` makes them."""

    n_cells: int
    n_genes: int
    unit = 1.0
    """What a stored 1 stands for. It is less only in the `exact` form of fractional counts."""
    fractions: "Counts | None" = None
    """If these were rounded from fractional counts, those."""
    on_disk = False
    """Whether each pass reads a file, which a cluster's workers can do for themselves."""
    entries_in_view: int | None = None
    """If this is a view of some genes whose non-zeros are known without a pass, their number."""
    _step = 1

    @property
    def exact(self) -> "Counts":
        return self.fractions or self

    @abstractmethod
    def read(self, cells: Cells) -> Block:
        """The counts of a range of cells, or of the cells at some positions."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_cells, self.n_genes

    def bounds(self, max_cells: int = _MAX_BLOCK) -> list[slice]:
        return block_bounds(self.n_cells, max_cells)[:: self._step]

    def every(self, step: int) -> "Counts":
        """For rough sums: passes visit only every `step`th block, whose cells keep their places."""
        rough = copy(self)
        rough._step = step
        return rough

    def map(
        self, function: Callable[[Block], Result], activity: str, *, max_cells: int = _MAX_BLOCK
    ) -> Iterator[Result]:
        """Make one pass in this process, yielding `function` of each block in order."""
        keep_freed_blocks()
        bounds = self.bounds(max_cells)
        results = ordered_map(lambda cells: function(self.read(cells)), bounds)
        with serial_blas():
            yield from tracked(results, activity, len(bounds))

    def fold(
        self,
        function: Callable[[Iterator[Block]], Result],
        join: Join[Result],
        activity: str,
        *,
        max_cells: int = _MAX_BLOCK,
        in_pieces: bool = False,
    ) -> Result:
        """Make one pass, and `join` what `function` makes of each run of blocks.

        It may run on a cluster, so it must return little and write to nothing outside itself.
        `in_pieces` cuts the blocks small, which is faster if `function` has little to do for each.
        """
        return joined(self._branches(function, join, activity, max_cells, in_pieces), join)

    def sum(
        self, function: Callable[[Block], tuple], activity: str, *, max_cells: int = _MAX_BLOCK
    ) -> list[Any]:
        """Fold by adding up each of the statistics that `function` returns.

        Single-precision arrays are added in double precision.
        """
        return self.fold(
            lambda run: added(map(function, run)), add_each, activity, max_cells=max_cells
        )

    def stack(
        self, function: Callable[[Block], np.ndarray], activity: str, *, max_cells: int = _MAX_BLOCK
    ) -> np.ndarray:
        """Fold by joining the rows that `function` returns for each block's cells."""
        stacked, start = np.empty(0), 0
        found = self._branches(lambda run: list(map(function, run)), iadd, activity, max_cells)
        for _, parts in found:
            for rows in parts:
                if not start:
                    stacked = np.empty((self.n_cells, *rows.shape[1:]), rows.dtype)
                stacked[start : start + len(rows)] = rows
                start += len(rows)
        return stacked

    def _branches(
        self,
        function: Callable[[Iterator[Block]], Result],
        join: Join[Result],
        activity: str,
        max_cells: int,
        in_pieces: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """Each task's number of runs, and their joined results. A thread's task is a single run."""
        bounds = self.bounds(max_cells)
        length = min(max(len(bounds) // _MIN_RUNS, 1), _MAX_RUN)
        runs = [bounds[part] for part in pieces(len(bounds), length)] or [[]]

        def task(branch: list[list[slice]]) -> tuple[int, Result]:
            keep_freed_blocks()
            blocks = (map(self.read, _in_pieces(run) if in_pieces else run) for run in branch)
            return len(branch), joined(((1, function(run)) for run in blocks), join)

        if self.on_disk and (client := active_client()) is not None:
            work = [
                runs[branch] for branch in branches(len(runs), total_threads(client.nthreads()))
            ]
            results = cluster_map(client, task, work)
        else:
            work = [[run] for run in runs]
            results = ordered_map(task, work)
        with serial_blas():
            yield from tracked(results, activity, len(work))

    def select(
        self, *, cells: np.ndarray | None = None, genes: np.ndarray | None = None
    ) -> "Counts":
        """A view of some cells and genes, given as masks or as distinct positions."""
        view = self
        if (cells := _positions(cells, self.n_cells)) is not None:
            view = _CellView(self, cells)
            view.unit = self.unit
            view.fractions = self.fractions and self.fractions.select(cells=cells)
        if (genes := _positions(genes, self.n_genes)) is not None:
            view = view.move_genes(genes, np.arange(len(genes)), len(genes))
        return view

    def of_features(self, genes: np.ndarray) -> "Counts":
        """Like `select`, but the same genes give the same view, whose margins are then known."""
        key = genes.tobytes()
        if len(genes) < self.n_genes and key not in self._views:
            self._views[key] = self.select(genes=genes)
        return self._views.get(key, self)

    @cached_property
    def _views(self) -> dict[bytes, "Counts"]:
        return {}

    def move_genes(self, source: np.ndarray, target: np.ndarray, n_genes: int) -> "Counts":
        """A view of `n_genes` columns: those at `target` show the genes at `source`, others 0."""
        destination = np.full(self.n_genes, n_genes, np.uint32)
        destination[source] = target
        view = _GeneView(self, destination, n_genes)
        view.unit = self.unit
        if "margins" in vars(self):
            view.entries_in_view = int(self.margins.gene_detected[source].sum())
        view.fractions = self.fractions and self.fractions.move_genes(source, target, n_genes)
        return view

    @cached_property
    def margins(self) -> Margins:
        """Totals and detections, from one pass that is made once."""
        return self._find_margins()

    def _find_margins(self) -> Margins:
        return self.fold(Margins.of_run, Margins.followed_by, "Adding up counts", in_pieces=True)

    def __getstate__(self) -> dict[str, Any]:
        """What was cached would outweigh the rest on its way to a worker."""
        return {k: item for k, item in vars(self).items() if k not in ("margins", "_views")}

    @property
    def depths(self) -> np.ndarray:
        """Each cell's total, fractions included."""
        totals, unit = self.exact.margins.cell_totals, self.exact.unit
        return totals if unit == 1 else totals * unit

    @property
    def n_entries(self) -> int:
        """The number of non-zero counts."""
        return int(self.margins.cell_detected.sum())

    def to_csr(self) -> sparse.csr_matrix:
        """A copy in memory, as `int32` if the counts fit. It has multiples of the `unit`."""
        if self.on_disk:
            require_memory(8 * self.n_entries, "A copy of the counts", "Take fewer cells or genes.")
        indptr = np.concatenate([[0], self.margins.cell_detected.cumsum()])
        indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.uint32)
        for block in self.map(lambda block: block, "Copying counts"):
            entries = slice(indptr[block.cells.start], indptr[block.cells.stop])
            indices[entries], data[entries] = block.indices, block.data
        fits = data.max(initial=0) <= np.iinfo(np.int32).max
        values = data.view(np.int32) if fits else data.astype(np.int64)
        matrix = sparse.csr_matrix((values, indices, indptr), self.shape)
        matrix.sort_indices()
        return matrix


class _CellView(Counts):
    def __init__(self, parent: Counts, cells: np.ndarray) -> None:
        self._parent, self._cells = parent, cells
        self.n_cells, self.n_genes = len(cells), parent.n_genes
        self.on_disk = parent.on_disk

    def read(self, cells: Cells) -> Block:
        block = self._parent.read(self._cells[cells])
        return replace(block, cells=cells) if isinstance(cells, slice) else block

    def _find_margins(self) -> Margins:
        """After quality control, reading the few cells that left saves a pass."""
        parent = self._parent
        if "margins" not in vars(parent) or not parent.n_cells > self.n_cells > parent.n_cells / 2:
            return super()._find_margins()
        whole, gone = parent.margins, np.delete(np.arange(parent.n_cells), self._cells)
        lost = parent.select(cells=gone).margins
        return Margins(
            whole.cell_totals[self._cells],
            whole.cell_detected[self._cells],
            whole.gene_totals - lost.gene_totals,
            whole.gene_detected - lost.gene_detected,
        )


class _GeneView(Counts):
    def __init__(self, parent: Counts, destination: np.ndarray, n_genes: int) -> None:
        self._parent, self._destination = parent, destination
        self.n_cells, self.n_genes = parent.n_cells, n_genes
        self.on_disk = parent.on_disk

    def read(self, cells: Cells) -> Block:
        return self._parent.read(cells).with_genes(self._destination, self.n_genes)


def _positions(selection: np.ndarray | None, length: int) -> np.ndarray | None:
    """Positions from a mask or from positions; None if that is everything, in order."""
    if selection is None:
        return None
    everything = np.arange(length)
    positions = everything[selection]
    return None if np.array_equal(positions, everything) else positions


def _in_pieces(run: list[slice]) -> Iterator[slice]:
    for cells in run:
        for start in range(cells.start, cells.stop, PIECE_CELLS):
            yield slice(start, min(start + PIECE_CELLS, cells.stop))
