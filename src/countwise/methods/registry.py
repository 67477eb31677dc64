"""Every method by name. The command line, the docs and the contract tests all read this table."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from countwise.errors import InputError
from countwise.methods import countland, delta, factor_models, residuals, sanity
from countwise.methods.centred_log import CentredLog1p
from countwise.methods.dino import Dino
from countwise.methods.model import Embedder, Model, Transformation
from countwise.methods.normalisr import Normalisr
from countwise.methods.sctransform import Sctransform

DEFAULT_METHOD = "logp1"

# The families.
DELTA = "delta method"
RESIDUALS = "residuals"
LATENT = "latent expression"
FACTORS = "count factor models"
CONTROL = "control"
COUNT_SPACE = "count space"
OWN = "countwise"
USER = "user"

Cost = Literal["low", "medium", "unknown", "high"]
"""Cheapest first, which is the order in which `compare` tries them."""

_SELECTED_GENES = 1000


@dataclass(frozen=True)
class Method:
    """A named preset: a model, the options that its name implies, and the words for it.

    `defaults` may be overridden by the user; `fixed` options may not. Spectral clustering takes
    one component for each cluster, and `spare_components` more. The methods `in_paper` are those
    that Ahlmann-Eltze and Huber compared, against which a benchmark measures every other.
    """

    name: str
    family: str
    model: type[Model]
    description: str
    citation: str = ""
    cost: Cost = "low"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    spare_components: int = 0
    in_paper: bool = False

    @property
    def gives(self) -> Literal["values", "embedding", "neighbors"]:
        """What the method makes of the counts. PCA takes values on to an embedding."""
        if issubclass(self.model, Transformation):
            return "values"
        return "embedding" if issubclass(self.model, Embedder) else "neighbors"

    def options(self) -> dict[str, Any]:
        """The options that a user may set, with their defaults."""
        shared: dict[str, Any] = {"size_factors": "totals", "n_genes": None, "sample": None}
        if self.gives == "values":
            shared["zscore"] = False
        if self.model.takes_batch:
            shared["batch"] = None
        if self.model.takes_covariates:
            shared["covariates"] = None
        options = shared | self.model.options() | dict(self.defaults)
        return {name: value for name, value in options.items() if name not in self.fixed}

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every option's value. One that this method cannot honour is refused."""
        options = self.options()
        if unknown := [name for name in given if name not in options]:
            raise InputError(
                f"{self.name} has no option {unknown[0]!r}. It takes {', '.join(options)}."
            )
        return options | dict(given) | dict(self.fixed)

    def options_for_dims(self, n_comps: int) -> dict[str, Any]:
        """What asks for so many dimensions: nothing, unless the model places the cells itself."""
        return {"n_comps": n_comps} if self.gives == "embedding" else {}


def _variants(base: Method) -> list[Method]:
    """A method, and its presets with gene selection, z-scores and both."""

    def variant(source: Method, suffix: str, words: str, **options: Any) -> Method:
        return replace(
            source,
            name=source.name + suffix,
            description=source.description + words,
            defaults={**source.defaults, **options},
        )

    selected = variant(base, "_hvg", " of the most variable genes", n_genes=_SELECTED_GENES)
    scored = [variant(source, "_zscore", ", z-scored", zscore=True) for source in (base, selected)]
    return [base, selected, *scored]


_NO_SIZE_FACTORS = {"size_factors": 1.0}
_in_paper = partial(
    Method, citation="Ahlmann-Eltze and Huber (2023), Nature Methods", in_paper=True
)
_sanity = partial(
    _in_paper,
    family=LATENT,
    citation="Breda, Zavolan and van Nimwegen (2021), Nature Biotechnology",
    cost="medium",
    fixed=_NO_SIZE_FACTORS,
)
_count_space = partial(
    Method, family=COUNT_SPACE, citation="Church et al. (2022), bioRxiv", fixed=_NO_SIZE_FACTORS
)

METHODS: dict[str, Method] = {
    method.name: method
    for method in [
        *_variants(_in_paper("logp1", DELTA, delta.Log1p, "the shifted logarithm")),
        _in_paper(
            "logp_cpm",
            DELTA,
            delta.Log1p,
            "the logarithm of counts per million",
            fixed={"size_factors": 1e6},
        ),
        _in_paper("acosh", DELTA, delta.Acosh, "the variance-stabilising acosh"),
        _in_paper(
            "logp_alpha",
            DELTA,
            delta.ShiftedLog,
            "the logarithm shifted according to the overdispersion",
        ),
        _in_paper(
            "logp1_size_normed",
            DELTA,
            delta.SizeNormedLog1p,
            "the shifted logarithm, rescaled to equal sums",
            citation="Booeshaghi et al. (2022), bioRxiv",
        ),
        Method(
            "logp1_centred",
            OWN,
            CentredLog1p,
            "the shifted logarithm, less its expectation at each cell's depth",
        ),
        _in_paper("pearson", RESIDUALS, residuals.Residuals, "unclipped Pearson residuals"),
        *_variants(
            _in_paper(
                "pearson_clip",
                RESIDUALS,
                residuals.Residuals,
                "clipped Pearson residuals",
                defaults={"clip": True},
            )
        ),
        _in_paper(
            "pearson_analytic",
            RESIDUALS,
            residuals.AnalyticResiduals,
            "analytic Pearson residuals",
            citation="Lause, Berens and Kobak (2021), Genome Biology",
        ),
        _in_paper(
            "sctransform",
            RESIDUALS,
            Sctransform,
            "regularised Pearson residuals (sctransform v2)",
            citation="Choudhary and Satija (2022), Genome Biology",
            fixed=_NO_SIZE_FACTORS,
        ),
        _in_paper(
            "rand_quantile",
            RESIDUALS,
            residuals.QuantileResiduals,
            "randomised quantile residuals",
            citation="Dunn and Smyth (1996), Journal of Computational and Graphical Statistics",
            cost="high",
        ),
        _sanity("sanity_map", model=sanity.Sanity, description="Sanity's posterior mean logs"),
        _sanity("sanity_dists", model=sanity.SanityDistance, description="Sanity Distance"),
        _in_paper(
            "dino",
            LATENT,
            Dino,
            "logs of draws from a Poisson mixture's posterior (Dino)",
            citation="Brown et al. (2021), Bioinformatics",
            cost="high",
            fixed=_NO_SIZE_FACTORS,
        ),
        _in_paper(
            "normalisr_norm",
            LATENT,
            Normalisr,
            "Bayesian log CPM with depth regressed out (Normalisr)",
            citation="Wang (2021), Nature Communications",
            fixed=_NO_SIZE_FACTORS,
        ),
        _in_paper(
            "glmpca",
            FACTORS,
            factor_models.GlmPca,
            "a generalised linear factor model (GLM-PCA)",
            citation="Townes, Hicks, Aryee and Irizarry (2019), Genome Biology",
            cost="high",
        ),
        _in_paper(
            "newwave",
            FACTORS,
            factor_models.NewWave,
            "a negative binomial factor model (NewWave)",
            citation="Agostinis, Romualdi, Sales and Risso (2022), Bioinformatics",
            cost="high",
            fixed=_NO_SIZE_FACTORS,
        ),
        _in_paper("raw_counts", CONTROL, delta.RawCounts, "the raw counts", fixed=_NO_SIZE_FACTORS),
        _in_paper("scaled_raw_counts", CONTROL, delta.ScaledCounts, "counts over size factors"),
        _count_space("countland", model=countland.Spectral, description="dot products of counts"),
        _count_space(
            "countland_subsampled",
            model=countland.Spectral,
            description="dot products of subsampled counts",
            defaults={"gene_cap": "auto", "cell_total": "auto"},
            spare_components=2,
        ),
        _count_space(
            "countland_ima",
            model=countland.IntegerApproximation,
            description="an integer approximation of subsampled counts",
            # Capped genes would leave means below 1/2, which whole numbers cannot approximate.
            defaults={"cell_total": "auto"},
        ),
    ]
}


def get_method(name: str) -> Method:
    """Look a method up, suggesting the nearest name if there is no such method."""
    if name not in METHODS:
        nearest = difflib.get_close_matches(str(name), METHODS, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise InputError(
            f"There is no method {name!r}.{hint} Choose from {', '.join(METHODS)}, or add your own "
            "with cw.register and --plugin."
        )
    return METHODS[name]
