"""What all benchmarks share: measuring a child process, and printing results as Markdown.

Linux starts a child's peak memory at its parent's, so a benchmark must stay small until its last
child has run. That is why this module loads no numerical library.
"""

import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from importlib import metadata, util
from pathlib import Path
from typing import TypeVar

import psutil

FOLDER = Path(__file__).parent

Result = TypeVar("Result")

_THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_SAMPLE_SECONDS, _SAMPLING_SHARE = 0.1, 0.02


@dataclass(frozen=True)
class Usage:
    """What a process and its children used."""

    seconds: float
    cpu_seconds: float
    peak_gb: float


def measure(
    command: Sequence[object], *, threads: int, variables: Mapping[str, object] | None = None
) -> Usage:
    """Run `command` on `threads` threads. If it fails, stop the benchmark and show its output."""
    words = [str(word) for word in command]
    settings = dict.fromkeys(_THREAD_VARIABLES, threads) | dict(variables or {})
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    # Without cached bytecode, the large packages take several times as long to import.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen(words, env=environment, stdout=log, stderr=log)
        with _family_memory(child.pid) as samples:
            _, status, used = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            output = log.read().decode(errors="replace")
            raise SystemExit(f"{output}\n`{' '.join(words)}` ended with {child.returncode}.")
    peak = max([used.ru_maxrss * _MAXRSS_BYTES, *samples])
    return Usage(seconds, used.ru_utime + used.ru_stime, peak / 1e9)


@contextmanager
def _family_memory(pid: int) -> Iterator[list[int]]:
    """Sample the memory of a process plus its children; the kernel's peak is of one process."""
    samples: list[int] = []
    done = threading.Event()

    def watch() -> None:
        pause = _SAMPLE_SECONDS
        while not done.wait(pause):
            start = time.thread_time()
            with suppress(psutil.Error):
                parent = psutil.Process(pid)
                if children := parent.children(recursive=True):
                    family = [process.memory_full_info() for process in (parent, *children)]
                    # Proportional sizes count the pages that forked processes share only once.
                    samples.append(sum(getattr(memory, "pss", memory.rss) for memory in family))
            # Walking several processes' pages would otherwise take a good part of a core from them.
            pause = max(_SAMPLE_SECONDS, (time.thread_time() - start) / _SAMPLING_SHARE)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def cpu_seconds(call: Callable[[], Result], repeats: int) -> tuple[float, Result]:
    """The median CPU time of `call` in this process, after a first call, and its last result."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:]), result


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for the children's output."""
    with tempfile.TemporaryDirectory(prefix="countwise-benchmark-") as folder:
        yield Path(folder)


def installed(packages: Iterable[str]) -> list[str]:
    """Those of `packages` that can be imported. The others get a note in the output."""
    found = []
    for package in packages:
        if util.find_spec(package):
            found.append(package)
        else:
            print(f"Skipped {package}, which is not installed.\n")
    return found


def has_r_package(name: str) -> bool:
    """Whether `Rscript` is on the path and can load the package."""
    command = ["Rscript", "-e", f"library({name})"]
    return bool(shutil.which("Rscript")) and not subprocess.call(command, stderr=subprocess.DEVNULL)


def positive(text: str) -> int:
    """An argparse type for numbers of threads and repeats."""
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def medians(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The median of each figure over `runs`."""
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def progress(message: str) -> None:
    """Say what is happening, apart from the Markdown on standard output."""
    print(message, file=sys.stderr, flush=True)


def print_table(
    corner: str, rows: Mapping[str, Mapping[str, float | str]], *, digits: int = 2
) -> None:
    """Print a Markdown table of named rows, with a dash where a row lacks a column."""

    def cell(value: float | str) -> str:
        return f"{value:,.{digits}f}" if isinstance(value, float) else str(value)

    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[corner, *columns], ["---", *["---:"] * len(columns)]]
    for name, row in rows.items():
        lines.append([name, *(cell(row.get(column, "-")) for column in columns)])
    print("".join(f"| {' | '.join(line)} |\n" for line in lines))


def print_setting(packages: Iterable[str], threads: int) -> None:
    """Print the date, the machine and the versions, which a figure needs to be repeatable."""
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
    print(
        f"{date.today()}; {_processor()}, {psutil.cpu_count()} CPUs, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}; threads: {threads}; "
        f"Python {platform.python_version()}, {versions}.\n"
    )


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
