"""Counts give the same results from memory, from a file, and from a cluster's workers."""

import json
import os
import shutil
import signal

import anndata
import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from typer.testing import CliRunner

import countwise as cw
from countwise.cli import app
from countwise.core import counts as counts_module
from countwise.core.cluster import cluster_map
from countwise.core.on_disk import CountsOnDisk
from countwise.core.progress import listening
from countwise.core.rows import Rows
from countwise.core.validate import as_counts, counts_on_disk
from countwise.io import lazy
from countwise.io.stored import StoredRows
from countwise.io.write_h5ad import write_h5ad
from countwise.methods.model import Metric
from countwise.pipeline import budget
from countwise.steps import pca

PINNED = {"method": "logp1", "n_comps": 8, "resolution": 0.5, "umap": False}


@pytest.fixture(scope="module")
def adata():
    return cw.simulate.cell_types(900, 300, n_types=4, depth=600)


@pytest.fixture(scope="module")
def file(adata, tmp_path_factory):
    write_h5ad(adata.copy(), path := tmp_path_factory.mktemp("lazy") / "counts.h5ad", {})
    return path


@pytest.fixture(scope="module")
def expected(adata):
    return cw.run(adata, **PINNED)


@pytest.fixture(scope="module")
def cluster():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as started:
        yield started


def assert_same_run(found, expected):
    pd.testing.assert_frame_equal(found.obs, expected.obs, check_index_type=False)
    np.testing.assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    pd.testing.assert_frame_equal(cw.marker_table(found), cw.marker_table(expected))


def result_of(adata, method):
    if issubclass(cw.METHODS[method].model, Metric):
        cw.neighbors(adata, method=method)
        return adata.obsp["distances"].toarray()
    cw.embed(adata, method, n_comps=3)
    return adata.obsm[adata.uns["countwise_embedding"]]


def lazy_form(kind, adata, file, folder):
    if kind == "h5ad":
        return cw.read(file, lazy=True)
    if kind == "backed":
        return anndata.read_h5ad(file, backed="r")
    other = adata.copy()
    if kind == "uneven chunks":
        chunks = (1, 310, 0, 77, 512), (101, 199)
        other.X = dask.array.from_array(adata.X.toarray(), chunks).map_blocks(sparse.csr_matrix)
        return other
    other.X = {"csc": adata.X.tocsc(), "dense": adata.X.toarray().astype("f4"), "zarr": adata.X}[
        kind
    ]
    write_h5ad(other, path := folder / ("counts.zarr" if kind == "zarr" else "counts.h5ad"), {})
    return cw.read(path, lazy=True)


@pytest.mark.parametrize("kind", ["h5ad", "zarr", "csc", "dense", "backed", "uneven chunks"])
def test_a_run_is_the_same_from_disk(kind, adata, file, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "_ENTRIES_PER_CHUNK", 30_000)
    found = cw.run(lazy_form(kind, adata, file, tmp_path), **PINNED)
    assert_same_run(found, expected)
    assert (found.X.compute() != expected.X).nnz == 0


@pytest.fixture(scope="module")
def small(adata, tmp_path_factory):
    few = adata[:270, :80].copy()
    write_h5ad(few, path := tmp_path_factory.mktemp("small") / "counts.h5ad", {})
    return few, path


@pytest.mark.filterwarnings("ignore::countwise.CountwiseWarning")
@pytest.mark.parametrize("method", list(cw.METHODS))
def test_every_method_is_the_same_on_a_cluster(method, small, cluster):
    in_memory = result_of(small[0].copy(), method)
    with Client(cluster):
        np.testing.assert_array_equal(result_of(cw.read(small[1], lazy=True), method), in_memory)


def test_workers_that_add_up_their_own_runs_change_no_digit(adata, file, cluster, monkeypatch):
    monkeypatch.setattr(counts_module, "_MIN_BLOCK", 20)
    monkeypatch.setattr(counts_module, "_MIN_BLOCKS", 45)
    in_memory, n_tasks = result_of(adata.copy(), "pearson_clip"), {}
    with Client(cluster), listening(lambda activity, _, total: n_tasks.update({activity: total})):
        found = result_of(cw.read(file, lazy=True), "pearson_clip")
    np.testing.assert_array_equal(found, in_memory)
    assert n_tasks["Finding components"] < 45 / 2


def test_a_few_tasks_are_spread_over_the_workers(cluster):
    with Client(cluster) as client:
        processes = list(cluster_map(client, lambda _: os.getpid(), range(4)))
    assert len(set(processes)) == 2


def test_workers_make_the_passes_and_one_may_die(file, expected, cluster):
    killed = []

    def kill_once(activity, done, total):
        if activity == "Finding components" and done == 1 and not killed:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    with Client(cluster) as client, listening(kill_once):
        found = cw.run(cw.read(file, lazy=True), doublets=False, **PINNED)
        client.wait_for_workers(2)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert killed[0] not in client.run(os.getpid).values()
    assert sum(executed.values()) > 10
    np.testing.assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    pd.testing.assert_series_equal(found.obs["cluster"], expected.obs["cluster"], check_index=False)
    pd.testing.assert_frame_equal(cw.marker_table(found), cw.marker_table(expected))


@pytest.mark.parametrize("name", ["counts.h5ad", "counts.zarr"])
def test_a_relative_path_holds_in_other_folders(name, adata, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_h5ad(adata.copy(), tmp_path / name, {})
    opened = cw.read(name, lazy=True)
    monkeypatch.chdir(tmp_path.parent)
    with Client(cluster):
        assert cw.pseudobulk(opened, None, "label").X.sum() == adata.X.sum()


@pytest.mark.parametrize("name", ["counts.h5ad", "counts.zarr"])
def test_a_file_that_was_replaced_is_refused(name, adata, cluster, tmp_path):
    write_h5ad(adata.copy(), path := tmp_path / name, {})
    opened = cw.read(path, lazy=True)
    path.rename(tmp_path / "earlier")
    write_h5ad(adata[::-1].copy(), path, {})
    with Client(cluster), pytest.raises(cw.InputError, match="has changed"):
        cw.pseudobulk(opened, None, "label")


def test_a_file_that_was_written_over_is_refused(adata, file, tmp_path):
    opened = cw.read(shutil.copy(file, tmp_path / "open.h5ad"), lazy=True)
    (tmp_path / "open.h5ad").write_bytes(b"")
    with pytest.raises(cw.InputError, match="has changed"):
        cw.pseudobulk(opened, None, "label")


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_a_store_is_not_saved_over_while_it_is_read(adata, tmp_path):
    write_h5ad(adata.copy(), path := tmp_path / "counts.zarr", {})
    opened = cw.read(path, lazy=True)
    for own in (opened, cw.run(opened, **PINNED)):
        with pytest.raises(cw.InputError, match="another name"):
            own.write_zarr(path)
    opened.write_zarr(tmp_path / "other.zarr")
    for name in ("counts.zarr", "other.zarr"):
        assert (cw.read(tmp_path / name).X != adata.X).nnz == 0


def test_parts_of_a_backed_anndata(adata, file):
    backed = anndata.read_h5ad(file, backed="r")
    with pytest.raises(cw.InputError, match="lazy=True"):
        cw.embed(backed[::2])
    part = cw.countspace.subset(backed, np.arange(50))
    assert part.X.sum() == adata.X[:50].sum()


def test_choices_and_count_space_work_from_disk(adata, file):
    found = []
    for data in (adata.copy(), cw.read(file, lazy=True)):
        cw.countspace.score_genes(data)
        cw.countspace.subsample(data, cell_total=100)
        scores = cw.compare(data, ["pearson_analytic"]).table["score"]
        found.append((data.var, data.layers["subsampled"].toarray(), scores))
    pd.testing.assert_frame_equal(
        found[0][0], found[1][0], check_index_type=False, check_categorical=False, check_dtype=False
    )
    np.testing.assert_array_equal(found[0][1], found[1][1])
    np.testing.assert_array_equal(found[0][2], found[1][2])


def run_command(file, folder, *more):
    pinned = ["--method", "logp1", "--dims", "8", "--resolution", "0.5", "--no-umap"]
    return CliRunner().invoke(app, ["run", str(file), "-o", str(folder), *pinned, *more])


def test_counts_that_do_not_fit_are_streamed(adata, expected, tmp_path, monkeypatch):
    logged = adata.copy()
    logged.layers["counts"], logged.X = adata.X, adata.X.astype("f4").log1p()
    logged.raw = logged
    write_h5ad(logged, file := tmp_path / "logged.h5ad", {})
    monkeypatch.setattr(budget, "fits", lambda n_bytes: False)
    for more in ([], ["--overwrite"]):
        outcome = run_command(file, tmp_path / "out", "--zarr", *more)
        assert outcome.exit_code == 0, outcome.output
    assert "stayed on disk" in " ".join(
        json.loads((tmp_path / "out/run.json").read_text())["notes"]
    )
    found = anndata.read_zarr(tmp_path / "out/result.zarr")
    np.testing.assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])
    assert (found.X != expected.X).nnz == 0
    assert (found.layers["logp1"] != expected.layers["logp1"]).nnz == 0
    assert (found.raw.X != logged[found.obs_names].X).nnz == 0
    assert (found.layers["X_input"] != found.raw.X).nnz == 0
    again = CliRunner().invoke(
        app, ["markers", str(tmp_path / "out"), "-o", str(tmp_path / "m.csv")]
    )
    assert again.exit_code == 0, again.output


def test_the_command_line_uses_a_scheduler(file, expected, cluster, tmp_path):
    outcome = run_command(file, tmp_path / "out", "--scheduler", cluster.scheduler_address)
    assert "cluster's workers" in " ".join(outcome.output.split())
    found = anndata.read_h5ad(tmp_path / "out/result.h5ad")
    np.testing.assert_array_equal(found.obsm["X_pca"], expected.obsm["X_pca"])


@pytest.mark.parametrize("command", ["run", "transform"])
def test_other_matrices_are_carried_from_disk_beside_a_cluster(command, adata, cluster, tmp_path):
    given = adata.copy()
    given.layers["dense"], given.layers["turned"] = adata.X.toarray(), adata.X.tocsc()
    write_h5ad(given, file := tmp_path / "given.h5ad", {})
    scheduler, result = ["--scheduler", cluster.scheduler_address], tmp_path / "out/result.h5ad"
    if command == "run":
        outcome = run_command(file, result.parent, *scheduler)
    else:
        outcome = CliRunner().invoke(app, [command, str(file), "-o", str(result), *scheduler])
    assert outcome.exit_code == 0, outcome.output
    found = anndata.read_h5ad(result)
    counts = adata[found.obs_names].X.toarray()
    for matrix in (found.X.toarray(), found.layers["turned"].toarray(), found.layers["dense"]):
        np.testing.assert_array_equal(matrix, counts)


@pytest.mark.parametrize(
    ("size", "message"), [("2M", "would take"), ("4", "unit"), ("lots", "unit")]
)
def test_the_impossible_is_refused(size, message, file, tmp_path):
    outcome = run_command(file, tmp_path / "out", "--memory", size)
    assert outcome.exit_code == 2
    assert message in " ".join(outcome.output.split())
    assert not (tmp_path / "out").exists()


def test_the_atlas_is_written_as_it_is_made(tmp_path):
    words = ["simulate", "atlas", "--n-cells", "600", "-o", str(tmp_path / "atlas.zarr")]
    assert CliRunner().invoke(app, words).exit_code == 0
    written = cw.read(tmp_path / "atlas.zarr")
    assert (written.X != cw.simulate.atlas(600).X).nnz == 0
    assert written.n_vars == 15_000
    assert 800 < written.X.nnz / 600 < 1300


def test_bad_values_on_disk_are_named(adata, tmp_path):
    bad = adata.copy()
    bad.X.data[-1] = -3
    write_h5ad(bad, tmp_path / "bad.h5ad", {})
    with pytest.raises(cw.InputError, match=r"1 negative value.*cell900"):
        cw.embed(cw.read(tmp_path / "bad.h5ad", lazy=True))


def test_entries_past_two_to_the_31_are_found(tmp_path):
    """Chunks that are never written take no room, so the file stays small."""
    n_full, n_genes = 2200, 1_000_000
    start = n_full * n_genes
    with h5py.File(path := tmp_path / "long.h5", "w") as root:
        group = root.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (n_full + 2, n_genes)})
        for name, last in (("data", [7, 8, 9]), ("indices", [5, 999_999, 3])):
            group.create_dataset(name, (start + 3,), np.int32, chunks=(4096,))[start:] = last
        group["indptr"] = np.append(np.arange(n_full + 1) * n_genes, [start + 2, start + 3])
    assert start > 2**31
    with h5py.File(path) as root:
        rows = StoredRows(path, root["X"])
        block = CountsOnDisk(rows, "X").read(np.array([n_full + 1, n_full]))
        assert rows.pointers()[-1] == rows.n_entries == start + 3
    assert [array.tolist() for array in block.arrays] == [[0, 1, 3], [3, 5, 999_999], [9, 7, 8]]


class Held(Rows):
    def __init__(self, matrix):
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype
        self.n_entries = matrix.nnz

    def fetch(self, rows):
        return self.matrix[rows]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.lists(st.integers(0, 119), unique=True, min_size=1),
    st.sampled_from("ifd"),
)
def test_any_cells_of_untidy_rows_read_as_in_memory(seed, cells, dtype):
    rng = np.random.default_rng(seed)
    indptr = np.append(0, rng.integers(0, 5, 120).cumsum())
    arrays = rng.integers(0, 4, indptr[-1]).astype(dtype), rng.integers(0, 9, indptr[-1]), indptr
    matrix = sparse.csr_matrix(arrays, (120, 9))
    part = counts_on_disk(Held(matrix), "X", None, None).select(cells=np.array(cells))
    dense = matrix.toarray()[cells]
    np.testing.assert_array_equal(part.to_csr().toarray(), dense)
    np.testing.assert_array_equal(part.margins.gene_detected, (dense > 0).sum(axis=0))


def test_margins_of_most_cells_follow_from_the_whole(adata):
    counts, kept = as_counts(adata.X), np.arange(adata.n_obs) % 7 > 0
    assert counts.n_entries == adata.X.nnz
    for found, direct in zip(
        counts.select(cells=kept).margins, as_counts(adata.X[kept]).margins, strict=True
    ):
        np.testing.assert_array_equal(found, direct)


def test_a_rough_start_and_runs_of_blocks_keep_the_variance(monkeypatch):
    adata = cw.simulate.atlas(2000, 300, n_types=5, depth=300)
    adata = adata[adata.obs["label"].argsort().to_numpy()].copy()
    monkeypatch.setattr(pca, "_ROUGH_CELLS", 400)
    monkeypatch.setattr(counts_module, "_MIN_BLOCKS", 8)
    monkeypatch.setattr(counts_module, "_MIN_RUNS", 2)
    cw.embed(adata, "logp1", n_comps=10)
    cw.transform(adata, "logp1")
    exact = np.linalg.eigvalsh(np.cov(adata.layers["logp1"].toarray().T))[-10:].sum()
    assert adata.uns["pca"]["variance"].sum() == pytest.approx(exact, rel=1e-3)
