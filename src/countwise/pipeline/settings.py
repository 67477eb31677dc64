"""Everything that can be asked of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from countwise.core.options import positive, whole
from countwise.core.random import seed_of
from countwise.errors import InputError
from countwise.methods.registry import DEFAULT_METHOD, get_method
from countwise.steps.qc import Thresholds

AUTO = "auto"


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
            raise InputError(f"Not every method has the option {min(own)!r}. Name one that does.")
        method.resolve(self.options)
        if "n_comps" in self.options:
            raise InputError("Give the number of dimensions as --dims.")
        if self.n_comps != AUTO:
            whole("The number of dimensions", self.n_comps)
        whole("The number of neighbours", self.n_neighbors, least=2)
        seed_of(self.seed)
        if self.resolution is not None:
            positive("The resolution", self.resolution)
            if method.model.is_spectral:
                raise InputError(f"{method.name} takes a number of clusters, not a resolution.")
        if self.n_clusters is not None:
            whole("The number of clusters", self.n_clusters)
            if self.resolution is not None:
                raise InputError("Give a resolution or a number of clusters, not both.")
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
