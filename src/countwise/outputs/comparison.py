"""The files of a comparison."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from countwise.io.atomic import staged
from countwise.io.write_table import write_table
from countwise.pipeline.comparison import Comparison
from countwise.report.comparison import render_comparison

TABLE, PAGE, RECORD = FILES = "compare.csv", "compare.html", "compare.json"

_FLAGS = {
    "layer": "--layer",
    "sample": "--batch",
    "min_counts": "--min-counts",
    "max_counts": "--max-counts",
    "min_genes": "--min-genes",
    "max_mito": "--max-mito",
    "mito_genes": "--mito-genes",
}


def write_comparison(
    found: Comparison, folder: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write what `compare` found as ``compare.csv``, ``compare.html`` and ``compare.json``.

    Parameters
    ----------
    found
        What `compare` returned.
    folder
        The folder to write.
    overwrite
        Whether to replace files that exist.
    """
    with staged(Path(folder), FILES, overwrite=overwrite) as scratch:
        write_files(found, scratch, ["DATA"])


def write_files(found: Comparison, folder: Path, words: list[str]) -> dict[str, Any]:
    """`words` are the arguments that name the input. Returns what the JSON file holds."""
    facts = {name: getattr(found, name) for name in ("verdict", "conclusion", "method", "dims")}
    facts |= {"command": _command(found, words), "failed": found.failed, "skipped": found.skipped}
    write_table(found.table, folder / TABLE)
    # The page is for passing on, so it names no folders.
    page = render_comparison(found, _command(found, [Path(word).name for word in words]))
    (folder / PAGE).write_text(page, encoding="utf-8", errors="replace")
    facts |= found.record
    (folder / RECORD).write_text(json.dumps(facts, indent=2) + "\n", encoding="utf-8")
    return facts


def _command(found: Comparison, words: list[str]) -> str:
    """The run that follows the recommendation, if there is one."""
    if found.method is None:
        return ""
    flags = [*_same_cells(found.record["parameters"]), "--method", found.method]
    if found.dims:
        flags += ["--dims", str(found.dims)]
    if found.rounded:
        flags.append("--round")
    return shlex.join(["countwise", "run", *words, "-o", "results", *flags])


def _same_cells(parameters: dict[str, Any]) -> list[str]:
    words = [] if parameters["qc"] else ["--no-qc"]
    for name, flag in _FLAGS.items():
        if (value := parameters[name]) is not None:
            words += [flag, ",".join(value) if isinstance(value, list) else str(value)]
    return [*words, "--seed", str(parameters["seed"])] if parameters["seed"] else words
