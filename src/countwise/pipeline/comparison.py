"""Which method and how many dimensions suit some counts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api.dataset import Dataset
from countwise.api.labels import labels_of
from countwise.api.source import require_anndata
from countwise.choosing.held_out import FEWEST_CELLS, FEWEST_GENES, draw_folds, drawn_cells
from countwise.choosing.trials import (
    Verdict,
    decide,
    dims_for_all,
)
from countwise.core import parallel
from countwise.core.options import positive
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, collecting_warnings, plural, warn
from countwise.methods.registry import CONTROL, DEFAULT_METHOD, METHODS, Cost, Method, get_method
from countwise.pipeline.analysis import prepare
from countwise.pipeline.choice import CANDIDATES
from countwise.pipeline.contest import Contest, Portrait
from countwise.pipeline.record import Record
from countwise.pipeline.settings import Settings

BUDGET = 8.0

# The labels are kept under a name that the intake leaves alone.
_LABELS = "label to score"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Printing it gives the conclusion and the ranking.

    Attributes
    ----------
    verdict
        "recommended", "no difference", "no structure" or "cannot tell".
    method, dims, conclusion
        What to use, and why. Without structure or enough data, the first two are None.
    table
        A row for each method and number of dimensions, best first: its `score` as a share of the
        best, its `lead` over the best of `logp1` with the standard `error` of that, the `evidence`
        of structure as a z-score, `depth_following`, `seconds` and, given labels, `purity`.
    failed, skipped
        The errors of methods that failed, and the methods that the time budget left out.
    rounded
        Whether the counts were fractional, and so rounded.
    """

    verdict: str
    conclusion: str
    method: str | None = None
    dims: int | None = None
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    failed: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    portraits: dict[str, Portrait] = field(default_factory=dict)
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    rounded: bool = False
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def ranking(self) -> pd.DataFrame:
        """Each method's best row."""
        return self.table.drop_duplicates("method") if len(self.table) else self.table

    def __repr__(self) -> str:
        if self.table.empty:
            return self.conclusion
        parts = [self.conclusion, self.ranking.to_string(index=False, float_format="%.3f")]
        if self.skipped:
            parts.append(f"The time budget left out {', '.join(self.skipped)}.")
        return "\n\n".join(parts)


def compare(
    adata: AnnData,
    methods: str | Sequence[str] | None = None,
    *,
    budget: float = BUDGET,
    labels: str | None = None,
    sample: str | None = None,
    layer: str | None = None,
    qc: bool = True,
    min_counts: float | None = None,
    max_counts: float | None = None,
    min_genes: float | None = None,
    max_mito: float | None = None,
    mito_genes: Sequence[str] | None = None,
    rng: Rng = 0,
) -> Comparison:
    """Find which method and how many dimensions suit these counts. `adata` is not changed.

    Neighbours are found from three quarters of the genes, and scored by how well they agree in the
    rest. At most 5,000 random cells are used, and fractional counts are rounded at random.

    Parameters
    ----------
    adata
        Raw counts.
    methods
        Names, or "all". `logp1` is always tried. By default, the cheapest first until the `budget`
        is spent.
    budget
        The seconds to spend, if `methods` is not given.
    labels
        A column of `obs` to score against as well. It has no part in the recommendation.
    sample, layer, qc, min_counts, max_counts, min_genes, max_mito, mito_genes, rng
        As for `run`. Telling the samples apart earns a method nothing.

    Examples
    --------
    >>> import countwise as cw
    >>> cw.compare(cw.simulate.null(300, 300), ["pearson_analytic"]).verdict
    'no structure'
    """
    require_anndata(adata)
    settings = Settings(
        layer=layer,
        sample=sample,
        round_counts=True,
        qc=qc,
        min_counts=min_counts,
        max_counts=max_counts,
        min_genes=min_genes,
        max_mito=max_mito,
        mito_genes=mito_genes,
        seed=seed_of(rng),
    )
    found = compare_loaded(lambda: Dataset(adata, adata.X), settings, methods, budget, labels)
    for message in found.record["warnings"]:
        warn(message)
    return found


def compare_loaded(
    load: Callable[[], Dataset],
    settings: Settings,
    methods: str | Sequence[str] | None,
    budget: float,
    labels: str | None,
) -> Comparison:
    """Do what `compare` does, from a loader."""
    names = _in_order(methods)
    budget = positive("The budget", budget) if methods is None else np.inf
    with collecting_warnings() as warnings:
        record = Record(asdict(settings) | {"threads": parallel.thread_count()}, warnings)

        def load_with_labels() -> Dataset:
            adata = load()
            if labels is not None:
                adata.obs[_LABELS] = labels_of(adata, labels, "labels")
            return adata

        adata = prepare(load_with_labels, settings, record)
        folds = draw_folds(adata, record.analysed_by, None, settings.seed)
        if not folds:
            why = f"It takes {FEWEST_CELLS} cells and {FEWEST_GENES} genes to tell methods apart."
            return Comparison("cannot tell", f"Cannot tell. {why}", record=record.as_dict())
        study = drawn_cells(adata, folds[0].cells)
        contest = Contest(folds, study, study.obs.get(_LABELS), settings.seed)
        deadline = time.perf_counter() + budget
        skipped = []
        for name in names:
            if name in CANDIDATES or time.perf_counter() < deadline:
                contest.enter(name)
            else:
                skipped.append(name)
        for name, error in contest.failed.items():
            warn(f"{name} failed: {error}")
    if not contest.trials:
        raise InputError(f"No method could be tried. {contest.failed[DEFAULT_METHOD]}")
    verdict = decide(contest.trials)
    return Comparison(
        *_conclusion(verdict, contest.portraits, study.n_obs, adata.n_obs),
        table=contest.table(verdict),
        failed=contest.failed,
        skipped=skipped,
        portraits=contest.portraits,
        cells=contest.cells(),
        rounded=adata.fractional is not None,
        record=record.as_dict(),
    )


def _in_order(methods: str | Sequence[str] | None) -> list[str]:
    named = [methods] if isinstance(methods, str) else methods
    if named is None or "all" in named:
        known = [m for m in METHODS.values() if named is not None or m.family != CONTROL]
        return list(dict.fromkeys([*CANDIDATES, *(m.name for m in sorted(known, key=_priority))]))
    return list(dict.fromkeys([DEFAULT_METHOD, *(get_method(name).name for name in named)]))


def _priority(method: Method) -> tuple[int, bool]:
    """The cheapest go first, and among them one of each kind before the variants."""
    is_variant = "n_genes" in method.defaults or "zscore" in method.defaults
    return get_args(Cost).index(method.cost), is_variant


def _conclusion(
    verdict: Verdict, portraits: dict[str, Portrait], n_tried: int, n_cells: int
) -> tuple[str, str, str | None, int | None]:
    if not verdict.has_structure:
        text = (
            "No structure found. With no method do neighbours agree better than chance in genes "
            f"that were held out (z = {verdict.evidence:.1f}), so any clusters would be arbitrary."
        )
        return "no structure", text, None, None
    method = verdict.choice.method
    dims = dims_for_all(verdict.choice.dims, n_cells) or None
    use = method if dims is None else f"{method} in {plural(dims, 'dimension')}"
    cost = f"That method took {portraits[method].seconds:.1f} seconds on {plural(n_tried, 'cell')}."
    if verdict.chosen == verdict.baseline:
        text = f"The method makes no difference that these counts can show, so use {use}."
        return "no difference", f"{text} {verdict.reason()} {cost}", method, dims
    return "recommended", f"Use {use}. {verdict.reason()} {cost}", method, dims
