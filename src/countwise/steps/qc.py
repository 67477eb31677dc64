"""Which cells to set aside, by thresholds that follow the data."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from countwise.errors import InputError
from countwise.steps.droplets import knee

FEWEST_CELLS = 30

_MADS = 3
_MAD_TO_SD = 1.4826

# In a tight distribution three MADs reach only a little way, and would cut off small but healthy
# cell types such as platelets. So a cell must also be far from the median in plain terms.
_LOW_SHARE_OF_MEDIAN = 0.2
_LEAST_MITO_PERCENT = 10.0


@dataclass(frozen=True)
class Thresholds:
    """Limits on a cell's total counts, genes detected and mitochondrial percentage.

    Below the `knee` a barcode is an empty droplet. A cell exactly at a limit is kept. None means no
    limit, or one still to be chosen.
    """

    min_counts: float | None = None
    max_counts: float | None = None
    min_genes: float | None = None
    max_mito: float | None = None
    knee: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not value >= 0:
                raise InputError(f"{name} must be 0 or more, not {value}.")

    def given(self) -> dict[str, float]:
        return {name: float(value) for name, value in asdict(self).items() if value is not None}


class Measures(NamedTuple):
    """What is known of each cell. Without mitochondrial genes there is no percentage."""

    totals: np.ndarray
    detected: np.ndarray
    mito_percent: np.ndarray | None

    def of(self, cells: np.ndarray) -> "Measures":
        mito_percent = None if self.mito_percent is None else self.mito_percent[cells]
        return Measures(self.totals[cells], self.detected[cells], mito_percent)


def adaptive_thresholds(
    totals: np.ndarray, detected: np.ndarray, mito_percent: np.ndarray | None, overrides: Thresholds
) -> Thresholds:
    """Choose the limits that `overrides` leaves open, from the cells that meet its lower ones.

    Limits that follow the median would keep empty droplets, so without a lower override those are
    looked for first. High totals are never limited unasked.
    """
    if overrides.min_counts is None and overrides.min_genes is None:
        overrides = replace(overrides, knee=knee(totals))
    least = overrides.min_counts or overrides.knee or 1
    present = (totals >= least) & (detected >= (overrides.min_genes or 1))
    if not present.any():
        return overrides
    chosen = {"min_counts": _low_limit(totals[present]), "min_genes": _low_limit(detected[present])}
    if mito_percent is not None:
        median, spread = _median_and_spread(mito_percent[present])
        chosen["max_mito"] = round(max(median + _MADS * spread, _LEAST_MITO_PERCENT), 1)
    return Thresholds(**chosen | overrides.given())


def thresholds_by_sample(
    measures: Measures, samples: list[np.ndarray], overrides: Thresholds
) -> list[Thresholds]:
    """Each sample's own limits, or those of all cells if it has too few to judge by."""
    pooled = adaptive_thresholds(*measures, overrides)
    return [
        pooled if len(cells) < FEWEST_CELLS else adaptive_thresholds(*measures.of(cells), overrides)
        for cells in samples
    ]


def reasons_to_set_aside(
    totals: np.ndarray, detected: np.ndarray, mito_percent: np.ndarray | None, limits: Thresholds
) -> np.ndarray:
    """The first reason that applies to each cell, or "" if it passes."""
    failures = {"no counts": totals == 0}
    if limits.knee is not None:
        failures["empty droplet"] = totals < limits.knee
    if limits.min_counts is not None:
        failures["few counts"] = totals < limits.min_counts
    if limits.max_counts is not None:
        failures["many counts"] = totals > limits.max_counts
    if limits.min_genes is not None:
        failures["few genes"] = detected < limits.min_genes
    if limits.max_mito is not None and mito_percent is not None:
        failures["high mitochondrial share"] = mito_percent > limits.max_mito
    return np.select(list(failures.values()), list(failures), "").astype(object)


def _median_and_spread(values: np.ndarray) -> tuple[float, float]:
    median = float(np.median(values))
    return median, _MAD_TO_SD * float(np.median(np.abs(values - median)))


def _low_limit(values: np.ndarray) -> float:
    median, spread = _median_and_spread(np.log(values))
    return float(np.round(np.exp(median) * min(np.exp(-_MADS * spread), _LOW_SHARE_OF_MEDIAN)))
