"""Catching up with what an analyst has done to a result since its run."""

from anndata import AnnData

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.labels import fingerprints, labels_of
from countwise.api.markers import EQUAL_DEPTH
from countwise.errors import collecting_warnings
from countwise.pipeline import intake
from countwise.pipeline.analysis import find_markers
from countwise.pipeline.record import Record
from countwise.pipeline.second_pass import adopt_clusters


def up_to_date(result: AnnData) -> Dataset:
    """A copy with the counts in `X`, whose record and markers tell of its present clusters."""
    adata = intake.result_with_counts(Dataset.of(result), None, [])
    seed = int(adata.uns[keys.RUN]["parameters"]["seed"])
    adopt_clusters(adata, seed)
    if keys.MARKERS in adata.uns and not _has_own_markers(adata):
        del adata.uns[keys.MARKERS]
        with collecting_warnings():
            find_markers(adata, seed, Record.of(adata.uns[keys.RUN], []))
    return adata


def _has_own_markers(adata: AnnData) -> bool:
    """Whether they are those that a run would find, of these clusters under these names."""
    stored = adata.uns[keys.MARKERS]
    usual = {"groupby": keys.CLUSTER, "reference": "rest", "method": EQUAL_DEPTH, "layer": None}
    if any(stored.get("params", {}).get(name) != value for name, value in usual.items()):
        return False
    labels = labels_of(adata, keys.CLUSTER, "The report")
    present = fingerprints(labels)[labels.value_counts().to_numpy() > 1].to_dict()
    return present == dict(zip(stored["names"].dtype.names, stored["fingerprints"], strict=True))
