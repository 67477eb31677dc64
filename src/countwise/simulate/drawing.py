"""Draws that simulators share, and the AnnData that they return."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse, special

from countwise.core.options import whole
from countwise.core.parallel import ordered_map, pieces

Generator = np.random.Generator

CELLS_AT_ONCE = 250


def size(name: str, given: int | None, default: int, least: int = 2) -> int:
    return whole(name, default if given is None else given, least)


def pick(generator: Generator, available: int, wanted: int) -> np.ndarray:
    """Positions in random order, none used again before all have been."""
    rounds = [generator.permutation(available) for _ in range(-(-wanted // available))]
    return np.concatenate(rounds)[:wanted]


def lognormal_shares(generator: Generator, n_genes: int, spread: float) -> np.ndarray:
    """Shuffled quantiles, as with random draws the largest gene would decide the sparsity."""
    levels = np.exp(spread * special.ndtri((generator.permutation(n_genes) + 0.5) / n_genes))
    return levels / levels.sum()


def gamma_poisson(generator: Generator, means: np.ndarray, overdispersion: Any) -> np.ndarray:
    """Counts of variance `mean + overdispersion mean^2`, with no empty cell."""
    rates = means
    if np.any(overdispersion):
        shape = 1 / np.maximum(overdispersion, 1e-8)
        rates = means * (generator.standard_gamma(shape, means.shape) / shape)
    return without_empty_cells(generator, generator.poisson(rates), means)


def without_empty_cells(generator: Generator, counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Give each empty cell one molecule, of a gene drawn in proportion to its mean."""
    for cell in np.flatnonzero(~counts.any(axis=1)):
        weights = np.broadcast_to(means, counts.shape)[cell].astype(np.float64)
        counts[cell, generator.choice(len(weights), p=weights / weights.sum())] = 1
    return counts


def in_blocks(
    generator: Generator, n_cells: int, draw: Callable[[Generator, slice], np.ndarray]
) -> sparse.csr_matrix:
    """Stack the counts of blocks of cells. Each has its own stream, so threads do not matter."""
    blocks = pieces(n_cells, CELLS_AT_ONCE)
    parts = ordered_map(
        lambda job: sparse.csr_matrix(draw(*job).astype(np.int32)),
        zip(generator.spawn(len(blocks)), blocks, strict=True),
    )
    return sparse.vstack(list(parts), format="csr")


def coordinates(profiles: np.ndarray) -> np.ndarray:
    """Points with the same distances as the rows, in no more dimensions than there are rows."""
    triangle = np.linalg.qr((profiles - profiles.mean(axis=0)).T, mode="r")
    return np.asarray(triangle, np.float32).T


def counted(prefix: str, count: int) -> list[str]:
    """Names that count from 1.

    >>> counted("cell", 2)
    ['cell1', 'cell2']
    """
    return [f"{prefix}{number + 1}" for number in range(count)]


def numbered(word: str, codes: np.ndarray) -> pd.Categorical:
    names = counted(f"{word} ", codes.max() + 1)
    return pd.Categorical.from_codes(codes, names).remove_unused_categories()


def uneven_types(generator: Generator, n_types: int, n_cells: int) -> pd.Categorical:
    """A type for each cell, the first being the commonest."""
    abundance = 1 / np.arange(2, n_types + 2)
    codes = generator.choice(n_types, n_cells, p=abundance / abundance.sum())
    return pd.Categorical.from_codes(codes, counted("type ", n_types))


def assemble(
    counts: sparse.csr_matrix, truth: np.ndarray, genes: Iterable[str] | None, **obs: Any
) -> AnnData:
    n_cells, n_genes = counts.shape
    names = counted("GENE", n_genes) if genes is None else list(genes)
    return AnnData(
        counts,
        obs=pd.DataFrame(obs, index=counted("cell", n_cells)),
        var=pd.DataFrame(index=make_index_unique(pd.Index(names))),
        obsm={"truth": np.ascontiguousarray(truth, np.float32)},
    )
