"""The command line. Commands import the library only when they run, so `--help` is quick."""

import atexit
import gc
from importlib.metadata import version
from typing import Annotated

import typer

from countwise.cli import benchmark, compare, describe, run, second_pass, simulate, transform

_OBJECTS_PER_SWEEP = 50_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    run.run,
    compare.compare,
    run.demo,
    second_pass.recluster,
    second_pass.markers,
    second_pass.pseudobulk,
    transform.transform,
    describe.info,
    describe.methods,
    simulate.simulate,
    benchmark.benchmark,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"countwise {version('countwise')}")
        raise typer.Exit


@app.callback()
def countwise(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Single-cell RNA-seq counts in; an embedding, clusters, markers and a report out."""


def main() -> None:
    # Most objects belong to the libraries, and need no frequent sweeping, nor any at exit.
    gc.set_threshold(_OBJECTS_PER_SWEEP)
    atexit.register(gc.freeze)
    app(prog_name="countwise")
