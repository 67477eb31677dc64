"""A whole benchmark, from a plan to its results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from countwise.api.dataset import Dataset
from countwise.api.diagnostics import Diagnostics, diagnose
from countwise.api.genes import find_genes
from countwise.benchmarking import cases
from countwise.benchmarking.grid import outcomes
from countwise.benchmarking.plan import Input, Plan
from countwise.benchmarking.results import COLUMNS, MAIN, Results
from countwise.benchmarking.scores import all_scores, cell_detail
from countwise.benchmarking.store import Store
from countwise.core.progress import announce, quietly
from countwise.core.random import Rng, seed_of
from countwise.errors import collecting_warnings, describe, plural, some, warn
from countwise.methods.registry import METHODS


def benchmark(
    *,
    consistency: Any = None,
    simulation: Any = None,
    downsampling: Any = None,
    scaling: Any = None,
    diagnostics: Any = None,
    methods: str | Sequence[str] | None = None,
    overdispersions: Sequence[str | float] = Plan.overdispersions,
    n_comps: int | str | Sequence[int | str] = MAIN,
    k: int | Sequence[int] = Plan.k,
    replicates: int = Plan.replicates,
    n_cells: int | None = Plan.n_cells,
    depth: float = Plan.depth,
    thorough: bool = Plan.thorough,
    cache: str | os.PathLike[str] | None = None,
    rng: Rng = 0,
) -> Results:
    """Run the consistency, simulation and downsampling benchmarks over a grid.

    A method that fails is recorded in the table, and the rest go on.

    Parameters
    ----------
    consistency, downsampling, scaling, diagnostics
        The data sets for each: one or a list of paths, AnnData, or mappings like a plan's tables.
    simulation
        Simulators, by name or as such mappings. If no data is given at all, the paper's five.
    methods
        By default all.
    overdispersions
        Settings to try besides each method's default: numbers, "genewise" or "global".
    n_comps
        Numbers of dimensions; "main" for the paper's, and "all" for no PCA.
    k
        Numbers of neighbours, without the cell itself.
    replicates, n_cells
        How many times to draw the data, and the most cells to draw. None takes all.
    depth
        The median total after downsampling.
    thorough
        If false, factor models and walktrap clusters get only the main number of dimensions.
    cache
        A folder for finished fits. A later call carries on from them.
    rng
        A seed or generator.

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
    settings = {
        "consistency": consistency,
        "simulation": simulation,
        "downsampling": downsampling,
        "scaling": scaling,
        "diagnostics": diagnostics,
        "methods": list(METHODS) if methods is None else methods,
        "overdispersions": overdispersions,
        "dims": n_comps,
        "k": k,
        "replicates": replicates,
        "n_cells": n_cells,
        "depth": depth,
        "thorough": thorough,
        "seed": seed_of(rng),
    }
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

    store = Store(cache)
    rows = []
    cells = []
    diagnostics = {}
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


def _diagnostics(source: Input, adata: Dataset, plan: Plan) -> dict[str, Diagnostics]:
    adata = cases.diagnosed_cells(adata, plan)
    found = {}
    for method in plan.methods:
        announce(f"diagnostics, {source.name}: {method}")
        try:
            with collecting_warnings(), quietly():
                found[method] = diagnose(adata, method, marker=source.marker, rng=plan.seed)
        except Exception as error:
            warn(f"{method} has no diagnostics on {source.name}. {describe(error)}")
    return found
