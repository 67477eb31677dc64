"""Trying methods and numbers of dimensions on folds, and deciding between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from countwise.api.fits import apply_method
from countwise.api.fitted import Applied
from countwise.choosing.held_out import MOST_CELLS, NEIGHBORS, Fold, Links, pooled
from countwise.core.parallel import for_each, ordered_map, serial_blas
from countwise.errors import collecting_warnings
from countwise.methods.registry import DEFAULT_METHOD, get_method
from countwise.steps.nested_neighbors import nested_neighbors
from countwise.steps.pca import max_components, rough_scores

DIMS = (2, 3, 5, 7, 10, 15, 20, 30, 50)

# The best of a few dozen standard normal scores passes this about once in a thousand.
_STRUCTURE = 4.0
# The judges themselves disagree by about this much.
_CLEAR_LEAD = 0.03
_CLEARLY_LESS_DEPTH = 0.2
_KIN = "logp1_centred"


@dataclass(frozen=True)
class Trial:
    """A method in some dimensions. `agreement` is judges x the cells of every fold in turn."""

    method: str
    dims: int
    agreement: np.ndarray
    evidence: float
    depth_following: float
    links: list[Links]


@dataclass(frozen=True)
class Verdict:
    """Each trial's score, with the standard error of its lead over the best of the baseline.

    Scores are shares of the best that any trial reached, averaged over the judges.
    """

    trials: list[Trial]
    scores: np.ndarray
    errors: np.ndarray
    baseline: int
    chosen: int

    @property
    def choice(self) -> Trial:
        return self.trials[self.chosen]

    @property
    def evidence(self) -> float:
        return max(trial.evidence for trial in self.trials)

    @property
    def has_structure(self) -> bool:
        return self.evidence > _STRUCTURE

    @property
    def lead(self) -> float:
        """Of the choice over the baseline."""
        return float(self.scores[self.chosen] - self.scores[self.baseline])

    def reason(self) -> str:
        """Why this method, in a sentence."""
        chosen, baseline = self.choice, self.trials[self.baseline]
        if chosen is baseline:
            return f"No other method clearly beat {baseline.method} at predicting held-out genes."
        lead = f"{self.lead:+.1%} ± {self.errors[self.chosen]:.1%}"
        if self.lead > max(2 * self.errors[self.chosen], _CLEAR_LEAD):
            return (
                f"{chosen.method} predicted held-out genes better than {baseline.method} ({lead})."
            )
        return (
            f"{chosen.method} predicted held-out genes as well as {baseline.method} ({lead}), and "
            f"its neighbours follow depth less ({chosen.depth_following:.2f} against "
            f"{baseline.depth_following:.2f})."
        )


class Placed(NamedTuple):
    """A method's fit to some cells, and their points unless it gives only distances."""

    applied: Applied
    points: np.ndarray | None

    def graphs(self, dims: Sequence[int]) -> dict[int, np.ndarray]:
        """Each cell's neighbours in those of `dims` that the data allow. 0 is for a distance."""
        k = min(NEIGHBORS, self.applied.counts.n_cells // 8)
        if self.points is None:
            return {0: self.applied.neighbors(k).indices}
        possible = sorted({min(number, self.points.shape[1]) for number in dims})
        return dict(zip(possible, nested_neighbors(self.points, possible, k), strict=True))


def place(
    adata: AnnData, method: str, options: Mapping[str, Any], n_comps: int, seed: int
) -> Placed:
    """Fit a method and embed by it, with a PCA that need not settle."""
    entry = get_method(method)
    options = {**options, **entry.options_for_dims(n_comps)}
    applied = apply_method(adata, method, rng=seed, options=options)
    if entry.gives != "values":
        return Placed(applied, applied.embedded().scores if entry.gives == "embedding" else None)
    values = applied.transformed()
    n_comps = min(n_comps, max_components(values.shape))
    return Placed(applied, rough_scores(values, n_comps, seed=seed))


@serial_blas()
def try_methods(
    folds: Sequence[Fold],
    methods: Sequence[str],
    options: Mapping[str, Any],
    dims: Sequence[int],
    seed: int,
) -> list[Trial]:
    """A trial for each method and number of dimensions. Several are only for nested methods."""
    graphs: dict[tuple[str, Fold], dict[int, np.ndarray]] = {}

    def fit(method: str, fold: Fold) -> None:
        with collecting_warnings():
            graphs[method, fold] = place(fold.seen, method, options, max(dims), seed).graphs(dims)

    def judged(entry: tuple[str, int]) -> Trial:
        method, number = entry
        links = [Links.of(graphs[method, fold][number]) for fold in folds]
        pairs = list(zip(folds, links, strict=True))
        agreement = np.hstack([fold.agreement(its) for fold, its in pairs]) / len(folds)
        evidence = pooled([fold.evidence(its) for fold, its in pairs])
        depth = float(np.mean([fold.depth_following(its) for fold, its in pairs]))
        return Trial(method, number, agreement, evidence, depth, links)

    jobs: list[Callable[[], None]] = [partial(fit, *pair) for pair in product(methods, folds)]
    jobs += [fold.find_judges for fold in folds if not fold.has_judges]
    for_each(lambda job: job(), jobs)
    entries = [(name, number) for name in methods for number in graphs[name, folds[0]]]
    return list(ordered_map(judged, entries))


def decide(trials: list[Trial]) -> Verdict:
    """The best of the baseline, unless another is clearly better, or as good with less of depth."""
    agreement = np.array([trial.agreement for trial in trials])
    best = np.abs(agreement.sum(axis=2)).max(axis=0)
    shares = (agreement / np.where(best > 0, best, 1)[:, None]).mean(axis=1)
    scores = shares.sum(axis=1)
    methods = np.array([trial.method for trial in trials])

    def errors_from(reference: int) -> np.ndarray:
        # A link counts towards both its ends, so cells carry half as much independent evidence.
        return (shares - shares[reference]).std(axis=1) * np.sqrt(2 * shares.shape[1])

    def entry_of(method: str) -> int:
        """The middle of the dimensions that are as good as its best, which noise moves less."""
        top = int(np.where(methods == method, scores, -np.inf).argmax())
        near = np.flatnonzero((methods == method) & (scores >= scores[top] - errors_from(top)))
        return int(near[len(near) // 2] if len(near) > 2 else top)

    entries = {str(method): entry_of(method) for method in dict.fromkeys(methods)}
    chosen = baseline = entries.get(DEFAULT_METHOD, entries[methods[0]])
    errors = errors_from(baseline)
    lead = scores - scores[baseline]
    margin = np.maximum(2 * errors, _CLEAR_LEAD)
    if better := [entry for entry in entries.values() if lead[entry] > margin[entry]]:
        chosen = max(better, key=scores.__getitem__)
    else:
        # Only the baseline's nearest kin is trusted on a tie: the others differ in more than depth.
        following = np.array([trial.depth_following for trial in trials])
        follows_less = following < following[baseline] - _CLEARLY_LESS_DEPTH
        cleaner = (methods == _KIN) & (lead > -margin) & follows_less
        # Dimensions of noise make neighbours follow everything less, depth included.
        dims = np.array([trial.dims for trial in trials])
        cleaner &= dims <= max(dims[baseline], dims[entries.get(_KIN, baseline)])
        if cleaner.any():
            chosen = int(np.where(cleaner, scores, -np.inf).argmax())
    return Verdict(trials, scores, errors, baseline, chosen)


def dims_for_all(dims: int, n_cells: int) -> int:
    """More cells than were tried can support more dimensions, and hold rarer types."""
    return max(dims, min(round(dims * max(n_cells / MOST_CELLS, 1) ** 0.25), DIMS[-1]))
