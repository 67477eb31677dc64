"""From a case's graphs to rows of the table, and to the detail on its cells."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from countwise import metrics
from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.embed import embed
from countwise.api.graph import cluster, umap
from countwise.api.neighbors import neighbors
from countwise.benchmarking.cases import Case
from countwise.benchmarking.grid import Entry, Outcome
from countwise.benchmarking.plan import Plan
from countwise.benchmarking.results import MAIN, CellDetail, Choice
from countwise.benchmarking.store import Store
from countwise.errors import collecting_warnings
from countwise.methods.registry import CONTROL, get_method


def has_vote(method: str) -> bool:
    """Whether a method has a say in which neighbours are reliable."""
    return _in_paper(method) and get_method(method).family != CONTROL


def _in_paper(method: str) -> bool:
    return get_method(method).in_paper


class Scores:
    """The scores of one case at one `k` and number of dimensions."""

    def __init__(self, case: Case, found: Mapping[Entry, Outcome], k: int, dims: int) -> None:
        self.case = case
        self.k = k
        self.dims = dims
        self._outcomes = {entry: outcome for entry, outcome in found.items() if entry.dims == dims}
        self._graphs = {
            entry: [graph[:, :k] for graph in outcome.graphs]
            for entry, outcome in self._outcomes.items()
            if not outcome.error
        }
        self._reliable: np.ndarray | None = None
        if case.benchmark == "downsampling" and self._graphs:
            voters = self._main_entries(has_vote)
            self._reliable = metrics.reliable_neighbors(self._graphs[entry][1] for entry in voters)
        self._per_cell = {entry: self._overlap(graphs) for entry, graphs in self._graphs.items()}

    def rows(self, plan: Plan, store: Store) -> Iterator[dict[str, Any]]:
        """One for each method and setting, failed or not."""
        case = self.case
        compared = self._main_entries(_in_paper)
        overlaps = {entry: _mean(cells) for entry, cells in self._per_cell.items()}
        divisor = _mean(np.array([overlaps[entry] for entry in compared])) or np.nan
        shared = {
            "benchmark": case.benchmark,
            "dataset": case.dataset,
            "replicate": case.replicate,
            "k": self.k,
            "main_dims": self.dims == case.main_dims,
            "n_compared": len(compared),
            "n_cells": case.whole.n_obs,
            "n_genes": case.whole.n_vars,
        }
        if self._reliable is not None:
            sizes = (self._reliable >= 0).sum(axis=1)
            shared["n_reliable"] = _mean(sizes[sizes >= metrics.LEAST_RELIABLE])
        for entry, outcome in self._outcomes.items():
            row = shared | entry._asdict() | {"family": get_method(entry.method).family}
            row |= {name: getattr(outcome, name) for name in ("cpu_seconds", "peak_mb", "error")}
            if not outcome.error and case.benchmark != "scaling":
                row |= {"overlap": overlaps[entry], "relative_overlap": overlaps[entry] / divisor}
                row |= self._against_groups(self._graphs[entry], plan, store)
            yield row

    def choices(self) -> Iterator[Choice]:
        """The detail in each setting."""
        main = {entry.method: entry for entry in self._graphs if entry.setting == MAIN}
        for setting in dict.fromkeys(entry.setting for entry in self._graphs):
            shown = main | {e.method: e for e in self._graphs if e.setting == setting}
            graphs = [self._graphs[entry][0] for entry in shown.values()]
            agreement = np.zeros((len(graphs), len(graphs)))
            for i, j in zip(*np.triu_indices(len(graphs)), strict=True):
                agreement[i, j] = agreement[j, i] = metrics.overlap(graphs[i], graphs[j])
            overlap = np.array([self._per_cell[entry] for entry in shown.values()], float)
            reliable = None if self._reliable is None else (self._reliable >= 0).sum(axis=1)
            yield Choice(self.k, self.dims, setting, list(shown), overlap, agreement, reliable)

    def _main_entries(self, counts: Callable[[str], bool]) -> list[Entry]:
        """The methods that count, in their main setting. If none does, all do."""
        main = [entry for entry in self._graphs if entry.setting == MAIN] or list(self._graphs)
        return [entry for entry in main if counts(entry.method)] or main

    def _overlap(self, graphs: list[np.ndarray]) -> np.ndarray:
        if self._reliable is not None:
            return metrics.reliable_overlap(graphs[0], self._reliable, per_cell=True)
        other = graphs[-1] if self.case.truth is None else self.case.truth[:, : self.k]
        return metrics.overlap(graphs[0], other, per_cell=True)

    def _against_groups(
        self, graphs: list[np.ndarray], plan: Plan, store: Store
    ) -> dict[str, float]:
        case = self.case
        scores = {}
        if case.labels is not None:
            scored = graphs if case.benchmark == "consistency" else graphs[:1]
            shares = [metrics.same_label(graph, case.labels) for graph in scored]
            scores["same_label"] = float(np.mean(shares))
        if case.truth is not None and (plan.thorough or self.dims == case.main_dims):
            true = _walktrap(case.truth[:, : self.k], store)
            found = _walktrap(graphs[0], store)
            scores["ari"] = metrics.adjusted_rand_index(true, found)
            scores["ami"] = metrics.adjusted_mutual_information(true, found)
        return scores


def all_scores(case: Case, found: Mapping[Entry, Outcome], plan: Plan) -> list[Scores]:
    dims = sorted({entry.dims for entry in found})
    return [Scores(case, found, k, number) for k, number in product(plan.k, dims)]


def cell_detail(case: Case, scores: list[Scores], seed: int) -> CellDetail:
    """The map and the clusters come from the shifted log, whichever method is shown on them."""
    adata = Dataset(case.whole, case.whole.counts)
    with collecting_warnings():
        embed(adata, n_comps=min(case.main_dims, 50), rng=seed)
        neighbors(adata, rng=seed)
    cluster(adata, rng=seed)
    umap(adata, rng=seed)
    codes = adata.obs[keys.CLUSTER].cat.codes.to_numpy()
    depth = adata.counts.margins.cell_totals
    choices = [c for s in scores for c in s.choices()]
    sizes = np.bincount(codes)[codes]
    return CellDetail(case.benchmark, case.dataset, depth, sizes, adata.obsm[keys.UMAP], choices)


def _walktrap(graph: np.ndarray, store: Store) -> np.ndarray:
    digest = hashlib.sha256(graph.tobytes()).hexdigest()
    kept = store.get(["walktrap", graph.shape, digest], lambda: {"labels": metrics.walktrap(graph)})
    return kept["labels"]


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan
