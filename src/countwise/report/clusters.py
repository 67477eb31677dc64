"""Each cluster's size, depth, markers and reasons for doubt."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData

from countwise.api import keys
from countwise.api.clusters import cluster_summary
from countwise.pl import colors, lookup

_LONG_NAME = 12


@dataclass(frozen=True)
class Cluster:
    """One row of the table of clusters."""

    name: str
    color: str
    n_cells: int
    median_counts: float
    follows_depth: bool
    follows_sample: bool
    main_sample: str | None
    main_sample_share: float | None
    doublet_share: float
    stability: float | None
    markers: list[dict[str, Any]]


def has_long_names(markers: pd.DataFrame) -> bool:
    """Whether most are too long for a narrow table, as Ensembl IDs are."""
    return sum(len(name) > _LONG_NAME for name in markers["symbol"]) > len(markers) / 2


def describe_clusters(adata: AnnData, markers: pd.DataFrame, sample: str | None) -> list[Cluster]:
    """Gather what the report says about each cluster."""
    names = lookup.categories(adata, keys.CLUSTER).categories.astype(str)
    palette = colors.category_colors(adata, keys.CLUSTER, len(names))
    return [
        Cluster(
            name=str(name),
            color=palette[names.get_loc(name)],
            n_cells=int(row["n_cells"]),
            median_counts=float(row["median_counts"]),
            follows_depth=bool(row["follows_depth"]),
            follows_sample=bool(row.get("follows_sample")),
            main_sample=row.get("main_sample"),
            main_sample_share=row.get("main_sample_share"),
            doublet_share=row.get("doublet_share", 0.0),
            stability=row.get("stability"),
            markers=markers[markers["group"] == str(name)].to_dict("records"),
        )
        for name, row in cluster_summary(adata, sample=sample).iterrows()
    ]
