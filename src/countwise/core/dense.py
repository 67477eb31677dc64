"""Transformed values with no shortcut: each block is made dense, used and dropped."""

from abc import abstractmethod

import numpy as np

from countwise.core.block import Block
from countwise.core.transformed import Moments, Transformed


class DenseBlocks(Transformed):
    """Subclasses give only `values`."""

    @abstractmethod
    def values(self, block: Block) -> np.ndarray: ...

    def _measure(self) -> Moments:
        def sums(block: Block) -> tuple:
            values = self.values(block).astype(np.float64)
            return values.sum(axis=0), np.einsum("cg,cg->g", values, values)

        total, squares = self.counts.sum(sums, "Measuring genes", max_cells=self.dense_rows)
        return Moments.from_sums(self.counts.n_cells, total, squares, magnitude=squares)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        mean, vectors = self.moments.mean.astype(np.float32), vectors.astype(np.float32)

        def scores(block: Block) -> np.ndarray:
            return (self.values(block) - mean) @ vectors

        return self.counts.stack(scores, "Projecting cells", max_cells=self.dense_rows)

    def gram_product(self, vectors: np.ndarray) -> np.ndarray:
        mean, vectors = self.moments.mean.astype(np.float32), vectors.astype(np.float32)

        def there_and_back(block: Block) -> tuple:
            centred = self.values(block) - mean
            return (centred.T @ (centred @ vectors),)

        return self.counts.sum(there_and_back, "Finding components", max_cells=self.dense_rows)[0]
