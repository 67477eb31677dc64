"""What a model takes from an AnnData, whether it is being fitted or applied."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api.labels import complete_labels, obs_column
from countwise.api.source import Source, counts_of
from countwise.core.options import positive
from countwise.errors import InputError, plural, some
from countwise.methods.model import Model
from countwise.models.gamma_poisson import ESTIMATES
from countwise.models.size_factors import RULES

AS_ARRAY = "given as an array"
"""What a fit records of an option that had a value for each cell or gene."""


def counts_for(model: type[Model], adata: AnnData, layer: str | None) -> Source:
    """The counts, unrounded, if they are of a kind that the model takes."""
    counts, features = counts_of(
        adata, layer, allow_empty=model.takes_empty_cells, allow_fractions=model.takes_fractions
    )
    return Source(counts.exact, features)


def batches(adata: AnnData, column: str | None) -> pd.Categorical:
    """Without a column, all cells are of one batch."""
    if column is None:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), ["all"])
    return complete_labels(adata, column, "batch")


def size_factor_choice(adata: AnnData, choice: Any) -> str | float | np.ndarray:
    """A rule's name, a target total, or each cell's factor."""
    if isinstance(choice, str):
        if choice in RULES:
            return choice
        if choice not in adata.obs:
            raise InputError(
                f"size_factors must be {', '.join(RULES)}, a target total or a column of obs, "
                f"not {choice!r}."
            )
    elif np.ndim(choice) == 0:
        return positive("size_factors, as a target total,", choice)
    return own_size_factors(adata, choice)


def own_size_factors(adata: AnnData, choice: Any) -> np.ndarray:
    """The user's factors, from a column of `obs` or an array."""
    given = obs_column(adata, choice, "size_factors") if isinstance(choice, str) else choice
    factors = np.asarray(given)
    if factors.shape != (adata.n_obs,) or factors.dtype.kind not in "iuf":
        raise InputError(
            f"size_factors needs one number for each of {plural(adata.n_obs, 'cell')}."
        )
    if (bad := ~((factors >= 1e-10) & (factors <= 1e15))).any():
        raise InputError(
            f"Size factors must lie between 1e-10 and 1e15, and do not for "
            f"{some(adata.obs_names[bad])}."
        )
    return factors.astype(np.float64)


def overdispersion_choice(adata: AnnData, features: np.ndarray, choice: Any) -> Any:
    """An estimate's name, a number, or a value for each of `features`."""
    if isinstance(choice, str) and choice not in ESTIMATES and choice in adata.var:
        choice = adata.var[choice]
    return np.asarray(choice)[features] if np.shape(choice) == (adata.n_vars,) else choice


def recordable(value: Any) -> Any:
    """An option as JSON and h5ad can hold it."""
    if np.ndim(value) > 0:
        return AS_ARRAY
    return value.item() if isinstance(value, np.generic | np.ndarray) else value
