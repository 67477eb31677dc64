"""An AnnData whose counts are held beside it, so that a run validates and copies them only once."""

from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from countwise.core.counts import Counts
from countwise.core.fractions import Rounded
from countwise.core.rows import Rows
from countwise.io.lazy import any_counts, as_dask, counts_array, is_lazy

_SLOTS = ("obsm", "varm", "obsp", "varp", "layers")


class Dataset(AnnData):  # type: ignore[misc]
    """Has no `X`. The functions of `api` use `counts` in its place.

    `matrix` is anything that `any_counts` takes, and is never changed. If it is fractional, it is
    what the result holds, whether or not the analysis rounds it.
    """

    def __init__(self, annotations: AnnData, matrix: Any) -> None:
        """Shares the arrays of `annotations`, but none of the tables and mappings around them."""
        # From anndata 0.13 on, X is the layer named None.
        slots = {
            slot: {key: item for key, item in getattr(annotations, slot).items() if key is not None}
            for slot in _SLOTS
        }
        if (raw := annotations.raw) is not None:
            raw = {"X": as_dask(raw.X), "var": raw.var, "varm": dict(raw.varm)}
        super().__init__(
            obs=annotations.obs.copy(),
            var=annotations.var.copy(),
            uns=deepcopy(dict(annotations.uns)),
            raw=raw,
            **slots,
        )
        self.matrix = as_dask(matrix)

    @classmethod
    def of(cls, adata: AnnData) -> "Dataset":
        return adata if isinstance(adata, Dataset) else cls(adata, adata.X)

    @cached_property
    def counts(self) -> Counts:
        """Every feature's counts."""
        if isinstance(self.matrix, Counts):
            return self.matrix
        return any_counts(self.matrix, "X", self.obs_names, self.var_names)

    @cached_property
    def fractional(self) -> sparse.csr_matrix | None:
        """The values as given, if they are not whole."""
        if self.counts.fractions is None:
            return None
        if is_lazy(self.matrix):
            return sparse.csr_matrix(self.matrix.compute())
        return sparse.csr_matrix(
            self.matrix.whole() if isinstance(self.matrix, Rows) else self.matrix
        )

    def round(self, seed: int) -> None:
        """From now on, give every function whole counts."""
        if self.fractional is not None:
            self.counts = Rounded(self.counts.exact, seed)

    def as_given(self) -> "Dataset":
        """With the fractions again, if they were rounded: what is shown should agree with `X`."""
        if self.fractional is None or self.counts.fractions:
            return self
        return Dataset(self, self.fractional)

    def of_cells(self, kept: np.ndarray) -> "Dataset":
        """Some of the cells. Their counts are a view."""
        part = Dataset(self[kept].copy(), self.counts.select(cells=kept))
        part.fractional = None if self.fractional is None else self.fractional[kept]
        return part

    def to_anndata(self) -> AnnData:
        """A copy with the counts in `X`, as a Dask array if they are on disk."""
        adata = self.copy()
        if self.fractional is not None:
            adata.X = self.fractional.copy()
        else:
            adata.X = counts_array(self.counts) if self.counts.on_disk else self.counts.to_csr()
        return adata
