"""A fitted method, alone and with the cells that it is applied to."""

import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.aside import move_aside
from countwise.api.covariates import Coding
from countwise.core.counts import Counts
from countwise.core.transformed import Moments, Transformed
from countwise.errors import plural
from countwise.io.fit_file import read_fit_file, write_fit_file
from countwise.methods.fitting import Parameters
from countwise.methods.model import Cells, Embedder, Embedding, Metric, Model
from countwise.methods.registry import get_method
from countwise.steps.neighbors import Neighbors


@dataclass(frozen=True, repr=False)
class Fit:
    """A fitted method. Pass it to `transform` or `embed`, in place of a name, for any cells.

    Attributes
    ----------
    method
        The method's name.
    options
        The options that it was fitted with.
    gene_ids, batches, covariates
        The genes, batches and covariates that it knows.
    """

    method: str
    options: dict[str, Any]
    seed: int
    gene_ids: list[str]
    batches: list[str]
    covariates: Coding
    parameters: Parameters

    def __repr__(self) -> str:
        return f"<Fit of {self.method} to {plural(len(self.gene_ids), 'gene')}>"

    @property
    def set_options(self) -> dict[str, Any]:
        """The options that have a value."""
        return {name: value for name, value in self.options.items() if value is not None}

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file that `load_fit` reads, here and in later releases. It holds no code.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether to replace a file that exists.
        """
        write_fit_file(self, Path(path), overwrite=overwrite)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Parameters
    ----------
    path
        The file to read.
    """

    def concrete_types(method: str) -> dict[type, type]:
        return {Model: get_method(method).model}

    return read_fit_file(Fit, Path(path), concrete_types)


class Applied(NamedTuple):
    """A fit with some cells. `counts` has the fit's genes, and `columns` their places in `var`.

    A gene that the cells lack has the place -1. `wanted` masks the fit's selected genes. An
    `embedding` or `moments` are what fitting found of these very counts.
    """

    fit: Fit
    counts: Counts
    cells: Cells
    columns: np.ndarray
    wanted: np.ndarray
    embedding: Embedding | None = None
    moments: Moments | None = None

    @property
    def model(self) -> Model:
        return self.fit.parameters.model

    @property
    def genes(self) -> np.ndarray:
        """The genes in use, as positions among the fit's."""
        return self.fit.parameters.selected[self.wanted]

    @property
    def positions(self) -> np.ndarray:
        """The genes in use, as positions in `var`."""
        return self.columns[self.genes]

    def transformed(self) -> Transformed:
        return self.fit.parameters.transform(self.counts, self.cells, self.wanted, self.moments)

    def selection(self) -> tuple[Counts, Cells]:
        """The cells as a model that was fitted to the selected genes sees them."""
        selected = self.fit.parameters.selected
        counts = self.counts.move_genes(self.genes, np.flatnonzero(self.wanted), len(selected))
        return counts, replace(self.cells, measured=self.wanted)

    def embedded(self) -> Embedding:
        """The embedding that the fit gave these cells, or else their projection."""
        if self.embedding is not None:
            return self.embedding
        assert isinstance(self.model, Embedder)
        return self.model.project(*self.selection())

    def neighbors(self, k: int, exact: bool | None = None) -> Neighbors:
        """Each cell's `k` nearest others, by the method's own distance."""
        assert isinstance(self.model, Metric)
        return self.model.neighbors(*self.selection(), k, exact)

    def describe_genes(self, var: pd.DataFrame, prefix: str) -> None:
        """Write what the fit says of each gene to `var`."""
        columns = self.columns[self.fit.parameters.modelled]
        present = columns >= 0
        for name, values in self.model.gene_columns().items():
            column = np.full(len(var), False if values.dtype == bool else np.nan)
            column[columns[present]] = values[present]
            var[f"{prefix}_{name}"] = column

    def mark_genes(self, adata: AnnData, key_added: str | None = None) -> None:
        """Write which genes are in use to `var`. A selection that is not ours is kept."""
        var, name = adata.var, keys.SELECTED_GENES
        used = np.isin(np.arange(len(var)), self.positions)
        if key_added is not None:
            var[f"{key_added}_{name}"] = used
            if name in var:
                return
        ours = _digest(used), adata.uns.get(keys.LATEST_SELECTION)
        if name in var and _digest(var[name]) not in ours:
            move_aside(var, name)
        var[name] = used
        adata.uns[keys.LATEST_SELECTION] = _digest(used)


def _digest(mask: np.ndarray | pd.Series) -> int:
    return zlib.crc32(pd.Series(mask).isin([True]).to_numpy().tobytes())
