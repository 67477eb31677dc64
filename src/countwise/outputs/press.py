"""Making a run's report in a second process.

Loading matplotlib and drawing hold the GIL, so on a thread they would stall the run. A process can
load them while the command loads its own libraries, when other cores are idle. This module must
therefore import nothing heavy.
"""

import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, cast

if TYPE_CHECKING:
    from anndata import AnnData

    from countwise.pipeline.digest import Digest


class Press:
    """The second process. Call `draft`, `order` and `close` in turn, or `close` at any time."""

    def __init__(self) -> None:
        # Unlike multiprocessing, this never runs the caller's own script a second time.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        self._orders = cast("IO[bytes]", self._process.stdin)
        # A full pipe must not hold up the run.
        self._sender = ThreadPoolExecutor(1)

    def draft(self, annotations: "AnnData", sample: str | None) -> None:
        """Start on the figures that need no markers."""
        self._send((annotations, sample))

    def order(self, digest: "Digest", path: Path) -> None:
        """Start on the page, which goes to `path`."""
        self._send((digest, path))

    def close(self) -> bool:
        """Wait for the process to end, and say whether it wrote the page.

        Killing it could leave matplotlib's font cache locked.
        """
        if not self._orders.closed:
            # Closing the pipe would not tell it, if a plugin's forked workers hold that too.
            self._send(None)
            self._sender.shutdown()
            with suppress(OSError):
                self._orders.close()
        return self._process.wait() == 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: object) -> None:
        self._sender.submit(self._orders.write, pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        self._sender.submit(self._orders.flush)


def _next_order() -> tuple[Any, ...]:
    return pickle.load(sys.stdin.buffer) or os._exit(1)


def _serve() -> None:
    gc.disable()
    # anndata would spend a third of its import on Dask, and no lazy array comes here.
    sys.modules["dask"] = None  # type: ignore[assignment]
    from countwise.report import figures, page

    page.prepare()
    drafted = figures.annotation_figures(*_next_order())
    digest, path = _next_order()
    page.write(digest, path, drafted)
    os._exit(0)  # The run waits, and nothing here needs tidying.


if __name__ == "__main__":
    _serve()
