"""`countwise transform`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from countwise.cli import options as shared
from countwise.cli.terminal import say, working
from countwise.errors import InputError


def transform(
    context: Context,
    data: shared.Data,
    output: shared.AnnDataFile,
    layer: shared.Layer = None,
    genome: shared.Genome = None,
    transpose: shared.Transpose = False,
    round_counts: shared.Round = False,
    method: shared.Method = None,
    genes: Annotated[
        str | None,
        Option(help="Only these genes, separated by commas.", rich_help_panel=shared.METHOD),
    ] = None,
    n_genes: shared.NGenes = None,
    zscore: shared.Zscore = False,
    size_factors: shared.SizeFactors = None,
    overdispersion: shared.Overdispersion = None,
    covariates: shared.Covariates = None,
    other_options: shared.OtherOptions = None,
    fit: Annotated[
        Path | None, Option(help="Apply this saved fit, in place of fitting a method.")
    ] = None,
    save_fit: Annotated[Path | None, Option(help="Also save the fit to this file.")] = None,
    plugin: shared.Plugins = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    overwrite: shared.Overwrite = False,
    quiet: shared.Quiet = False,
) -> None:
    """Write the input with a layer of transformed values, named after the method."""
    with working(quiet=quiet), ExitStack() as stack:
        from countwise.api.fitted import load_fit
        from countwise.core.memory import size_text
        from countwise.core.progress import announce
        from countwise.io.atomic import staged_file
        from countwise.io.write_h5ad import write_h5ad
        from countwise.methods.registry import DEFAULT_METHOD
        from countwise.pipeline.intake import load_with_x
        from countwise.pipeline.layer import LayerRequest, prepare_layer

        shared.run_plugins(plugin)
        if fit and method:
            raise InputError("Give --method or --fit, not both: a fit knows its method.")
        if save_fit and save_fit.resolve() == output.resolve():
            raise InputError("--save-fit and --output name the same file.")
        request = LayerRequest(
            method=load_fit(fit) if fit else method or DEFAULT_METHOD,
            options=shared.method_options(context.params),
            layer=layer,
            mask_var=shared.comma_separated(genes),
            round_counts=round_counts,
            seed=seed,
        )
        stack.enter_context(shared.resources(context.params))

        def stage(path: Path) -> Path:
            inputs = [data, fit] if fit else [data]
            return stack.enter_context(staged_file(path, overwrite=overwrite, inputs=inputs))

        scratch = stage(output)
        fit_scratch = save_fit and stage(save_fit)
        announce("Reading")
        adata = load_with_x(data, genome, transpose)
        values, fitted = prepare_layer(adata, request, overwrite=overwrite)
        form = f"{'sparse' if values.is_sparse else 'dense'}, {size_text(values.n_bytes)}"
        if not quiet:
            say("Note", f"layers[{request.key!r}] will be {form}.")
        write_h5ad(adata, scratch, {request.key: values})
        if fit_scratch:
            fitted.save(fit_scratch)
    if not quiet:
        print(f"Wrote {output} with layers[{request.key!r}].")
