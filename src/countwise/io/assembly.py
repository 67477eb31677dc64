"""The AnnData that every format but h5ad becomes, laid out as 10x output is."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from countwise.errors import InputError, plural
from countwise.io.notes import noted

GENE_TYPE = "Gene Expression"
_BIOTYPE = r"(?i)protein.coding|.*pseudogene|(lnc|linc|nc|mi|sn|sno|misc_)RNA|antisense"


def assemble(counts: sparse.csr_matrix, barcodes: Sequence[str], features: pd.DataFrame) -> AnnData:
    """Name the cells x features `counts`. `features` has at least `gene_ids` and `symbol`."""
    counts.data = narrowed(counts.data)
    counts.sort_indices()
    names = features["symbol"].where(features["symbol"] != "", features["gene_ids"])
    with warnings.catch_warnings():
        # anndata fears that a suffix may be misread, but the original stays in `symbol`.
        warnings.filterwarnings("ignore", "Suffix used", UserWarning)
        # Repeated cell names stay as they are, for a run to number and report.
        warnings.filterwarnings("ignore", "Observation names are not unique", UserWarning)
        var = features.set_axis(make_index_unique(pd.Index(names.to_list(), dtype=str)))
        adata = AnnData(counts, obs=pd.DataFrame(index=pd.Index(barcodes, dtype=str)), var=var)
    if repeats := int(names.duplicated().sum()):
        noted(adata, f"{plural(repeats, 'repeated gene name')} got a number; none was merged.")
    return adata


def feature_kinds(kinds: pd.Series) -> str:
    """The column of `var` for these: biotypes are all genes, and feature types need not be."""
    are_biotypes = kinds.str.fullmatch(_BIOTYPE).any() and not (kinds == GENE_TYPE).any()
    return "gene_biotype" if are_biotypes else "feature_types"


def refuse_genome(file: Path, genome: str | None) -> None:
    """For the formats that record no genomes."""
    if genome is not None:
        raise InputError(f"A genome can be chosen only in 10x output, not in {file}. Leave it out.")


def narrowed(values: np.ndarray) -> np.ndarray:
    """The same values as int32, or else int64, if that changes none of them."""
    if values.dtype == np.int32:
        return values
    for dtype in (np.int32, np.int64):
        with np.errstate(invalid="ignore"):
            whole = values.astype(dtype)
        if np.array_equal(whole, values):
            return whole
    return values
