"""`countwise run` and `countwise demo`."""

import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from countwise.cli import options as shared
from countwise.cli.terminal import say, working
from countwise.errors import plural

if TYPE_CHECKING:
    from countwise.api.dataset import Dataset

_CLUSTERS, _QUALITY = "Clusters", "Quality control"


def _limit(help: str, default: str = "from the data") -> Any:
    return Option(help=help, show_default=default, rich_help_panel=_QUALITY)


def run(
    data: shared.Data,
    output: shared.Folder,
    layer: shared.Layer = None,
    genome: shared.Genome = None,
    transpose: shared.Transpose = False,
    batch: Annotated[
        str | None,
        Option(help="The column of obs that names the samples.", rich_help_panel=shared.INPUT),
    ] = None,
    method: shared.Method = None,
    dims: Annotated[
        int | None,
        Option(
            help="Dimensions to embed in.", show_default="50 for PCA", rich_help_panel=shared.METHOD
        ),
    ] = None,
    n_genes: shared.NGenes = None,
    zscore: shared.Zscore = False,
    size_factors: shared.SizeFactors = None,
    overdispersion: shared.Overdispersion = None,
    covariates: shared.Covariates = None,
    gene_cap: shared.GeneCap = None,
    cell_total: shared.CellTotal = None,
    other_options: shared.OtherOptions = None,
    neighbors: Annotated[
        int, Option(help="The size of a cell's neighbourhood.", rich_help_panel=_CLUSTERS)
    ] = 15,
    resolution: Annotated[
        float | None,
        Option(help="Higher gives more clusters.", show_default="1", rich_help_panel=_CLUSTERS),
    ] = None,
    clusters: Annotated[
        int | None, Option(help="Find exactly this many clusters.", rich_help_panel=_CLUSTERS)
    ] = None,
    no_umap: Annotated[
        bool, Option("--no-umap", help="Compute no UMAP.", rich_help_panel=_CLUSTERS)
    ] = False,
    no_qc: Annotated[
        bool, Option("--no-qc", help="Keep every cell that has counts.", rich_help_panel=_QUALITY)
    ] = False,
    min_counts: Annotated[float | None, _limit("The least total count of a cell.")] = None,
    max_counts: Annotated[float | None, _limit("The most.", "no limit")] = None,
    min_genes: Annotated[float | None, _limit("The fewest genes detected.")] = None,
    max_mito: Annotated[float | None, _limit("The highest mitochondrial percentage.")] = None,
    mito_genes: Annotated[
        str | None, _limit("The mitochondrial genes, separated by commas.", "by their names")
    ] = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Counts in; an embedding, clusters, markers and a report out."""

    def settings() -> dict[str, Any]:
        given = {
            "method": method,
            "options": shared.method_options(
                other_options,
                n_genes=n_genes,
                zscore=zscore,
                size_factors=size_factors,
                overdispersion=overdispersion,
                covariates=shared.comma_separated(covariates),
                gene_cap=gene_cap,
                cell_total=cell_total,
            ),
            "n_comps": dims,
            "n_neighbors": neighbors,
            "resolution": resolution,
            "n_clusters": clusters,
            "layer": layer,
            "sample": batch,
            "qc": not no_qc,
            "min_counts": min_counts,
            "max_counts": max_counts,
            "min_genes": min_genes,
            "max_mito": max_mito,
            "mito_genes": shared.comma_separated(mito_genes),
            "umap": not no_umap,
            "seed": seed,
        }
        return {name: value for name, value in given.items() if value is not None}

    reading = {"genome": genome, "transpose": transpose}

    def load() -> "Dataset":
        from countwise.pipeline import intake

        return intake.load(data, genome, transpose)

    _run(load, settings, reading, output, [data], threads, overwrite)


def demo(
    output: shared.Folder,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Run on a built-in simulation of 3,000 cells of six types."""

    def load() -> "Dataset":
        from countwise.api.dataset import Dataset
        from countwise.simulate import cell_types

        return Dataset.of(cell_types(rng=seed))

    _run(load, lambda: {"seed": seed}, {}, output, [], threads, overwrite)


def _run(
    load: Callable[[], "Dataset"],
    settings: Callable[[], dict[str, Any]],
    reading: dict[str, Any],
    output: Path,
    inputs: list[Path],
    threads: int | None,
    overwrite: bool,
) -> None:
    start = time.perf_counter()
    with working():
        from countwise.api import keys
        from countwise.core import parallel
        from countwise.io.atomic import staged
        from countwise.outputs import run as outputs
        from countwise.pipeline.analysis import analyse
        from countwise.pipeline.settings import Settings

        checked = Settings(**settings())
        with (
            parallel.threads(threads),
            staged(output, outputs.FILES, overwrite=overwrite, inputs=inputs) as scratch,
        ):
            result = analyse(load, checked)
            result.uns[keys.RUN]["parameters"] |= reading
            outputs.write_outputs(result, scratch)
    record = result.uns[keys.RUN]
    for kind, messages in (("Note", record["notes"]), ("Warning", record["warnings"])):
        for message in messages:
            say(kind, message)
    print(_summary(record, result.uns[keys.QC], time.perf_counter() - start))
    print(f"Report    {output / outputs.REPORT}")
    print(f"Files     {', '.join(outputs.FILES)}\n\nCarry on in scanpy:\n")
    print(textwrap.indent(outputs.scanpy_lines(result, output / outputs.RESULT), "    "))


def _summary(record: dict[str, Any], quality: dict[str, Any], seconds: float) -> str:
    source, choices = record["input"], record["choices"]
    read = f"{plural(source['n_cells'], 'cell')} and {plural(source['n_genes'], 'gene')}"
    read += f", from {source['matrix']}"
    if source["n_other_features"]:
        read += f"; {plural(source['n_other_features'], 'other feature')} left out"
    reasons = quality["set_aside"]["qc_reason"].value_counts()
    kept = plural(source["n_cells"] - int(reasons.sum()), "cell")
    if len(reasons):
        kept += "; set aside " + ", ".join(f"{n:,} with {why}" for why, n in reasons.items())
    if not quality["n_mito_genes"]:
        kept += "; mitochondrial share not assessed"
    method = f"{choices['method']} of {plural(choices['n_genes_used'], 'gene')}"
    if "dims" in choices:
        method += f", in {plural(choices['dims'], 'dimension')}"
    if "converged" in choices:
        method += f"; {'' if choices['converged'] else 'not '}converged in {choices['steps']} steps"
    return "\n".join(
        [
            f"\nRead      {read}",
            f"Kept      {kept}",
            f"Method    {method}",
            f"Found     {plural(choices['n_clusters'], 'cluster')}, in {seconds:.1f} seconds",
        ]
    )
