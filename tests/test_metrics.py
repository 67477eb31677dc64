"""The metrics against plain twins, scikit-learn and igraph; and the diagnostics."""

import igraph
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import countwise as cw
from countwise import metrics
from countwise.steps.scaling import classical_scaling

from helpers import annotated, gamma_poisson, transformed


def random_graph(rng, n_cells, k):
    return np.array([rng.permutation(np.delete(np.arange(n_cells), c))[:k] for c in range(n_cells)])


@given(st.integers(3, 12), st.integers(0, 1000))
def test_overlaps_are_sizes_of_intersections(n_cells, seed):
    rng = np.random.default_rng(seed)
    graphs = [random_graph(rng, n_cells, rng.integers(1, n_cells)) for _ in range(3)]
    one, two, three = ([set(row) for row in graph] for graph in graphs)
    common = [a & b for a, b in zip(one, two, strict=True)]
    assert_array_equal(metrics.overlap(*graphs[:2], per_cell=True), [len(c) for c in common])
    reliable = metrics.reliable_neighbors(graphs[:2])
    assert [set(row) - {-1} for row in reliable] == common
    expected = [len(c & t) if len(c) > 1 else np.nan for c, t in zip(common, three, strict=True)]
    assert_array_equal(metrics.reliable_overlap(graphs[2], reliable, per_cell=True), expected)


def test_graphs_and_walktrap_agree_with_the_libraries():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 4)) + 3 * rng.normal(size=(5, 4))[rng.integers(5, size=300)]
    graph = metrics.neighbors_of(points, 10)
    assert_array_equal(graph, NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1])
    adata = annotated(np.ones((300, 1)))
    adata.obsp["distances"] = kneighbors_graph(points, 16, mode="distance").sorted_indices()
    assert_array_equal(metrics.neighbors_of(adata, 10), graph)

    links = kneighbors_graph(points, 10).toarray()
    network = igraph.Graph.Adjacency(((links + links.T) > 0).tolist(), mode="undirected")
    expected, found = (
        network.community_walktrap().as_clustering().membership,
        metrics.walktrap(graph),
    )
    assert sk.adjusted_rand_score(expected, found) == 1
    other = rng.integers(3, size=300) * (found > 1)
    assert metrics.adjusted_rand_index(found, other.astype(str)) == sk.adjusted_rand_score(
        found, other
    )
    ami = sk.adjusted_mutual_info_score(found, other, average_method="max")
    assert metrics.adjusted_mutual_information(found, other) == pytest.approx(ami)


def test_label_scores():
    graph, labels = np.array([[1], [2], [0], [0], [3]]), ["a", "a", "a", "b", None]
    assert_array_equal(metrics.same_label(graph, labels, per_cell=True), [1, 1, 1, 0, np.nan])
    assert metrics.same_label(graph, labels) == 0.75
    assert metrics.label_purity(graph, labels, min_cells=1) == 50
    assert metrics.label_purity(graph, labels, min_cells=2) == 100


@pytest.mark.parametrize("other", [[[1], [5]], [[1.0], [0.0]], [[1], [0], [0]]])
def test_what_is_no_graph_is_refused(other):
    with pytest.raises(cw.InputError, match="raph"):
        metrics.overlap([[1], [0]], other)


def test_diagnostics_follow_their_definitions():
    counts = gamma_poisson(300, 60)
    adata = annotated(counts)
    found, values = cw.diagnose(adata, "acosh", marker="g3"), transformed(counts, "acosh")
    cw.embed(adata, "acosh", n_comps=10)
    scores, depth = adata.obsm["X_pca"].astype(float), counts.sum(axis=1)
    explained = LinearRegression().fit(scores, depth).score(scores, depth)
    assert found.depth_correlation == pytest.approx(explained**0.5)
    assert_allclose(found.gene_variances, values.var(axis=0, ddof=1), rtol=1e-4)
    assert_allclose(found.gene_means, counts.mean(axis=0))
    assert_allclose(found.marker_values, values[:, 3], rtol=1e-6)
    assert_array_equal(found.marker_counts, counts[:, 3])


@pytest.mark.parametrize("method", ["glmpca", "countland", "sanity_dists"])
def test_methods_without_values_have_the_first_diagnostic(method):
    found = cw.diagnose(cw.simulate.cell_types(150, 200, damaged=0), method, marker="GENE1")
    assert 0 < found.depth_correlation < 1
    assert np.ptp(found.components, axis=0).all()
    assert found.gene_variances is None


def test_classical_scaling_gives_the_distances_back():
    distances = pdist(np.random.default_rng(0).normal(size=(20, 3)))
    assert_allclose(pdist(classical_scaling(squareform(distances), 3)), distances)
