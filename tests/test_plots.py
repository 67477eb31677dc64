"""The figures of `cw.pl` show the numbers in the AnnData, and leave everything else alone."""

import io
from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib import pyplot
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import countwise as cw
from countwise.api.genes import gene_symbols
from countwise.errors import InputError
from countwise.pl import colors

SINGLE_PANEL = {
    "clusters": cw.pl.embedding,
    "samples": partial(cw.pl.embedding, color="donor"),
    "depth": partial(cw.pl.embedding, color="total_counts"),
    "marker_dots": cw.pl.marker_dots,
    "variance": cw.pl.variance,
    "cluster_depth": cw.pl.cluster_depth,
    "cluster_samples": partial(cw.pl.cluster_samples, sample="donor"),
}
PLOTS = {**SINGLE_PANEL, "qc": cw.pl.qc}


@pytest.fixture(scope="module")
def counts():
    adata = cw.simulate.cell_types(n_cells=300, n_genes=400, rng=0)
    adata.obs["donor"] = pd.Categorical(np.resize(["a", "b", "b"], adata.n_obs))
    adata.var["symbol"] = [f"S{i}" for i in range(adata.n_vars)]
    adata.X = adata.X.multiply(np.arange(adata.n_obs)[:, None] >= 2).tocsr()
    adata.X.eliminate_zeros()
    return adata


@pytest.fixture(scope="module")
def finished(counts):
    depths = np.asarray(counts.X.sum(axis=1))
    return cw.run(counts, min_counts=int(np.quantile(depths, 0.1)))


@pytest.fixture
def result(finished):
    return finished.copy()


def tick_names(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def legend_names(legend):
    return [text.get_text() for text in legend.get_texts()]


@pytest.mark.parametrize("name", PLOTS)
def test_a_figure_displays_in_a_notebook_without_global_state(result, name):
    settings, open_figures = mpl.rcParams.copy(), pyplot.get_fignums()
    image, _ = PLOTS[name](result)._repr_png_()
    assert image.startswith(b"\x89PNG")
    assert pyplot.get_fignums() == open_figures
    assert dict.items(mpl.rcParams) == dict.items(settings)


@pytest.mark.parametrize("name", SINGLE_PANEL)
def test_a_plot_draws_in_the_axes_given(result, name):
    figure = Figure()
    other, ax = figure.subplots(1, 2)
    assert SINGLE_PANEL[name](result, ax=ax) is figure
    assert ax.has_data()
    assert not other.has_data()


def test_each_cell_has_its_clusters_colour(result):
    ax = cw.pl.embedding(result).axes[0]
    (points,) = ax.collections
    fills = map(to_hex, points.get_facecolors())
    drawn = dict(zip(map(tuple, points.get_offsets().tolist()), fills, strict=True))
    clusters = result.obs["cluster"].cat
    expected = np.array(colors.palette(len(clusters.categories)))[clusters.codes]
    assert [drawn[tuple(point)] for point in result.obsm["X_umap"].tolist()] == list(expected)
    assert [text.get_text() for text in ax.texts] == list(clusters.categories)


def test_stored_colours_are_used_and_missing_values_are_grey(result):
    result.uns["donor_colors"] = ["red", "blue"]
    result.obs.loc[result.obs_names[0], "donor"] = np.nan
    (points,) = cw.pl.embedding(result, "donor").axes[0].collections
    assert set(map(to_hex, points.get_facecolors())) == {"#ff0000", "#0000ff", colors.ABSENT}


def test_a_gene_is_found_by_id_or_symbol_and_its_zeros_are_grey(result):
    detected = (result.X.toarray() > 0).sum(axis=0)
    gene = np.abs(detected - result.n_obs / 2).argmin()
    for name in (result.var_names[gene], f"S{gene}"):
        ax = cw.pl.embedding(result, name).axes[0]
        zeros, others = ax.collections
        assert ax.get_title() == f"S{gene}"
        assert to_hex(zeros.get_facecolor()[0]) == colors.ABSENT
        assert len(zeros.get_offsets()) == result.n_obs - detected[gene]
        assert len(others.get_offsets()) == detected[gene]


def test_without_a_umap_the_embedding_is_shown(result):
    del result.obsm["X_umap"]
    ax = cw.pl.embedding(result).axes[0]
    assert ax.get_xlabel() == "PC 1"
    drawn = np.sort(ax.collections[0].get_offsets(), axis=0)
    np.testing.assert_array_equal(drawn, np.sort(result.obsm["X_pca"][:, :2], axis=0))


def test_sixty_colours_stay_apart_from_each_other_and_from_grey():
    rgb = to_rgba_array([*colors.palette(60), colors.ABSENT])[:, :3]
    assert pdist(rgb).min() > 0.08


def test_dots_show_detection_and_scaled_means(result):
    ax = cw.pl.marker_dots(result, n_genes=2).axes[0]
    genes = pd.Index(gene_symbols(result.var)).get_indexer(tick_names(ax.xaxis))
    dense = result.X.toarray()
    depths = dense.sum(axis=1, keepdims=True)
    logged = pd.DataFrame(np.log1p(dense[:, genes] / depths * depths.mean()))
    clusters = result.obs["cluster"].cat.codes.to_numpy()
    means, detected = logged.groupby(clusters).mean(), (logged > 0).groupby(clusters).mean()

    dots = ax.collections[0]
    columns, rows = dots.get_offsets().T.astype(int)
    np.testing.assert_allclose(
        dots.get_array(), (means / means.max()).to_numpy()[rows, columns], rtol=1e-4
    )
    area_per_share = dots.get_sizes() / detected.to_numpy()[rows, columns]
    np.testing.assert_allclose(area_per_share, area_per_share[0])


def test_qc_shows_the_cells_that_run_set_aside(counts, result):
    figure = cw.pl.qc(result)
    everything, passed = (patch.get_data().values.sum() for patch in figure.axes[0].patches)
    assert (everything, passed) == (counts.n_obs - 2, result.n_obs)
    assert figure.axes[0].lines[0].get_xdata()[0] == result.uns["qc"]["thresholds"]["min_counts"]
    assert "2 empty cells" in legend_names(figure.legends[0])[1]


def test_qc_shows_the_cells_that_qc_only_marked(counts, result):
    adata = counts.copy()
    cw.qc(adata, min_counts=result.uns["qc"]["thresholds"]["min_counts"])
    assert legend_names(cw.pl.qc(adata).legends[0]) == legend_names(cw.pl.qc(result).legends[0])


def test_variance_is_in_percent(result):
    (line,) = cw.pl.variance(result).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), 100 * result.uns["pca"]["variance_ratio"])


def test_boxes_mark_each_clusters_median_depth(result):
    *_, medians = cw.pl.cluster_depth(result).axes[0].collections
    expected = result.obs.groupby("cluster", observed=True)["total_counts"].median()
    np.testing.assert_allclose([line[0, 1] for line in medians.get_segments()], expected)


def test_bars_show_each_clusters_samples_and_then_all_cells(result):
    (bars,) = cw.pl.cluster_samples(result, "donor").axes[0].collections
    shares = pd.crosstab(
        result.obs["cluster"], result.obs["donor"], normalize="index", margins=True
    ).to_numpy()
    heights = [np.ptp(path.vertices[:, 1]) for path in bars.get_paths()]
    np.testing.assert_allclose(heights, 100 * shares[shares > 0])


def test_names_are_not_read_as_mathematics(result):
    broken = r"$\nonsense{$"
    result.obs[broken] = result.obs["donor"].cat.rename_categories([broken, "_hidden"])
    result.var["symbol"] = broken + result.var["symbol"]
    figures = [
        cw.pl.cluster_samples(result, broken),
        cw.pl.embedding(result, broken),
        cw.pl.embedding(result, result.var_names[0]),
        cw.pl.cluster_depth(result, groupby=broken),
        cw.pl.marker_dots(result),
    ]
    assert legend_names(figures[0].axes[0].get_legend()) == [broken, "_hidden"]
    for figure in figures:
        text = io.StringIO()
        figure.savefig(text, format="svg")
        assert broken in text.getvalue()


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("clusters", "cw.embed"),
        ("variance", "cw.embed"),
        ("marker_dots", "cw.markers"),
        ("qc", "cw.qc"),
        ("cluster_depth", "cw.cluster"),
        ("cluster_samples", "cw.cluster"),
    ],
)
def test_a_missing_step_names_the_call_to_make(counts, name, call):
    with pytest.raises(InputError, match=call):
        PLOTS[name](AnnData(counts.X))


def test_unknown_names_are_refused(result):
    del result.obsm["X_umap"]
    with pytest.raises(InputError, match=r"cw\.umap"):
        cw.pl.embedding(result, basis="umap")
    with pytest.raises(InputError, match="no embedding 'tsne'"):
        cw.pl.embedding(result, basis="tsne")
    with pytest.raises(InputError, match="no column 'nothing', so it was read as a gene"):
        cw.pl.embedding(result, "nothing")
    with pytest.raises(InputError, match="no column 'plate'"):
        cw.pl.cluster_samples(result, "plate")
