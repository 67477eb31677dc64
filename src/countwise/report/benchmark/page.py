"""Put the parts of the benchmark's page together."""

from importlib.metadata import version

import numpy as np
from matplotlib.colors import to_hex

from countwise.benchmarking.results import MAIN, Results
from countwise.pl import colors
from countwise.report.benchmark import scores
from countwise.report.benchmark.detail import describe_cells, describe_diagnostics
from countwise.report.benchmark.packing import Arrays
from countwise.report.environment import template


def render_benchmark(results: Results) -> str:
    """Make the interactive page on a benchmark's results.

    The page holds the scores, the errors of failed fits, and unnamed samples of cells and genes.
    A panel for which `results` has nothing is left out or says so.

    Parameters
    ----------
    results
        The table of scores, with or without detail on cells and diagnostics.

    Returns
    -------
    The text of the HTML page.
    """
    table = scores.tidy(results.table)
    arrays = Arrays()
    scored = table[table["overlap"].notna()]
    diagnosed = [name for by_method in results.diagnostics.values() for name in by_method]
    methods = scores.describe_methods(table, diagnosed)
    data = {
        "main": MAIN,
        "methods": methods,
        "table": scores.pack_table(table),
        "tQuantiles": scores.t_quantiles(table),
        "cells": describe_cells(results.cells, arrays),
        "diagnostics": describe_diagnostics(results.diagnostics, arrays),
        "arrays": arrays.texts,
        "colors": {
            "ink": colors.INK,
            "absent": colors.ABSENT,
            "accent": colors.ACCENT,
            "quantity": [to_hex(color) for color in colors.QUANTITY(np.linspace(0, 1, 9))],
        },
    }
    return template("benchmark/page.html").render(
        version=version("countwise"),
        data=data,
        n_methods=len(methods),
        n_datasets=scored["dataset"].nunique(),
        n_replicates=scored["replicate"].nunique(),
        families={method["family"]: method["color"] for method in methods},
        has_scaling=((table["benchmark"] == "scaling") & (table["cpu_seconds"] > 0)).any(),
        failures=scores.describe_failures(table),
    )
