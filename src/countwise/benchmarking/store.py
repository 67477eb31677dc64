"""Finished work kept in a folder, so that a benchmark carries on where it was stopped."""

import hashlib
import json
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from countwise.io.atomic import staged_file

Arrays = Mapping[str, np.ndarray]


class Store:
    """Arrays by a digest of all that decides them. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._version = version("countwise")

    def get(self, description: Any, compute: Callable[[], Arrays]) -> Arrays:
        if self._folder is None:
            return compute()
        digest = hashlib.sha256(json.dumps([self._version, description], default=str).encode())
        path = self._folder / f"{digest.hexdigest()[:32]}.npz"
        try:
            with path.open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except (FileNotFoundError, BadZipFile):
            arrays: Any = compute()
        with staged_file(path, overwrite=True) as scratch:
            np.savez_compressed(scratch, **arrays)
        return arrays
