"""Matrices that lie elsewhere than in memory, and are fetched some rows at a time."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse


class Rows(ABC):
    """Cells x genes values that nobody has checked. `n_entries` bounds the non-zeros."""

    shape: tuple[int, int]
    dtype: np.dtype
    n_entries: int

    @abstractmethod
    def fetch(self, rows: slice) -> np.ndarray | sparse.csr_matrix:
        """Consecutive rows, as stored."""

    def whole(self) -> np.ndarray | sparse.csr_matrix:
        """All of them, in memory."""
        return self.fetch(slice(0, self.shape[0]))
