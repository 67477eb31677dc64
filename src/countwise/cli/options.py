"""The arguments and options that commands share, each spelled and explained once."""

import re
import runpy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from countwise.errors import InputError

if TYPE_CHECKING:
    from countwise.pipeline.settings import Settings

INPUT = "Input"
METHOD = "Method"
QUALITY = "Quality control"

Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="An h5ad, Zarr, HDF5 or loom file, a table, or a folder of counts."
    ),
]
Samples = Annotated[
    list[Path] | None,
    Argument(metavar="DATA...", help="The counts: a file or folder for each sample."),
]
Sheet = Annotated[
    Path | None,
    Option(
        "--samples", help="A sheet with each sample's path and metadata.", rich_help_panel=INPUT
    ),
]
Batch = Annotated[
    str | None,
    Option("--batch", help="The column of obs that names the samples.", rich_help_panel=INPUT),
]
Layer = Annotated[
    str | None, Option(help="The layer that holds the counts.", rich_help_panel=INPUT)
]
Genome = Annotated[
    str | None, Option(help="The genome to read, if there are several.", rich_help_panel=INPUT)
]
Transpose = Annotated[
    bool,
    Option("--transpose", help="Swap the cells and genes that were read.", rich_help_panel=INPUT),
]
Round = Annotated[
    bool, Option("--round", help="Round fractional counts at random.", rich_help_panel=INPUT)
]

Method = Annotated[
    str | None,
    Option(
        help="How to treat the counts; see `countwise methods`.",
        show_default="logp1",
        rich_help_panel=METHOD,
    ),
]
NGenes = Annotated[
    int | None, Option(help="Use only this many genes, the most variable.", rich_help_panel=METHOD)
]
Zscore = Annotated[
    bool, Option("--zscore", help="Scale each gene to unit variance.", rich_help_panel=METHOD)
]
SizeFactors = Annotated[
    str | None,
    Option(
        help="totals, normed_sum, poscounts, deconvolution, a target total, or a column of obs.",
        rich_help_panel=METHOD,
    ),
]
Overdispersion = Annotated[
    str | None,
    Option(
        help="genewise, genewise_no_trend, global, a number, or a column of var.",
        rich_help_panel=METHOD,
    ),
]
Covariates = Annotated[
    str | None,
    Option(
        help="Columns of obs, separated by commas, for a model to allow for.",
        rich_help_panel=METHOD,
    ),
]
GeneCap = Annotated[
    str | None,
    Option(
        help="In count space, the most molecules that a gene keeps: a number, auto or none.",
        rich_help_panel=METHOD,
    ),
]
CellTotal = Annotated[
    str | None,
    Option(help="The most that a cell keeps: a number, auto, min or none.", rich_help_panel=METHOD),
]
OtherOptions = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Any other option of the method, such as pseudo_count=5. May be repeated.",
        rich_help_panel=METHOD,
    ),
]

_limit = partial(Option, rich_help_panel=QUALITY, show_default="from the data")
Qc = Annotated[
    bool, Option(help="Without it, every cell that has counts is kept.", rich_help_panel=QUALITY)
]
MinCounts = Annotated[float | None, _limit(help="The least total count of a cell.")]
MaxCounts = Annotated[float | None, _limit(help="The most.", show_default="no limit")]
MinGenes = Annotated[float | None, _limit(help="The fewest genes detected.")]
MaxMito = Annotated[float | None, _limit(help="The highest mitochondrial percentage.")]
MitoGenes = Annotated[
    str | None, _limit(help="The mitochondrial genes, with commas.", show_default="by name")
]

Plugins = Annotated[
    list[Path] | None,
    Option(metavar="FILE.py", help="Run this file first, to register methods of your own."),
]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")]
AnnDataFile = Annotated[
    Path, Option("--output", "-o", metavar="OUT.h5ad|OUT.zarr", help="The file to write.")
]
Seed = Annotated[int, Option(help="The same seed gives the same result, on any number of threads.")]
Threads = Annotated[int | None, Option(help="Threads to compute on.", show_default="all CPUs")]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="The most memory to use, such as 4G. Counts that do not fit stay on disk.",
        show_default="what is free",
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Make the passes over the counts on a Dask cluster.")
]
Zarr = Annotated[bool, Option("--zarr", help="Write the result as Zarr, not h5ad.")]
Report = Annotated[bool, Option(help="Whether to write report.html.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

CONFIGURED = "configured_options"
METHOD_FLAGS = (
    "n_genes",
    "zscore",
    "size_factors",
    "overdispersion",
    "covariates",
    "gene_cap",
    "cell_total",
)
_WORDS = {"true": True, "false": False, "none": None}


@contextmanager
def resources(given: Mapping[str, Any]) -> Iterator[None]:
    """Put the threads, memory and scheduler among a command's parameters in force."""
    from countwise.core import cluster, memory, parallel

    with (
        parallel.threads(given.get("threads")),
        memory.memory(given.get("memory")),
        cluster.connected(given.get("scheduler")),
    ):
        yield


def settings_of(given: Mapping[str, Any], layer: str | None) -> "Settings":
    """From a command's parameters, which are named as the fields of `Settings` are."""
    from countwise.pipeline.settings import Settings

    parsed: dict[str, Any] = dict(given) | {
        "layer": layer,
        "options": method_options(given),
        "n_comps": value_of(given.get("n_comps", "auto")),
        "mito_genes": comma_separated(given.get("mito_genes")),
    }
    return Settings(**{f.name: parsed[f.name] for f in fields(Settings) if f.name in parsed})


def method_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The method's options among a command's parameters, as the library takes them."""
    options = set_options(given.get(CONFIGURED))
    for name in METHOD_FLAGS:
        if isinstance(flag := given.get(name), str):
            options[name] = comma_separated(flag) if name == "covariates" else value_of(flag)
        elif flag is not None and flag is not False:
            options[name] = flag
    return options | set_options(given.get("other_options"))


def set_options(pairs: list[str] | None) -> dict[str, Any]:
    """What was given with --set."""
    options = {}
    for other in pairs or []:
        name, equals, text = other.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {other!r}.")
        options[name.replace("-", "_")] = value_of(text)
    return options


def comma_separated(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def labels_in(text: str | None, known: Collection[str]) -> list[str] | None:
    """Like `comma_separated`, where a comma may also be part of a known label.

    >>> labels_in("B cell,CD4-positive, alpha-beta T cell", ["CD4-positive, alpha-beta T cell"])
    ['B cell', 'CD4-positive, alpha-beta T cell']
    """
    if text is None:
        return None
    whole = sorted(map(re.escape, known), key=len, reverse=True)
    found = re.findall(rf"\s*({'|'.join([*whole, '[^,]*?'])})\s*(?:,|$)", text)
    return [label for label in found if label]


def comma_separated_values(text: str | None) -> list[Any] | None:
    return None if text is None else [value_of(word) for word in comma_separated(text) or []]


def run_plugins(paths: list[Path] | None) -> None:
    """Run the user's files, which call `countwise.register`."""
    for path in paths or []:
        if not path.is_file():
            raise InputError(f"There is no file at {path}. Check the path.")
        runpy.run_path(str(path))


def value_of(text: str) -> Any:
    """A number, true, false or none as such, and any other word as it is."""
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)
