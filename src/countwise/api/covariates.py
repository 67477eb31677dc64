"""Columns of `obs` as the numeric covariates of a model."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api.labels import labels_of, obs_column
from countwise.errors import InputError, some

Coding = dict[str, list[str] | None]
"""Each covariate's categories, or None if it is a number."""

_MAX_COLUMNS = 200


def coding_of(adata: AnnData, names: str | Iterable[str] | None) -> Coding:
    """Text, categories and true-or-false columns are categorical; any other is a number.

    Several names may come as one text with commas, as they do from the command line.
    """
    coding: Coding = {}
    if isinstance(names, str):
        names = [names] if names in adata.obs else names.split(",")
    for name in [] if names is None else names:
        is_number = obs_column(adata, name, "covariates").dtype.kind in "iuf"
        coding[name] = None if is_number else list(labels_of(adata, name, "covariates").categories)
    if (width := sum(1 if c is None else len(c) - 1 for c in coding.values())) > _MAX_COLUMNS:
        raise InputError(f"These covariates make {width:,} columns; the limit is {_MAX_COLUMNS}.")
    return coding


def design(adata: AnnData, coding: Coding) -> np.ndarray:
    """Cells x columns: numbers as they are, and an indicator of each category but the first."""
    columns = [np.empty((adata.n_obs, 0))]
    for name, categories in coding.items():
        if categories is None:
            values = pd.to_numeric(obs_column(adata, name, "covariates"), errors="coerce")
            columns.append(values.to_numpy(np.float64, na_value=np.nan)[:, None])
            unusable = ~np.isfinite(columns[-1][:, 0])
        else:
            codes = labels_of(adata, name, "covariates").set_categories(categories).codes
            columns.append(codes[:, None] == np.arange(1, len(categories)))
            unusable = codes < 0
        if unusable.any():
            raise InputError(
                f"obs[{name!r}] is missing, or new to this fit, for "
                f"{some(adata.obs_names[unusable])}."
            )
    return np.hstack(columns)
