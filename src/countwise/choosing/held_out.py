"""Judging a neighbour graph by genes that had no part in making it.

Neighbours that are truly alike agree in those genes too. Agreeing about depth or about the sample
earns nothing, as both are taken out of the held-out values first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api.dataset import Dataset
from countwise.api.fits import apply_method
from countwise.api.labels import sample_codes
from countwise.api.source import counts_of
from countwise.core.counts import Counts
from countwise.core.groups import membership
from countwise.core.jit import fast_kernel, kernel
from countwise.core.packed import PackedCounts
from countwise.steps.pca import max_components, rough_scores

NEIGHBORS = 20
MOST_CELLS = 5000
FEWEST_CELLS, FEWEST_GENES = 50, 40
N_PARTS = 4

# Each favours graphs of its own kind, so both are asked.
_JUDGES = ("pearson_analytic", "logp1_centred")
_JUDGED_DIMS, _LEADING_DIMS = 50, 5
_FEWEST_FOR_TREND = 30


@dataclass(frozen=True)
class Links:
    """An undirected graph. Each link's weight is divided by the roots of its ends' degrees.

    Without that, a few deep cells become everyone's neighbours and too many dimensions score best.
    """

    one: np.ndarray
    other: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, graph: np.ndarray) -> "Links":
        """From each node's neighbours. A link that both its ends chose weighs double."""
        scale = (graph.shape[1] + np.bincount(graph.ravel(), minlength=len(graph))) ** -0.5
        (one, other), weight = np.empty((2, graph.size), np.int64), np.empty(graph.size)
        n_links = _list_links(np.ascontiguousarray(graph, np.int32), scale, one, other, weight)
        return cls(one[:n_links], other[:n_links], weight[:n_links])

    def products(self, points: np.ndarray) -> np.ndarray:
        """Each link's weight times the dot product of its ends."""
        products = np.empty(len(self.one))
        _dot_products(self.one, self.other, np.ascontiguousarray(points, np.float32), products)
        return products * self.weight

    def among(self, members: np.ndarray) -> "Links":
        """The links within a mask of nodes, which are numbered afresh."""
        inside = members[self.one] & members[self.other]
        number = members.cumsum() - 1
        return Links(number[self.one[inside]], number[self.other[inside]], self.weight[inside])


class Fold:
    """Some cells with three quarters of their genes (`seen`), and the rest as judges.

    `cells` are positions in the AnnData from which the fold was drawn.
    """

    def __init__(
        self, study: Dataset, cells: np.ndarray, held: np.ndarray, sample: str | None, seed: int
    ) -> None:
        parts = [study.counts.select(genes=genes) for genes in (~held, held)]
        usable = np.minimum(*(part.margins.cell_totals for part in parts)) > 0
        self.cells = cells[usable]
        self.seen, self._hidden = (_packed(study, part, usable) for part in parts)
        self._depth = study.counts.margins.cell_totals[usable]
        self._samples = sample_codes(self.seen, sample)[0]
        self._seed = seed
        self._judges: list[np.ndarray] = []

    @property
    def has_judges(self) -> bool:
        return bool(self._judges)

    def find_judges(self) -> None:
        """Summarise the held-out genes, which must come before any scoring."""
        for method in _JUDGES:
            values = apply_method(self._hidden, method, rng=self._seed).transformed()
            scores = np.zeros((len(self.cells), 1), np.float32)
            if values.moments.variance.any():
                n_comps = min(_JUDGED_DIMS, max_components(values.shape))
                scores = rough_scores(values, n_comps, seed=self._seed)
            self._judges.append(_less_group_means(scores, self._samples).astype(np.float32))
        self._squares = np.array([np.square(p, dtype=float).sum() or 1 for p in self._judges])
        self._log_depth = _less_group_means(np.log(self._depth)[:, None], self._samples)
        self._residuals = self._less_depth(slice(None))

    def agreement(self, links: Links) -> np.ndarray:
        """Judges x cells: each cell's part in the autocorrelation over the graph."""
        parts = np.zeros((len(self._judges), len(self.cells)))
        for row, points in zip(parts, self._judges, strict=True):
            products = links.products(points)
            row += sum(np.bincount(end, products, len(row)) for end in (links.one, links.other))
        return parts / self._squares[:, None]

    def explained_by(self, labels: np.ndarray) -> np.ndarray:
        """For each judge, the share of variance between these groups, beyond chance."""
        by_chance = (len(np.unique(labels)) - 1) / len(labels)
        within = [np.square(_less_group_means(points, labels)).sum() for points in self._judges]
        return 1 - by_chance - within / self._squares

    def gain_of_splits(self, labels: np.ndarray) -> Callable[[np.ndarray, np.ndarray], float]:
        """For clusters of all cells: what parting two masks of them adds to what they explain.

        It is a share, beyond chance, and the mean over the judges.
        """
        own = labels[self.cells]
        members = membership(own, labels.max() + 1)
        sizes = members.sum(axis=0)
        sums = [members.T @ points for points in self._judges]
        explained = self.explained_by(own).clip(1e-12)

        def gain(one: np.ndarray, other: np.ndarray) -> float:
            n_one, n_other = sizes[one].sum(), sizes[other].sum()
            if not n_one or not n_other:
                return np.inf
            gaps = [
                each[one].sum(axis=0) / n_one - each[other].sum(axis=0) / n_other for each in sums
            ]
            squares = np.array([gap @ gap for gap in gaps]) * n_one * n_other / (n_one + n_other)
            return float(np.mean((squares / self._squares - 1 / len(own)) / explained))

        return gain

    def depth_following(self, links: Links) -> float:
        """The autocorrelation of log depth over the graph: 1 if neighbours have equal depths."""
        logs = self._log_depth
        return float(2 * links.products(logs).sum() / (np.square(logs).sum() or 1))

    def evidence(self, links: Links, members: np.ndarray | None = None) -> float:
        """A standard normal score if these cells, by default all, have no structure."""
        points = self._residuals
        if members is not None:
            links, points = links.among(members), self._less_depth(members)
        # The leading dimensions alone show a faint signal that the others would drown.
        products = (links.products(points[:, :dims]) for dims in (_LEADING_DIMS, None))
        return max(float(each.sum() / (np.linalg.norm(each) or 1)) for each in products)

    def _less_depth(self, cells: np.ndarray | slice) -> np.ndarray:
        """The first judge's points of some cells, less their own trend with depth."""
        samples, depth = self._samples[cells], self._depth[cells]
        points = _less_group_means(self._judges[0][cells], samples)
        # A sample's own effect grows with depth, so each has its own trend; small ones share one.
        trends = np.where(np.bincount(samples)[samples] >= _FEWEST_FOR_TREND, samples, -1)
        for trend in np.unique(trends):
            own = trends == trend
            points[own] = _less_depth_trend(points[own], depth[own], samples[own])
        return points.astype(np.float32)


def pooled(scores: Sequence[float]) -> float:
    """One standard normal score, from folds that are correlated through each other's genes."""
    n_folds = len(scores)
    return float(sum(scores) / np.sqrt(n_folds + n_folds * (n_folds - 1) / (N_PARTS - 1)))


def draw_folds(adata: AnnData, sample: str | None, n_folds: int | None, seed: int) -> list[Fold]:
    """Folds of at most `MOST_CELLS` random cells; none if the counts are too few to tell anything.

    By default there are more folds of fewer cells, whose scores are noisier.
    """
    rng = np.random.default_rng(seed)
    cells = np.sort(rng.permutation(adata.n_obs)[:MOST_CELLS])
    study = drawn_cells(adata, cells)
    if study.n_obs < FEWEST_CELLS or study.n_vars < FEWEST_GENES:
        return []
    # Dealt in order of expression, so that every part has its share of the few high genes.
    order = np.argsort(-study.counts.margins.gene_totals, kind="stable")
    deals = rng.permuted(
        np.resize(np.arange(N_PARTS), (-(-len(order) // N_PARTS), N_PARTS)), axis=1
    )
    part = deals.ravel()[order.argsort()]
    n_folds = n_folds or int(np.clip(MOST_CELLS // 2 // study.n_obs, 1, N_PARTS))
    folds = [Fold(study, cells, part == number, sample, seed) for number in range(n_folds)]
    return [fold for fold in folds if len(fold.cells) >= FEWEST_CELLS]


def drawn_cells(adata: AnnData, cells: np.ndarray) -> Dataset:
    """Some cells in memory, with the genes that they have and whole counts."""
    counts, features = counts_of(adata, allow_fractions=True)
    most_entries = int(counts.margins.cell_detected[cells].sum())
    counts = PackedCounts(counts.select(cells=cells), most_entries, "Drawing cells")
    seen = counts.margins.gene_totals > 0
    var = adata.var.iloc[features[seen]]
    return Dataset(AnnData(obs=adata.obs.iloc[cells], var=var), counts.select(genes=seen))


def _packed(study: Dataset, part: Counts, cells: np.ndarray) -> Dataset:
    genes = part.margins.gene_totals > 0
    counts = PackedCounts(
        part.select(cells=cells, genes=genes), part.n_entries, "Holding out genes"
    )
    var = pd.DataFrame(index=pd.RangeIndex(counts.n_genes).astype(str))
    return Dataset(AnnData(obs=study.obs[cells], var=var), counts)


def _less_group_means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = membership(groups, groups.max() + 1).T @ points
    return points - (sums / np.bincount(groups).clip(1)[:, None])[groups]


def _less_depth_trend(points: np.ndarray, depth: np.ndarray, samples: np.ndarray) -> np.ndarray:
    ranks = depth.argsort().argsort() / len(depth)
    trend = _less_group_means(np.column_stack([np.log(depth), ranks, ranks**2, ranks**3]), samples)
    return points - trend @ np.linalg.lstsq(trend, points, rcond=1e-6)[0]


@kernel
def _list_links(
    graph: np.ndarray, scale: np.ndarray, one: np.ndarray, other: np.ndarray, weight: np.ndarray
) -> int:
    """Each link once. Returns their number."""
    n_links = 0
    for node, neighbors in enumerate(graph):
        for neighbor in neighbors:
            is_mutual = False
            for rank in range(graph.shape[1]):
                is_mutual |= graph[np.uint32(neighbor), rank] == np.int32(node)
            one[n_links], other[n_links] = node, neighbor
            weight[n_links] = (1 + is_mutual) * scale[node] * scale[neighbor]
            n_links += (not is_mutual) | (node < neighbor)
    return n_links


@fast_kernel
def _dot_products(one: np.ndarray, other: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    for link in range(len(one)):
        total = np.float32(0)
        for dimension in range(points.shape[1]):
            total += points[one[link], dimension] * points[other[link], dimension]
        out[link] = total
