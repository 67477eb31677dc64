"""Embeddings in count space (Church et al. 2022), where counts stay whole numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from countwise.core.counts import Counts
from countwise.core.options import whole
from countwise.errors import InputError, plural, warn
from countwise.methods.model import Cells, Embedder, Embedding
from countwise.models.integer_approximation import approximate, elbow, random_start, times_genes
from countwise.steps.affinity import DotProducts
from countwise.steps.spectral import spectral_embedding, suggest_clusters
from countwise.steps.subsampling import Target, subsample


@dataclass(frozen=True)
class Spectral(Embedder):
    """Eigenvectors of the graph of dot products. The first is constant, and counts as one."""

    coordinates = "spectral coordinates"
    is_spectral = is_nested = takes_empty_cells = True

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        n_comps: int = 10,
        gene_cap: Target = None,
        cell_total: Target = None,
    ) -> tuple[Self, Embedding]:
        drawn = subsample(counts, gene_cap, cell_total, cells.seed)
        spectrum = spectral_embedding(DotProducts(drawn.counts), n_comps, cells.seed)
        if n_apart := int((~spectrum.linked).sum()):
            warn(
                f"Placed {plural(n_apart, 'cell')} at the centre, for sharing no gene with others."
            )
        facts = {
            "eigenvalues": spectrum.eigenvalues,
            "suggested_clusters": suggest_clusters(spectrum.eigenvalues),
        }
        return cls(), Embedding(spectrum.coordinates, facts=facts | drawn.facts())

    @classmethod
    def max_components(cls, shape: tuple[int, int]) -> int:
        return shape[0]


@dataclass(frozen=True)
class IntegerApproximation(Embedder):
    """`C V diag(weights)` for the whole-number approximation `C = U diag(weights) V'`."""

    coordinates = "integer components"
    takes_empty_cells = True

    @classmethod
    def fit(
        cls,
        counts: Counts,
        cells: Cells,
        *,
        n_comps: int = 15,
        gene_cap: Target = None,
        cell_total: Target = None,
        u_min: int = 0,
        u_max: int = 5,
        v_min: int = 0,
        v_max: int = 10,
    ) -> tuple[Self, Embedding]:
        bounds = _bounds("u", u_min, u_max), _bounds("v", v_min, v_max)
        drawn = subsample(counts, gene_cap, cell_total, cells.seed)
        rng = np.random.default_rng(cells.seed)
        start = random_start(drawn.counts, n_comps, *bounds, rng)
        found = approximate(drawn.counts, start, *bounds, rng)
        order, errors = elbow(drawn.counts, found)
        found = found.of_components(order)
        scores = times_genes(drawn.counts, found.gene_factors * found.weights)
        facts = {"weights": found.weights.astype(np.int64), "fit": found.fits[-1], "errors": errors}
        return cls(), Embedding(
            scores.astype(np.int64),
            found.gene_factors.astype(np.int64),
            facts | drawn.facts(),
            {"factors": found.cell_factors.astype(np.int64)},
        )


def _bounds(side: str, low: int, high: int) -> tuple[int, int]:
    low, high = whole(f"{side}_min", low, least=0), whole(f"{side}_max", high)
    if not low < high <= 10**6:
        raise InputError(f"{side}_max must be above {side}_min and at most a million, not {high}.")
    return low, high
