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
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    memory: shared.Memory = None,
    scheduler: shared.Scheduler = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Write the input with a layer of transformed values, named after the method."""
    with working(), ExitStack() as stack:
        from countwise.api.fits import apply_method, method_of
        from countwise.api.fitted import load_fit
        from countwise.api.rounding import rounded
        from countwise.api.source import new_layer_key
        from countwise.api.transform import (
            annotate_genes,
            require_values,
            transformed_layer,
        )
        from countwise.core import progress
        from countwise.core.memory import size_text
        from countwise.io.atomic import staged_file
        from countwise.io.read import INPUT_KEY
        from countwise.io.write_h5ad import write_h5ad
        from countwise.methods.registry import DEFAULT_METHOD, get_method
        from countwise.pipeline.intake import load_with_x

        if fit and method:
            raise InputError("Give --method or --fit, not both: a fit knows its method.")
        if save_fit and save_fit.resolve() == output.resolve():
            raise InputError("--save-fit and --output name the same file.")
        chosen = load_fit(fit) if fit else get_method(method or DEFAULT_METHOD).name
        require_values(chosen)
        key = new_layer_key(method_of(chosen).name, layer)
        options = shared.method_options(context.params)
        stack.enter_context(shared.resources(context.params))

        def stage(path: Path) -> Path:
            inputs = [data, fit] if fit else [data]
            return stack.enter_context(staged_file(path, overwrite=overwrite, inputs=inputs))

        scratch = stage(output)
        fit_scratch = save_fit and stage(save_fit)
        progress.announce("Reading")
        adata = load_with_x(data, genome, transpose)
        del adata.uns[INPUT_KEY]
        if key in adata.layers and not overwrite:
            raise InputError(
                f"The input has a layer {key!r}. --overwrite replaces it in the output."
            )
        adata.layers.pop(key, None)
        progress.announce("Fitting")
        mask_var = shared.comma_separated(genes)
        if round_counts:
            applied = apply_method(
                rounded(adata, layer, seed), chosen, None, mask_var, seed, options
            )
        else:
            applied = apply_method(adata, chosen, layer, mask_var, seed, options)
        annotate_genes(adata, applied, key)
        values = transformed_layer(applied, adata.n_vars)
        form = f"{'sparse' if values.is_sparse else 'dense'}, {size_text(values.n_bytes)}"
        say("Note", f"layers[{key!r}] will be {form}.")
        write_h5ad(adata, scratch, {key: values})
        if fit_scratch:
            applied.fit.save(fit_scratch)
    print(f"Wrote {output} with layers[{key!r}].")
