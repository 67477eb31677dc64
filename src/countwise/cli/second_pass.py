"""`countwise recluster`, `markers` and `pseudobulk`: further work on a result."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from countwise.cli import options as shared
from countwise.cli.terminal import working
from countwise.errors import InputError

_TABLES = (".csv", ".csv.gz")

Result = Annotated[
    Path, Argument(metavar="RESULT", help="The folder of a run, or the result in it.")
]
Labels = Annotated[
    str | None,
    Option("--labels", "--groupby", help="A column of obs, or a table of cells and their labels."),
]
Column = Annotated[str | None, Option(help="The table's column of labels, if it has several.")]
Seed = Annotated[int | None, Option(help="For all that is drawn.", show_default="the run's")]


def _batch(help: str) -> Any:
    return Option("--batch", help=help, show_default="the run's")


def recluster(
    context: Context,
    result: Result,
    output: shared.Folder,
    resolution: Annotated[float | None, Option(help="Higher gives more clusters.")] = None,
    n_clusters: Annotated[int | None, Option("--clusters", help="Find exactly this many.")] = None,
    split: Annotated[
        str | None, Option(help="Split only these clusters, separated by commas.")
    ] = None,
    labels: Labels = None,
    column: Column = None,
    layer: shared.Layer = None,
    seed: Seed = None,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    zarr: shared.Zarr = False,
    report: shared.Report = True,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Write a result with other clusters, or your own labels, and their markers and report."""
    start = time.perf_counter()
    with working(quiet=quiet, as_json=as_json):
        from countwise.api import keys
        from countwise.cli.summary import print_summary
        from countwise.io.atomic import staged
        from countwise.outputs import run as outputs
        from countwise.pipeline import second_pass
        from countwise.pipeline.edited import take_back

        how = [value for value in (resolution, n_clusters) if value is not None]
        if len(how) > 1 or bool(how or split) == bool(labels) or (column and not labels):
            raise InputError(
                "Give --resolution or --clusters, with --split or not; or --labels alone."
            )
        file = _result_file(result)
        files = outputs.Files(zarr, report)
        staging = staged(output, files.replaced, overwrite=overwrite, inputs=_inputs(file, labels))
        with shared.resources(context.params), staging as scratch:
            adata = second_pass.open_cells(file, layer)
            take_back(adata)
            seed = second_pass.seed_of_run(adata) if seed is None else seed
            if labels:
                second_pass.relabel(adata, labels, column, seed)
            else:
                groups = _groups(split, adata, keys.CLUSTER)
                second_pass.recluster(
                    adata, resolution=resolution, n_clusters=n_clusters, split=groups, seed=seed
                )
            outputs.write_outputs(adata, scratch, files)
    print_summary(adata, output, files, time.perf_counter() - start, quiet=quiet, as_json=as_json)


def markers(
    context: Context,
    result: Result,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT.csv", help="The table to write.")
    ],
    labels: Labels = None,
    column: Column = None,
    layer: shared.Layer = None,
    groups: Annotated[str | None, Option(help="Only these groups, separated by commas.")] = None,
    reference: Annotated[
        str | None, Option(help="Compare with this group.", show_default="all other cells")
    ] = None,
    sample: Annotated[
        str | None, _batch("Compare within the samples of this column; or none.")
    ] = None,
    seed: Seed = None,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
) -> None:
    """Write every gene's marker statistics for the clusters, or for your own labels."""
    with working(quiet=quiet):
        from countwise.api import keys
        from countwise.api.markers import markers as find
        from countwise.io.atomic import staged_file
        from countwise.io.write_table import write_table
        from countwise.pipeline.second_pass import labels_column, open_cells, seed_of_run

        file = _result_file(result)
        with (
            shared.resources(context.params),
            staged_file(output, overwrite=overwrite, inputs=_inputs(file, labels)) as scratch,
        ):
            _require_ending(output, *_TABLES)
            adata = open_cells(file, layer)
            groupby = labels_column(adata, labels or keys.CLUSTER, column)
            table = find(
                adata,
                groupby,
                groups=_groups(groups, adata, groupby),
                reference=reference,
                sample=False if sample == "none" else sample,
                rng=seed_of_run(adata) if seed is None else seed,
            )
            write_table(table, scratch)
    if not quiet:
        print(f"Wrote {output}.")


def pseudobulk(
    context: Context,
    result: Result,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="OUT.h5ad|OUT.zarr|OUT.csv", help="The file to write."),
    ],
    labels: Labels = None,
    column: Column = None,
    layer: shared.Layer = None,
    sample: Annotated[str | None, _batch("The column of obs that names the samples.")] = None,
    min_cells: Annotated[int, Option(help="Leave out combinations with fewer cells.")] = 1,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
) -> None:
    """Add up the counts of each cluster within each sample."""
    with working(quiet=quiet):
        import pandas as pd

        from countwise.api import keys
        from countwise.api.pseudobulk import pseudobulk as add_up
        from countwise.io.atomic import staged_file
        from countwise.io.write_h5ad import write_h5ad
        from countwise.io.write_table import write_table
        from countwise.pipeline.second_pass import labels_column, open_cells

        _require_ending(output, ".h5ad", ".zarr", *_TABLES)
        file = _result_file(result)
        with (
            shared.resources(context.params),
            staged_file(output, overwrite=overwrite, inputs=_inputs(file, labels)) as scratch,
        ):
            adata = open_cells(file, layer)
            groupby = labels_column(adata, labels or keys.CLUSTER, column)
            sums = add_up(adata, groupby, sample, min_cells=min_cells)
            if output.name.endswith(_TABLES):
                write_table(pd.concat([sums.obs, sums.to_df()], axis=1), scratch)
            else:
                write_h5ad(sums, scratch, {})
    if not quiet:
        print(f"Wrote {output}, with {sums.n_obs:,} rows of {sums.n_vars:,} genes.")


def _require_ending(output: Path, *endings: str) -> None:
    if not output.name.endswith(endings):
        raise InputError(f"The output must end in {' or '.join(endings)}, and is {output}.")


def _result_file(path: Path) -> Path:
    """The result in a run's folder, or else the path itself."""
    from countwise.outputs import run as outputs

    names = [outputs.Files(zarr).result for zarr in (False, True)]
    inside = [path / name for name in names if (path / name).exists()]
    if len(inside) > 1:
        raise InputError(f"{path} holds both {' and '.join(names)}. Name one.")
    return inside[0] if inside else path


def _groups(text: str | None, adata: Any, column: str) -> list[str] | None:
    from countwise.api.labels import labels_of

    return shared.labels_in(text, labels_of(adata, column, "--labels").categories)


def _inputs(file: Path, labels: str | None) -> list[Path]:
    """What no output may replace."""
    return [file, Path(labels)] if labels else [file]
