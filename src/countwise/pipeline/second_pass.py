"""New clusters and markers for a finished result, whose embedding stays as it is."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from countwise import countspace
from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.graph import cluster
from countwise.api.labels import labels_of
from countwise.api.subcluster import subcluster
from countwise.errors import InputError, collecting_warnings, plural, some, warn
from countwise.io.sheets import read_sheet
from countwise.pipeline import intake
from countwise.pipeline.analysis import find_markers
from countwise.pipeline.record import Record, timed

_CELL_HEADING = re.compile(r"(?i)(cell|barcode)s?([ _]?(id|name|barcode))?")


def recluster(
    path: Path,
    *,
    resolution: float | None,
    n_clusters: int | None,
    split: Sequence[str] | None,
    labels: str | None,
    seed: int,
) -> Dataset:
    """Cluster again, split some clusters, or take the user's labels; then find their markers."""
    asked = {"resolution": resolution, "n_clusters": n_clusters}
    asked = {name: value for name, value in asked.items() if value is not None}
    if (
        len(asked) > 1
        or (labels is not None and (asked or split))
        or not (asked or split or labels)
    ):
        raise InputError("Give --resolution or --clusters, with --split or not; or --labels alone.")
    adata = open_result(path)
    with collecting_warnings() as warnings:
        record = Record.of(adata.uns[keys.RUN], warnings)
        earlier = adata.obs[keys.CLUSTER]
        with timed(record.seconds, "cluster", "Clustering"):
            record.choices["second_pass"] = _relabel(adata, asked, split, labels, seed, record)
        adata.obs[f"{keys.CLUSTER}_previous"] = earlier
        record.choices.pop("why_clusters", None)
        record.choices["pin"] = record.choices.get("pin", "").partition(" --resolution")[0]
        for stale in (keys.MARKERS, f"{keys.CLUSTER}_colors", f"dendrogram_{keys.CLUSTER}"):
            adata.uns.pop(stale, None)
        record.choices["n_clusters"] = adata.obs[keys.CLUSTER].nunique()
        find_markers(adata, seed, record)
    adata.uns[keys.RUN] = record.as_dict()
    return adata


def open_result(path: Path) -> Dataset:
    """A run's result, from its folder or its file, less the layer for plots."""
    inside = [path / name for name in ("result.h5ad", "result.zarr") if (path / name).exists()]
    if len(inside) > 1:
        raise InputError(f"{path} holds both result.h5ad and result.zarr. Name one.")
    file = inside[0] if inside else path
    adata = intake.load(file, None, False)
    if keys.RUN not in adata.uns:
        raise InputError(f"{file} is not the result of `countwise run`.")
    adata.layers.pop(keys.PLOT_LAYER, None)
    return adata


def labels_column(adata: Dataset, labels: str) -> str:
    """The column of `obs` that holds the labels, after reading them into one if they are a file."""
    if labels in adata.obs or not Path(labels).is_file():
        return labels
    sheet = read_sheet(Path(labels), _CELL_HEADING, "cell or barcode")
    key = next(name for name in sheet if _CELL_HEADING.fullmatch(name))
    if len(others := sheet.columns.drop(key)) != 1:
        raise InputError(
            f"{labels} needs one column of labels beside {key!r}, and has {some(others)}."
        )
    # Our own tables guard such names against spreadsheets.
    names = sheet[key].str.replace(r"^'(?=[=+@-])", "", regex=True)
    if names.duplicated().any():
        raise InputError(
            f"{labels} names a cell more than once: {some(names[names.duplicated()])}."
        )
    found = pd.Series(sheet[others[0]].to_numpy(), names.to_numpy()).reindex(adata.obs_names)
    if found.isna().all():
        raise InputError(
            f"{labels} labels none of these cells, which are named like "
            f"{some(adata.obs_names[:2])}."
        )
    if found.isna().any():
        warn(f"{labels} has no label for {plural(int(found.isna().sum()), 'cell')}.")
    adata.obs["label_from_file"] = pd.Categorical(found)
    return "label_from_file"


def _relabel(
    adata: Dataset,
    asked: dict,
    split: Sequence[str] | None,
    labels: str | None,
    seed: int,
    record: Record,
) -> str:
    """Returns a sentence for the report's methods."""
    if labels is not None:
        given = labels_of(adata, labels_column(adata, labels), "--labels")
        if (given.codes < 0).any():
            given = given.set_categories(given.categories.union(["unlabelled"], sort=False))
        adata.obs[keys.CLUSTER] = given.fillna("unlabelled") if (given.codes < 0).any() else given
        adata.uns.pop(keys.CLUSTER, None)
        record.choices["clustering"] = "given"
        return "Cells were grouped by labels that the analyst supplied."
    if split:
        subcluster(adata, split, key_added=keys.CLUSTER, rng=seed, **asked)
        return f"The clusters {some(split, len(split))} were then split by the Leiden algorithm."
    if "n_clusters" in asked and record.choices["clustering"] == "k-means":
        countspace.cluster(adata, asked["n_clusters"], n_comps=record.choices["dims"], rng=seed)
        return ""
    cluster(adata, rng=seed, **asked)
    record.choices |= {
        "clustering": "leiden",
        "resolution": adata.uns[keys.CLUSTER]["params"]["resolution"],
    }
    return ""
