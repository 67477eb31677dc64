"""`countwise compare`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from countwise.cli import options as shared
from countwise.cli.start import importing
from countwise.cli.terminal import say, working
from countwise.errors import InputError


def compare(
    context: Context,
    output: shared.Folder,
    data: shared.Samples = None,
    sheet: shared.Sheet = None,
    layer: shared.Layer = None,
    genome: shared.Genome = None,
    transpose: shared.Transpose = False,
    sample: shared.Batch = None,
    labels: Annotated[str | None, Option(help="A column of obs to score against as well.")] = None,
    methods: Annotated[str | None, Option(help="Try these, separated by commas.")] = None,
    every_method: Annotated[bool, Option("--all", help="Try every method.")] = False,
    budget: Annotated[float, Option(help="Otherwise, start no method after so many seconds.")] = 8,
    qc: shared.Qc = True,
    min_counts: shared.MinCounts = None,
    max_counts: shared.MaxCounts = None,
    min_genes: shared.MinGenes = None,
    max_mito: shared.MaxMito = None,
    mito_genes: shared.MitoGenes = None,
    plugin: shared.Plugins = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Find which method and how many dimensions suit these counts."""
    with working(quiet=quiet, as_json=as_json):
        with importing():
            from countwise.io.atomic import staged
            from countwise.outputs import comparison as files
            from countwise.pipeline.comparison import compare_loaded
            from countwise.pipeline.samples import locate

        if every_method and methods:
            raise InputError("Give --methods or --all, not both.")
        shared.run_plugins(plugin)
        source = locate(data or [], sheet, layer, genome, transpose)
        settings = shared.settings_of(context.params | {"round_counts": True}, source.layer)
        # Several samples are taken from their layer as they are read, and not by the settings.
        valued = {
            "--samples": sheet,
            "--genome": genome,
            "--layer": None if source.layer else layer,
        }
        words = _words(data, valued, transpose, plugin)
        with (
            shared.resources(context.params),
            staged(output, files.FILES, overwrite=overwrite, inputs=source.files) as scratch,
        ):
            tried = "all" if every_method else shared.comma_separated(methods)
            found = compare_loaded(source.load, settings, tried, budget, labels)
            facts = files.write_files(found, scratch, words)
    for warning in found.record["warnings"]:
        say("Warning", warning)
    if as_json:
        print(json.dumps(facts, indent=2))
    elif not quiet:
        print(f"\n{found}\n\n{facts['command']}\n\nPage      {output / files.PAGE}")


def _words(
    data: list[Path] | None,
    valued: dict[str, Path | str | None],
    transpose: bool,
    plugins: list[Path] | None,
) -> list[str]:
    """The arguments that would give `countwise run` the same counts and methods."""
    words = [str(path) for path in data or []]
    for flag, value in [*valued.items(), *(("--plugin", path) for path in plugins or [])]:
        if value is not None:
            words += [flag, str(value)]
    return words + ["--transpose"] * transpose
