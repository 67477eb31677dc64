"""What a benchmark finds: one tidy table, and the detail that its page draws on."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from countwise.api.diagnostics import Diagnostics

MAIN = "main"
"""The overdispersion setting in which each method takes its own default, as in the paper."""

COLUMNS = {
    "benchmark": "consistency, simulation, downsampling, or scaling, which has only costs",
    "dataset": "the file's or the simulator's name",
    "replicate": "from 1",
    "method": "its name",
    "family": "its family",
    "setting": "the overdispersion asked for; a method that has none appears under main alone",
    "dims": "the number of dimensions",
    "k": "the number of neighbours",
    "main_dims": "whether the paper used this number of dimensions here",
    "n_cells": "cells in the input",
    "n_genes": "genes with counts in the input",
    "overlap": "the mean number of neighbours shared with the reference, from 0 to k",
    "relative_overlap": "overlap over the mean of the paper's methods in their main setting",
    "n_compared": "how many methods are in that mean",
    "same_label": "the share of neighbours with the cell's label, where there are labels",
    "ari": "in simulations, the adjusted Rand index between walktrap clusters and the truth's",
    "ami": "likewise, the adjusted mutual information",
    "n_reliable": "in downsampling, the mean number of reliable neighbours of the scored cells",
    "cpu_seconds": "for the fit, embedding and search; in consistency, of both halves",
    "peak_mb": "the most that memory grew by during them",
    "error": "why the method failed, in which case it has no scores",
}


@dataclass(frozen=True)
class Choice:
    """Detail at one `k`, `dims` and `setting`. Methods with no overdispersion are in every one.

    Attributes
    ----------
    overlap
        Methods x cells, NaN for a cell that is not scored.
    agreement
        Methods x methods: the overlap between their graphs of the same counts.
    reliable
        In downsampling, each cell's number of reliable neighbours.
    """

    k: int
    dims: int
    setting: str
    methods: list[str]
    overlap: np.ndarray
    agreement: np.ndarray
    reliable: np.ndarray | None


@dataclass(frozen=True)
class CellDetail:
    """The cells of a data set's first replicate: totals, their clusters' sizes, and a UMAP."""

    benchmark: str
    dataset: str
    depth: np.ndarray
    cluster_size: np.ndarray
    embedding: np.ndarray
    choices: list[Choice]


@dataclass(frozen=True)
class Results:
    """`table` has the `COLUMNS`. `diagnostics` is by data set and then by method."""

    table: pd.DataFrame
    cells: list[CellDetail] = field(default_factory=list)
    diagnostics: dict[str, dict[str, Diagnostics]] = field(default_factory=dict)
