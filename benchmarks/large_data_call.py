"""One timed embedding for large_data.py, which reads the JSON that this writes."""

import argparse
import json
import time
from contextlib import ExitStack
from pathlib import Path

import psutil


def with_countwise(options: argparse.Namespace, stack: ExitStack) -> dict[str, float]:
    """From the closed file to 50 components. Starting workers and their imports are not timed."""
    import countwise as cw
    from countwise.api.fits import apply_method
    from countwise.core.counts import Counts
    from countwise.steps.pca import pca

    def embedded(path: Path):
        adata = cw.read(path, lazy=not options.in_memory)
        cw.embed(adata, options.method, n_comps=50, n_genes=options.n_genes)
        return adata

    readers = [psutil.Process()]
    if options.workers:
        import dask
        from distributed import Client, LocalCluster

        if options.keep_memory:
            dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        cluster = stack.enter_context(LocalCluster(n_workers=options.workers, **local))
        stack.enter_context(Client(cluster))
        readers += readers[0].children(recursive=True)
    embedded(options.warm_up)

    in_passes, fold = [], Counts._branches

    def timed_fold(*arguments, **keywords):
        start = time.perf_counter()
        yield from fold(*arguments, **keywords)
        in_passes.append(time.perf_counter() - start)

    Counts._branches = timed_fold

    def bytes_read() -> int:
        return sum(reader.io_counters().read_chars for reader in readers)

    before, received, start = bytes_read(), psutil.net_io_counters().bytes_recv, time.perf_counter()
    adata = embedded(options.data)
    figures = {
        "seconds": time.perf_counter() - start,
        "in passes": sum(in_passes),
        "passes": (bytes_read() - before) / options.data.stat().st_size,
        "GB sent": (psutil.net_io_counters().bytes_recv - received) / 1e9,
    }
    if options.converge:
        given = {"n_genes": options.n_genes}
        values = apply_method(adata, options.method, None, None, 0, given).transformed()
        best = pca(values, 50, looseness=0.01).variance.sum()
        figures["variance, %"] = 100 * adata.uns["pca"]["variance"].sum() / best
    return figures


def with_scanpy(options: argparse.Namespace, stack: ExitStack) -> dict[str, float]:
    """The steps of scanpy's tutorial on Dask, on Dask's threads."""
    import anndata
    import h5py
    import scanpy as sc

    for path in (options.warm_up, options.data):
        start, root = time.perf_counter(), stack.enter_context(h5py.File(path))
        adata = anndata.AnnData(**{key: anndata.io.read_elem(root[key]) for key in ("obs", "var")})
        adata.X = anndata.experimental.read_elem_lazy(root["X"], chunks=(20_000, adata.n_vars))
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=options.n_genes)
        sc.pp.pca(adata, n_comps=50)
        adata.obsm["X_pca"].compute()
    return {"seconds": time.perf_counter() - start}


def main() -> None:
    """Make the call that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "warm_up", "figures"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--method", default="logp1")
    parser.add_argument("--n-genes", type=int)
    parser.add_argument("--workers", type=int)
    for name in ("--in-memory", "--converge", "--keep-memory", "--scanpy"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        figures = (with_scanpy if options.scanpy else with_countwise)(options, stack)
    options.figures.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
