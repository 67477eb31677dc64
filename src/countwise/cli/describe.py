"""`countwise info` and `countwise methods`."""

import json

from countwise.cli import options as shared
from countwise.cli.terminal import working


def info(
    data: shared.Data,
    layer: shared.Layer = None,
    genome: shared.Genome = None,
    transpose: shared.Transpose = False,
    as_json: shared.AsJson = False,
) -> None:
    """Say what a file holds, as `run` would read it."""
    with working(quiet=True, as_json=as_json):
        from countwise.pipeline.description import describe
        from countwise.pipeline.intake import load_with_x

        facts = describe(load_with_x(data, genome, transpose), layer)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        if isinstance(value, list):
            value = ", ".join(value) or "none"
        text = str(value) if isinstance(value, str | bool) else f"{value:,}"
        print(f"{name.replace('_', ' '):<24}{text}")


def methods(plugin: shared.Plugins = None, as_json: shared.AsJson = False) -> None:
    """List the ways of treating the counts."""
    from rich.console import Console
    from rich.table import Table

    from countwise.methods.registry import METHODS

    with working(quiet=True, as_json=as_json):
        shared.run_plugins(plugin)
    columns = ("name", "family", "cost", "description", "citation")
    rows = [{column: getattr(method, column) for column in columns} for method in METHODS.values()]
    if as_json:
        options = [{"options": method.options()} for method in METHODS.values()]
        print(json.dumps([row | more for row, more in zip(rows, options, strict=True)], indent=2))
        return
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, no_wrap=column in ("name", "family"), overflow="fold")
    for row in rows:
        # The journal is left to --json, so that a row fits a terminal.
        authors, bracket, _ = row["citation"].partition(")")
        table.add_row(*(row | {"citation": authors + bracket}).values())
    Console().print(table)
