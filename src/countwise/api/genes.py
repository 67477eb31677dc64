"""What `var` says about the genes: their IDs and symbols, and which are mitochondrial."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from countwise.api import keys
from countwise.errors import InputError, plural, some
from countwise.io.assembly import GENE_TYPE

GeneMask = str | Iterable[Any] | None
"""A true-or-false column of `var`, a mask, or a list of genes. None is every gene."""

_SYMBOL_COLUMNS = ("symbol", "gene_symbols", "gene_symbol", "gene_name", "feature_name")
_ID_COLUMNS = ("gene_ids", "gene_id")

# A genome's name may come first, as in GRCh38_MT-CO1. The IDs are Ensembl's for human and mouse.
_MITO_SYMBOL = r"(?i)(?:^|_)mt[-:]"
_MITO_ID = (
    r"ENSG00000(?:198(?:695|712|727|763|786|804|840|886|888|899|938)|210082|211459|212907|228253)"
    r"|ENSMUSG000000(?:643(?:3[6-9]|[4-6]\d|7[0-2])|65947)"
)


def gene_symbols(var: pd.DataFrame) -> np.ndarray:
    """The name to show for each gene: its symbol if `var` has one, else its index."""
    return _first_column(var, _SYMBOL_COLUMNS)


def gene_ids(var: pd.DataFrame) -> np.ndarray:
    """The name by which a gene is known across data sets: its ID if `var` has one."""
    return _first_column(var, _ID_COLUMNS)


def find_genes(var: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """The position of each gene, looked up by index, then by ID, then by symbol."""
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    if var.index.is_unique and ((found := var.index.get_indexer(names)) >= 0).all():
        return found
    known = np.concatenate([var.index.to_numpy(object), gene_ids(var), gene_symbols(var)])
    first = np.flatnonzero(~pd.Index(known, dtype=object).duplicated())
    found = pd.Index(known[first], dtype=object).get_indexer(names)
    if (found < 0).any():
        unknown = np.array(names)[found < 0]
        raise InputError(
            f"No gene is named {some(unknown)}. The names look like {some(known[:2])}."
        )
    return first[found] % len(var)


def gene_mask(var: pd.DataFrame, mask_var: GeneMask) -> np.ndarray:
    """A mask over `var`."""
    if mask_var is None:
        return np.ones(len(var), bool)
    if isinstance(mask_var, str):
        if mask_var not in var or not pd.api.types.is_bool_dtype(var[mask_var]):
            raise InputError(f"mask_var names no true-or-false column of var: {mask_var!r}.")
        return var[mask_var].to_numpy(bool, na_value=False)
    items = np.asarray(list(mask_var))
    if items.dtype != bool:
        return np.isin(np.arange(len(var)), find_genes(var, items))
    if items.shape != (len(var),):
        raise InputError(f"mask_var has {len(items):,} values for {plural(len(var), 'gene')}.")
    return items


def wanted_genes(var: pd.DataFrame, mask_var: GeneMask, features: np.ndarray) -> np.ndarray:
    """A mask over `features`, which are positions in `var`. It keeps at least one."""
    wanted = gene_mask(var, mask_var)[features]
    if not wanted.any():
        raise InputError("mask_var leaves no gene.")
    return wanted


def expression_features(var: pd.DataFrame) -> np.ndarray:
    """The positions of the genes that every sample measured, without antibodies and the like."""
    genes = all_genes(var)
    if keys.IN_ALL_SAMPLES not in var:
        return genes
    return genes[var[keys.IN_ALL_SAMPLES].to_numpy(bool)[genes]]


def all_genes(var: pd.DataFrame) -> np.ndarray:
    """Like `expression_features`, with the genes that some samples lack."""
    if keys.FEATURE_TYPES not in var:
        return np.arange(len(var))
    types = var[keys.FEATURE_TYPES].astype(object)
    is_gene = (types == GENE_TYPE).to_numpy()
    # Features of a single other kind cannot distort any genes, and are what the user brought.
    if not is_gene.any() and types.nunique() > 1:
        raise InputError(
            f"var[{keys.FEATURE_TYPES!r}] has {some(types.unique())} and no "
            f"{GENE_TYPE!r}. Subset to the features to analyse."
        )
    return np.flatnonzero(is_gene) if is_gene.any() else np.arange(len(var))


def mitochondrial(var: pd.DataFrame) -> np.ndarray:
    """A mask of the genes whose symbol or ID marks them as mitochondrial."""
    by_symbol = pd.Series(gene_symbols(var), dtype=object).str.contains(_MITO_SYMBOL)
    by_id = pd.Series(gene_ids(var), dtype=object).str.contains(_MITO_ID)
    return (by_symbol | by_id).to_numpy(bool)


def _first_column(var: pd.DataFrame, columns: tuple[str, ...]) -> np.ndarray:
    index = var.index.astype(str).to_numpy(object)
    for column in columns:
        if column in var:
            # Categories that are text already are slow to convert.
            names = var[column].to_numpy(object)
            if pd.api.types.infer_dtype(names, skipna=False) != "string":
                names = var[column].astype(str).to_numpy(object)
            return np.where(var[column].isna().to_numpy() | (names == ""), index, names)
    return index
