"""What `countwise run` prints when it ends."""

import json
import textwrap
from pathlib import Path
from typing import Any

from anndata import AnnData

from countwise.api import keys
from countwise.cli.terminal import say
from countwise.errors import plural, some
from countwise.outputs import run as outputs
from countwise.pipeline.record import reasons


def print_summary(
    result: AnnData,
    folder: Path,
    files: outputs.Files,
    seconds: float,
    *,
    quiet: bool,
    as_json: bool,
) -> None:
    """Warnings always go to standard error. The rest is for people, for programs, or left out."""
    record = result.uns[keys.RUN]
    for note in [] if quiet else record["notes"]:
        say("Note", note)
    for warning in record["warnings"]:
        say("Warning", warning)
    if as_json:
        paths = {name: str(folder / name) for name in files}
        print(json.dumps(record | {"files": paths}, indent=2))
    elif not quiet:
        _print_for_people(result, folder, files, seconds)


def _print_for_people(result: AnnData, folder: Path, files: outputs.Files, seconds: float) -> None:
    record = result.uns[keys.RUN]
    choices = record["choices"]
    why = reasons(choices)
    print(f"\nRead      {_read(record['input'])}")
    if sample := choices.get("sample"):
        print(f"Samples   {some(result.obs[sample].dropna().astype(str).unique(), 12)}")
    print(f"Kept      {_kept(result)}")
    print(f"Method    {_method(choices)}")
    print(f"Found     {plural(choices['n_clusters'], 'cluster')}, in {seconds:.1f} seconds")
    for heading, text in (
        ("Why       ", why),
        ("To pin    ", choices.get("pin")),
        ("Since     ", choices.get("second_pass")),
    ):
        if text:
            print(textwrap.fill(text, 100, initial_indent=heading, subsequent_indent=" " * 10))
    if files.report:
        print(f"Report    {folder / outputs.REPORT}")
    print(f"Files     {', '.join(files)}\n\nCarry on in scanpy:\n")
    print(textwrap.indent(outputs.scanpy_lines(result, folder / files.result), "    "))


def _read(source: dict[str, Any]) -> str:
    read = f"{plural(source['n_cells'], 'cell')} and {plural(source['n_genes'], 'gene')}"
    origin = plural(len(source["paths"]), "sample") if "paths" in source else source["matrix"]
    read += f", from {origin}"
    if source["n_other_features"]:
        read += f"; {plural(source['n_other_features'], 'other feature')} left out"
    return read


def _kept(result: AnnData) -> str:
    quality = result.uns[keys.QC]
    kept = plural(result.n_obs, "cell")
    if len(lost := quality["set_aside"][keys.QC_REASON].value_counts()):
        kept += "; set aside " + ", ".join(f"{n:,} ({why})" for why, n in lost.items())
    if keys.DOUBLET in result.obs and (n_doublets := int(result.obs[keys.DOUBLET].sum())):
        kept += f"; {plural(n_doublets, 'likely doublet')} kept"
    if not quality["n_mito_genes"]:
        kept += "; mitochondrial share not assessed"
    return kept


def _method(choices: dict[str, Any]) -> str:
    method = f"{choices['method']} of {plural(choices['n_genes_used'], 'gene')}"
    if "dims" in choices:
        method += f", in {plural(choices['dims'], 'dimension')}"
    if choices.get("integrated"):
        method += f", integrated over {choices['sample']}"
    if "converged" in choices:
        method += f"; {'' if choices['converged'] else 'not '}converged in {choices['steps']} steps"
    return method
