"""A whole benchmark, from a plan to its results."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from countwise.api.dataset import Dataset
from countwise.api.diagnostics import Diagnostics, diagnose
from countwise.api.genes import find_genes
from countwise.benchmarking import cases
from countwise.benchmarking.grid import outcomes
from countwise.benchmarking.plan import Plan, Source
from countwise.benchmarking.results import COLUMNS, Results
from countwise.benchmarking.scores import all_scores, cell_detail
from countwise.benchmarking.store import Store
from countwise.core.progress import announce, listening
from countwise.errors import collecting_warnings, describe, plural, some, warn


def benchmark(*, cache: str | os.PathLike[str] | None = None, **settings: Any) -> Results:
    """Run the consistency, simulation and downsampling benchmarks over a grid.

    A method that fails is recorded in the table, and the rest go on.

    Parameters
    ----------
    cache
        A folder for finished fits. A later call carries on from them.
    **settings
        ``consistency``, ``downsampling``, ``scaling`` and ``diagnostics`` each list data sets, as
        paths or AnnData, and ``simulation`` lists simulators; by default the paper's five are run.
        The grid is ``methods`` (by default all), further ``overdispersions``, ``dims`` (numbers,
        "main" for the paper's, "all" for no PCA), ``k``, ``replicates`` and the most ``cells``.
        The manual has the rest.

    Returns
    -------
    The tidy `table`, with the detail that `write_benchmark` draws.

    Examples
    --------
    >>> import countwise as cw
    >>> adata = cw.simulate.cell_types(200, 400)
    >>> found = cw.benchmark(consistency=adata, methods=["logp1", "raw_counts"], replicates=1)
    >>> found.table.sort_values("overlap")["method"].tolist()
    ['raw_counts', 'logp1']
    """
    return run_plan(Plan.of(settings), None if cache is None else Path(cache))


def run_plan(plan: Plan, cache: Path | None) -> Results:
    """Every data set is read and checked before the first fit."""
    announce("Reading")
    work = [
        (name, source, cases.load(source, name, plan))
        for name, sources in plan.sources.items()
        for source in sources
    ]
    for _, source, adata in work:
        if source.marker is not None and adata is not None:
            find_genes(adata.var, source.marker)

    store, rows, cells, diagnostics = Store(cache), [], [], {}
    for name, source, adata in work:
        if name == "diagnostics":
            assert adata is not None
            diagnostics[source.name] = _diagnostics(source, adata, plan)
            continue
        for case in cases.cases(name, source, adata, plan):
            scores = all_scores(case, outcomes(case, plan, store), plan)
            rows += [row for part in scores for row in part.rows(plan, store)]
            if case.replicate == 1 and name != "scaling":
                cells.append(cell_detail(case, scores, plan.seed))
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    if len(failed := table[table["error"] != ""]):
        methods = some(failed["method"].unique())
        warn(f"{plural(len(failed), 'row')} of the table hold an error, for {methods}.")
    return Results(table, cells, diagnostics)


def _diagnostics(source: Source, adata: Dataset, plan: Plan) -> dict[str, Diagnostics]:
    adata, found = cases.diagnosed_cells(adata, plan), {}
    for method in plan.methods:
        announce(f"diagnostics, {source.name}: {method}")
        try:
            with collecting_warnings(), listening(lambda *_: None):
                found[method] = diagnose(adata, method, marker=source.marker, rng=plan.seed)
        except Exception as error:
            warn(f"{method} has no diagnostics on {source.name}. {describe(error)}")
    return found
