"""Cells along the branching runs of a regulatory network."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from countwise.core.parallel import serial_blas
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError
from countwise.simulate import drawing, network
from countwise.simulate.drawing import Generator
from countwise.simulate.kinetics import CENSUS, count_molecules, run_factors, runs_to_every_end
from countwise.simulate.network import Backbone, Regulation
from countwise.simulate.reference import read_reference, sums

_CENSUSES_PER_STRETCH, _LANDMARKS, _LEAST_TOTAL = 5, 1000, 10
_LEVELS = (np.arange(2000) + 0.5) / 2000
_BRANCHES = ["trunk", "end 1", "between forks", "end 2", "end 3"]


def dyngen_like(
    n_cells: int | None = None,
    n_genes: int | None = None,
    *,
    reference: AnnData | None = None,
    rng: Rng = 0,
) -> AnnData:
    """Simulate a trajectory that forks twice, driven by a stochastic regulatory network.

    Parameters
    ----------
    n_cells, n_genes
        By default 5,000 and 1,000. There must be at least 70 genes.
    reference
        Counts that supply the distributions of the cells' totals and of non-zero proportions.
    rng
        A seed or generator.

    Returns
    -------
    Counts in `X`, the branch in `obs["label"]`, the time along the backbone in `obs["time"]`, a
    3-D scaling of the true factor levels in `obsm["truth"]`, and each gene's `var["role"]`.
    """
    n_cells = drawing.size("n_cells", n_cells, 5000)
    n_genes = drawing.size("n_genes", n_genes, 1000, least=70)
    generator = np.random.default_rng(seed_of(rng))
    totals, proportions = _sequencing(reference)
    backbone = network.backbone(generator)
    n_factors, start = len(backbone.genes), round(backbone.burn_in / CENSUS)
    n_targets = (n_genes - n_factors) // 2
    rates = network.random_rates(generator, n_genes)

    course = runs_to_every_end(generator, backbone, rates[:, :n_factors])
    ideal = run_factors(None, backbone, rates[:, :n_factors]).spliced[:, start:]
    states = course.spliced[:, start:].reshape(-1, n_factors)
    with serial_blas():
        weights, branch, time = _along_backbone(states, ideal, backbone)
        chosen = generator.choice(len(states), n_cells, p=weights / weights.sum())
        truth = _scaling(generator, states[chosen])
    run, census = np.divmod(chosen, ideal.shape[1])
    regulation = Regulation(network.downstream(generator, n_factors, n_targets, n_genes))
    molecules = count_molecules(generator, regulation, rates, course, run, census + start)

    adata = drawing.assemble(
        _sequence(generator, molecules, totals, proportions),
        truth,
        None,
        label=pd.Categorical.from_codes(branch[chosen], _BRANCHES).remove_unused_categories(),
        time=time[chosen],
    )
    per_role = [n_factors, n_targets, n_genes - n_factors - n_targets]
    adata.var["role"] = pd.Categorical(np.repeat(["factor", "target", "housekeeping"], per_role))
    return adata


def _sequencing(reference: AnnData | None) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles of the cells' totals and of the non-zero proportions."""
    if reference is None:
        normal = special.ndtri(_LEVELS)
        return 290 * np.exp(0.4 * normal), np.exp(0.7 * normal)
    counts = read_reference(reference).counts
    totals = sums(counts, 1)
    if totals.max() <= _LEAST_TOTAL:
        raise InputError(f"The reference needs cells with more than {_LEAST_TOTAL} counts.")
    proportions = np.sort(counts.data / np.repeat(totals, np.diff(counts.indptr)))
    return np.quantile(totals[totals > _LEAST_TOTAL], _LEVELS), np.quantile(proportions, _LEVELS)


def _along_backbone(
    states: np.ndarray, ideal: np.ndarray, backbone: Backbone
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each state's branch and time, and a weight that makes all stretches equally likely."""
    scale = ideal.max(axis=(0, 1)).clip(1)
    ideal = ideal / scale
    first, second = (
        int((np.abs(ideal[end] - ideal[end + 1]).max(axis=1) > 0.1).argmax()) for end in (0, 1)
    )
    stops = [
        int((way[:, end] >= 0.9 * way[-1, end]).argmax())
        for way, end in zip(ideal, backbone.ends, strict=True)
    ]
    spans = [(0, 0, first), (0, first, stops[0] + 1), (1, first, second)]
    spans += [(end, second, stops[end] + 1) for end in (1, 2)]
    way, branch, census = np.array(
        [
            (way, branch, census)
            for branch, (way, *span) in enumerate(spans)
            for census in range(*span)
        ]
    ).T
    points = ideal[way, census]
    nearest = (np.square(points).sum(axis=1) - 2 * (states / scale) @ points.T).argmin(axis=1)
    way, branch, census = way[nearest], branch[nearest], census[nearest]
    under_way = census < np.array(stops)[way]
    stretch = branch * ideal.shape[1] + census // _CENSUSES_PER_STRETCH
    return under_way / np.bincount(stretch, under_way).clip(1)[stretch], branch, census * CENSUS


def _sequence(
    generator: Generator, molecules: np.ndarray, totals: np.ndarray, proportions: np.ndarray
) -> sparse.csr_matrix:
    """Map totals and non-zero proportions by rank to those of real data, and draw counts."""
    held = molecules.sum(axis=(1, 2))
    ranks = (held.argsort(kind="stable").argsort() + 0.5) / len(held)
    depths = np.rint(np.interp(ranks, _LEVELS, totals)).astype(np.int64)
    some = molecules[:_LANDMARKS] / held[:_LANDMARKS, None, None]
    quantiles = np.quantile(np.sort(some[some > 0]), _LEVELS)

    def draw(stream: Generator, cells: slice) -> np.ndarray:
        shares = molecules[cells] / held[cells, None, None]
        weights = (np.interp(shares, quantiles, proportions) * (shares > 0)).sum(axis=1)
        return stream.multinomial(depths[cells], weights / weights.sum(axis=1, keepdims=True))

    return drawing.in_blocks(generator, len(held), draw)


def _scaling(generator: Generator, factors: np.ndarray) -> np.ndarray:
    """Landmark multidimensional scaling of the correlation distance, in three dimensions."""
    levels = np.log2(factors.astype(np.float64) + 1)
    top = np.quantile(levels, 0.99, axis=0)
    levels /= np.where(top > 0, top, 1)
    levels -= levels.mean(axis=1, keepdims=True)
    levels /= np.linalg.norm(levels, axis=1, keepdims=True)
    landmarks = generator.permutation(len(levels))[:_LANDMARKS]
    squared = np.square((1 - levels @ levels[landmarks].T) / 2)
    squared -= squared[landmarks].mean(axis=0)
    squared -= squared.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(-squared[landmarks] / 2)
    return -squared @ (vectors[:, :-4:-1] / np.sqrt(values[:-4:-1].clip(1e-12))) / 2
