"""What was read, and which cells were lost on the way."""

from dataclasses import dataclass
from pathlib import PureWindowsPath

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.errors import plural

# In the order in which quality control applies them: reason, threshold, rule, usual cause.
_CHECKS = (
    ("no counts", None, "No counts at all", "An empty droplet or well"),
    (
        "empty droplet",
        "knee",
        "Fewer than {} counts, the knee of the rank plot",
        "A droplet with only ambient RNA",
    ),
    ("few counts", "min_counts", "Fewer than {} counts", "Often debris or a broken cell"),
    ("many counts", "max_counts", "More than {} counts", "Often two cells captured together"),
    ("few genes", "min_genes", "Fewer than {} genes detected", "Often debris or a broken cell"),
    (
        "high mitochondrial share",
        "max_mito",
        "More than {}% mitochondrial counts",
        "Often a damaged or dying cell",
    ),
    ("doublet", None, "Likely doublets", "Two cells captured as one"),
)


@dataclass(frozen=True)
class Loss:
    """The cells that one check set aside."""

    rule: str
    meaning: str
    n_lost: int
    n_left: int


@dataclass(frozen=True)
class Overview:
    """The input and the headline numbers."""

    file_name: str | None
    matrix: str
    n_read: int
    n_kept: int
    n_genes: int
    n_other_features: int
    total_counts: float
    median_counts: float
    median_genes: float
    has_thresholds: bool
    has_mito_genes: bool
    losses: list[Loss]


def describe_input(adata: AnnData) -> Overview:
    """Gather the facts for the top of the report."""
    read, qc = adata.uns[keys.RUN]["input"], adata.uns[keys.QC]
    return Overview(
        file_name=_title(read),
        matrix=read["matrix"],
        n_read=int(read["n_cells"]),
        n_kept=adata.n_obs,
        n_genes=int(read["n_genes"]),
        n_other_features=int(read["n_other_features"]),
        total_counts=float(read["total_counts"]),
        median_counts=float(adata.obs[keys.TOTAL_COUNTS].median()),
        median_genes=float(adata.obs[keys.GENES_DETECTED].median()),
        has_thresholds=bool(qc["thresholds"]),
        has_mito_genes=bool(qc["n_mito_genes"]),
        losses=_losses(adata, int(read["n_cells"])),
    )


def _title(read: dict) -> str | None:
    if "paths" in read:
        return plural(len(read["paths"]), "sample")
    # Windows paths split at either slash, wherever the result was made.
    return PureWindowsPath(read["path"]).name if read.get("path") else None


def rules(adata: AnnData) -> dict[str, str]:
    """Each threshold that was applied, in words."""
    thresholds = adata.uns[keys.QC]["thresholds"]
    return {
        name: rule.format(_format_threshold(name, thresholds[name]))
        for _, name, rule, _ in _CHECKS
        if name is not None and name in thresholds
    }


def _format_threshold(name: str, value: float) -> str:
    """Round a threshold on counts or genes so that the rule holds of the same whole numbers."""
    if np.isnan(value):
        return "the sample's limit in " if name == "max_mito" else "the sample's limit of"
    if name == "max_mito":
        return f"{value:.3g}"
    return f"{np.floor(value) if name.startswith('max') else np.ceil(value):,.0f}"


def _losses(adata: AnnData, n_left: int) -> list[Loss]:
    lost = adata.uns[keys.QC]["set_aside"][keys.QC_REASON].value_counts()
    applied = rules(adata)
    losses = []
    for reason, threshold, rule, meaning in _CHECKS:
        if reason == "no counts" or reason in lost or threshold in applied:
            n_lost = int(lost.get(reason, 0))
            n_left -= n_lost
            losses.append(Loss(applied[threshold] if threshold else rule, meaning, n_lost, n_left))
    if n_left > adata.n_obs:
        losses.append(Loss("Removed after the analysis", "", n_left - adata.n_obs, adata.n_obs))
    return losses
