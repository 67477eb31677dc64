"""Methods of a user's own, as plain functions of a count matrix."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.dense import DenseBlocks
from countwise.core.options import one_of
from countwise.errors import InputError
from countwise.methods.model import Cells, Embedder, Embedding, Transformation
from countwise.methods.registry import METHODS, USER, Method


def register(
    name: str, function: Callable[..., Any], *, gives: str = "values", description: str = ""
) -> None:
    """Add a method of your own to `METHODS`, for `benchmark`, `run`, `embed` and the like.

    Parameters
    ----------
    name
        Letters, digits and underscores. Registering it again replaces your earlier method.
    function
        Takes the counts as a cells x genes CSR matrix, which it may change.
    gives
        "values": ``function(counts)`` returns a dense or sparse matrix of the same shape, and PCA
        follows. "embedding": ``function(counts, n_comps)`` returns cells x dimensions.
    description
        A few words for lists and reports.

    Examples
    --------
    >>> import countwise as cw
    >>> cw.register("root", lambda counts: counts.sqrt())
    >>> cw.embed(cw.simulate.cell_types(100, 50), "root", n_comps=5)
    >>> del cw.METHODS["root"]
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise InputError(f"A method's name takes letters, digits and underscores, not {name!r}.")
    if name in METHODS and METHODS[name].family != USER:
        raise InputError(f"{name} is a built-in method. Choose another name.")
    if not callable(function):
        raise InputError(f"A function is needed, not a {type(function).__name__}.")
    base = _Values if one_of("gives", gives, "values", "embedding") == "values" else _Coordinates
    model = type(name, (base,), {"function": staticmethod(function)})
    words = description or f"the analyst's own method, {name}"
    METHODS[name] = Method(name, USER, model, words, "", "unknown", fixed={"size_factors": 1.0})


@dataclass(frozen=True)
class _Values(Transformation):
    function: ClassVar[Callable[..., Any]]
    fits_new_cells = False

    @classmethod
    def fit(cls, counts: Counts, cells: Cells) -> Self:
        return cls()

    def transform(self, counts: Counts, cells: Cells, genes: np.ndarray) -> DenseBlocks:
        values = _checked(type(self).function(counts.to_csr()), counts.shape, type(self).__name__)
        return _Held(counts.select(genes=genes), values[:, genes])


@dataclass(frozen=True)
class _Coordinates(Embedder):
    function: ClassVar[Callable[..., Any]]
    coordinates = "dimensions"

    @classmethod
    def fit(cls, counts: Counts, cells: Cells, *, n_comps: int = 10) -> tuple[Self, Embedding]:
        found = cls.function(counts.to_csr(), n_comps)
        scores = _checked(found, (counts.n_cells, n_comps), cls.__name__)
        return cls(), Embedding(scores.toarray() if sparse.issparse(scores) else scores)


class _Held(DenseBlocks):
    def __init__(self, counts: Counts, values: Any) -> None:
        super().__init__(counts)
        self._values = values

    def values(self, block: Block) -> np.ndarray:
        rows = self._values[block.cells]
        return rows.toarray() if sparse.issparse(rows) else rows


def _checked(found: Any, shape: tuple[int, int], name: str) -> Any:
    if getattr(found, "shape", None) != shape:
        what = getattr(found, "shape", type(found).__name__)
        raise InputError(f"{name} must return a matrix of shape {shape}, not {what}.")
    is_sparse = sparse.issparse(found)
    matrix = sparse.csr_matrix(found, dtype=np.float32) if is_sparse else np.asarray(found, "f4")
    if not np.isfinite(matrix.data if is_sparse else matrix).all():
        raise InputError(f"{name} returned missing or infinite values.")
    return matrix
