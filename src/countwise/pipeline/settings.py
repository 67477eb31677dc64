"""Everything that can be asked of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from countwise.api.graph import check_fineness
from countwise.core.options import whole
from countwise.core.random import seed_of
from countwise.errors import InputError, some
from countwise.methods.registry import DEFAULT_METHOD, METHODS, get_method
from countwise.steps.qc import Thresholds

AUTO = "auto"

_KEYWORDS = {"dims": "n_comps", "neighbors": "n_neighbors", "clusters": "n_clusters", "seed": "rng"}


@dataclass(frozen=True)
class Settings:
    """Checked when made, so that a mistake costs no work. `countwise.run` explains each."""

    method: str = AUTO
    options: Mapping[str, Any] = field(default_factory=dict)
    n_comps: int | str = AUTO
    n_neighbors: int = 15
    resolution: float | None = None
    n_clusters: int | None = None
    layer: str | None = None
    sample: str | None = None
    integrate: bool = False
    doublets: bool = True
    remove_doublets: bool = False
    round_counts: bool = False
    qc: bool = True
    min_counts: float | None = None
    max_counts: float | None = None
    min_genes: float | None = None
    max_mito: float | None = None
    mito_genes: Sequence[str] | None = None
    stability: bool = True
    umap: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        method = get_method(DEFAULT_METHOD if self.method == AUTO else self.method)
        if self.method == AUTO and (own := self.options.keys() - method.options().keys()):
            raise InputError(_who_takes(min(own)))
        method.resolve(self.options)
        if "n_comps" in self.options:
            raise InputError("Give the number of dimensions as --dims.")
        if self.n_comps != AUTO:
            whole("The number of dimensions", self.n_comps)
        whole("The number of neighbours", self.n_neighbors, least=2)
        seed_of(self.seed)
        check_fineness(self.resolution, self.n_clusters)
        if self.resolution is not None and method.model.is_spectral:
            raise InputError(f"{method.name} takes a number of clusters, not a resolution.")
        if method.gives == "neighbors" and not self.umap:
            raise InputError(f"{method.name} has no embedding, so a run needs its UMAP.")
        if self.integrate and (method.gives == "neighbors" or method.model.is_spectral):
            raise InputError(
                f"{method.name} makes its clusters itself, so it cannot be integrated."
            )
        if self.remove_doublets and not self.doublets:
            raise InputError("Doublets cannot be removed without being scored.")
        if self.thresholds.given() and not self.qc:
            raise InputError("Quality thresholds were given, but quality control is off.")

    @property
    def finds_resolution(self) -> bool:
        return self.resolution is None and self.n_clusters is None

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.min_counts, self.max_counts, self.min_genes, self.max_mito)


def _who_takes(option: str) -> str:
    """Why an option cannot go with a method that is still to be chosen."""
    if not (takers := [name for name, method in METHODS.items() if option in method.options()]):
        hint = f" Its name in Python is {_KEYWORDS[option]}." if option in _KEYWORDS else ""
        return f"There is no option {option!r}.{hint}"
    hint = " Samples are named by sample= or --batch." if option == "batch" else ""
    return f"Name a method that has the option {option!r}: {some(takers, 4)}.{hint}"
