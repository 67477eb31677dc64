"""Columns of `obs` as groups of cells."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.errors import InputError, some


def obs_column(adata: AnnData, name: str, purpose: str) -> pd.Series:
    if not isinstance(name, str) or name not in adata.obs:
        raise InputError(
            f"{purpose} names no column of obs: {name!r}. It has {some(adata.obs.columns, 12)}."
        )
    return adata.obs[name]


def labels_of(adata: AnnData, name: str, purpose: str) -> pd.Categorical:
    """A column of `obs` as categories of text, all in use. Missing values have the code -1."""
    labels = pd.Categorical(obs_column(adata, name, purpose)).remove_unused_categories()
    return labels.rename_categories([str(label) for label in labels.categories])


def complete_labels(adata: AnnData, name: str, purpose: str) -> pd.Categorical:
    """Like `labels_of`, where every cell needs one."""
    labels = labels_of(adata, name, purpose)
    if (missing := labels.codes < 0).any():
        raise InputError(
            f"obs[{name!r}] is missing for {some(adata.obs_names[missing])}. "
            f"Name their {purpose}, or remove those cells."
        )
    return labels


def chosen_labels(labels: pd.Categorical, wanted: Any, column: str) -> list[str]:
    """One or several of the labels, as text."""
    names = list(dict.fromkeys(str(name) for name in np.atleast_1d(np.asarray(wanted, object))))
    if (unknown := [name for name in names if name not in labels.categories]) or not names:
        raise InputError(
            f"obs[{column!r}] has no group {some(unknown)}. It has {some(labels.categories, 12)}."
        )
    return names


def fingerprints(labels: pd.Categorical) -> pd.Series:
    """For each group, a number that follows from the positions of its cells, and not its name.

    Stored beside what was found of a group, it tells later whether that still holds.
    """
    marks = pd.util.hash_array(np.arange(1, len(labels) + 1)) >> np.uint64(40)
    sums = np.bincount(labels.codes.astype(int) + 1, marks, len(labels.categories) + 1)
    return pd.Series(sums[1:].astype(np.int64), labels.categories)


def sample_codes(adata: AnnData, sample: str | None) -> tuple[np.ndarray, list[str]]:
    """Each cell's sample from 0, and their names. Cells that name none make one more."""
    if sample is None:
        return np.zeros(adata.n_obs, np.int64), ["all"]
    labels = labels_of(adata, sample, "sample")
    codes = labels.codes.astype(np.int64)
    names = list(labels.categories)
    if (unnamed := codes < 0).any():
        codes[unnamed] = len(names)
        names.append("(no sample)")
    return codes, names


def sample_column(adata: AnnData, *, analysed_by: bool = False) -> str | None:
    """The column of samples that a run recorded; if asked, only one that its steps followed."""
    choices = adata.uns.get(keys.RUN, {}).get("choices", {})
    if analysed_by and not choices.get("by_sample"):
        return None
    return choices["sample"] if choices.get("sample") in adata.obs else None


def numbered(codes: np.ndarray) -> pd.Categorical:
    """Clusters as scanpy holds them, with the categories "0", "1" and so on."""
    return pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])
