"""Cells along the branching runs of a regulatory network."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from countwise.core.parallel import serial_blas
from countwise.core.random import Rng, seed_of
from countwise.errors import InputError, warn
from countwise.simulate import drawing, network
from countwise.simulate.drawing import Generator
from countwise.simulate.network import SPLICING, Backbone, Rates, Regulation
from countwise.simulate.reference import read_reference, sums

_RUNS, _JITTER, _ATTEMPTS = 32, 0.005, 6
_STEP, _CENSUS = 0.25, 4.0
_CENSUSES_PER_STRETCH, _LANDMARKS, _LEAST_TOTAL = 5, 1000, 10
_LEVELS = (np.arange(2000) + 0.5) / 2000
_BRANCHES = ["trunk", "end 1", "between forks", "end 2", "end 3"]


class _Course(NamedTuple):
    """Runs x censuses x factors, from the start of the burn-in. Protein is relative."""

    unspliced: np.ndarray
    spliced: np.ndarray
    protein: np.ndarray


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
    n_factors, start = len(backbone.genes), round(backbone.burn_in / _CENSUS)
    n_targets = (n_genes - n_factors) // 2
    rates = network.random_rates(generator, n_genes)

    course = _runs_to_every_end(generator, backbone, rates[:, :n_factors])
    ideal = _run_factors(None, backbone, rates[:, :n_factors]).spliced[:, start:]
    states = course.spliced[:, start:].reshape(-1, n_factors)
    with serial_blas():
        weights, branch, time = _along_backbone(states, ideal, backbone)
        chosen = generator.choice(len(states), n_cells, p=weights / weights.sum())
        truth = _scaling(generator, states[chosen])
    run, census = np.divmod(chosen, ideal.shape[1])
    regulation = Regulation(network.downstream(generator, n_factors, n_targets, n_genes))
    molecules = _molecules(generator, regulation, rates, course, run, census + start)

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
    proportions = counts.data / np.repeat(totals, np.diff(counts.indptr))
    return np.quantile(totals[totals > _LEAST_TOTAL], _LEVELS), np.quantile(
        np.sort(proportions), _LEVELS
    )


def _jittered(generator: Generator, rates: np.ndarray) -> Rates:
    return Rates(*rates[:, None] * generator.normal(1, _JITTER, (4, _RUNS, rates.shape[1])))


def _run_factors(generator: Generator | None, backbone: Backbone, base: np.ndarray) -> _Course:
    """Tau-leaping, or without a generator one noise-free run to each end."""
    rates = Rates(*base[:, None]) if generator is None else _jittered(generator, base)
    allowed = np.ones((len(backbone.ends) if generator is None else _RUNS, base.shape[1]))
    if generator is None:
        for row, losers in zip(allowed, backbone.losers, strict=True):
            row[losers] = 0
    regulation, half = Regulation(backbone.genes), rates.half_protein()
    unspliced, spliced, protein = np.zeros((3, *allowed.shape))
    records = []
    for step in range(round((backbone.burn_in + backbone.duration) / _STEP)):
        if step % round(_CENSUS / _STEP) == 0:
            records.append([unspliced, spliced, protein / half])
        made = rates.transcription * regulation(protein / half) * allowed
        if step * _STEP < backbone.burn_in:
            made *= backbone.early
        events = _STEP * np.array(
            [made, SPLICING * unspliced, rates.decay * unspliced, rates.decay * spliced]
        )
        made, cut, lost, lost_spliced = events if generator is None else generator.poisson(events)
        # Each mRNA yields hundreds of proteins, whose own sampling noise is negligible.
        protein = protein + _STEP * (rates.translation * spliced - rates.protein_decay * protein)
        unspliced = np.maximum(unspliced + made - cut - lost, 0)
        spliced = np.maximum(spliced + cut - lost_spliced, 0)
    return _Course(*np.array(records, np.float32).transpose(1, 2, 0, 3))


def _runs_to_every_end(generator: Generator, backbone: Backbone, rates: np.ndarray) -> _Course:
    """While an end is unvisited, draw more runs and let one that gets there replace a spare one."""

    def visits(course: _Course) -> np.ndarray:
        return course.protein[:, :, backbone.ends].max(axis=1) > 0.5

    course = _run_factors(generator, backbone, rates)
    for _ in range(_ATTEMPTS):
        missing = np.flatnonzero(~visits(course).any(axis=0))
        if not len(missing):
            return course
        more = _run_factors(generator, backbone, rates)
        for end in missing[visits(more)[:, missing].any(axis=0)]:
            spare = np.setdiff1d(np.arange(_RUNS), visits(course).argmax(axis=0))[-1]
            for kept, new in zip(course, more, strict=True):
                kept[spare] = new[visits(more)[:, end].argmax()]
    if not visits(course).any(axis=0).all():
        warn("No run reached one of the network's three ends. Another seed gives another network.")
    return course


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
    return under_way / np.bincount(stretch, under_way).clip(1)[stretch], branch, census * _CENSUS


def _molecules(
    generator: Generator,
    regulation: Regulation,
    base: np.ndarray,
    course: _Course,
    run: np.ndarray,
    census: np.ndarray,
) -> np.ndarray:
    """Cells x (unspliced, spliced) x genes. The other genes follow the factors census by census.

    Given the history of transcription, RNA numbers are Poisson about means that have a closed form.
    """
    n_factors = course.protein.shape[2]
    molecules = np.zeros((len(run), 2, base.shape[1]), np.int16)
    molecules[:, 0, :n_factors] = course.unspliced[run, census]
    molecules[:, 1, :n_factors] = course.spliced[run, census]
    rates = _jittered(generator, base[:, n_factors:])
    losses = rates.decay + SPLICING, rates.decay, rates.protein_decay
    unspliced_kept, rna_kept, protein_kept = (np.exp(-_CENSUS * loss) for loss in losses)
    protein_per_mrna = rates.translation / (rates.protein_decay * rates.half_protein())
    unspliced, rna, protein = np.zeros((3, *rates.decay.shape))
    for now in range(census.max() + 1):
        spliced = generator.poisson(np.maximum(rna - unspliced, 0))
        cells = np.flatnonzero(census == now)
        runs = run[cells]
        seen, inverse = np.unique(runs, return_inverse=True)
        molecules[cells, 0, n_factors:] = generator.poisson(unspliced[seen])[inverse]
        molecules[cells, 1, n_factors:] = spliced[runs]
        protein = protein * protein_kept + spliced * protein_per_mrna * (1 - protein_kept)
        made = rates.transcription * regulation(np.hstack([course.protein[:, now], protein]))
        unspliced = unspliced * unspliced_kept + made / losses[0] * (1 - unspliced_kept)
        rna = rna * rna_kept + made / losses[1] * (1 - rna_kept)
    return molecules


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
