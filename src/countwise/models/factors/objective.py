"""The penalised negative log-likelihood of a factor model, as a function of its parameters.

`log mu = cells @ genes.T`, with the columns paired so that every term is one of that product:

    cells:  offset   U   1          covariates
    genes:  1        V   intercept  coefficients
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from countwise.core.counts import Counts
from countwise.core.histogram import count_histogram
from countwise.models.factors.tiles import Tiles


@dataclass(frozen=True)
class Form:
    """What sets one factor model apart from another. The ridges are on halved squares."""

    n_factors: int
    free_offsets: bool
    cell_ridge: float
    gene_ridge: float
    covariate_ridge: float
    least_overdispersion: float
    overdispersion_prior: float
    """The precision of a normal prior on log overdispersion, about 0."""

    @property
    def factors(self) -> slice:
        return slice(1, 1 + self.n_factors)

    @property
    def intercept(self) -> int:
        return 1 + self.n_factors

    @property
    def free_cell_columns(self) -> range:
        return range(0 if self.free_offsets else 1, self.intercept)


class Point(NamedTuple):
    """Parameters, or a slope or step in them.

    The overdispersion is its floor plus `exp(spread)`. That has no entry for Poisson, one if the
    genes share it, and otherwise one for each.
    """

    cells: np.ndarray
    genes: np.ndarray
    spread: np.ndarray

    def flat(self) -> np.ndarray:
        return np.concatenate([part.ravel() for part in self])

    def like(self, flat: np.ndarray) -> "Point":
        """Views of `flat` in the shapes of this point."""
        parts = np.split(flat, np.cumsum([self.cells.size, self.genes.size]))
        return Point(*(part.reshape(own.shape) for part, own in zip(parts, self, strict=True)))


def cell_columns(offsets: np.ndarray, factors: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    return np.column_stack([offsets, factors, np.ones(len(offsets)), covariates])


class Objective:
    """The loss of some counts under one form of model."""

    def __init__(self, counts: Counts, form: Form) -> None:
        self.form, self.tiles, self._n_genes = form, Tiles(counts), counts.n_genes
        histogram = count_histogram(counts).tocoo()
        self._by_gene = _Tally(histogram.row, 1.0 * histogram.col, histogram.data)
        values, places = np.unique(histogram.col, return_inverse=True)
        times = np.bincount(places, histogram.data)
        self._pooled = _Tally(np.zeros(len(values), int), 1.0 * values, times)
        self._log_factorials = times @ special.gammaln(values + 1.0)

    def __call__(self, point: Point) -> tuple[float, Point]:
        """The value and the slope, in every column whether or not it is free."""
        a = self.overdispersion(point)
        sums = self.tiles.gradient(point.cells, point.genes, np.resize(a, self._n_genes))
        cell_ridges, gene_ridges = self.ridges(point)
        value = sums.per_gene[:, 0].sum() + self._log_factorials + self.penalty(point)
        by_spread = np.empty(0)
        if len(a):
            terms, slopes = self._tally(a).gamma_terms(a)
            by_log = self.pooled_like(a, sums.per_gene[:, 1]) - slopes
            by_log += self.form.overdispersion_prior * np.log(a)
            value, by_spread = value - terms, by_log * np.exp(point.spread) / a
        by_cell = sums.cells + cell_ridges * point.cells
        return value, Point(by_cell, sums.genes + gene_ridges * point.genes, by_spread)

    def overdispersion(self, point: Point) -> np.ndarray:
        return self.form.least_overdispersion + np.exp(point.spread)

    def ridges(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The ridge on each column of the cells and of the genes."""
        form, (cells, genes) = self.form, np.zeros((2, point.cells.shape[1]))
        cells[form.factors], genes[form.factors] = form.cell_ridge, form.gene_ridge
        genes[form.intercept + 1 :] = form.covariate_ridge
        return cells, genes

    def penalty(self, point: Point) -> float:
        sides = zip(point[:2], self.ridges(point), strict=True)
        squares = sum(np.einsum("ik,ik->k", side, side) @ ridges for side, ridges in sides)
        prior = self.form.overdispersion_prior * (np.log(self.overdispersion(point)) ** 2).sum()
        return float(squares + prior) / 2

    def deviance(self, point: Point, log_likelihood: float) -> float:
        """Twice the shortfall from a model whose means are the counts."""
        a = self.overdispersion(point)
        genes, y, times = tally = self._tally(a)
        saturated = times @ (y * np.log(y)) - self._log_factorials
        if len(a):
            at_own_mean = (y + 1 / a[genes]) * np.log1p(a[genes] * y)
            saturated += tally.gamma_terms(a)[0] - times @ at_own_mean
        else:
            saturated -= times @ y
        return 2 * float(saturated - log_likelihood)

    @staticmethod
    def pooled_like(a: np.ndarray, per_gene: np.ndarray) -> np.ndarray:
        """A sum for each overdispersion."""
        return per_gene if len(a) > 1 else np.full(len(a), per_gene.sum())

    def _tally(self, a: np.ndarray) -> "_Tally":
        return self._by_gene if len(a) > 1 else self._pooled


class _Tally(NamedTuple):
    """How many `times` each non-zero count `y` occurs under each overdispersion."""

    genes: np.ndarray
    y: np.ndarray
    times: np.ndarray

    def gamma_terms(self, a: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum of `log(1 + a j)` over `j < y`, and its slopes in `log a`."""
        y, theta = self.y, 1 / a[self.genes]
        terms = special.gammaln(y + theta) - special.gammaln(theta) - y * np.log(theta)
        slopes = y - theta * (special.digamma(y + theta) - special.digamma(theta))
        return self.times @ terms, np.bincount(self.genes, self.times * slopes, len(a))


def balanced(point: Point, form: Form, *, centre: bool = True) -> Point:
    """The same means with the least penalty: orthogonal factors, strongest first."""
    cells, genes = point.cells.copy(), point.genes.copy()
    u, v = cells[:, form.factors], genes[:, form.factors]
    if centre:
        genes[:, form.intercept] += v @ u.mean(axis=0)
        u -= u.mean(axis=0)
    if centre and form.free_offsets:
        cells[:, 0] += u @ v.mean(axis=0)
        v -= v.mean(axis=0)
    left, values, right = product_svd(u, v)
    tilt = (form.gene_ridge / form.cell_ridge) ** 0.25
    u[:], v[:] = left * np.sqrt(values) * tilt, right * np.sqrt(values) / tilt
    return Point(cells, genes, point.spread)


def product_svd(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin SVD of `u @ v.T`, with each right vector's entry of largest size positive."""
    (left, left_rest), (right, right_rest) = np.linalg.qr(u), np.linalg.qr(v)
    turn_left, values, turn_right = np.linalg.svd(left_rest @ right_rest.T)
    right = right @ turn_right.T
    signs = np.sign(right[np.abs(right).argmax(axis=0), np.arange(len(values))])
    return left @ turn_left * signs, values, right * signs
