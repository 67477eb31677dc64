"""The three benchmarks, their table and their command."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import countwise as cw
from countwise import metrics
from countwise.benchmarking import cases, grid
from countwise.benchmarking.plan import Plan
from countwise.cli import app
from countwise.methods.delta import ScaledCounts
from countwise.methods.registry import DELTA, Method

from helpers import countwise, dense

DATA = cw.simulate.cell_types(150, 300, n_types=3, depth=3000, damaged=0)
SMALL = {"k": [10], "replicates": 1, "n_cells": 120, "depth": 600}


@pytest.fixture(autouse=True)
def only_built_in_methods():
    before = dict(cw.METHODS)
    yield
    cw.METHODS.clear()
    cw.METHODS.update(before)


def first_case(benchmark, entry=DATA):
    plan = Plan.of({benchmark: entry, "k": 10, "n_cells": 120, "depth": 600})
    (source,) = plan.sources[benchmark]
    return next(cases.cases(benchmark, source, cases.load(source, benchmark, plan), plan))


def graph(view, method, dims):
    adata = cw.embed(view.to_anndata(), method, n_comps=dims, rng=1, copy=True)
    return metrics.neighbors_of(adata.obsm[adata.uns["countwise_embedding"]], 10)


def test_consistency_is_the_overlap_of_two_halves_fitted_apart():
    one, other = first_case("consistency").views
    assert not set(one.var_names) & set(other.var_names)
    assert abs(one.n_vars - other.n_vars) <= 1
    methods = ["logp1", "raw_counts", "countland"]
    table = cw.benchmark(consistency=DATA, methods=methods, n_comps=6, **SMALL).table
    expected = [metrics.overlap(graph(one, m, 6), graph(other, m, 6)) for m in methods]
    assert_allclose(table["overlap"], expected)
    # Count space takes part, but stays out of the mean.
    assert_allclose(table["relative_overlap"], expected / np.mean(expected[:2]))
    assert (table["cpu_seconds"] > 0).all()


def test_downsampling_scores_reliable_neighbours():
    reduced, deep = first_case("downsampling").views
    thin, full = dense(reduced.counts.to_csr()), dense(deep.counts.to_csr())
    assert (thin <= full).all()
    assert np.median(thin.sum(axis=1)) == pytest.approx(600, rel=0.03)
    assert np.corrcoef(thin.sum(axis=1), full.sum(axis=1))[0, 1] > 0.98
    methods = ["logp1", "pearson", "raw_counts", "countland"]
    table = cw.benchmark(downsampling=DATA, methods=methods, **SMALL).table
    reliable = metrics.reliable_neighbors(graph(deep, method, 10) for method in methods[:2])
    expected = [metrics.reliable_overlap(graph(reduced, m, 10), reliable) for m in methods]
    assert_allclose(table["overlap"], expected)


def test_a_changed_method_of_the_users_is_fitted_again(tmp_path):
    def overlap(power, cache):
        cw.register("mine", lambda counts: counts.power(power))
        try:
            return cw.benchmark(consistency=DATA, methods=["mine"], cache=cache, **SMALL).table
        finally:
            del cw.METHODS["mine"]

    first, again, fresh = overlap(0.25, tmp_path), overlap(2, tmp_path), overlap(2, None)
    assert first["overlap"][0] != again["overlap"][0] == fresh["overlap"][0]


def test_a_mistyped_column_of_labels_is_refused():
    with pytest.raises(cw.InputError, match="celltype"):
        cw.benchmark(consistency={"data": DATA, "labels": "celltype"}, methods=["logp1"], **SMALL)


def test_the_grid_shares_one_pca_and_refits_the_factor_models(monkeypatch):
    fitted, fit = [], grid.fit_graphs
    monkeypatch.setattr(grid, "fit_graphs", lambda *asked: fitted.append(asked[1:4]) or fit(*asked))
    simulation = {"simulator": "linear_walk", "options": {"n_genes": 300}}
    settings = SMALL | {"k": [5, 10], "n_comps": [3, "main"], "overdispersions": [0.05]}
    found = cw.benchmark(simulation=simulation, methods=["logp1", "acosh", "glmpca"], **settings)
    assert [(method, dims) for method, options, dims in fitted if not options] == [
        ("logp1", [3, 10]),
        ("acosh", [3, 10]),
        ("glmpca", [3]),
        ("glmpca", [10]),
    ]
    assert len(found.table) == 2 * 2 * 5
    assert found.table[["overlap", "ari", "ami", "same_label"]].notna().all(axis=None)
    case = first_case("simulation", simulation)
    row = found.table.query("method == 'logp1' and k == 10 and main_dims").iloc[0]
    assert row["overlap"] == metrics.overlap(graph(case.whole, "logp1", 10), case.truth)
    choice = next(c for c in found.cells[0].choices if (c.k, c.dims, c.setting) == (10, 10, "0.05"))
    assert choice.overlap[choice.methods.index("logp1")].mean() == row["overlap"]
    assert_array_equal(choice.agreement.diagonal(), 10)


def test_a_users_method_takes_part_and_a_failure_stops_nothing():
    cw.register("broken", lambda counts: 1 / 0)
    cw.register("copy", lambda counts: counts)
    cw.register("first", lambda counts, n: counts[:, :n].toarray(), gives="embedding")
    with pytest.warns(cw.CountwiseWarning, match="hold an error, for 'broken'"):
        found = cw.benchmark(
            consistency=DATA, methods=["broken", "raw_counts", "copy", "first"], n_comps=5, **SMALL
        )
    table = found.table.set_index("method")
    assert table.loc["broken", "error"] == "ZeroDivisionError: division by zero"
    assert table.loc["copy", "relative_overlap"] == pytest.approx(1, abs=0.01)
    assert table.loc["first", "overlap"] < table.loc["copy", "overlap"]
    with pytest.raises(cw.InputError, match="built-in"):
        cw.register("logp1", np.log1p)


def test_a_new_method_of_an_old_family_does_not_move_the_papers_scores():
    cw.METHODS["new"] = Method("new", DELTA, ScaledCounts, "a new method")
    alone, beside = (
        cw.benchmark(downsampling=DATA, methods=["logp1", "pearson", *more], **SMALL).table
        for more in ([], ["new"])
    )
    scores = ["overlap", "relative_overlap"]
    assert_array_equal(beside[scores][:2], alone[scores])
    assert not cw.METHODS["new"].citation


def test_the_command_carries_on_after_a_stop(tmp_path, monkeypatch):
    DATA.write_h5ad(tmp_path / "mine.h5ad")
    (tmp_path / "plan.toml").write_text(
        'methods = ["logp1", "pearson", "root"]\nk = [10]\nreplicates = 2\nscaling = "mine.h5ad"\n'
        '[[consistency]]\ndata = "mine.h5ad"\nwhere = { label = ["type 1", "type 2"] }\n'
        '[[diagnostics]]\ndata = "mine.h5ad"\nmarker = "GENE2"\n'
    )
    (tmp_path / "root.py").write_text(
        'import countwise\ncountwise.register("root", lambda c: c.sqrt())'
    )
    command = ["benchmark", tmp_path / "plan.toml", "--plugin", tmp_path / "root.py", "-o"]
    calls, fit = [], grid.fit_graphs

    def stopping_at_the_fifth(*asked):
        calls.append(asked)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return fit(*asked)

    def run(folder):
        return CliRunner().invoke(app, [*map(str, command), str(tmp_path / folder)])

    monkeypatch.setattr(grid, "fit_graphs", stopping_at_the_fifth)
    assert run("out").exit_code != 0
    assert not (tmp_path / "out" / "results.csv").exists()
    done = run("out")
    assert done.exit_code == 0, done.output
    assert len(calls) == 3 * (2 * 2 + 4) + 1
    assert "already exists" in run("out").output
    run("fresh")
    resumed, fresh = (pd.read_csv(tmp_path / name / "results.csv") for name in ("out", "fresh"))
    assert_array_equal(resumed["overlap"], fresh["overlap"])
    assert set(resumed.query("benchmark == 'consistency'")["n_cells"]) == {
        (DATA.obs["label"] != "type 3").sum()
    }
    assert len(pd.read_csv(tmp_path / "out" / "diagnostics.csv")) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "logp"}, "Did you mean"),
        ({"simulation": "muscat"}, "no simulator"),
        ({"n_comps": [0]}, "dimensions"),
        ({"consistency": "nowhere.h5ad"}, "no file"),
        ({"consistency": [DATA, DATA]}, "one name"),
        ({"downsampling": DATA}, "cannot be downsampled"),
        ({"consistency": DATA, "k": 200}, "too few"),
    ],
)
def test_a_bad_plan_is_refused_before_any_fit(settings, message, monkeypatch):
    monkeypatch.delattr(grid, "fit_graphs")
    with pytest.raises(cw.InputError, match=message):
        cw.benchmark(**settings)


def test_a_plan_file_takes_only_the_names_of_the_flags():
    with pytest.raises(cw.InputError, match="no setting 'method'"):
        Plan.of({"method": "logp1"})


def test_the_counts_are_never_replaced(tmp_path):
    DATA.to_df().to_csv(tmp_path / "results.csv")
    done = countwise("benchmark", tmp_path / "results.csv", "-o", tmp_path, "--overwrite", status=2)
    assert "is the input" in done.stderr


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    files = [tmp_path / name / "outs" / "filtered_feature_bc_matrix.h5" for name in ("A", "B")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    plan = Plan.of({"consistency": files, "methods": ["all"]})
    assert [source.name for source in plan.sources["consistency"]] == ["A", "B"]
    assert plan.methods == list(cw.METHODS)
    with pytest.raises(cw.InputError, match="have one name"):
        Plan.of({"consistency": files[:1] * 2})
