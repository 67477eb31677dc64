"""Which cells to set aside, by thresholds that follow the data."""

from dataclasses import asdict, dataclass

import numpy as np

from countwise.errors import InputError

_MADS = 3
_MAD_TO_SD = 1.4826

# In a tight distribution three MADs reach only a little way, and would cut off small but healthy
# cell types such as platelets. So a cell must also be far from the median in plain terms.
_LOW_SHARE_OF_MEDIAN = 0.2
_LEAST_MITO_PERCENT = 10.0

_EMPTY_DROPLET_SHARE = 0.05


@dataclass(frozen=True)
class Thresholds:
    """Limits on a cell's total counts, genes detected and mitochondrial percentage.

    A cell exactly at a limit is kept. None means no limit, or one still to be chosen.
    """

    min_counts: float | None = None
    max_counts: float | None = None
    min_genes: float | None = None
    max_mito: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not value >= 0:
                raise InputError(f"{name} must be 0 or more, not {value}.")

    def given(self) -> dict[str, float]:
        return {name: float(value) for name, value in asdict(self).items() if value is not None}


def adaptive_thresholds(
    totals: np.ndarray, detected: np.ndarray, mito_percent: np.ndarray | None, overrides: Thresholds
) -> Thresholds:
    """Choose the limits that `overrides` leaves open, from the cells that meet its lower ones.

    High totals are never limited unasked.
    """
    present = (totals >= (overrides.min_counts or 1)) & (detected >= (overrides.min_genes or 1))
    if not present.any():
        return overrides
    chosen = {"min_counts": _low_limit(totals[present]), "min_genes": _low_limit(detected[present])}
    if mito_percent is not None:
        median, spread = _median_and_spread(mito_percent[present])
        chosen["max_mito"] = round(max(median + _MADS * spread, _LEAST_MITO_PERCENT), 1)
    return Thresholds(**chosen | overrides.given())


def refuse_unfiltered(totals: np.ndarray) -> None:
    """Limits that follow the median would keep every empty droplet where those are the majority."""
    descending = np.sort(totals[totals > 0])[::-1]
    if len(descending) < 100:
        return
    # The depth of the barcode that holds the median molecule, discounting a few giants.
    capped = descending.clip(max=descending[9])
    typical = capped[np.searchsorted(capped.cumsum(), capped.sum() / 2)]
    if (median := np.median(descending)) < _EMPTY_DROPLET_SHARE * typical:
        raise InputError(
            f"This looks like an unfiltered droplet matrix: half of the barcodes with counts have "
            f"at most {median:,.0f}, while most molecules are in barcodes with {typical:,} or "
            "more. Use the filtered matrix, or say where cells begin with min_counts."
        )


def reasons_to_set_aside(
    totals: np.ndarray, detected: np.ndarray, mito_percent: np.ndarray | None, limits: Thresholds
) -> np.ndarray:
    """The first reason that applies to each cell, or "" if it passes."""
    failures = {"no counts": totals == 0}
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
