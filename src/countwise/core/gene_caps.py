"""Seeded subsampling down each gene, without replacement."""

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.jit import kernel
from countwise.core.packed import PackedCounts
from countwise.core.random import random_bits, random_uniform
from countwise.core.subsample import hypergeometric, subsample_rows

# Deciding on molecules one by one beats a hypergeometric draw up to about this count.
_ONE_BY_ONE_UP_TO = 32


def cap_genes(counts: Counts, cap: int, seed: int) -> Counts:
    """Keep `cap` molecules of each gene that has more: an exact multivariate hypergeometric draw.

    A first pass deals each gene's kept molecules out to the blocks, which then draw on their own.
    """
    totals = np.stack(list(counts.map(_gene_totals, "Adding up genes")))
    quotas = _deal(totals, cap, seed)
    number_of = {cells.start: number for number, cells in enumerate(counts.bounds())}

    def draw(block: Block) -> Block:
        number, kept = number_of[block.cells.start], block.data.copy()
        _draw(block.indices, kept, totals[number].copy(), quotas[number].copy(), seed, number)
        return block.with_counts(kept)

    return PackedCounts(counts, counts.n_entries, "Capping genes", draw)


def _gene_totals(block: Block) -> np.ndarray:
    return np.bincount(block.indices, block.data, block.n_genes).astype(np.int64)


def _deal(totals: np.ndarray, cap: int, seed: int) -> np.ndarray:
    """Blocks x genes: how many molecules each keeps."""
    n_blocks, n_genes = totals.shape
    rows = n_blocks * np.arange(n_genes + 1)
    # Negative streams are apart from those of the cells, which may be subsampled next.
    streams = -1 - np.arange(n_genes)
    dealt = subsample_rows(rows, totals.T.ravel(), np.full(n_genes, cap), streams, seed)
    return dealt.reshape(n_genes, n_blocks).T


@kernel
def _draw(
    indices: np.ndarray,
    data: np.ndarray,
    left: np.ndarray,
    wanted: np.ndarray,
    seed: int,
    block: int,
) -> None:
    """Walk down all genes at once. Each still wants `wanted` of the `left` molecules to come."""
    key, draws = random_bits(random_bits(seed, 1), block), 0
    for entry in range(len(data)):
        gene = indices[entry]
        count: int = np.int64(data[entry])  # type: ignore[assignment]
        pool, quota = left[gene], wanted[gene]
        if pool == quota:
            continue
        if count > _ONE_BY_ONE_UP_TO:
            kept = hypergeometric(count, pool - count, quota, random_uniform(key, draws))
        else:
            kept = 0
            for molecule in range(count):
                kept += random_uniform(key, draws + molecule) * (pool - molecule) < quota - kept
        draws += count
        data[entry], left[gene], wanted[gene] = kept, pool - count, quota - kept
