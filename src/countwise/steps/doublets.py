"""One sample's doublet scores and calls, from an embedding that is linear in proportions."""

import numpy as np
from scipy.special import expit

from countwise.core.parallel import ordered_map, pieces
from countwise.steps.neighbors import Search

_RATE_PER_CELL, _LEAST_RATE, _MOST_RATE = 8e-6, 0.01, 0.2
_FEWEST_CELLS = 3
_REFERENCE_CELLS, _SIMULATED_PER_CELL, _MOST_SIMULATED, _MOST_PROBES = 3000, 3, 4000, 1000
_NEIGHBOURS_PER_ROOT, _MOST_NEIGHBOURS = 1.2, 60
_QUERIES_AT_ONCE = 1024
# Twice the depth of a like cell multiplies the odds by two to this power.
_DEPTH_POWER = 4
# Above the 2 of a continuum's middle, or of a type too small to fill a neighbourhood.
_LEAST_ODDS = 4
_LEAST_ENRICHMENT = 4


def default_rate(n_cells: np.ndarray) -> np.ndarray:
    """The share of doublets that a droplet experiment with so many cells usually has."""
    return np.clip(_RATE_PER_CELL * n_cells, _LEAST_RATE, _MOST_RATE)


def judge_sample(
    places: np.ndarray, depths: np.ndarray, expected_rate: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's score, and whether it is called."""
    n_cells = len(places)
    if n_cells < _FEWEST_CELLS or (places == places[0]).all():
        return np.zeros(n_cells), np.zeros(n_cells, bool)
    first = np.resize(rng.permutation(n_cells), min(_SIMULATED_PER_CELL * n_cells, _MOST_SIMULATED))
    parents = np.stack([first, (first + rng.integers(1, n_cells, len(first))) % n_cells])
    reference = rng.permutation(n_cells)[:_REFERENCE_CELLS]
    log_odds, excess = _evidence(places, depths, reference, parents)
    mixed, probes = log_odds[:n_cells], log_odds[n_cells:]
    # Single cells vary in depth too, so it only counts where the expression suits a doublet.
    scores = expit(mixed + _DEPTH_POWER * (mixed > 0) * excess[:n_cells].clip(0, np.log(2)))

    # Sums are less noisy than cells, and so are near every cell when there is no structure. Then
    # high odds are about as common among the cells as among the doublets.
    enrichment = _share_at_least(probes, mixed) / _share_at_least(mixed, mixed)
    telling = mixed[enrichment >= _LEAST_ENRICHMENT].min(initial=np.inf)
    eligible = np.flatnonzero(mixed >= max(telling, np.log(_LEAST_ODDS)))
    highest = eligible[np.argsort(-scores[eligible], kind="stable")]
    called = np.zeros(n_cells, bool)
    called[highest[: round(expected_rate * n_cells)]] = True
    return scores, called


def add_cells(
    places: np.ndarray, depths: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The places and depths of the sums of the cells in each column of `parents`."""
    totals = depths[parents].sum(axis=0)
    shares = (depths[parents] / totals).astype(np.float32)
    return np.einsum("pd,pdk->dk", shares, places[parents]), totals


def _evidence(
    places: np.ndarray, depths: np.ndarray, reference: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    """Two rows, with columns for the cells and then for some of the simulated doublets.

    The first is the log density of doublets over that of cells. The second is the log depth over
    that of a single cell in the same place.
    """
    n_cells, n_simulated = len(places), parents.shape[1]
    sums, sum_depths = add_cells(places, depths, parents)
    candidates = np.concatenate([reference, n_cells + np.arange(n_simulated)])
    search = Search(np.vstack([places, sums]), candidates)
    single_logs = np.log(np.concatenate([depths, sum_depths / 2])).astype(np.float32)
    first, second = np.hstack([np.full((2, n_cells), -1), parents]).astype(np.int32)
    k = min(_MOST_NEIGHBOURS, round(_NEIGHBOURS_PER_ROOT * len(candidates) ** 0.5))
    by_rank = np.linspace(1, 0, k, endpoint=False, dtype=np.float32)

    def weigh(rows: slice) -> np.ndarray:
        near = search.nearest(rows, k)
        own = np.arange(rows.start, rows.stop)[:, None]
        # A cell and a doublet made from it are alike whatever the cell is.
        related = (first[near] == own) | (second[near] == own)
        related |= (near == first[own]) | (near == second[own])
        weights = by_rank * ~related
        total, simulated = weights.sum(axis=1), (weights * (near >= n_cells)).sum(axis=1)
        odds = (simulated + 0.5) / (total - simulated + 0.5) * (len(reference) / n_simulated)
        usual = (weights * single_logs[near]).sum(axis=1) / np.maximum(total, by_rank[-1])
        return np.stack([np.log(odds), (single_logs[rows] - usual) * (total > 0)], dtype=float)

    n_queries = n_cells + min(n_cells, _MOST_PROBES)
    return np.hstack(list(ordered_map(weigh, pieces(n_queries, _QUERIES_AT_ONCE))))


def _share_at_least(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(np.sort(values), limits) / len(values)
