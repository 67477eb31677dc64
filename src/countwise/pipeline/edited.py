"""Catching up with what an analyst has done to a result since its run."""

from anndata import AnnData

from countwise.api import keys
from countwise.api.dataset import Dataset
from countwise.api.genes import expression_features
from countwise.api.labels import labels_of, sample_column
from countwise.api.marker_records import markers_hold
from countwise.api.markers import EQUAL_DEPTH
from countwise.errors import InputError, collecting_warnings, some
from countwise.pipeline import intake
from countwise.pipeline.analysis import find_markers
from countwise.pipeline.record import Record, samples_checksum
from countwise.pipeline.second_pass import adopt_clusters, seed_of_run

_NEEDED = {
    "obs": [keys.TOTAL_COUNTS, keys.GENES_DETECTED],
    "obsp": [keys.DISTANCES],
    "uns": [keys.QC],
}


def up_to_date(result: AnnData) -> Dataset:
    """A copy with the counts in `X`, whose record and markers tell of its present clusters."""
    adata = intake.result_with_counts(Dataset.of(result), None, [])
    take_back(adata)
    seed = seed_of_run(adata)
    adopt_clusters(adata, seed)
    if keys.MARKERS in adata.uns and not _has_own_markers(adata):
        del adata.uns[keys.MARKERS]
        with collecting_warnings():
            find_markers(adata, seed, Record.of(adata.uns[keys.RUN], []))
    return adata


def take_back(adata: Dataset) -> None:
    """Check that a result has what a report needs, and forget what no longer fits its samples."""
    if keys.RUN not in adata.uns:
        raise InputError("This is not the result of a run, as it lacks the record of one.")
    if keys.QC_OF_RUN in adata.uns:
        adata.uns[keys.QC] = adata.uns.pop(keys.QC_OF_RUN)
    choices = adata.uns[keys.RUN]["choices"]
    sample = [choices["sample"]] if "sample" in choices else []
    for slot, names in (_NEEDED | {"obs": _NEEDED["obs"] + sample}).items():
        if lost := [name for name in names if name not in getattr(adata, slot)]:
            raise InputError(f"This result has lost {some(lost)} from {slot}. Put that back.")
    if sample and choices.get("samples_checksum") != samples_checksum(adata, *sample):
        quality = adata.uns[keys.QC]
        quality["set_aside"] = quality["set_aside"].drop(columns=sample, errors="ignore")


def _has_own_markers(adata: AnnData) -> bool:
    """Whether they are those that a run would find now."""
    stored = adata.uns[keys.MARKERS]
    usual = {"groupby": keys.CLUSTER, "reference": "rest", "method": EQUAL_DEPTH, "layer": None}
    usual["sample"] = sample_column(adata, analysed_by=True)
    if any(stored.get("params", {}).get(name) != value for name, value in usual.items()):
        return False
    groups, sizes = stored["names"].dtype.names, labels_of(adata, keys.CLUSTER, "").value_counts()
    genes = adata.var_names[expression_features(adata.var)]
    return (
        markers_hold(adata, keys.MARKERS)
        and set(groups) == set(sizes.index[sizes > 1])
        and set(stored["names"][groups[0]]) == set(genes)
    )
