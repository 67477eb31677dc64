import random

import igraph
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from countwise.errors import CountwiseWarning, InputError
from countwise.steps.graph import connectivities
from countwise.steps.leiden import leiden, leiden_with_count
from countwise.steps.neighbors import nearest_neighbors


@pytest.fixture(scope="module")
def graph():
    points = np.random.default_rng(0).normal(size=(1500, 5))
    return connectivities(nearest_neighbors(points, 14))


def cliques(*sizes):
    return sparse.block_diag([sparse.csr_matrix(1 - np.eye(size)) for size in sizes], format="csr")


def as_igraph(graph):
    upper = sparse.triu(graph).tocoo()
    edges = np.column_stack([upper.row, upper.col]).tolist()
    return igraph.Graph(graph.shape[0], edges, edge_attrs={"weight": upper.data.tolist()})


@st.composite
def small_graphs(draw):
    size = draw(st.integers(2, 25))
    node = st.integers(0, size - 1)
    weights = np.zeros((size, size))
    weights[0, 1] = 1
    for i, j, weight in draw(st.lists(st.tuples(node, node, st.sampled_from([1e-9, 0.3, 1])))):
        weights[i, j] = weight * (i != j)
    return sparse.csr_matrix(weights + weights.T)


@pytest.mark.parametrize("resolution", [0.3, 1.0, 4.0])
def test_modularity_is_as_high_as_igraphs(graph, resolution):
    reference = as_igraph(graph)
    ours, theirs = [], []
    for seed in range(12):
        ours.append(leiden(graph, resolution=resolution, seed=seed).modularity)
        random.seed(seed)
        found = reference.community_leiden("modularity", "weight", resolution, n_iterations=2)
        theirs.append(reference.modularity(found.membership, "weight", resolution))
    assert np.mean(ours) > np.mean(theirs) - 0.004


@settings(deadline=None, derandomize=True)
@given(small_graphs(), st.sampled_from([0.0, 0.5, 1.0, 2.0, 50.0]), st.integers(0, 2**63 - 1))
def test_clusters_are_connected_and_ordered_and_modularity_is_right(graph, resolution, seed):
    found = leiden(graph, resolution=resolution, seed=seed)
    inside = graph.toarray() * (found.labels[:, None] == found.labels) > 0
    assert connected_components(inside)[0] == found.count
    assert (np.diff(np.bincount(found.labels)) <= 0).all()
    expected = as_igraph(graph).modularity(found.labels, "weight", resolution)
    assert found.modularity == pytest.approx(expected, abs=1e-9)


def test_labels_fall_by_size_and_then_follow_the_first_node():
    assert leiden(cliques(3, 4, 3)).labels.tolist() == [1, 1, 1, 0, 0, 0, 0, 2, 2, 2]


def test_labels_depend_on_the_seed_but_not_on_the_scale_of_weights(graph):
    labels = leiden(graph, seed=1).labels
    np.testing.assert_array_equal(leiden(graph * 2.0**-10, seed=1).labels, labels)
    assert (leiden(graph, seed=2).labels != labels).any()


@pytest.mark.parametrize("count", [1, 2, 7, 40, 1500])
def test_requested_count_is_reached(graph, count):
    assert leiden_with_count(graph, count).count == count


def test_the_resolution_found_reproduces_the_clusters(graph):
    found = leiden_with_count(graph, 7)
    np.testing.assert_array_equal(leiden(graph, resolution=found.resolution).labels, found.labels)


@pytest.mark.filterwarnings("ignore::countwise.errors.CountwiseWarning")
@settings(deadline=None, derandomize=True, max_examples=40)
@given(small_graphs(), st.integers(1, 25))
def test_any_count_is_reached_on_any_graph(graph, count):
    count = min(count, graph.shape[0])
    assert leiden_with_count(graph, count).count == count


def test_a_count_that_no_resolution_gives_comes_from_merging():
    # A clique is one cluster below some resolution, and single nodes above it.
    assert leiden_with_count(cliques(8), 3).count == 3


def test_merging_unconnected_parts_warns_and_takes_the_smallest():
    with pytest.warns(CountwiseWarning, match="unconnected"):
        found = leiden_with_count(cliques(2, 6, 3), 2)
    assert found.labels.tolist() == [1] * 2 + [0] * 6 + [1] * 3


def test_more_clusters_than_nodes_is_refused():
    with pytest.raises(InputError, match="5 clusters of 4 cells"):
        leiden_with_count(cliques(4), 5)


@pytest.mark.parametrize("count", [None, 40])
def test_a_graph_too_large_for_the_cache_keeps_its_nodes_order(count, monkeypatch):
    for module in ("leiden", "leiden_phases"):
        monkeypatch.setattr(f"countwise.steps.{module}.NODES_IN_CACHE", 64)
    order = np.random.default_rng(0).permutation(240)
    graph = cliques(*[6] * 40)[order][:, order]
    found = leiden(graph) if count is None else leiden_with_count(graph, count)
    np.testing.assert_array_equal(found.labels, pd.factorize(order // 6)[0])
