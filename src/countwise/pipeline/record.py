"""The record of a run: what went in, what was chosen and how long it took. It becomes run.json."""

import hashlib
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
from anndata import AnnData

from countwise.api import keys
from countwise.api.labels import fingerprints, labels_of
from countwise.core import progress
from countwise.core.cell_keys import cell_keys
from countwise.core.counts import Counts
from countwise.errors import InputError

FORMAT_VERSION = 1

_PACKAGES = ("countwise", "anndata", "numba", "numpy", "pandas", "scipy")


@dataclass
class Record:
    """Warnings are for what may make the result wrong; notes say what was done unasked."""

    parameters: dict[str, Any]
    warnings: list[str]
    notes: list[str] = field(default_factory=list)
    input: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Mapping[str, Any], warnings: list[str]) -> "Record":
        """A finished run's record, to add to. Its warnings go first in `warnings`."""
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError("This result is from a later countwise. Upgrade to work on it.")
        earlier = _plain(stored)
        warnings[:0] = earlier["warnings"]
        parts = {
            name: earlier[name] for name in ("parameters", "notes", "input", "choices", "seconds")
        }
        return cls(warnings=warnings, **parts)

    @property
    def analysed_by(self) -> str | None:
        """The column of samples, if the steps follow it. One that was guessed is only shown."""
        return self.choices["sample"] if self.choices.get("by_sample") else None

    def as_dict(self) -> dict[str, Any]:
        """Plain values that JSON and h5ad both hold."""
        versions = {name: version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        return _plain(
            {"format_version": FORMAT_VERSION, "versions": versions, **vars(self)}
            | {"warnings": list(dict.fromkeys(self.warnings))}
        )


@contextmanager
def timed(seconds: dict[str, float], step: str, activity: str) -> Iterator[None]:
    """Announce a step, and note its duration in `seconds`."""
    progress.announce(activity)
    start = time.perf_counter()
    yield
    seconds[step] = round(time.perf_counter() - start, 3)


def reasons(choices: Mapping[str, Any]) -> str:
    """Why the method, dimensions and clusters were chosen; empty if the counts chose nothing."""
    return " ".join(choices[name] for name in ("why", "why_clusters") if name in choices)


def checksum(counts: Counts) -> str:
    """A digest of the counts that is the same whichever format or types held them."""
    return hashlib.sha256(cell_keys(counts, 0).astype("<u8").tobytes()).hexdigest()


def clusters_checksum(adata: AnnData) -> str:
    """A digest of which cells are clustered together, whatever the clusters are called."""
    groups = np.sort(fingerprints(labels_of(adata, keys.CLUSTER, "The run")))
    return hashlib.sha256(groups.astype("<i8").tobytes()).hexdigest()


def samples_checksum(adata: AnnData, sample: str) -> str:
    """A digest of each sample's name and cells."""
    groups = sorted(fingerprints(labels_of(adata, sample, "The run")).to_dict().items())
    return hashlib.sha256(ascii(groups).encode()).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return np.asarray(value).tolist() if np.ndim(value) or isinstance(value, np.generic) else value
