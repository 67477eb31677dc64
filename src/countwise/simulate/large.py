"""An atlas of any size, made a block at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.core.counts import PIECE_CELLS
from countwise.core.jit import kernel
from countwise.core.options import positive, whole
from countwise.core.parallel import ordered_map, pieces
from countwise.core.progress import tracked
from countwise.core.random import Rng, random_bits, seed_of
from countwise.core.streamed import Streamed
from countwise.simulate.drawing import counted, uneven_types

_N_CELLS, _N_GENES, _N_TYPES, _DEPTH = 10_000, 15_000, 30, 1900
_TYPES_PER_LINEAGE, _PROGRAMMES, _ACTIVE_PROGRAMMES = 5, 40, 4
# A profile is a table of this many molecules, so that a draw is one look-up.
_SLOT_BITS = 17


def atlas(
    n_cells: int = _N_CELLS,
    n_genes: int = _N_GENES,
    *,
    n_types: int = _N_TYPES,
    depth: float = _DEPTH,
    rng: Rng = 0,
) -> AnnData:
    """Simulate cell types in lineages, with graded programmes within them.

    A cell's molecules are drawn from its type's profile and from four of 40 programmes. By default
    it has about 1,000 genes. `countwise simulate atlas` writes any number in little memory.

    Parameters
    ----------
    n_cells, n_genes, n_types
        The size of the experiment.
    depth
        The typical total count of a cell.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`, and each cell's type in `obs["label"]`.

    Examples
    --------
    >>> atlas(100, 500, n_types=3).shape
    (100, 500)
    """
    adata, counts = streamed_atlas(n_cells, n_genes, n_types=n_types, depth=depth, rng=rng)
    adata.X = counts.to_memory("The atlas", "Write it to a file with `countwise simulate atlas`.")
    return adata


def streamed_atlas(
    n_cells: int = _N_CELLS,
    n_genes: int = _N_GENES,
    *,
    n_types: int = _N_TYPES,
    depth: float = _DEPTH,
    rng: Rng = 0,
) -> tuple[AnnData, Streamed]:
    """The annotations of `atlas`, and its counts still to be drawn."""
    for name, size in (("n_cells", n_cells), ("n_genes", n_genes), ("n_types", n_types)):
        whole(name, size)
    positive("depth", depth)
    generator = np.random.default_rng(seed := seed_of(rng))
    tables = _molecule_tables(n_genes, n_types, generator)
    label = uneven_types(generator, n_types, n_cells)
    programmes = n_types + generator.integers(_PROGRAMMES, size=(n_types, _ACTIVE_PROGRAMMES))
    depths = depth * generator.lognormal(0, 0.2, n_types)

    def draw(cells: slice) -> sparse.csr_matrix:
        local, own = np.random.default_rng([seed, cells.start]), label.codes[cells].astype(np.int64)
        shares = local.dirichlet([12] + [0.7] * _ACTIVE_PROGRAMMES, len(own))
        totals = 1 + local.poisson(depths[own] * local.lognormal(0, 0.35, len(own)))
        molecules, indptr = local.multinomial(totals, shares), np.zeros(len(own) + 1, np.int32)
        indices, data = np.empty((2, np.minimum(totals, n_genes).sum() + 1), np.int32)
        sources, tally = np.column_stack([own, programmes[own]]), np.zeros(n_genes, np.int32)
        _draw(tables, sources, molecules, int(local.integers(2**63)), tally, indptr, indices, data)
        arrays = data[: indptr[-1]], indices[: indptr[-1]], indptr
        return sparse.csr_matrix(arrays, (len(own), n_genes))

    def blocks() -> Iterator[sparse.csr_matrix]:
        bounds = pieces(n_cells, PIECE_CELLS)
        return tracked(ordered_map(draw, bounds), "Simulating", len(bounds))

    obs = pd.DataFrame({"label": label}, counted("cell", n_cells))
    adata = AnnData(obs=obs, var=pd.DataFrame(index=counted("GENE", n_genes)))
    n_bytes = int(8 * n_cells * min(depth, n_genes))
    return adata, Streamed((n_cells, n_genes), np.int32, True, n_bytes, blocks)


def _molecule_tables(n_genes: int, n_types: int, generator: np.random.Generator) -> np.ndarray:
    """A row of genes for each type and then each programme, repeated as they are expressed."""

    def changes(n_rows: int, share: float, spread: float) -> np.ndarray:
        shape = n_rows, n_genes
        return generator.normal(0, spread, shape) * (generator.random(shape) < share)

    lineages = changes(n_types, 0.1, 1.5)[np.arange(n_types) // _TYPES_PER_LINEAGE]
    logs = np.vstack([lineages + changes(n_types, 0.04, 1.5), changes(_PROGRAMMES, 0.03, 3)])
    running = np.exp(generator.normal(0, 1.8, n_genes) + logs.clip(max=5)).cumsum(axis=1)
    slots = (np.arange(2**_SLOT_BITS) + 0.5) / 2**_SLOT_BITS
    return np.array([np.searchsorted(row / row[-1], slots) for row in running], np.uint32)


@kernel
def _draw(
    tables: np.ndarray,
    sources: np.ndarray,
    molecules: np.ndarray,
    key: int,
    tally: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    drawn, filled = 0, np.uint64(0)
    for cell in range(len(sources)):
        for part in range(sources.shape[1]):
            table = tables[sources[cell, part]]
            for _ in range(molecules[cell, part]):
                tally[table[random_bits(key, drawn) >> np.uint64(64 - _SLOT_BITS)]] += 1
                drawn += 1
        for gene in range(len(tally)):
            indices[filled], data[filled] = gene, tally[gene]
            filled += np.uint64(tally[gene] != 0)
        tally[:] = 0
        indptr[cell + 1] = filled
