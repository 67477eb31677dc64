"""Choosing a run's method and dimensions, and finding whether there is any structure."""

from dataclasses import dataclass, field
from typing import Any

from anndata import AnnData

from countwise.choosing.held_out import FEWEST_CELLS, FEWEST_GENES, Fold, draw_folds
from countwise.choosing.trials import DIMS, Verdict, decide, dims_for_all, try_methods
from countwise.core.progress import quietly
from countwise.errors import plural, warn
from countwise.methods.registry import DEFAULT_METHOD, get_method
from countwise.pipeline.record import Record, timed
from countwise.pipeline.settings import AUTO, Settings

CANDIDATES = (DEFAULT_METHOD, "logp1_centred", "pearson_analytic")

_DIMS_WITHOUT_EVIDENCE = 10
# Structure that many dimensions drown may show in a few.
_FEW_DIMS = (3, 10)


@dataclass(frozen=True)
class Choice:
    """What to embed with. `dims` is None for the method's own default."""

    method: str
    dims: int | None
    folds: list[Fold] = field(default_factory=list)
    verdict: Verdict | None = None

    @property
    def is_structureless(self) -> bool:
        return self.verdict is not None and not self.verdict.has_structure


def choose(adata: AnnData, settings: Settings, record: Record) -> Choice:
    """Settle whatever is left to the counts, and say why in `record`."""
    method = get_method(DEFAULT_METHOD if settings.method == AUTO else settings.method)
    dims = None if settings.n_comps == AUTO else int(settings.n_comps)
    has_values = method.gives == "values"
    open_dims = dims is None and (has_values or method.model.takes_covariates)
    if method.model.is_spectral or not (
        settings.method == AUTO or open_dims or settings.finds_resolution
    ):
        return Choice(method.name, dims)

    with (
        timed(record.seconds, "choose", "Choosing from held-out genes"),
        quietly(),
    ):
        folds = draw_folds(adata, record.analysed_by, None, settings.seed)
        verdict = _verdict(folds, settings, method.name, dims, record) if folds else None
    if verdict is None:
        if settings.method == AUTO or open_dims:
            record.notes.append(
                f"Choosing from the counts needs {FEWEST_CELLS} cells and {FEWEST_GENES} genes, so "
                f"{method.name} was used as it is."
            )
        fallback = min(_DIMS_WITHOUT_EVIDENCE, adata.n_obs - 1, adata.n_vars)
        return Choice(method.name, fallback if open_dims else dims)

    record.choices["structure_evidence"] = round(verdict.evidence, 1)
    if not verdict.has_structure:
        warn(
            "No structure found: neighbours agree no better than chance in genes that were held "
            f"out (z = {verdict.evidence:.1f}). Any clusters of these cells would be arbitrary."
        )
        return Choice(method.name, _DIMS_WITHOUT_EVIDENCE if open_dims else dims, folds, verdict)
    if dims is not None and settings.method == AUTO:
        allowed = min(dims, max(trial.dims for trial in verdict.trials))
        verdict = decide([trial for trial in verdict.trials if trial.dims == allowed])
    name = verdict.choice.method if settings.method == AUTO else method.name
    if open_dims:
        dims = dims_for_all(verdict.choice.dims, adata.n_obs)
    choice = Choice(name, dims, folds, verdict)
    if settings.method == AUTO or open_dims:
        record.choices["why"] = _reasons(choice, verdict, settings, open_dims)
        record.choices["scores"] = _scores(verdict)
    return choice


def method_options(method: str, settings: Settings, record: Record) -> dict[str, Any]:
    """The user's options, with genes selected within samples."""
    selects = get_method(method).resolve(settings.options)["n_genes"] is not None
    return ({"sample": record.analysed_by} if selects else {}) | dict(settings.options)


def _verdict(
    folds: list[Fold], settings: Settings, method: str, dims: int | None, record: Record
) -> Verdict:
    candidates = CANDIDATES if settings.method == AUTO else [method]
    options = method_options(method, settings, record)
    if settings.method != AUTO and (dims is not None or get_method(method).gives != "values"):
        # The shifted log stands in for a model that has no PCA, or where only structure is sought.
        candidates, options = [DEFAULT_METHOD], {}
    tried = DIMS if dims is None else sorted({*_FEW_DIMS, dims})
    return decide(try_methods(folds, candidates, options, tried, settings.seed))


def _reasons(choice: Choice, verdict: Verdict, settings: Settings, open_dims: bool) -> str:
    reasons = [verdict.reason()] if settings.method == AUTO else []
    best = verdict.choice
    if open_dims:
        tried = f"Of {DIMS[0]} to {DIMS[-1]} dimensions, {best.dims} did best"
        tried += "" if best.method == choice.method else f" with {best.method}"
        if choice.dims != best.dims:
            cells = plural(len(choice.folds[0].cells), "cell")
            tried += f" on {cells}, which suggests {choice.dims} for all"
        reasons.append(f"{tried}.")
    return " ".join(reasons)


def _scores(verdict: Verdict) -> dict[str, dict[str, list]]:
    scores: dict[str, dict[str, list]] = {}
    for trial, score in zip(verdict.trials, verdict.scores, strict=True):
        own = scores.setdefault(trial.method, {"dims": [], "score": []})
        own["dims"].append(trial.dims)
        own["score"].append(round(score, 4))
    return scores
