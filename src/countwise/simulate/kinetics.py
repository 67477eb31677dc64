"""Runs of a regulatory network through time, in the manner of dyngen (Cannoodt et al. 2021)."""

from typing import NamedTuple

import numpy as np

from countwise.errors import warn
from countwise.simulate.drawing import Generator
from countwise.simulate.network import SPLICING, Backbone, Rates, Regulation

CENSUS = 4.0
"""The time between two records of a run."""

_STEP = 0.25
_RUNS, _JITTER, _ATTEMPTS = 32, 0.005, 6


class Course(NamedTuple):
    """Runs x censuses x factors, from the start of the burn-in. Protein is relative."""

    unspliced: np.ndarray
    spliced: np.ndarray
    protein: np.ndarray


def run_factors(generator: Generator | None, backbone: Backbone, base: np.ndarray) -> Course:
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
        if step % round(CENSUS / _STEP) == 0:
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
    return Course(*np.array(records, np.float32).transpose(1, 2, 0, 3))


def runs_to_every_end(generator: Generator, backbone: Backbone, rates: np.ndarray) -> Course:
    """While an end is unvisited, draw more runs and let one that gets there replace a spare one."""

    def visits(course: Course) -> np.ndarray:
        return course.protein[:, :, backbone.ends].max(axis=1) > 0.5

    course = run_factors(generator, backbone, rates)
    for _ in range(_ATTEMPTS):
        missing = np.flatnonzero(~visits(course).any(axis=0))
        if not len(missing):
            return course
        more = run_factors(generator, backbone, rates)
        for end in missing[visits(more)[:, missing].any(axis=0)]:
            spare = np.setdiff1d(np.arange(_RUNS), visits(course).argmax(axis=0))[-1]
            for kept, new in zip(course, more, strict=True):
                kept[spare] = new[visits(more)[:, end].argmax()]
    if not visits(course).any(axis=0).all():
        warn("No run reached one of the network's three ends. Another seed gives another network.")
    return course


def count_molecules(
    generator: Generator,
    regulation: Regulation,
    base: np.ndarray,
    course: Course,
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
    unspliced_kept, rna_kept, protein_kept = (np.exp(-CENSUS * loss) for loss in losses)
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


def _jittered(generator: Generator, rates: np.ndarray) -> Rates:
    return Rates(*rates[:, None] * generator.normal(1, _JITTER, (4, _RUNS, rates.shape[1])))
