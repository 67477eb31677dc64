"""Gene regulatory networks and their rates, in the manner of dyngen (Cannoodt et al. 2021)."""

from typing import NamedTuple

import numpy as np

from countwise.simulate.drawing import Generator

SPLICING = np.log(2) / 2

_TIME_PER_LINK, _TIME_PER_FORK = 30, 160
_MOST_REGULATORS = 5


class Edge(NamedTuple):
    regulator: int
    strength: float = 1.0
    hill: float = 2.0
    activates: bool = True


class Gene(NamedTuple):
    edges: list[Edge]
    basal: float = 0.0
    independence: float = 1.0


class Backbone(NamedTuple):
    """The transcription factors. The way to each end has its losing rivals and its last factor."""

    genes: list[Gene]
    early: np.ndarray
    losers: list[list[int]]
    ends: list[int]
    burn_in: float
    duration: float


class Rates(NamedTuple):
    """Runs x genes rates of transcription, translation and decay."""

    transcription: np.ndarray
    translation: np.ndarray
    decay: np.ndarray
    protein_decay: np.ndarray

    def half_protein(self) -> np.ndarray:
        most_mrna = SPLICING * self.transcription / (self.decay * (self.decay + SPLICING))
        return most_mrna * self.translation / (2 * self.protein_decay)


class Regulation:
    """The activity of some genes, from the protein levels of all."""

    def __init__(self, genes: list[Gene]) -> None:
        # An edge of no strength changes nothing, and gives every gene a product to take.
        edges = [gene.edges or [Edge(0, 0.0, activates=False)] for gene in genes]
        self._starts = np.cumsum([0] + [len(own) for own in edges[:-1]])
        columns = zip(*(edge for own in edges for edge in own), strict=True)
        self._regulator, self._strength, self._hill, self._activates = map(np.array, columns)
        independence = np.array([gene.independence for gene in genes])
        self._independence = np.repeat(independence, [len(own) for own in edges])
        n_activators = np.add.reduceat(self._activates.astype(int), self._starts)
        self._offset = np.array([gene.basal for gene in genes]) - independence**n_activators

    def __call__(self, relative_protein: np.ndarray) -> np.ndarray:
        levels = np.log(relative_protein + 1e-9)[:, self._regulator]
        bound = self._strength * np.exp(self._hill * levels)
        active = np.where(self._activates, bound + self._independence, 1)
        above = self._offset + np.multiply.reduceat(active, self._starts, axis=1)
        return np.maximum(above / np.multiply.reduceat(bound + 1, self._starts, axis=1), 0)


def random_rates(generator: Generator, n_genes: int) -> np.ndarray:
    """One row for each field of `Rates`."""
    rates = generator.uniform([10, 100, 2.5, 5], [20, 150, 5, 10], (n_genes, 4)).T
    rates[2:] = np.log(2) / rates[2:]
    return rates


def backbone(generator: Generator) -> Backbone:
    """Three chains, a fork, a second fork on one arm, and a chain on each of the three ends."""
    genes = [Gene([], basal=1)]

    def add(*edges: Edge, basal: float = 0, independence: float = 1) -> int:
        genes.append(Gene(list(edges), basal, independence))
        return len(genes) - 1

    def chain(last: int, length: int) -> int:
        for _ in range(length):
            last = add(Edge(last))
        return last

    def gate(*needed: int) -> int:
        return add(*(Edge(gene, hill=4) for gene in needed), independence=0)

    def fork(last: int) -> tuple[list[int], list[int]]:
        entry = add(Edge(last))
        rivals = [entry + 1, entry + 2]
        for own, other in (rivals, rivals[::-1]):
            add(Edge(entry, 1, 4), Edge(own, 2, 4), Edge(other, 10, 4, False), independence=0.5)
        nots = [add(Edge(rival, 100, 4, False), basal=1) for rival in rivals]
        gates = [gate(rival, other) for rival, other in zip(rivals, nots[::-1], strict=True)]
        decided = add(*(Edge(one, hill=4) for one in gates))
        arms = [[gate(rival, decided) for _ in range(3)] for rival in rivals]
        return rivals, [arm[-1] for arm in arms]

    lengths = generator.integers(4, 7, 6)
    first, arms = fork(chain(0, int(lengths[:3].sum()) - 1))
    second, later_arms = fork(arms[1])
    ends = [chain(arm, n) for arm, n in zip([arms[0], *later_arms], lengths[3:], strict=True)]
    early = np.array([gene.basal > 0 for gene in genes])
    early[: lengths[0]] = True
    longest = _TIME_PER_LINK * (lengths[:3].sum() + lengths[4:].max()) + 2 * _TIME_PER_FORK
    losers = [[first[1]], [first[0], second[1]], [first[0], second[0]]]
    return Backbone(genes, early, losers, ends, 1.2 * _TIME_PER_LINK * lengths[0], 1.2 * longest)


def downstream(generator: Generator, n_factors: int, n_targets: int, n_genes: int) -> list[Gene]:
    """Targets of the factors and of earlier targets, then housekeeping genes."""
    first_housekeeping = n_factors + n_targets
    genes = []
    for gene in range(n_factors, n_genes):
        n_edges = min(generator.geometric(0.5), _MOST_REGULATORS)
        if gene < first_housekeeping:
            limits = np.where(generator.random(n_edges) < 0.5, n_factors, gene)
            regulators = generator.integers(limits)
        else:
            regulators = generator.integers(first_housekeeping, n_genes, n_edges)
        edges = [
            Edge(one, 100 ** generator.random(), _hill(generator), generator.random() < 0.75)
            for one in np.unique(regulators).tolist()
        ]
        activating = [edge.activates for edge in edges]
        genes.append(Gene(edges, 1e-4 if all(activating) else 0.5 if any(activating) else 1))
    return genes


def _hill(generator: Generator) -> float:
    while not 1 <= (hill := generator.normal(2, 2)) <= 10:
        pass
    return hill
