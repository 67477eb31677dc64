"""New clusters and markers for a finished result, whose embedding stays as it is."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from countwise import countspace
from countwise.api import keys
from countwise.api.aside import move_aside
from countwise.api.dataset import Dataset
from countwise.api.graph import cluster
from countwise.api.labels import labels_of
from countwise.api.subcluster import subcluster
from countwise.errors import InputError, collecting_warnings, plural, some
from countwise.io.cell_labels import read_labels
from countwise.io.read import INPUT_KEY
from countwise.pipeline import intake
from countwise.pipeline.analysis import find_markers
from countwise.pipeline.record import Record, clusters_checksum, timed

_FROM_FILE = "label_from_file"
_PREVIOUS = f"{keys.CLUSTER}_previous"
_UNLABELLED = "unlabelled"


def open_cells(file: Path, layer: str | None) -> Dataset:
    """A run's result or any other counts, with those in `X`, less the layer for plots."""
    adata = intake.load(file, None, False)
    del adata.uns[INPUT_KEY]
    notes: list[str] = []
    adata = intake.result_with_counts(adata, layer, notes)
    adata.layers.pop(keys.PLOT_LAYER, None)
    if keys.RUN in adata.uns:
        adata.uns[keys.RUN]["notes"] = [*adata.uns[keys.RUN]["notes"], *notes]
    return adata


def seed_of_run(adata: Dataset) -> int:
    """With it, a second pass finds what the run did. Cells of no run have 0."""
    return int(adata.uns[keys.RUN]["parameters"]["seed"]) if keys.RUN in adata.uns else 0


def labels_column(adata: Dataset, labels: str, column: str | None) -> str:
    """The column of `obs` that holds the labels, after reading them into one if they are a file."""
    if labels in adata.obs:
        if column is not None:
            raise InputError("--column is for a table of labels, which --labels must name.")
        return labels
    if not Path(labels).is_file():
        raise InputError(
            f"{labels!r} is neither a file nor a column of obs, which has "
            f"{some(adata.obs.columns, 12)}."
        )
    adata.obs[_FROM_FILE] = read_labels(Path(labels), adata.obs_names, column)
    return _FROM_FILE


def recluster(
    adata: Dataset,
    *,
    resolution: float | None,
    n_clusters: int | None,
    split: Sequence[str] | None,
    seed: int,
) -> None:
    """Cluster again, or split some clusters; then find their markers."""
    asked = {"resolution": resolution, "n_clusters": n_clusters}
    asked = {name: value for name, value in asked.items() if value is not None}
    if split:
        adopt_clusters(adata, seed)
        _keeping_earlier(adata, partial(_split, adata, split, asked, seed), seed)
    else:
        _keeping_earlier(adata, partial(_cluster_again, adata, asked, seed), seed)


def relabel(adata: Dataset, labels: str, column: str | None, seed: int) -> None:
    """Take the user's labels for the clusters; then find their markers."""
    _keeping_earlier(adata, partial(_take_labels, adata, labels, column), seed)


def adopt_clusters(adata: Dataset, seed: int) -> None:
    """If the clusters are no longer the run's, say so in its record, and find their markers."""
    if adata.uns[keys.RUN]["choices"]["clusters_checksum"] != clusters_checksum(adata):
        _replace_clusters(adata, partial(_adopt, adata), seed)


def _keeping_earlier(adata: Dataset, group: Callable[[Record], None], seed: int) -> None:
    earlier = adata.obs.get(keys.CLUSTER)
    if _PREVIOUS in adata.obs and "earlier_clusters" not in adata.uns[keys.RUN]["choices"]:
        move_aside(adata.obs, _PREVIOUS)
    _replace_clusters(adata, group, seed)
    adata.uns.pop(f"{keys.CLUSTER}_colors", None)
    if earlier is not None:
        adata.obs[_PREVIOUS] = earlier
        adata.uns[keys.RUN]["choices"]["earlier_clusters"] = _PREVIOUS


def _replace_clusters(adata: Dataset, group: Callable[[Record], None], seed: int) -> None:
    """`group` writes the new clusters, and says in the record how it made them."""
    with collecting_warnings() as warnings:
        record = Record.of(adata.uns[keys.RUN], warnings)
        record.choices.setdefault("n_clusters_at_first", record.choices["n_clusters"])
        with timed(record.seconds, "cluster", "Clustering"):
            group(record)
        if seed != seed_of_run(adata):
            _add_sentence(record, f"The random seed for these clusters and markers was {seed}.")
        record.choices |= {
            "pin": record.choices.get("pin", "").partition(" --resolution")[0],
            "n_clusters": adata.obs[keys.CLUSTER].nunique(),
            "clusters_checksum": clusters_checksum(adata),
        }
        for stale in (keys.MARKERS, f"dendrogram_{keys.CLUSTER}"):
            adata.uns.pop(stale, None)
        find_markers(adata, seed, record)
    adata.uns[keys.RUN] = record.as_dict()


def _start_afresh(record: Record, sentence: str) -> None:
    del record.choices["n_clusters_at_first"]
    record.choices.pop("why_clusters", None)
    record.choices["second_pass"] = sentence


def _add_sentence(record: Record, sentence: str) -> None:
    record.choices["second_pass"] = f"{record.choices.get('second_pass', '')} {sentence}".strip()


def _cluster_again(adata: Dataset, asked: dict[str, Any], seed: int, record: Record) -> None:
    _start_afresh(record, "")
    record.parameters |= {"resolution": None, "n_clusters": None} | asked
    if "n_clusters" in asked and record.choices["clustering"] == "k-means":
        countspace.cluster(adata, asked["n_clusters"], n_comps=record.choices["dims"], rng=seed)
    else:
        cluster(adata, rng=seed, **asked)
        record.choices["clustering"] = "leiden"
        record.choices["resolution"] = adata.uns[keys.CLUSTER]["params"]["resolution"]


def _split(
    adata: Dataset, groups: Sequence[str], asked: dict[str, Any], seed: int, record: Record
) -> None:
    subcluster(adata, groups, key_added=keys.CLUSTER, rng=seed, **asked)
    named = some(groups, len(groups))
    _add_sentence(record, f"The clusters {named} were then split by the Leiden algorithm.")


def _take_labels(adata: Dataset, labels: str, column: str | None, record: Record) -> None:
    adata.obs[keys.CLUSTER] = _for_every_cell(adata, labels_column(adata, labels, column))
    adata.uns.pop(keys.CLUSTER, None)
    record.choices["clustering"] = "given"
    _start_afresh(record, "Cells were grouped by labels that the analyst supplied.")


def _adopt(adata: Dataset, record: Record) -> None:
    labels = adata.obs[keys.CLUSTER] = _for_every_cell(adata, keys.CLUSTER)
    left = f"{plural(adata.n_obs, 'cell')} in {plural(len(labels.categories), 'cluster')}"
    _add_sentence(record, f"The analyst then changed the cells or their clusters, leaving {left}.")


def _for_every_cell(adata: Dataset, column: str) -> pd.Categorical:
    given = labels_of(adata, column, "--labels")
    if (given.codes >= 0).all():
        return given
    categories = given.categories.union([_UNLABELLED], sort=False)
    return given.set_categories(categories).fillna(_UNLABELLED)
