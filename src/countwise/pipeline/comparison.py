"""Which method and how many dimensions suit some counts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise import metrics
from countwise.api.dataset import Dataset
from countwise.api.diagnostics import Diagnostics, diagnostics_of
from countwise.api.labels import labels_of
from countwise.choosing.held_out import FEWEST_CELLS, FEWEST_GENES, Fold, draw_folds, drawn_cells
from countwise.choosing.trials import (
    DIMS,
    Trial,
    Verdict,
    decide,
    dims_for_all,
    graphs_of,
    try_method,
)
from countwise.core import parallel
from countwise.core.options import positive
from countwise.core.progress import announce, listening
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, collecting_warnings, describe, plural, warn
from countwise.methods.registry import CONTROL, DEFAULT_METHOD, METHODS, get_method
from countwise.pipeline.analysis import prepare
from countwise.pipeline.choice import CANDIDATES
from countwise.pipeline.record import Record
from countwise.pipeline.settings import Settings
from countwise.steps.graph import connectivities
from countwise.steps.neighbors import nearest_neighbors
from countwise.steps.umap import umap_layout

BUDGET = 15.0
_COSTS = ("low", "medium", "unknown", "high")
_MAP_NEIGHBORS, _DIAGNOSED_DIMS = 14, 10


@dataclass(frozen=True)
class Portrait:
    """A method on all genes of the cells tried, at its best number of dimensions."""

    dims: int
    seconds: float
    layout: np.ndarray | None
    diagnostics: Diagnostics | None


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
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def ranking(self) -> pd.DataFrame:
        """Each method's best row."""
        return self.table.drop_duplicates("method") if len(self.table) else self.table

    @property
    def options(self) -> str:
        """The options of `countwise run` that follow the recommendation."""
        dims = f" --dims {self.dims}" if self.dims else ""
        return "" if self.method is None else f"--method {self.method}{dims}"

    def __repr__(self) -> str:
        ranking = (
            self.ranking.to_string(index=False, float_format="%.3f") if len(self.table) else ""
        )
        return f"{self.conclusion}\n\n{ranking}".strip()


def compare(
    adata: AnnData,
    methods: str | Sequence[str] | None = None,
    *,
    budget: float = BUDGET,
    labels: str | None = None,
    sample: str | None = None,
    layer: str | None = None,
    qc: bool = True,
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
    sample, layer, qc, rng
        As for `run`. Telling the samples apart earns a method nothing.

    Examples
    --------
    >>> import countwise as cw
    >>> cw.compare(cw.simulate.null(300, 300), ["pearson_analytic"]).verdict
    'no structure'
    """
    if not isinstance(adata, AnnData):
        raise InputError(f"An AnnData is needed, not a {type(adata).__name__}. See cw.read.")
    settings = Settings(layer=layer, sample=sample, qc=qc, round_counts=True, seed=seed_of(rng))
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
    names, budget = (
        _in_order(methods),
        positive("The budget", budget) if methods is None else np.inf,
    )
    with collecting_warnings() as warnings:
        record = Record(asdict(settings) | {"threads": parallel.thread_count()}, warnings)

        def load_with_labels() -> Dataset:
            adata = load()
            if labels is not None:
                # Under a name that the intake leaves alone.
                adata.obs["label to score"] = labels_of(adata, labels, "labels")
            return adata

        adata = prepare(load_with_labels, settings, record)
        folds = draw_folds(adata, record.analysed_by, None, settings.seed)
        if not folds:
            why = f"It takes {FEWEST_CELLS} cells and {FEWEST_GENES} genes to tell methods apart."
            return Comparison("cannot tell", f"Cannot tell. {why}", record=record.as_dict())
        parallel.for_each(Fold.summarise_hidden_genes, folds)
        study = drawn_cells(adata, folds[0].cells)
        contest = _Contest(folds, study, settings.seed, study.obs.get("label to score"))
        deadline, skipped = time.perf_counter() + budget, []
        for name in names:
            if name in CANDIDATES or time.perf_counter() < deadline:
                contest.enter(name)
            else:
                skipped.append(name)
    if not contest.trials:
        raise InputError(f"No method could be tried. {contest.failed[DEFAULT_METHOD]}")
    verdict = decide(contest.trials)
    cells = pd.DataFrame({"depth": study.counts.depths}).assign(
        **({} if contest.labels is None else {"label": contest.labels.array})
    )
    return Comparison(
        *_conclusion(verdict, contest.portraits, study.n_obs, adata.n_obs),
        table=contest.table(verdict),
        failed=contest.failed,
        skipped=skipped,
        portraits=contest.portraits,
        cells=cells,
        record=record.as_dict(),
    )


class _Contest:
    """The methods tried so far."""

    def __init__(
        self, folds: list[Fold], study: Dataset, seed: int, labels: pd.Series | None
    ) -> None:
        self._folds, self._study, self._seed, self.labels = folds, study, seed, labels
        self.trials: list[Trial] = []
        self.portraits: dict[str, Portrait] = {}
        self.failed: dict[str, str] = {}
        self._purities: dict[tuple[str, int], float] = {}

    def enter(self, method: str) -> None:
        """A model that must be fitted for each rank gets only the baseline's best."""
        announce(f"Trying {method}")
        dims: Sequence[int] = DIMS
        if not get_method(method).model.is_nested:
            dims = [self.portraits[DEFAULT_METHOD].dims if self.portraits else 10]
        try:
            with listening(lambda *_: None), collecting_warnings():
                trials = try_method(self._folds, method, {}, dims, self._seed)
                verdict = decide([*self.trials, *trials])
                best = trials[int(verdict.scores[len(self.trials) :].argmax())].dims
                self.portraits[method] = self._portrait(method, dims, best)
            self.trials += trials
        except Exception as error:
            self.failed[method] = describe(error)

    def table(self, verdict: Verdict) -> pd.DataFrame:
        """Best first."""
        rows = [
            {"method": trial.method, "dims": trial.dims or None, "score": score}
            | {"lead": score - verdict.scores[verdict.baseline], "error": error}
            | {"evidence": trial.evidence, "depth_following": trial.depth_following}
            | {"seconds": self.portraits[trial.method].seconds}
            | (
                {}
                if self.labels is None
                else {"purity": self._purities.get((trial.method, trial.dims))}
            )
            for trial, score, error in zip(
                verdict.trials, verdict.scores, verdict.errors, strict=True
            )
        ]
        table = pd.DataFrame(rows).astype({"dims": "Int64"})
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def _portrait(self, method: str, dims: Sequence[int], best: int) -> Portrait:
        wanted = dims if self.labels is not None or len(dims) == 1 else [max(best, _DIAGNOSED_DIMS)]
        start = time.perf_counter()
        graphs, applied, points = graphs_of(self._study, method, {}, wanted, self._seed)
        seconds = time.perf_counter() - start
        if self.labels is not None:
            for number, graph in graphs.items():
                self._purities[method, number] = metrics.label_purity(graph, self.labels)
        if points is None:
            return Portrait(best, seconds, None, None)
        graph = connectivities(nearest_neighbors(points[:, :best], _MAP_NEIGHBORS, seed=self._seed))
        diagnostics = diagnostics_of(self._study, applied, points)
        return Portrait(
            best, seconds, umap_layout(graph, diagnostics.components, seed=self._seed), diagnostics
        )


def _in_order(methods: str | Sequence[str] | None) -> list[str]:
    if methods is None or methods == "all":
        known = [m for m in METHODS.values() if methods == "all" or m.family != CONTROL]
        # One of each kind comes before the variants.
        known.sort(
            key=lambda m: (_COSTS.index(m.cost), bool({"n_genes", "zscore"} & set(m.defaults)))
        )
        return list(dict.fromkeys([*CANDIDATES, *(method.name for method in known)]))
    named = [methods] if isinstance(methods, str) else methods
    return list(dict.fromkeys([DEFAULT_METHOD, *(get_method(name).name for name in named)]))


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
    cost = f"It took {portraits[method].seconds:.1f} seconds on {plural(n_tried, 'cell')}."
    if verdict.chosen == verdict.baseline:
        text = f"The method makes no difference that these counts can show, so use {use}."
        return "no difference", f"{text} {verdict.reason()} {cost}", method, dims
    return "recommended", f"Use {use}. {verdict.reason()} {cost}", method, dims
