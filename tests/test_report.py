"""The report says what happened, for awkward results too, and works offline in a browser."""

import base64
import html
import json
import re
import shutil
import subprocess
import sys

import anndata
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import countwise as cw
from countwise.api.expression import log_expression
from countwise.errors import InputError
from countwise.pipeline import digest
from countwise.report import render_report, write_report

MARKUP = """</script><script>alert(1)</script><b>$x$ &amp; %{x} "'细胞"""


@pytest.fixture(scope="module")
def counts():
    adata = cw.simulate.cell_types(n_cells=300, n_genes=400, rng=0)
    adata.obs["donor"] = pd.Categorical(np.resize(["a", "b", "b"], adata.n_obs))
    return adata


@pytest.fixture(scope="module")
def finished(counts):
    depths = np.asarray(counts.X.sum(axis=1))
    return cw.run(counts, min_counts=int(np.quantile(depths, 0.1)))


@pytest.fixture
def result(finished):
    return finished.copy()


@pytest.fixture(scope="module")
def page(finished):
    return render_report(finished)


@pytest.fixture
def marked_up(result):
    """A result with markup in every kind of text that comes from the user."""
    result.obs_names = MARKUP + result.obs_names
    result.var["symbol"] = "<b>$x$" + result.var_names
    result.obs[MARKUP] = result.obs["donor"].cat.rename_categories([MARKUP, "_other"])
    result.obs["cluster"] = result.obs["cluster"].cat.rename_categories({"0": "<b>$x$&amp;"})
    cw.markers(result, "cluster")
    record = result.uns["countwise"]
    name_as_sample(result, MARKUP)
    record["input"]["path"] = "/home/private/<b>&.h5ad"
    record["warnings"] = record["notes"] = [MARKUP]
    return result


def name_as_sample(result, column):
    """Record a column as a run does its samples, for the cells set aside too."""
    result.uns["countwise"]["choices"]["sample"] = column
    result.uns["qc"]["set_aside"][column] = result.obs[column].iloc[0]


def visible_text(page):
    without_code = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", without_code)).split())


def map_data(page):
    return json.loads(re.search(r'id="explorer-data">(.*?)</script>', page)[1])


def unpack(text, dtype):
    return np.frombuffer(base64.b64decode(text), dtype)


def test_the_cells_lost_add_up(result, page):
    lost = (result.uns["qc"]["set_aside"]["qc_reason"] == "few counts").sum()
    threshold = result.uns["qc"]["thresholds"]["min_counts"]
    text = visible_text(page)
    assert lost > 0
    assert re.search(rf"Fewer than {threshold:,.0f} counts \D+ {lost} {300 - lost} ", text)
    assert re.search(rf"Kept \(\d+%\) {300 - result.n_obs} {result.n_obs} ", text)


def test_methods_cite_what_was_used_and_say_who_set_a_threshold(page):
    text = visible_text(page)
    assert re.search(r"fewer than [\d,]+ counts \(set by the analyst\)", text)
    assert "P-values after clustering are optimistic" in text
    for author in ("Traag", "McInnes", "van Elteren", "Benjamini and Hochberg"):
        assert author in text
    cited = re.findall(r" \[(\d+)\]", text)
    assert len(cited) == page.partition('class="references"')[2].partition("</ol>")[0].count("<li>")


def test_warnings_come_first(result):
    result.uns["countwise"]["warnings"] = ["Something is amiss."]
    text = visible_text(render_report(result))
    assert text.index("Something is amiss.") < text.index("cells kept, of")


def test_the_map_holds_a_sample_of_cells_with_their_own_values(result, monkeypatch):
    monkeypatch.setattr(digest, "MOST_MAPPED", 50)
    data = map_data(render_report(result))
    cells = result.obs_names.get_indexer(data["names"])
    assert len(set(cells)) == 50
    np.testing.assert_allclose(unpack(data["x"], "<f4"), result.obsm["X_umap"][cells, 0])
    codes = unpack(data["annotations"][0]["codes"], "<i2")
    np.testing.assert_array_equal(codes, result.obs["cluster"].cat.codes.to_numpy()[cells])

    gene = data["genes"][0]
    expected = log_expression(result, result.var_names.get_indexer([gene["id"]])).toarray()
    values = np.unpackbits(unpack(gene["detected"], "u1"), count=50, bitorder="little") * 1.0
    values[values > 0] = unpack(gene["levels"], "u1") / 255 * gene["highest"]
    np.testing.assert_allclose(values, expected[cells, 0], atol=gene["highest"] / 255)


def test_a_cluster_from_one_sample_is_flagged(result):
    in_second = result.obs["cluster"] == "1"
    result.obs["donor"] = result.obs["donor"].cat.add_categories("c").mask(in_second, "c")
    name_as_sample(result, "donor")
    text = visible_text(render_report(result))
    assert "One sample: 100% from c" in text
    assert "Cluster 1 follows one sample" in text
    assert "Samples by cluster" in text


def test_a_reloaded_result_gives_the_same_page_whatever_the_plot_style(result, page, tmp_path):
    result.write_h5ad(tmp_path / "result.h5ad")
    with mpl.rc_context({"axes.facecolor": "black", "savefig.bbox": "tight"}):
        write_report(anndata.read_h5ad(tmp_path / "result.h5ad"), tmp_path / "report.html")
        assert mpl.rcParams["axes.facecolor"] == "black"
    reloaded = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert visible_text(reloaded) == visible_text(page)
    assert hash(reloaded) == hash(page)


def test_pyplot_and_plotlys_figures_are_not_imported(result, tmp_path):
    result.write_h5ad(tmp_path / "result.h5ad")
    script = (
        "import sys, anndata, countwise.report as report;"
        "report.render_report(anndata.read_h5ad('result.h5ad'));"
        "assert not {'matplotlib.pyplot', 'plotly.graph_objs'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_users_text_stays_text(marked_up):
    page = render_report(marked_up)
    assert "<script>alert" not in page
    assert "<b>$x$" not in page
    assert "private" not in visible_text(page)
    assert MARKUP in visible_text(page)
    assert set(map_data(page)["names"]) == set(marked_up.obs_names)


@pytest.mark.filterwarnings("ignore::countwise.errors.CountwiseWarning")
def test_twenty_cells_in_one_cluster_without_qc_or_umap(counts):
    result = cw.run(counts[:20].copy(), qc=False, umap=False, resolution=0.001)
    text = visible_text(render_report(result))
    assert "All cells fall in one cluster" in text
    assert "No quality thresholds were applied" in text
    assert "only the first two dimensions" in text
    assert "UMAP" not in text
    assert "rank-sum" not in text


def test_arbitrary_clusters_have_no_markers(result):
    result.obs["cluster"] = pd.Categorical(np.resize(["0", "1"], result.n_obs))
    cw.markers(result, "cluster")
    page = render_report(result)
    assert "No gene is significantly higher in one cluster" in visible_text(page)
    assert map_data(page)["genes"] == []


@pytest.mark.filterwarnings("ignore::countwise.errors.CountwiseWarning")
def test_sixty_clusters_with_one_of_a_single_cell(result):
    codes = np.where(result.obs["cluster"] == "0", 0, 1 + np.arange(result.n_obs) % 58)
    codes[0] = 59
    result.obs["cluster"] = pd.Categorical.from_codes(codes, [str(i) for i in range(60)])
    cw.markers(result, "cluster")
    page = render_report(result)
    assert page.count('<th scope="row">') == len(set(codes))
    assert "One cell is too few to test" in page


def test_unassessed_mitochondria_are_mentioned(counts):
    nuclear = counts[:, ~counts.var_names.str.startswith("MT-")].copy()
    result = cw.run(nuclear, "logp1", n_comps=10, resolution=0.5, umap=False)
    assert "was not assessed" in visible_text(render_report(result))


def test_counts_without_a_run_are_refused(counts, tmp_path):
    with pytest.raises(InputError, match=r"cw\.run"):
        write_report(counts, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


@pytest.fixture(params=["default", "no WebGL"])
def tab(request):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    options = ["--disable-3d-apis"] if request.param == "no WebGL" else []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=options)
        yield browser.new_page()
        browser.close()


def test_the_map_names_cells_and_colours_by_genes_offline(marked_up, tab, tmp_path):
    # One cell far from the rest, so that it is known where to point.
    marked_up.obsm["X_umap"][0] = marked_up.obsm["X_umap"].max(axis=0) + 30
    path = tmp_path / "report.html"
    write_report(marked_up, path)
    requests, problems = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
    tab.goto(path.as_uri())

    assert tab.inner_text("h1") == "<b>&.h5ad"
    assert tab.locator("#map .annotation-text").first.text_content() == "<b>$x$&amp;"

    tab.select_option("#color-by", label=f"sample ({MARKUP})")
    assert tab.locator("#map-key button").all_text_contents() == [MARKUP, "_other"]

    button = tab.locator("#cluster-table .gene").first
    button.click()
    assert f"Log expression of {button.inner_text()}" in tab.inner_text("#map-key")
    n_detected = marked_up[:, button.get_attribute("data-gene")].X.count_nonzero()
    assert tab.evaluate("document.getElementById('map').data[1].x.length") == n_detected

    area = tab.locator("#map .nsewdrag")
    box, margin = area.bounding_box(), 0.07 / 1.14
    area.hover(position={"x": (1 - margin) * box["width"], "y": margin * box["height"]})
    assert tab.inner_text("#tooltip strong") == marked_up.obs_names[0]

    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
