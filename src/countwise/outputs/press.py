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
from typing import IO, TYPE_CHECKING, Self, cast

if TYPE_CHECKING:
    from anndata import AnnData

    from countwise.pipeline.digest import Digest


class Press:
    """The second process. Call `draft`, `order` and `page` in turn, each once."""

    def __init__(self) -> None:
        # Unlike multiprocessing, this never runs the caller's own script a second time.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        self._orders = cast("IO[bytes]", self._process.stdin)
        self._pages = cast("IO[bytes]", self._process.stdout)
        # A full pipe must not hold up the run.
        self._sender = ThreadPoolExecutor(1)

    def draft(self, annotations: "AnnData", sample: str | None) -> None:
        """Start on the figures that need no markers."""
        self._send((annotations, sample))

    def order(self, digest: "Digest") -> None:
        """Start on the page."""
        self._send(digest)

    def page(self) -> str | None:
        """Wait for it. None if the process failed, whereupon the caller can meet the cause."""
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(self._pages)
        return None

    def close(self) -> None:
        """It is never killed, which could leave matplotlib's font cache locked."""
        self._pages.close()
        self._sender.shutdown()
        with suppress(OSError):
            self._orders.close()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: object) -> None:
        self._sender.submit(self._orders.write, pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        self._sender.submit(self._orders.flush)


def _serve() -> None:
    gc.disable()
    # anndata would spend a third of its import on Dask, and no lazy array comes here.
    sys.modules["dask"] = None  # type: ignore[assignment]
    from countwise.report import figures, page

    page.prepare()
    drafted = figures.annotation_figures(*pickle.load(sys.stdin.buffer))
    pickle.dump(page.render(pickle.load(sys.stdin.buffer), drafted), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # The run waits, and nothing here needs tidying.


if __name__ == "__main__":
    _serve()
