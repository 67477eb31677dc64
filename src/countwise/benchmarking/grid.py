"""Every method, setting and number of dimensions on one case."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from countwise.api.dataset import Dataset
from countwise.benchmarking.cases import Case
from countwise.benchmarking.fits import fit_graphs
from countwise.benchmarking.plan import ALL, Plan
from countwise.benchmarking.results import MAIN
from countwise.benchmarking.store import Store
from countwise.core.progress import announce, quietly
from countwise.errors import describe
from countwise.methods.registry import USER, Method, get_method
from countwise.pipeline.record import checksum


class Entry(NamedTuple):
    """A place in the grid."""

    method: str
    setting: str
    dims: int


@dataclass(frozen=True)
class Outcome:
    """A graph of each view, with the costs; or the reason for there being none."""

    graphs: list[np.ndarray] = field(default_factory=list)
    cpu_seconds: float = np.nan
    peak_mb: float = np.nan
    error: str = ""


def outcomes(case: Case, plan: Plan, store: Store) -> dict[Entry, Outcome]:
    """Fit everything that the plan asks for and the store lacks."""
    found: dict[Entry, Outcome] = {}
    checksums = [checksum(view.counts) for view in case.views]
    # In downsampling the cost is that of the reduced counts.
    charged = slice(1 if case.benchmark == "downsampling" else None)
    for method, setting, options, dims in _fits(case, plan):
        announce(f"{case.benchmark}, {case.dataset}, replicate {case.replicate}: {method.name}")
        asked = method.name, options, dims, max(plan.k), plan.seed + case.replicate
        # Nothing shows whether a user's function, or anything that it calls, has changed.
        kept_in = Store(None) if method.family == USER else store
        try:
            views = [
                kept_in.get([digest, *asked], partial(_fit, view, *asked))
                for view, digest in zip(case.views, checksums, strict=True)
            ]
        except _MethodFailed as failure:
            found |= {Entry(method.name, setting, d): Outcome(error=str(failure)) for d in dims}
            continue
        for place, number in enumerate(dims):
            found[Entry(method.name, setting, number)] = Outcome(
                [view["graphs"][place] for view in views],
                float(sum(view["cpu_seconds"][place] for view in views[charged])),
                float(max(view["peak_mb"] for view in views[charged])),
            )
    return found


class _MethodFailed(Exception):
    """Apart from a failure to store the result, which must stop the benchmark."""


def _fit(view: Dataset, *asked: Any) -> dict[str, np.ndarray]:
    try:
        with quietly():
            return vars(fit_graphs(view, *asked))
    except Exception as error:
        raise _MethodFailed(describe(error)) from error


def _fits(case: Case, plan: Plan) -> Iterator[tuple[Method, str, dict[str, Any], list[int]]]:
    words: dict[Any, int] = {MAIN: case.main_dims, ALL: case.whole.n_obs - 1}
    asked = [MAIN] if case.benchmark == "scaling" else plan.dims
    dims = sorted({int(words.get(number, number)) for number in asked})
    for method in map(get_method, plan.methods):
        if method.model.is_nested or method.gives == "neighbors":
            groups = [dims]
        elif plan.thorough or case.main_dims not in dims:
            groups = [[number] for number in dims]
        else:
            groups = [[case.main_dims]]
        settings: dict[str, dict[str, Any]] = {MAIN: {}}
        if "overdispersion" in method.options() and case.benchmark != "scaling":
            settings |= {str(a): {"overdispersion": a} for a in plan.overdispersions}
        for setting, options in settings.items():
            for group in groups:
                yield method, setting, options, group
