"""What a method's model provides: fitting gives small parameters, which apply to any cells."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from countwise.core.counts import Counts
from countwise.core.transformed import Transformed


@dataclass(frozen=True)
class Cells:
    """What a model may know of the cells besides their counts.

    `batch` holds codes from 0. `measured` masks the genes of the fit that these cells have; the
    others' counts read as 0.
    """

    size_factors: np.ndarray
    batch: np.ndarray
    measured: np.ndarray
    seed: int


class Model(ABC):
    """Fitted parameters: a frozen dataclass of arrays, numbers and strings, so it can be saved.

    A subclass has a class method `fit(counts, cells, *, ...)`. Its keyword-only parameters are
    the method's options.
    """

    fit: ClassVar[Callable[..., "Model"]]

    takes_batch: ClassVar[bool] = False
    is_random: ClassVar[bool] = False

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

    keeps_zeros: ClassVar[bool] = False

    @abstractmethod
    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> Transformed:
        """The values of the genes at positions `genes`. `counts` has all the genes of the fit."""
