"""Simulated counts with a known truth."""

from collections.abc import Callable

from anndata import AnnData

from countwise.simulate.copula import scdesign2_like
from countwise.simulate.discrete import cell_types
from countwise.simulate.large import atlas
from countwise.simulate.perturbed import muscat_like
from countwise.simulate.structureless import null
from countwise.simulate.trajectory import dyngen_like
from countwise.simulate.walks import linear_walk, random_walk

SIMULATORS: dict[str, Callable[..., AnnData]] = {
    "random_walk": random_walk,
    "linear_walk": linear_walk,
    "muscat_like": muscat_like,
    "scdesign2_like": scdesign2_like,
    "dyngen_like": dyngen_like,
    "null": null,
    "cell_types": cell_types,
    "atlas": atlas,
}

__all__ = [
    "SIMULATORS",
    "atlas",
    "cell_types",
    "dyngen_like",
    "linear_walk",
    "muscat_like",
    "null",
    "random_walk",
    "scdesign2_like",
]
