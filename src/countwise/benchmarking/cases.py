"""The counts that the methods are given in each benchmark."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise import metrics
from countwise.api.dataset import Dataset
from countwise.api.labels import obs_column
from countwise.api.source import counts_of
from countwise.benchmarking.plan import PUBLISHED_DIMS, Input, Plan
from countwise.core.counts import Counts
from countwise.core.subsample import SubsampledCells, subsample_rows
from countwise.errors import InputError, plural
from countwise.io.read import read
from countwise.pipeline.intake import counts_in_x
from countwise.simulate import SIMULATORS

_MAIN_DIMS = {"consistency": 50, "downsampling": 10, "scaling": 10, "simulation": 10}
_SCALING_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_DIAGNOSED_CELLS = 400


@dataclass(frozen=True)
class Case:
    """One replicate. Each view is fitted alone; all have the cells of `whole`.

    The views are two halves of the genes, a simulation, or the reduced and the deep counts.
    """

    benchmark: str
    dataset: str
    replicate: int
    main_dims: int
    whole: Dataset
    views: list[Dataset]
    labels: pd.Series | None = None
    truth: np.ndarray | None = None


def load(source: Input, benchmark: str, plan: Plan) -> Dataset | None:
    """A source's chosen cells and genes with counts, once they are known to suit the benchmark."""
    if source.data is None:
        return None
    adata = source.data if isinstance(source.data, AnnData) else read(source.data)
    adata = counts_in_x(Dataset(adata, adata.X), source.layer)
    counts, features = counts_of(adata, allow_empty=True)
    if source.labels != Input.labels:
        obs_column(adata, source.labels, "labels")
    kept = counts.margins.cell_totals > 0
    for column, wanted in source.where.items():
        values = obs_column(adata, column, "where").astype(str)
        kept &= values.isin(np.atleast_1d(wanted).astype(str)).to_numpy()
    if kept.sum() <= (3 if benchmark in ("diagnostics", "simulation") else max(plan.k)):
        raise InputError(
            f"{source.name} has {plural(int(kept.sum()), 'cell')}, too few for {benchmark}."
        )
    adata = _part(Dataset(adata[:, features], counts), kept)
    if benchmark == "downsampling" and (median := _median_total(adata)) <= plan.depth:
        raise InputError(
            f"{source.name} has a median of {median:,.0f} counts, so it cannot be downsampled to "
            f"{plan.depth:,.0f}. Choose deeper data or a lower depth."
        )
    return adata


def cases(benchmark: str, source: Input, adata: Dataset | None, plan: Plan) -> Iterator[Case]:
    """Each replicate in turn; for scaling, each size."""
    dims = source.dims or PUBLISHED_DIMS.get(source.simulator or "", _MAIN_DIMS[benchmark])
    n_cases = len(_SCALING_SHARES) if benchmark == "scaling" else plan.replicates
    for number in range(n_cases):
        rng = np.random.default_rng([plan.seed, number])
        truth = None
        if benchmark == "simulation":
            whole, truth = _simulated(source, adata, plan, rng)
            views = [whole]
        else:
            assert adata is not None
            whole, views = _drawn(benchmark, adata, number, plan, rng)
        labels = whole.obs.get(source.labels)
        replicate = 1 if benchmark == "scaling" else number + 1
        yield Case(benchmark, source.name, replicate, dims, whole, views, labels, truth)


def diagnosed_cells(adata: Dataset, plan: Plan) -> Dataset:
    """As many cells as the paper's diagnostics took."""
    return _sample(adata, _DIAGNOSED_CELLS, np.random.default_rng(plan.seed))


def _drawn(
    benchmark: str, adata: Dataset, number: int, plan: Plan, rng: np.random.Generator
) -> tuple[Dataset, list[Dataset]]:
    """A case's cells of real counts, and its views of them."""
    if benchmark == "scaling":
        n_cells = max(round(_SCALING_SHARES[number] * adata.n_obs), max(plan.k) + 1)
        whole = _sample(adata, n_cells, rng)
        return whole, [whole]
    whole = _sample(adata, plan.n_cells, rng)
    return _halves(whole, rng) if benchmark == "consistency" else _depths(whole, plan, rng)


def _simulated(
    source: Input, reference: Dataset | None, plan: Plan, rng: np.random.Generator
) -> tuple[Dataset, np.ndarray]:
    simulator = SIMULATORS[str(source.simulator)]
    options: dict[str, Any] = {"rng": rng}
    if plan.n_cells is not None:
        options["n_cells"] = plan.n_cells
    if reference is not None:
        options["reference"] = reference.to_anndata()
    options |= source.options
    try:
        inspect.signature(simulator).bind(**options)
    except TypeError as error:
        raise InputError(f"{source.simulator} {error}.") from error
    adata = simulator(**options)
    truth = metrics.neighbors_of(adata.obsm["truth"], max(plan.k))
    return _part(Dataset.of(adata)), truth


def _halves(adata: Dataset, rng: np.random.Generator) -> tuple[Dataset, list[Dataset]]:
    first = rng.permutation(adata.n_vars) < round(adata.n_vars / 2)
    totals = [adata.counts.select(genes=half).margins.cell_totals for half in (first, ~first)]
    cells = np.minimum(*totals) > 0
    return _part(adata, cells), [_part(adata, cells, half) for half in (first, ~first)]


def _depths(adata: Dataset, plan: Plan, rng: np.random.Generator) -> tuple[Dataset, list[Dataset]]:
    """Molecules are drawn from the whole matrix: first how many each cell keeps, then which."""
    totals = adata.counts.margins.cell_totals
    seed = int(rng.integers(2**31))
    wanted = np.array([round(totals.sum() * plan.depth / _median_total(adata))])
    targets = subsample_rows(np.array([0, len(totals)]), totals, wanted, np.array([-1]), seed)
    reduced: Counts = SubsampledCells(adata.counts, targets, seed)
    cells = targets > 0
    genes = reduced.margins.gene_totals > 0
    views = [_part(Dataset(adata, counts), cells, genes) for counts in (reduced, adata.counts)]
    return views[0], views


def _sample(adata: Dataset, n_cells: int | None, rng: np.random.Generator) -> Dataset:
    """Some random cells, in their order."""
    return _part(adata, rng.permutation(adata.n_obs) < (n_cells or adata.n_obs))


def _median_total(adata: Dataset) -> float:
    return float(np.median(adata.counts.margins.cell_totals))


def _part(
    adata: Dataset, cells: np.ndarray | None = None, genes: np.ndarray | None = None
) -> Dataset:
    """A copy of some cells, and of those of some genes that have counts in them."""
    counts = adata.counts.select(cells=cells)
    genes = (counts.margins.gene_totals > 0) & (True if genes is None else genes)
    obs = adata.obs if cells is None else adata.obs[cells]
    return Dataset(AnnData(obs=obs, var=adata.var[genes]), counts.select(genes=genes).to_csr())
