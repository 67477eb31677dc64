"""`countwise benchmark`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from countwise.cli import options as shared
from countwise.cli.terminal import working
from countwise.errors import InputError

_DATA = "Data"
_GRID = "Grid"


def _files(help: str) -> Any:
    return Option(metavar="DATA", help=f"{help} May be repeated.", rich_help_panel=_DATA)


def _axis(help: str, default: str, *names: str) -> Any:
    return Option(*names, help=help, show_default=default, rich_help_panel=_GRID)


def benchmark(
    output: shared.Folder,
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="[PLAN.toml] [DATA]...",
            help="A plan, which options override; or counts, for consistency and diagnostics.",
        ),
    ] = None,
    simulation: Annotated[
        str | None,
        Option(
            help="Simulators, separated by commas.",
            show_default="all five, if no data is named",
            rich_help_panel=_DATA,
        ),
    ] = None,
    consistency: Annotated[list[Path] | None, _files("Counts to split by genes.")] = None,
    downsampling: Annotated[list[Path] | None, _files("Deep counts to downsample.")] = None,
    scaling: Annotated[list[Path] | None, _files("Counts to time at four sizes.")] = None,
    diagnostics: Annotated[list[Path] | None, _files("Counts to diagnose methods on.")] = None,
    data_folder: Annotated[
        Path | None,
        Option(help="Where the plan's files are.", show_default="beside it", rich_help_panel=_DATA),
    ] = None,
    methods: Annotated[str | None, _axis("Names, separated by commas.", "all")] = None,
    overdispersions: Annotated[
        str | None, _axis("Further settings, such as 0,0.05.", "none")
    ] = None,
    dims: Annotated[str | None, _axis("Numbers; main, the paper's; all, no PCA.", "main")] = None,
    k: Annotated[str | None, _axis("Numbers of neighbours.", "50", "--k")] = None,
    replicates: Annotated[int | None, _axis("How many times to draw the data.", "3")] = None,
    n_cells: Annotated[str | None, _axis("The most cells in a data set, or all.", "1000")] = None,
    plugin: shared.Plugins = None,
    seed: Annotated[int | None, Option(help="For all that is drawn.", show_default="0")] = None,
    threads: shared.Threads = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a finished benchmark's tables and page.")
    ] = False,
    quiet: shared.Quiet = False,
) -> None:
    """Compare methods by the published benchmarks. Run it again to carry on after a stop."""
    with working(quiet=quiet):
        from countwise.benchmarking.plan import Plan, read_plan
        from countwise.benchmarking.runner import run_plan
        from countwise.core import parallel
        from countwise.io.atomic import staged
        from countwise.outputs import benchmark as files

        shared.run_plugins(plugin)
        plans = [path for path in inputs or [] if path.suffix == ".toml"]
        if len(plans) > 1:
            raise InputError("Give one plan at a time.")
        data = [path for path in inputs or [] if path not in plans]
        given = {
            "consistency": _absolute([*data, *(consistency or [])]),
            "simulation": shared.comma_separated(simulation),
            "downsampling": _absolute(downsampling),
            "scaling": _absolute(scaling),
            "diagnostics": _absolute([*data, *(diagnostics or [])]),
            "methods": shared.comma_separated(methods),
            "overdispersions": shared.comma_separated_values(overdispersions),
            "dims": shared.comma_separated_values(dims),
            "k": shared.comma_separated_values(k),
            "replicates": replicates,
            "n_cells": None if n_cells is None else shared.value_of(n_cells),
            "seed": seed,
        }
        settings = read_plan(plans[0]) if plans else {}
        settings |= {name: value for name, value in given.items() if value is not None}
        plan = Plan.of(settings, data_folder or (plans[0].parent if plans else Path()))
        with (
            parallel.threads(threads),
            staged(output, files.FILES, overwrite=overwrite, inputs=plan.files) as scratch,
        ):
            results = run_plan(plan, output / files.FITS)
            files.write_files(results, scratch)
    if not quiet:
        print(files.summary(results))
        print(f"\nPage      {output / files.PAGE}\nTable     {output / files.TABLE}")


def _absolute(paths: list[Path] | None) -> list[Path] | None:
    """So that they are not looked for where the plan's files are."""
    return [path.absolute() for path in paths] if paths else None
