"""What a method's model provides: fitting gives small parameters, which apply to any cells."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from countwise.core.counts import Counts
from countwise.core.transformed import Transformed
from countwise.steps.neighbors import Neighbors


@dataclass(frozen=True)
class Cells:
    """What a model may know of the cells besides their counts.

    `batch` holds codes from 0. `measured` masks the genes of the fit that these cells have; the
    others' counts read as 0. `covariates` has a column for each number that the user named, as
    given, and a column of 0 and 1 for each category but a covariate's first.
    """

    size_factors: np.ndarray
    batch: np.ndarray
    measured: np.ndarray
    seed: int
    covariates: np.ndarray

    def of_genes(self, genes: np.ndarray) -> "Cells":
        return replace(self, measured=self.measured[genes])


@dataclass(frozen=True)
class Embedding:
    """Cells' coordinates, with genes' loadings, `facts` for `uns` and other arrays over cells."""

    scores: np.ndarray
    loadings: np.ndarray | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    per_cell: dict[str, np.ndarray] = field(default_factory=dict)


class Model(ABC):
    """Fitted parameters: a frozen dataclass of arrays, numbers and strings, so it can be saved.

    A subclass has a class method `fit(counts, cells, *, ...)`. Its keyword-only parameters are
    the method's options. A model is nested if the first d dimensions of its embedding are its
    embedding in d dimensions.
    """

    fit: ClassVar[Callable[..., Any]]

    takes_batch: ClassVar[bool] = False
    takes_covariates: ClassVar[bool] = False
    takes_fractions: ClassVar[bool] = False
    takes_empty_cells: ClassVar[bool] = False
    is_nested: ClassVar[bool] = False
    is_spectral: ClassVar[bool] = False
    fits_new_cells: ClassVar[bool] = True

    @classmethod
    def options(cls) -> dict[str, Any]:
        """The options' names and defaults."""
        parameters = inspect.signature(cls.fit).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def gene_columns(self) -> dict[str, np.ndarray]:
        """What the fit says about each gene, for `var`."""
        return {}


class Transformation(Model):
    """A model that gives every count a value."""

    is_nested = True
    keeps_zeros: ClassVar[bool] = False
    """Whether a count of 0 gets the value 0, so that a layer is sparse."""

    @abstractmethod
    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Transformed:
        """The values of the genes at positions `genes`. `counts` has all the genes of the fit."""


class Embedder(Model):
    """A model that places the cells itself, in `n_comps` dimensions.

    `fit` sees only the selected genes, and returns the model with those cells' `Embedding`.
    """

    coordinates: ClassVar[str]
    """What its dimensions are called."""

    fits_new_cells = False

    @classmethod
    def max_components(cls, shape: tuple[int, int]) -> int:
        return min(shape) - 1

    def project(self, counts: Counts, cells: Cells) -> Embedding:
        """Place any cells, if it `fits_new_cells`. `counts` has the selected genes."""
        raise NotImplementedError


class Metric(Model):
    """A model that gives distances between cells, and no coordinates.

    `fit` sees only the selected genes.
    """

    @abstractmethod
    def neighbors(self, counts: Counts, cells: Cells, k: int, exact: bool | None) -> Neighbors:
        """Each cell's `k` nearest others. By default the search is exact where that is quick."""
