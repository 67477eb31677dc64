"""`countwise run` and `countwise demo`."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from countwise.cli import options as shared
from countwise.cli.config import Config
from countwise.cli.start import importing, is_fresh
from countwise.cli.terminal import working
from countwise.core.parallel import thread_count
from countwise.outputs.press import Press

if TYPE_CHECKING:
    from countwise.pipeline.samples import Located

_method = partial(Option, rich_help_panel=shared.METHOD)
_clusters = partial(Option, rich_help_panel="Clusters")
_quality = partial(Option, rich_help_panel=shared.QUALITY)

_READING = ("layer", "genome", "transpose")


def run(
    context: Context,
    output: shared.Folder,
    data: shared.Samples = None,
    sheet: shared.Sheet = None,
    layer: shared.Layer = None,
    genome: shared.Genome = None,
    transpose: shared.Transpose = False,
    sample: shared.Batch = None,
    round_counts: shared.Round = False,
    method: Annotated[
        str, _method(help="How to treat the counts; see `countwise methods`.")
    ] = "auto",
    n_comps: Annotated[
        str, _method("--dims", metavar="N|auto", help="Dimensions to embed in.")
    ] = "auto",
    n_genes: shared.NGenes = None,
    zscore: shared.Zscore = False,
    size_factors: shared.SizeFactors = None,
    overdispersion: shared.Overdispersion = None,
    covariates: shared.Covariates = None,
    gene_cap: shared.GeneCap = None,
    cell_total: shared.CellTotal = None,
    other_options: shared.OtherOptions = None,
    n_neighbors: Annotated[
        int, _clusters("--neighbors", help="The size of a cell's neighbourhood.")
    ] = 15,
    resolution: Annotated[
        float | None, _clusters(help="Higher gives more clusters.", show_default="by evidence")
    ] = None,
    n_clusters: Annotated[
        int | None, _clusters("--clusters", help="Find exactly this many clusters.")
    ] = None,
    integrate: Annotated[bool, _clusters(help="Correct the embedding for the samples.")] = False,
    stability: Annotated[bool, _clusters(help="Score clusters by thinning the counts.")] = True,
    umap: Annotated[bool, _clusters(help="Whether to compute a UMAP.")] = True,
    qc: shared.Qc = True,
    min_counts: shared.MinCounts = None,
    max_counts: shared.MaxCounts = None,
    min_genes: shared.MinGenes = None,
    max_mito: shared.MaxMito = None,
    mito_genes: shared.MitoGenes = None,
    doublets: Annotated[bool, _quality(help="Whether to score each cell as a doublet.")] = True,
    remove_doublets: Annotated[
        bool, _quality("--remove-doublets/--keep-doublets", help="Set likely doublets aside.")
    ] = False,
    plugin: shared.Plugins = None,
    config: Config = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    zarr: shared.Zarr = False,
    report: shared.Report = True,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Counts in; an embedding, clusters, markers and a report out."""

    def find() -> "Located":
        from countwise.pipeline.samples import locate

        shared.run_plugins(plugin)
        return locate(data or [], sheet, layer, genome, transpose, whole_run=True)

    _run(find, context.params | context.meta, output)


def demo(
    context: Context,
    output: shared.Folder,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
    as_json: shared.AsJson = False,
) -> None:
    """Run on a built-in simulation of 3,000 cells of six types."""

    def find() -> "Located":
        from countwise.api.dataset import Dataset
        from countwise.pipeline.samples import Located
        from countwise.simulate import cell_types

        return Located(lambda: Dataset.of(cell_types(rng=seed)), [], None)

    _run(find, context.params, output)


def _run(find: Callable[[], "Located"], given: dict[str, Any], output: Path) -> None:
    """`given` has the command's parameters."""
    start = time.perf_counter()
    manner = {name: given[name] for name in ("quiet", "as_json")}
    with working(**manner), _press(given) as press:
        with importing():
            from countwise.api import keys
            from countwise.cli.summary import print_summary
            from countwise.io.atomic import staged
            from countwise.outputs import run as outputs
            from countwise.pipeline.analysis import analyse

        source = find()
        settings = shared.settings_of(given, source.layer)
        files = outputs.Files(given.get("zarr", False), given.get("report", True))
        staging = staged(output, files.replaced, overwrite=given["overwrite"], inputs=source.files)
        with (
            shared.resources(given),
            staging as scratch,
            press or nullcontext(),  # It must have stopped writing before the scratch goes.
            outputs.Writer(scratch, files, press) as writer,
        ):
            result = analyse(source.load, settings, writer.begin, writer.draft)
            result.uns[keys.RUN]["parameters"] |= {n: given[n] for n in _READING if n in given}
            writer.finish(result)
    print_summary(result, output, files, time.perf_counter() - start, **manner)


def _press(given: dict[str, Any]) -> AbstractContextManager[Press | None]:
    """Only if a core will be idle while the libraries load, and memory is not rationed."""
    wanted = given.get("report", True) and given.get("memory") is None
    has_idle_core = is_fresh() and given["threads"] != 1 and thread_count() > 1
    return Press() if wanted and has_idle_core else nullcontext()
