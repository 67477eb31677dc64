"""One look over compressed rows, to learn whether the kernels can take them as they are."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.csr import MAX_COUNT, check_indices
from countwise.core.jit import kernel


class Scan(NamedTuple):
    """The range of the values, whether they are whole, and whether genes rise in each row."""

    smallest: float
    largest: float
    whole: bool
    in_order: bool

    @classmethod
    def of(cls, csr: sparse.csr_matrix, rows: slice, name: str) -> "Scan":
        """Raises `InputError` if an entry lies outside the matrix."""
        indptr, indices, values = _arrays(csr, rows)
        if len(values) == 0:
            return cls(1.0, 1.0, True, True)
        in_order = _rise_within(indptr, indices, csr.shape[1])
        if not in_order:
            check_indices(indices, csr.shape[1], name)
        whole = values.dtype.kind != "f" or bool((np.floor(values) == values).all())
        return cls(float(values.min()), float(values.max()), whole, in_order)

    @classmethod
    def joined(cls, scans: Iterable["Scan"]) -> "Scan":
        smallest, largest, whole, in_order = zip(*scans, strict=True)
        return cls(np.min(smallest), np.max(largest), all(whole), all(in_order))

    @property
    def holds_counts(self) -> bool:
        return self.whole and 0 <= self.smallest <= self.largest <= MAX_COUNT

    @property
    def is_tidy(self) -> bool:
        return self.smallest > 0 and self.in_order


def block_of(csr: sparse.csr_matrix, rows: slice, largest: float) -> Block:
    """Rows of a tidy matrix of counts. They are copied only if their types need converting."""
    indptr, indices, values = _arrays(csr, rows)
    # Processors convert floats to signed integers far faster than to unsigned ones.
    via = np.int32 if largest <= np.iinfo(np.int32).max else np.uint32
    arrays = indptr.astype(np.uint32), _unsigned(indices, np.int32), _unsigned(values, via)
    return Block(rows, *arrays, csr.shape[1])


def _arrays(csr: sparse.csr_matrix, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr = csr.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return indptr - indptr[0], csr.indices[entries], csr.data[entries]


def _unsigned(array: np.ndarray, via: type) -> np.ndarray:
    # Numba would compile every kernel a second time for read-only arrays.
    return np.require(array, via, ["C", "W"]).view(np.uint32)


@kernel
def _rise_within(indptr: np.ndarray, indices: np.ndarray, n_genes: int) -> bool:
    """Whether each row's genes rise, from at least 0 to below `n_genes`."""
    for row in range(len(indptr) - 1):
        genes = indices[indptr[row] : indptr[row + 1]]
        falls = len(genes) > 0 and (genes[0] < 0 or genes[-1] >= n_genes)
        later = genes[1:]
        for entry in range(len(later)):
            falls |= later[entry] <= genes[entry]
        if falls:
            return False
    return True
