"""Timing the steps of a peer's workflow, in the form of countwise's `run.json`."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Stopwatch:
    """Seconds for each named step."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a `with` block."""
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start

    def save(self, folder: Path) -> None:
        """Write `run.json` into `folder`."""
        (folder / "run.json").write_text(json.dumps({"seconds": self.seconds}))
