"""Interpolation over log depth, the one thing about a cell on which its zeros' values depend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.polynomial import chebyshev

from countwise.core.basis import Basis

_TOLERANCE = 5e-7
_NODE_COUNTS = (16, 32, 64, 128)


class DepthGrid(Protocol):
    """Nodes in log depth, with weights that interpolate between them."""

    @property
    def nodes(self) -> np.ndarray: ...

    def basis(self, log_depth: np.ndarray) -> Basis: ...


@dataclass(frozen=True)
class ChebyshevGrid:
    """One polynomial through `size` Chebyshev nodes: exact to rounding for smooth functions."""

    low: float
    high: float
    size: int

    @classmethod
    def fitted_to(
        cls, function: Callable[[np.ndarray], np.ndarray], log_depth: np.ndarray
    ) -> "ChebyshevGrid":
        """The smallest grid over these cells that resolves every column of `function(nodes)`."""
        low, high = float(log_depth.min()), float(log_depth.max())
        for size in _NODE_COUNTS:
            grid = cls(low, high, size)
            coefficients = np.abs(grid._to_coefficients @ function(grid.nodes))
            # Absolute up to values of 10; beyond that single precision is the limit anyway.
            allowed = _TOLERANCE * np.maximum(1, coefficients[0] / 10)
            needed = int(np.flatnonzero((coefficients > allowed).any(axis=1)).max(initial=0)) + 1
            if needed <= size - 2:
                return cls(low, high, needed + 1)
        return grid

    @property
    def nodes(self) -> np.ndarray:
        return self.low + (self.high - self.low) * (chebyshev.chebpts1(self.size) + 1) / 2

    def basis(self, log_depth: np.ndarray) -> Basis:
        position = 2 * (log_depth - self.low) / ((self.high - self.low) or 1.0) - 1
        weights = chebyshev.chebvander(position, self.size - 1) @ self._to_coefficients
        return Basis(np.zeros(len(log_depth), np.int64), weights)

    @cached_property
    def _to_coefficients(self) -> np.ndarray:
        """The matrix that turns values at the nodes into Chebyshev coefficients."""
        matrix = chebyshev.chebvander(chebyshev.chebpts1(self.size), self.size - 1).T
        matrix[1:] *= 2
        return matrix / self.size


@dataclass(frozen=True)
class LinearGrid:
    """Straight pieces between many nodes, two weights a cell: for functions with kinks."""

    nodes: np.ndarray

    @classmethod
    def spaced(cls, spacing: float, log_depth: np.ndarray) -> "LinearGrid":
        """Nodes at cells' own depths, so that any cell between two is within `spacing` of both."""
        depths = np.unique(log_depth)
        chosen = [0]
        while chosen[-1] < len(depths) - 1:
            reach = int(np.searchsorted(depths, depths[chosen[-1]] + spacing, "right")) - 1
            chosen.append(max(reach, chosen[-1] + 1))
        return cls(depths[chosen] if len(depths) > 1 else depths + np.array([0, spacing]))

    def basis(self, log_depth: np.ndarray) -> Basis:
        left = (np.searchsorted(self.nodes, log_depth, "right") - 1).clip(0, len(self.nodes) - 2)
        share = (log_depth - self.nodes[left]) / (self.nodes[left + 1] - self.nodes[left])
        return Basis(left, np.column_stack([1 - share, share]))
