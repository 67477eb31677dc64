"""The benchmark's page shows what the results hold, offline, and so does the diagnostics figure."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countwise as cw
from countwise.api.diagnostics import Diagnostics
from countwise.benchmarking.results import COLUMNS, CellDetail, Choice, Results
from countwise.errors import InputError
from countwise.report.benchmark import render_benchmark

MARKUP = "</script><b>$x$&amp;%{x}"
FAMILIES = {"logp1": "delta", "acosh": "delta", "glmpca": "model", MARKUP: MARKUP}
DATASETS = {"consistency": ["a", MARKUP], "downsampling": ["deep"]}
N_CELLS = 60


def make_table(rng, families, datasets, ks):
    rows = []
    places = [(benchmark, name) for benchmark in datasets for name in datasets[benchmark]]
    grid = itertools.product(places, (1, 2, 3), families, ("main", "0.05"), (5, 10, 50), ks)
    for (benchmark, dataset), replicate, method, setting, dims, k in grid:
        is_main = dims == (50 if dataset == "a" else 10)
        if (setting == "main" or method == "acosh") and (is_main or method != "glmpca"):
            where = {"benchmark": benchmark, "dataset": dataset, "replicate": replicate}
            how = {"method": method, "setting": setting, "dims": dims, "k": k, "main_dims": is_main}
            overlap = k * rng.uniform(0.2, 0.6)
            scores = {"overlap": overlap, "relative_overlap": overlap / k / 0.4}
            rows.append(where | how | scores | {"cpu_seconds": rng.lognormal()})
    for method, n_cells in itertools.product(families, (500, 1000, 4000)):
        size = {"method": method, "n_cells": n_cells, "cpu_seconds": n_cells * rng.random() / 99}
        rows.append({"benchmark": "scaling", "dataset": "a", "setting": "main"} | size)
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype({"error": object})
    table["family"] = table["method"].map(families)
    failed = table.eval("method == 'glmpca' and dataset == 'a' and replicate == 2")
    table.loc[failed, ["overlap", "relative_overlap", "error"]] = [np.nan, np.nan, MARKUP]
    return table


def make_results(families=FAMILIES, datasets=DATASETS, ks=(10, 50), n_cells=N_CELLS):
    rng = np.random.default_rng(0)
    table, cells = make_table(rng, families, datasets, ks), []
    for (benchmark, dataset), rows in table.dropna(subset="k").groupby(["benchmark", "dataset"]):
        choices = []
        for ((k, dims), here), setting in itertools.product(
            rows.groupby(["k", "dims"]), ("main", "0.05")
        ):
            names = list(here["method"].unique())
            overlap = rng.binomial(int(k), 0.4, (len(names), n_cells)).astype(float)
            reliable = rng.poisson(4, n_cells) if benchmark == "downsampling" else None
            if reliable is not None:
                overlap[:, reliable < 2] = np.nan
            agreement = rng.uniform(0, k, (len(names), len(names)))
            choices.append(Choice(k, dims, setting, names, overlap, agreement, reliable))
        depth, sizes = rng.lognormal(8, 0.5, n_cells), rng.choice([10, 20, 300], n_cells)
        embedding = rng.normal(size=(n_cells, 2))
        cells.append(CellDetail(benchmark, dataset, depth, sizes, embedding, choices))
    diagnostics = {}
    for name in families:
        counts, means = rng.poisson(1, n_cells), rng.lognormal(0, 2, 2 * n_cells)
        genes = (means, means / (1 + means), MARKUP, counts, np.log1p(counts))
        basics = (name, rng.lognormal(size=n_cells), rng.normal(size=(n_cells, 2)), rng.random())
        diagnostics[name] = Diagnostics(*basics, *(() if name == "glmpca" else genes))
    return Results(table, cells, {MARKUP: diagnostics})


@pytest.fixture(scope="module")
def results():
    return make_results()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Open the page on some results, and afterwards check for errors and requests."""
    tab, path, requests, problems = browser.new_page(), tmp_path / "page.html", [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: message.type == "error" and problems.append(message.text))

    def open_page(results):
        path.write_text(render_benchmark(results), encoding="utf-8")
        tab.goto(path.as_uri())
        return choose(tab)

    yield open_page
    tab.close()
    assert problems == []
    assert {url for url in requests if not url.startswith("data:")} == {path.as_uri()}


def choose(tab, **menus):
    for name, label in menus.items():
        tab.select_option(f"#{name}", label=label)
    tab.wait_for_selector("body[aria-busy=false]")
    return tab


def traces(tab, figure):
    return tab.evaluate(f"document.querySelector('#{figure} .plot').data")


def ticks(tab, figure):
    return tab.locator(f"#{figure} .ytick text").all_text_contents()


def test_intervals_and_slopes_equal_scipys(results, show):
    tab = choose(show(results), first="acosh", second="glmpca", setting="0.05")
    rows = results.table.query("benchmark == 'consistency' and k == 50 and main_dims == True")
    scores = rows.set_index(["method", "setting", "dataset", "replicate"])["relative_overlap"]
    scores = scores.sort_index()
    differences = (scores.xs(("acosh", "0.05")) - scores.xs(("glmpca", "main"))).dropna()
    samples = [differences[name] for name in DATASETS["consistency"]]
    assert [len(sample) for sample in samples] == [2, 3]
    samples.append([sample.mean() for sample in samples])
    expected = [stats.ttest_1samp(sample, 0).confidence_interval() for sample in samples]
    drawn = traces(tab, "paired")[1]
    centres, margins = np.array(drawn["x"]), np.array(drawn["error_x"]["array"])
    np.testing.assert_allclose(np.c_[centres - margins, centres + margins], expected, atol=1e-5)
    assert ticks(tab, "paired") == ["a", MARKUP, "All data sets"]

    slopes = dict(zip(ticks(tab, "slopes"), traces(tab, "slopes")[0]["x"], strict=True))
    for name, rows in results.table.query("benchmark == 'scaling'").groupby("method"):
        line = stats.linregress(np.log(rows["n_cells"]), np.log(rows["cpu_seconds"]))
        assert slopes[name] == pytest.approx(line.slope, abs=1e-5)


def test_every_menu_changes_the_plots(results, show):
    tab = show(results)
    assert "glmpca *" in ticks(tab, "ranking")
    assert tab.is_hidden("#reliable")
    for menu, label, figures in [
        ("cellsOf", "a", ["depth", "cluster-size", "agreement", "map-first"]),
        ("dataset", "a", ["ranking", "paired", "cost", "dimensions"]),
        ("k", "10", ["ranking", "dimensions", "depth"]),
        ("dims", "5", ["ranking", "agreement"]),
        ("setting", "0.05", ["ranking", "paired", "map-second"]),
        ("score", "Overlap", ["ranking", "cost"]),
        ("first", MARKUP, ["paired", "map-first", "times", "components", "variances", "marker"]),
        ("benchmark", "downsampling", ["ranking", "reliable"]),
    ]:
        before = [str(traces(tab, figure)) for figure in figures]
        choose(tab, **{menu: label})
        for figure, old in zip(figures, before, strict=True):
            assert str(traces(tab, figure)) not in (old, "None"), (menu, figure)

    assert sorted(ticks(tab, "ranking")) == sorted(["logp1", "acosh", MARKUP])
    assert "No result for this choice: glmpca" in tab.inner_text("#ranking .note")
    assert tab.text_content("#marker .xtitle") == f"{MARKUP}, transformed"
    assert tab.locator("#failures tbody td").all_inner_texts() == ["1", "a (consistency)", MARKUP]
    assert tab.locator("main b").count() == 0

    choice = results.cells[-1].choices[1]
    assert (choice.k, choice.dims, choice.setting) == (10, 5, "0.05")
    overlap = choice.overlap[choice.methods.index(MARKUP)]
    colors = traces(tab, "map-first")[1]["marker"]["color"]
    assert sorted(colors) == sorted(overlap[np.isfinite(overlap)])
    assert traces(tab, "reliable")[0]["y"] == np.bincount(choice.reliable).tolist()
    means = pd.Series(overlap).groupby(results.cells[-1].cluster_size).mean()
    np.testing.assert_allclose(traces(tab, "cluster-size")[-1]["y"], means, atol=1e-3)
    np.testing.assert_allclose(traces(tab, "agreement")[0]["z"], choice.agreement, atol=1e-3)


def test_absent_parts_are_left_out_or_explained(results, show):
    rows = results.table.query("replicate == 1 and dims == 5")
    tab = show(Results(rows.assign(relative_overlap=np.nan, cpu_seconds=np.nan)))
    assert tab.locator("h2").all_inner_texts() == ["Scores"]
    assert tab.text_content("#ranking .xtitle") == "Overlap"
    assert "no interval" in tab.inner_text("#paired .note")
    assert "No times" in tab.inner_text("#cost .note")
    assert "Only one" in tab.inner_text("#dimensions .note")

    tab = choose(show(Results(pd.DataFrame(), [], results.diagnostics)), first="glmpca")
    assert "No method has an overlap" in tab.inner_text("#scores")
    assert sorted(ticks(tab, "dependence")) == sorted(FAMILIES)
    assert "no values for genes" in tab.inner_text("#variances .note")


def test_the_figure_has_a_row_for_each_method(results):
    found = results.diagnostics[MARKUP]
    figure = cw.pl.diagnostics(found)
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.texts] == list(FAMILIES)
    assert len(figure.axes) == 3 + 3 + 1 + 3
    assert figure.axes[2].patches[0].get_data().values.sum() == N_CELLS
    assert len(cw.pl.diagnostics(found["glmpca"]).axes) == 1


@pytest.mark.parametrize("wrong", [[], "logp1", None])
def test_the_figure_refuses_anything_else(wrong):
    with pytest.raises(InputError, match=r"cw\.diagnose"):
        cw.pl.diagnostics(wrong)
