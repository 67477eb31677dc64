"""Count space against countland 0.1.2 on the toy counts, and against plain twins."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import countwise as cw
from countwise import countspace as cs
from countwise.core.validate import as_counts
from countwise.models.integer_approximation import approximate, random_start
from countwise.steps.affinity import DotProducts, SharedCounts
from countwise.steps.count_scores import SCORES
from countwise.steps.spectral import spectral_embedding

from helpers import REFERENCE, annotated, count_matrices, dense, gamma_poisson, toy

with np.load(REFERENCE / "countland.npz") as file:
    ORIGINAL = dict(file)


def minima(counts):
    return np.minimum(counts[:, :, None], counts[:, None, :]).sum(axis=0)


def laplacian_eigenvalues(affinity):
    affinity = (affinity - np.diag(affinity.diagonal())).astype(float)
    linked = affinity.any(axis=0)
    scale = affinity.sum(axis=0)[linked] ** -0.5
    return 1 - np.linalg.eigvalsh(scale[:, None] * affinity[linked][:, linked] * scale)[::-1]


def test_dot_products_embedding_and_clusters():
    adata = toy()
    assert_array_equal(cs.dot_products(adata), ORIGINAL["dots"])
    cs.embed(adata)
    assert_allclose(adata.uns["countland"]["eigenvalues"], ORIGINAL["eigenvalues"], atol=2e-6)
    expected = ORIGINAL["embedding"][:, :3]
    assert_allclose(adata.obsm["X_countland"][:, :3], expected, atol=1e-5 * expected.max())
    cs.cluster(adata)
    assert adjusted_rand_score(adata.obs["cluster"], ORIGINAL["clusters"]) == 1


def test_the_stored_subsample_gives_the_stored_result():
    adata = annotated(ORIGINAL["subsample_cells_min"])
    cs.embed(adata)
    expected = ORIGINAL["subsample_cells_min_eigenvalues"]
    assert_allclose(adata.uns["countland"]["eigenvalues"], expected, atol=2e-6)
    cs.cluster(adata, 3)
    assert adjusted_rand_score(adata.obs["cluster"], ORIGINAL["subsample_cells_min_clusters"]) == 1


def test_scores():
    adata = toy()
    cs.score_cells(adata, "^gene00")
    cs.score_genes(adata)
    assert_array_equal(adata.obs[[*SCORES, "pattern_counts"]], ORIGINAL["cell_scores"])
    expected = ORIGINAL["gene_scores"].copy()
    # The original is one short for a gene with no zero.
    expected[:, SCORES.index("n_distinct")] += dense(adata.X).all(axis=0)
    assert_array_equal(adata.var[list(SCORES)], expected)


@given(count_matrices())
def test_scores_follow_their_definitions(counts):
    def scores(row):
        index = max(h for h in range(len(row) + 1) if (row >= h).sum() >= h)
        above = [(row > level).sum() for level in (0, 1, 10)]
        return [row.max(), row.sum(), *above, len(set(row) - {0}), index]

    adata = annotated(counts)
    cs.score_cells(adata)
    cs.score_genes(adata)
    assert_array_equal(adata.obs[list(SCORES)], [scores(row) for row in counts])
    assert_array_equal(adata.var[list(SCORES)], [scores(column) for column in counts.T])


def test_markers():
    adata = toy()
    groupby = adata.obs.columns[0]
    table = cs.markers(adata, groupby, "rank_sums")
    assert list(table) == list(cw.markers(toy(), groupby))

    def by_gene(values):
        return values.groupby([table["group"], table["gene"]], observed=True).first().unstack()

    sizes = adata.obs[groupby].value_counts(sort=False).to_numpy()[:, None]
    assert_allclose(by_gene(table["auc"]) * sizes * (160 - sizes), ORIGINAL["marker_u"], 1e-6)
    assert_allclose(by_gene(table["p_value"]), ORIGINAL["marker_p"], 1e-9)
    assert_allclose(by_gene(table["p_adjusted"]), ORIGINAL["marker_p_adjusted"], 1e-9)

    table = cs.markers(adata, groupby)
    difference = table["detected_in"] - table["detected_out"]
    assert_allclose(by_gene(difference), ORIGINAL["marker_detection_diff"], atol=1e-6)
    assert (np.diff(difference.to_numpy().reshape(3, -1)) < 1e-6).all()


def test_a_constant_gene_is_no_marker():
    adata = annotated(np.column_stack([np.full(6, 2), np.arange(6)]))
    adata.obs["cluster"] = list("aaabbb")
    assert (cs.markers(adata).query("gene == 'g0'")["p_value"] == 1).all()


def test_shared_counts_and_meta_genes():
    adata, genes = toy(), ORIGINAL["shared_genes"]
    drawn = annotated(adata.X[ORIGINAL["shared_cells"]][:, genes])
    found, expected = cs.shared_counts(drawn).to_numpy(), ORIGINAL["shared_counts"]
    apart = ~np.eye(len(genes), dtype=bool)
    assert_array_equal(found[apart], expected[apart])

    # The labels hang on the start of k-means: the original agrees with itself at about 0.6.
    cs.cluster_genes(drawn, 5)
    assert adjusted_rand_score(drawn.var["meta_genes"], ORIGINAL["shared_gene_clusters"]) > 0.5

    labels = np.full(200, np.nan)
    labels[genes] = ORIGINAL["shared_gene_clusters"]
    adata.var["meta_genes"] = labels
    sums = dense(cs.meta_genes(adata).X)
    assert_array_equal(sums[:, np.argsort(-sums.sum(axis=0))], ORIGINAL["shared_meta_genes"])


def test_meta_genes_are_ordered_and_can_keep_cell_totals():
    counts = dense(toy().X).astype(int) * (np.arange(200) != 4)
    counts = np.vstack([counts, 7 * (np.arange(200) == 4)])
    adata = annotated(counts)
    cs.cluster_genes(adata, 4)
    assert adata.var["meta_genes"].isna().tolist() == [gene == 4 for gene in range(200)]
    assert (np.diff(adata.obsm["meta_genes"].sum(axis=0)) < 0).all()
    assert_array_equal(dense(cs.meta_genes(adata).X), adata.obsm["meta_genes"])
    assert_array_equal(dense(cs.meta_genes(adata, keep_others=True).X).sum(1), counts.sum(1))


@given(count_matrices(min_cells=2))
def test_both_graphs_match_their_explicit_matrices(counts):
    dots, shared, adata = counts @ counts.T, minima(counts), annotated(counts)
    assert_array_equal(cs.dot_products(adata), dots)
    assert_array_equal(cs.shared_counts(adata), shared)
    for graph, explicit in ((DotProducts, dots), (SharedCounts, shared)):
        if len(expected := laplacian_eigenvalues(explicit)):
            found = spectral_embedding(graph(as_counts(counts)), 5, 0).eigenvalues
            assert_allclose(found, expected[:5], atol=1e-5)


@pytest.mark.parametrize("outlier", [0, 10**9])
def test_the_iteration_converges_over_many_blocks(outlier):
    counts = dense(cw.simulate.cell_types(1200, 400, n_types=5, damaged=0).X).astype(np.int64)
    counts[3, 5] += outlier
    adata = annotated(counts)
    assert_array_equal(dots := cs.dot_products(adata), counts @ counts.T)
    cs.embed(adata)
    expected = laplacian_eigenvalues(dots)[:10]
    assert_allclose(adata.uns["countland"]["eigenvalues"], expected, atol=1e-5)


def test_unconnected_parts_and_lone_cells():
    counts = np.zeros((301, 61), int)
    for part in range(3):
        counts[100 * part :][:100, 20 * part :][:, :20] = gamma_poisson(100, 20, level=1, seed=part)
    counts[300, 60] = 9
    adata = annotated(counts)
    with pytest.warns(cw.CountwiseWarning, match="1 cell at the centre"):
        cs.embed(adata)
    assert_allclose(adata.uns["countland"]["eigenvalues"][:3], 0, atol=1e-6)
    assert np.ptp(adata.obsm["X_countland"][:, 0]) == 0
    cs.cluster(adata, 3)
    assert adjusted_rand_score(adata.obs["cluster"][:300], np.arange(300) // 100) == 1


@pytest.mark.parametrize("n_types", [1, 2, 4, 7])
def test_the_eigengap_counts_the_types(n_types):
    adata = cw.simulate.cell_types(1000, 1500, n_types=n_types, damaged=0)
    cw.embed(adata, "countland_subsampled", n_comps=20)
    assert adata.uns["countland_subsampled"]["suggested_clusters"] == n_types


def test_dot_products_that_cannot_be_held_are_refused(monkeypatch):
    with pytest.raises(cw.InputError, match="overflow"):
        cs.dot_products(annotated(np.full((2, 2), 2**32 - 1)))
    monkeypatch.setattr("countwise.core.memory.available_bytes", lambda: 10**5)
    with pytest.raises(cw.InputError, match="do without it"):
        cs.dot_products(toy())


def test_the_integer_approximation_from_the_stored_start():
    start = ORIGINAL["ima_U_init"], ORIGINAL["ima_V_init"]
    found = approximate(as_counts(toy().X), start, (0, 5), (0, 10), np.random.default_rng(0))
    assert_array_equal(found.cell_factors, ORIGINAL["ima_U"])
    assert_array_equal(found.gene_factors, ORIGINAL["ima_V"])
    assert_array_equal(found.weights, ORIGINAL["ima_lambda"])
    assert found.fits[-1] == pytest.approx(ORIGINAL["ima_fit"])
    assert len(found.fits) == ORIGINAL["ima_iterations"]


def test_a_random_start_keeps_its_bounds():
    cells, genes = random_start(as_counts(toy().X), 4, (1, 3), (1, 6), np.random.default_rng(0))
    assert set(cells.ravel()) == {0, 1, 2, 3}
    assert_array_equal((cells > 0).sum(axis=0), 40)
    assert (genes.min(), genes.max()) == (1, 6)


def test_the_elbow_is_the_true_error():
    adata = toy()
    cs.approximate(adata, 5)
    counts, record = dense(adata.X), adata.uns["countland_ima"]
    cells, genes = (
        adata.obsm["countland_ima_factors"],
        adata.varm["countland_ima"] * record["weights"],
    )
    errors = [np.linalg.norm(counts - cells[:, :k] @ genes[:, :k].T) for k in range(6)]
    assert_allclose(record["errors"], errors)
    assert record["fit"] == pytest.approx(1 - errors[-1] / errors[0])
    assert record["fit"] > 0.65
    assert_array_equal(adata.obsm["X_countland_ima"], counts @ genes)
    cs.elbow(adata, 5)
    assert_allclose(cw.pl.elbow(adata).axes[0].lines[0].get_ydata()[[0, 5]], errors[::5])


@pytest.mark.parametrize("method", ["countland", "countland_subsampled", "countland_ima"])
def test_whole_runs(method, tmp_path):
    adata = cw.simulate.cell_types(400, 800, n_types=3)
    result = cw.run(adata, method, n_clusters=3)
    assert adjusted_rand_score(result.obs["cluster"], result.obs["label"]) > 0.9
    assert result.uns["neighbors"]["params"]["use_rep"] == f"X_{method}"
    assert (result.X != adata[result.obs_names].X).nnz == 0
    result.write_h5ad(tmp_path / "result.h5ad")
    cw.write_report(cw.read(tmp_path / "result.h5ad"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f'id="figure-{"errors" if method == "countland_ima" else "eigenvalues"}"' in page
    assert ("counts were subsampled" in page) == (method != "countland")


def test_figures_show_what_they_are_given():
    adata, counts = toy(), dense(toy().X)
    cs.embed(adata)
    cs.cluster(adata)
    cs.cluster_genes(adata, 3)
    cs.approximate(adata, 4)

    def points(figure):
        return np.sort(np.vstack([c.get_offsets() for c in figure.axes[0].collections]), axis=0)

    for basis, options, expected in [
        ("countland", {}, adata.obsm["X_countland"][:, 1:3]),
        ("countland", {"color": "gene007", "counts": True}, adata.obsm["X_countland"][:, 1:3]),
        ("meta_genes", {"components": (1, 3)}, adata.obsm["meta_genes"][:, [0, 2]]),
        ("countland_ima", {"components": (2, 4)}, adata.obsm["X_countland_ima"][:, [1, 3]]),
    ]:
        assert_array_equal(
            points(cw.pl.embedding(adata, basis=basis, **options)), np.sort(expected, 0)
        )
    strips = points(cw.pl.gene_counts(adata, adata.var_names[[5, 2]]))
    assert_array_equal(strips[:, 0], np.sort(counts[:, [5, 2]].ravel()))
    corner = cw.pl.count_matrix(adata, 7, 9).axes[0].images[0].get_array()
    assert_array_equal(corner, counts[:7, :9].clip(max=4))
    for draw, values in [
        (cw.pl.eigenvalues, adata.uns["countland"]["eigenvalues"]),
        (cw.pl.approximation_error, adata.uns["countland_ima"]["errors"]),
    ]:
        assert_array_equal(draw(adata).axes[0].lines[0].get_ydata(), values)
