"""`countwise simulate`."""

import inspect
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from countwise.cli import options as shared
from countwise.cli.terminal import working
from countwise.errors import InputError

_HAVE_FLAGS = {"n_cells", "n_genes", "reference", "rng"}


def simulate(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="random_walk, linear_walk, muscat_like, scdesign2_like, dyngen_like, null, "
            "cell_types or atlas.",
        ),
    ],
    output: shared.AnnDataFile,
    n_cells: Annotated[int | None, Option(min=2, help="How many cells.")] = None,
    n_genes: Annotated[int | None, Option(min=2, help="How many genes.")] = None,
    reference: Annotated[
        Path | None, Option(metavar="DATA", help="Counts to fit the simulator to.")
    ] = None,
    layer: shared.Layer = None,
    other_options: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any other option of the simulator, such as groupby=label. May be repeated.",
        ),
    ] = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
) -> None:
    """Write simulated counts, with their ground truth."""
    with working(quiet=quiet):
        from countwise.core import progress
        from countwise.io.atomic import staged_file
        from countwise.io.write_h5ad import write_h5ad
        from countwise.pipeline.intake import counts_in_x, load
        from countwise.simulate import SIMULATORS
        from countwise.simulate.large import streamed_atlas

        if name not in SIMULATORS:
            raise InputError(f"There is no simulator {name!r}. There are: {', '.join(SIMULATORS)}.")
        parameters = inspect.signature(SIMULATORS[name]).parameters
        own = [option for option in parameters if option not in _HAVE_FLAGS]
        options = shared.set_options(other_options)
        for option in options:
            if option not in own:
                raise InputError(
                    f"{name} has no --set option {option!r}. It has: {', '.join(own) or 'none'}."
                )
        if reference and "reference" not in parameters:
            raise InputError(f"{name} is not fitted to data. Leave out --reference.")
        if layer and not reference:
            raise InputError("--layer is for the counts of a --reference.")
        sizes = {"n_cells": n_cells, "n_genes": n_genes}
        options |= {size: number for size, number in sizes.items() if number is not None}
        inputs = [reference] if reference else []
        with staged_file(output, overwrite=overwrite, inputs=inputs) as scratch:
            if reference:
                progress.announce("Reading")
                options["reference"] = counts_in_x(load(reference, None, False), layer)
            progress.announce("Simulating")
            if name == "atlas":
                adata, counts = streamed_atlas(rng=seed, **options)
                write_h5ad(adata, scratch, {}, counts)
            else:
                adata = SIMULATORS[name](rng=seed, **options)
                write_h5ad(adata, scratch, {})
    if not quiet:
        size = f"{adata.n_obs:,} cells, {adata.n_vars:,} genes"
        print(f"Wrote {output} with {size} and their ground truth.")
