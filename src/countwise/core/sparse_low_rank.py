"""Transformed values as `sparse + basis @ profile.T`.

The low-rank term gives every entry the value that a zero would have there, and the sparse term
corrects the non-zero counts. A product then costs non-zeros + K x (cells + genes).
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from countwise.core.basis import Basis
from countwise.core.block import Block
from countwise.core.counts import PIECE_CELLS
from countwise.core.folding import add_each
from countwise.core.groups import block_sums
from countwise.core.held import MOST_ENTRIES, Held, HeldBlock
from countwise.core.jit import fast_kernel, kernel
from countwise.core.lanes import LANES, as_panel
from countwise.core.parallel import pieces
from countwise.core.products import add_product, transposed_product
from countwise.core.transformed import Moments, Transformed

# Of a panel in double precision.
_GENES_IN_CACHE = 512


class SparsePlusLowRank(Transformed):
    """Subclasses give the sparse term and, unless they keep zeros, the basis and profile."""

    @abstractmethod
    def sparse_term(self, block: Block) -> tuple[Block, np.ndarray]:
        """A pattern, usually the block's own, and the `float32` values that it holds."""

    def basis(self, block: Block) -> Basis:
        return Basis(np.zeros(block.n_cells, np.int64), np.empty((block.n_cells, 0)))

    @cached_property
    def profile(self) -> np.ndarray:
        """Genes x K, in double precision."""
        return np.empty((self.counts.n_genes, 0))

    def _measure(self) -> Moments:
        profile = self.profile

        def sums(run: Iterator[Block]) -> Sequence:
            powers, cross = np.zeros((len(profile), 2)), np.zeros(len(profile))
            bases = []
            for block in run:
                pattern, values = self.sparse_term(block)
                _add_powers(pattern.indices, values, powers)
                bases.append(self.basis(block))
                if profile.size:
                    _add_cross(pattern.indptr, pattern.indices, values, *bases[-1], profile, cross)
            basis = Basis(*map(np.concatenate, zip(*bases, strict=True))).to_csr(profile.shape[1])
            return *powers.T, cross, basis.sum(axis=0), basis.T @ basis

        found = self.counts.fold(sums, add_each, "Measuring genes", in_pieces=True)
        total, squares, cross, basis_sums, basis_gram = found
        low_rank_squares = np.einsum("kg,gk->g", basis_gram @ profile.T, profile)
        return Moments.from_sums(
            self.counts.n_cells,
            total + np.einsum("gk,k->g", profile, basis_sums),
            squares + 2 * cross + low_rank_squares,
            magnitude=squares + low_rank_squares,
        )

    def _group_sums(self, groups: np.ndarray) -> np.ndarray:
        def add(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            present, sums = block_sums(*self.sparse_term(block), groups)
            basis = self.basis(block).to_csr(self.profile.shape[1])
            return present, sums, (groups[block.cells] == present[:, None]) @ basis

        sums, weights = (np.zeros((groups.max() + 1, size)) for size in self.profile.shape)
        for present, sparse_sums, basis_sums in self.counts.map(add, "Measuring genes"):
            sums[present] += sparse_sums
            weights[present] += basis_sums
        return sums + weights @ self.profile.T

    def project(self, vectors: np.ndarray) -> np.ndarray:
        product = _Product(self, vectors)
        width = vectors.shape[1]
        return self.counts.stack(
            lambda block: product.of(block).scores[:, :width],
            "Projecting cells",
            max_cells=PIECE_CELLS,
        )

    def gram_product(self, vectors: np.ndarray) -> np.ndarray:
        product, profile = _Product(self, vectors), self._profile_and_mean

        def there_and_back(run: Iterator[Block]) -> Sequence[np.ndarray]:
            by_basis = np.zeros((profile.shape[1], LANES))

            def terms() -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
                for pattern, values, basis, scores in map(product.of, run):
                    basis.add_transposed_product(scores, by_basis)
                    yield pattern, values, scores

            return transposed_product(terms(), len(profile)), by_basis

        by_gene, by_basis = self.counts.fold(
            there_and_back, add_each, "Finding components", in_pieces=True
        )
        for genes in pieces(len(profile), _GENES_IN_CACHE):
            by_gene[genes] += profile[genes] @ by_basis
        return by_gene[:, : vectors.shape[1]]

    def held(self) -> Held | None:
        def keep(block: Block) -> HeldBlock:
            return HeldBlock.of(*self.sparse_term(block), self.basis(block))

        if (self.counts.entries_in_view or self.counts.n_entries) > MOST_ENTRIES:
            return None
        profile = self._profile_and_mean
        return Held(self.counts.map(keep, "Finding components", max_cells=PIECE_CELLS), profile)

    @cached_property
    def _profile_and_mean(self) -> np.ndarray:
        """Centring is one more column of the profile, for which every cell has a weight of -1."""
        return np.column_stack([self.profile, self.moments.mean])


class _BlockProduct(NamedTuple):
    pattern: Block
    values: np.ndarray
    basis: Basis
    scores: np.ndarray


class _Product:
    """The centred matrix times some vectors, with the work that blocks share done once."""

    def __init__(self, matrix: SparsePlusLowRank, vectors: np.ndarray) -> None:
        self._matrix = matrix
        self._panel = as_panel(vectors)
        profile, parts = matrix._profile_and_mean, pieces(len(vectors), _GENES_IN_CACHE)
        self._reduced = np.sum([profile[genes].T @ self._panel[genes] for genes in parts], axis=0)

    def of(self, block: Block) -> _BlockProduct:
        pattern, values = self._matrix.sparse_term(block)
        basis = self._matrix.basis(block)
        scores = basis.centred_product(self._reduced)
        add_product(pattern, values, self._panel, scores)
        return _BlockProduct(pattern, values, basis, scores)


@kernel
def _add_powers(indices: np.ndarray, values: np.ndarray, powers: np.ndarray) -> None:
    """Per gene: the sum of the values, and of their squares."""
    flat = powers.ravel()
    for entry in range(len(values)):
        at, value = np.uint64(2) * indices[entry], np.float64(values[entry])
        total, squares = flat[at], flat[at + np.uint64(1)]
        flat[at], flat[at + np.uint64(1)] = total + value, squares + value * value


@fast_kernel
def _add_cross(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first: np.ndarray,
    weights: np.ndarray,
    profile: np.ndarray,
    cross: np.ndarray,
) -> None:
    """Per gene: the sum of the values' products with the low-rank term."""
    for row in range(len(indptr) - 1):
        offset = np.uint64(first[row])
        for entry in range(indptr[row], indptr[row + 1]):
            gene, low_rank = indices[entry], 0.0
            for k in range(weights.shape[1]):
                low_rank += weights[row, k] * profile[gene, offset + np.uint64(k)]
            cross[gene] += values[entry] * low_rank
