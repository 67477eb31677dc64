"""What a command shows while it works, and when it fails."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import typer

from countwise.core.progress import listening
from countwise.errors import InputError, collecting_warnings

BAD_INPUT = 2
FAILED = 1


@contextmanager
def working(*, quiet: bool = False, as_json: bool = False) -> Iterator[None]:
    """Show progress, then any warnings. An error becomes one message and an exit code."""
    # Ending by exception lets the scratch files be removed.
    earlier = signal.signal(signal.SIGTERM, _exit_on)
    try:
        with collecting_warnings() as warnings, nullcontext() if quiet else _progress():
            yield
    except (InputError, OSError, MemoryError) as error:
        message = str(error) or "Out of memory."
        status = BAD_INPUT if isinstance(error, InputError) else FAILED
        say("Error", message)
        if as_json:
            print(json.dumps({"error": message, "exit_code": status}))
        raise typer.Exit(status) from None
    finally:
        signal.signal(signal.SIGTERM, earlier)
    for message in warnings:
        say("Warning", message)


def _exit_on(number: int, _: object) -> None:
    sys.exit(128 + number)


def _end_plainly() -> None:
    """A plugin's forked worker has no scratch files, and could sleep through a Python handler."""
    if signal.getsignal(signal.SIGTERM) is _exit_on:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_end_plainly)


def say(kind: str, message: str) -> None:
    colour = {"Error": "red", "Warning": "yellow"}.get(kind)
    typer.echo(f"{typer.style(f'{kind}:', fg=colour, bold=True)} {message}", err=True)


@contextmanager
def _progress() -> Iterator[None]:
    """A live bar in a terminal; in a log, a line for each new activity."""
    if not sys.stderr.isatty():
        seen: set[str] = set()

        def log(activity: str, done: int, total: int | None) -> None:
            if total is None and activity not in seen:
                seen.add(activity)
                typer.echo(f"{activity}...", err=True)

        with listening(log):
            yield
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description:<26}", BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)

        def show(activity: str, done: int, total: int | None) -> None:
            bar.update(task, description=activity, completed=done / total if total else 0)

        with listening(show):
            yield
