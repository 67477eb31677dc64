"""Several samples' tables of genes, and of cells, as one."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from countwise.api import keys
from countwise.api.aside import free_name
from countwise.api.genes import expression_features, gene_ids, gene_symbols
from countwise.errors import InputError, plural, some
from countwise.io.assembly import GENE_TYPE
from countwise.io.sample_list import PATH, SAMPLE

_LEAST_SHARED = 0.1
_ENSEMBL_VERSION = r"^(ENS\w+)\.\d+$"


def joined_cells(tables: list[pd.DataFrame], samples: pd.DataFrame) -> pd.DataFrame:
    """Every sample's cells in one table, each with what its row of `samples` says."""
    described = samples.drop(columns=PATH)
    rows = (row for _, row in described.iterrows())
    obs = pd.concat(_described(table, row) for table, row in zip(tables, rows, strict=True))
    for name in obs:
        if name in described:
            obs[name] = pd.Categorical(obs[name], described[name].dropna().unique())
        elif obs[name].dtype == object:
            obs[name] = _categories(obs[name])
    return obs


def joined_genes(tables: list[pd.DataFrame]) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Every sample's genes in one table, and each sample's places in it."""
    distinct, kinds = _distinct(tables)
    names = _names_to_match(distinct)
    places, everything = names[0].append(names[1:]).factorize()
    columns = np.split(places, np.cumsum([len(own) for own in names])[:-1])
    var = pd.concat(distinct).iloc[np.unique(places, return_index=True)[1]].copy()
    for name in var:
        if var[name].dtype == object:
            var[name] = _categories(var[name])
    if keys.FEATURE_TYPES in var:
        # A file that names no types holds genes.
        types = var[keys.FEATURE_TYPES].astype(object).fillna(GENE_TYPE)
        var[keys.FEATURE_TYPES] = types.astype("category")
    var[keys.IN_ALL_SAMPLES] = np.bincount(places, minlength=len(everything)) == len(distinct)
    return var, [columns[kind] for kind in kinds]


def _described(obs: pd.DataFrame, row: pd.Series) -> pd.DataFrame:
    obs = obs.rename(columns={name: free_name(name, [*obs, *row.index]) for name in row.index})
    obs.index = pd.Index([f"{row[SAMPLE]}_{name}" for name in obs.index], dtype=object)
    return obs.assign(**row.to_dict())


def _categories(values: pd.Series) -> pd.Series:
    """A column that only some samples have is of mixed type, which no h5ad holds."""
    return values.map(str, na_action="ignore").astype("category")


def _distinct(tables: list[pd.DataFrame]) -> tuple[list[pd.DataFrame], list[int]]:
    """Files from one reference have the same table, and hundreds of them need only one look."""
    distinct: list[pd.DataFrame] = []
    kinds = []
    for table in tables:
        kind = next((at for at, seen in enumerate(distinct) if seen.equals(table)), len(distinct))
        if kind == len(distinct):
            distinct.append(table)
        kinds.append(kind)
    return distinct, kinds


def _names_to_match(tables: list[pd.DataFrame]) -> list[pd.MultiIndex]:
    """IDs, unless symbols match twice as many genes."""
    by_id = [_names(table, gene_ids) for table in tables]
    by_symbol = [_names(table, gene_symbols) for table in tables]
    names = by_id if 2 * _n_shared(by_id) >= _n_shared(by_symbol) else by_symbol
    if (n_shared := _n_shared(names)) < _LEAST_SHARED * np.median([len(own) for own in names]):
        examples = some(dict.fromkeys(own[0][0] for own in by_id))
        raise InputError(
            f"Only {plural(n_shared, 'gene')} are in every sample, by ID or by symbol. Their "
            f"first genes are {examples}. Check the species, references and orientations."
        )
    return names


def _names(var: pd.DataFrame, names_of: Callable[[pd.DataFrame], np.ndarray]) -> pd.MultiIndex:
    """A gene's name without Ensembl's version, whether it is a gene, and which repeat it is."""
    names = pd.Series(names_of(var), dtype=object).str.replace(_ENSEMBL_VERSION, r"\1", regex=True)
    is_gene = np.isin(np.arange(len(var)), expression_features(var))
    return pd.MultiIndex.from_arrays([names, is_gene, names.groupby([names, is_gene]).cumcount()])


def _n_shared(names: list[pd.MultiIndex]) -> int:
    n_tables = pd.Series(names[0].append(names[1:]).to_flat_index()).value_counts()
    return int((n_tables == len(names)).sum())
