"""Methods tried one after another on the same folds, each with a portrait."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from countwise import metrics
from countwise.api.dataset import Dataset
from countwise.api.diagnostics import DIAGNOSED_DIMS, Diagnostics, diagnostics_of
from countwise.choosing.held_out import Fold
from countwise.choosing.trials import DIMS, Trial, Verdict, decide, place, try_methods
from countwise.core.progress import announce, quietly
from countwise.errors import collecting_warnings, describe
from countwise.methods.registry import DEFAULT_METHOD, get_method
from countwise.steps.graph import connectivities
from countwise.steps.neighbors import nearest_neighbors
from countwise.steps.umap import umap_layout

_MAP_NEIGHBORS = 14
_DIMS_WITHOUT_BASELINE = 10


@dataclass(frozen=True)
class Portrait:
    """A method on all genes of the cells tried, at its best number of dimensions."""

    dims: int
    seconds: float
    layout: np.ndarray | None
    diagnostics: Diagnostics | None


class Contest:
    """The methods tried so far. `study` has all genes of the folds' cells, and `labels` are its."""

    def __init__(
        self, folds: list[Fold], study: Dataset, labels: pd.Series | None, seed: int
    ) -> None:
        self._folds = folds
        self._study = study
        self._labels = labels
        self._seed = seed
        self._purities: dict[tuple[str, int], float] = {}
        self.trials: list[Trial] = []
        self.portraits: dict[str, Portrait] = {}
        self.failed: dict[str, str] = {}

    def enter(self, method: str) -> None:
        """A model that must be fitted for each rank gets only the baseline's best."""
        announce(f"Trying {method}")
        dims: Sequence[int] = DIMS
        if not get_method(method).model.is_nested:
            baseline = self.portraits.get(DEFAULT_METHOD)
            dims = [baseline.dims if baseline else _DIMS_WITHOUT_BASELINE]
        try:
            with quietly(), collecting_warnings():
                trials = try_methods(self._folds, [method], {}, dims, self._seed)
                verdict = decide([*self.trials, *trials])
                best = trials[int(verdict.scores[len(self.trials) :].argmax())].dims
                self.portraits[method] = self._portrait(method, dims, best)
            self.trials += trials
        except Exception as error:
            self.failed[method] = describe(error)

    def table(self, verdict: Verdict) -> pd.DataFrame:
        """Best first."""
        trials = verdict.trials
        table = pd.DataFrame(
            {
                "method": [trial.method for trial in trials],
                "dims": pd.array([trial.dims or None for trial in trials], "Int64"),
                "score": verdict.scores,
                "lead": verdict.scores - verdict.scores[verdict.baseline],
                "error": verdict.errors,
                "evidence": [trial.evidence for trial in trials],
                "depth_following": [trial.depth_following for trial in trials],
                "seconds": [self.portraits[trial.method].seconds for trial in trials],
            }
        )
        if self._labels is not None:
            table["purity"] = [self._purities.get((trial.method, trial.dims)) for trial in trials]
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def cells(self) -> pd.DataFrame:
        """The depth of each cell in the portraits, and its label if there are any."""
        cells = pd.DataFrame({"depth": self._study.counts.depths})
        return cells if self._labels is None else cells.assign(label=self._labels.array)

    def _portrait(self, method: str, dims: Sequence[int], best: int) -> Portrait:
        if self._labels is None and len(dims) > 1:
            dims = [max(best, DIAGNOSED_DIMS)]
        start = time.perf_counter()
        placed = place(self._study, method, {}, max(dims), self._seed)
        graphs = placed.graphs(dims)
        seconds = time.perf_counter() - start
        if self._labels is not None:
            for number, graph in graphs.items():
                self._purities[method, number] = metrics.label_purity(graph, self._labels)
        applied, points = placed
        if points is None:
            return Portrait(best, seconds, None, None)
        nearest = nearest_neighbors(points[:, :best], _MAP_NEIGHBORS, seed=self._seed)
        diagnostics = diagnostics_of(self._study, applied, points)
        layout = umap_layout(connectivities(nearest), diagnostics.components, seed=self._seed)
        return Portrait(best, seconds, layout, diagnostics)
