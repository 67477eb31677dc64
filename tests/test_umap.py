import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import curve_fit

from countwise.core.parallel import threads
from countwise.steps.graph import connectivities
from countwise.steps.graph_layout import spectral_layout
from countwise.steps.neighbors import nearest_neighbors
from countwise.steps.umap import _power, similarity_curve, umap_layout


def graph_of(points, k=14):
    return connectivities(nearest_neighbors(points, k))


def share_of_neighbours_kept(points, layout, k=14):
    before, after = nearest_neighbors(points, k).indices, nearest_neighbors(layout, k).indices
    return (before[:, :, None] == after[:, None, :]).any(axis=2).mean()


def groups(size, count):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(count, size=size))
    return rng.normal(size=(size, 8)) + 4 * rng.normal(size=(count, 8))[labels], labels


@pytest.mark.parametrize("spectral", [False, True])
def test_neighbours_are_kept_as_well_as_by_umap_learn(spectral):
    points, labels = groups(1500, 6)
    layout = umap_layout(graph_of(points), None if spectral else points[:, :2])
    # scanpy 1.12's `tl.umap` keeps 0.272 on this graph.
    assert share_of_neighbours_kept(points, layout) > 0.265
    assert np.mean(labels[nearest_neighbors(layout, 5).indices] == labels[:, None]) > 0.99


def test_hubs_stay_among_their_neighbours():
    # Ties go to the lower index, so the first few copies of a cell neighbour all the others.
    points = np.zeros((1500, 2))
    layout = umap_layout(graph_of(points, 4), points)
    assert nearest_neighbors(layout, 1).distances.max() < 3


def test_threads_do_not_change_the_layout():
    points, _ = groups(10_500, 6)
    graph = graph_of(points, 4)
    with threads(1):
        serial = umap_layout(graph, points[:, :2])
    with threads(3):
        np.testing.assert_array_equal(umap_layout(graph, points[:, :2]), serial)


def test_smaller_min_dist_packs_cells_closer():
    graph = graph_of(groups(400, 3)[0])
    tight, loose = (
        nearest_neighbors(umap_layout(graph, min_dist=min_dist), 1).distances.mean()
        for min_dist in (0.0, 0.9)
    )
    assert tight < loose / 2


@settings(deadline=None, derandomize=True, max_examples=20)
@given(st.integers(2, 20), st.floats(0, 1), st.sampled_from([0.01, 1, 100]), st.booleans())
def test_any_small_graph_gets_distinct_finite_positions(size, packing, spread, spectral):
    weights = np.random.default_rng(size).random((size, size)) < 0.1
    weights[0, 1] = True
    graph = sparse.csr_matrix(np.triu(weights, 1), dtype=np.float32)
    start = None if spectral else np.zeros((size, 2))
    layout = umap_layout(graph + graph.T, start, min_dist=packing * spread, spread=spread)
    assert np.isfinite(layout).all()
    assert len(np.unique(layout, axis=0)) == size


@pytest.mark.parametrize(("min_dist", "spread"), [(0, 1), (0.1, 1), (0.5, 1), (1, 1), (0.5, 3)])
def test_similarity_curve_is_the_least_squares_fit(min_dist, spread):
    distances = np.linspace(0, 3 * spread, 300)
    wanted = np.minimum(np.exp((min_dist - distances) / spread), 1)
    expected, _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)
    np.testing.assert_allclose(similarity_curve(min_dist, spread), expected, rtol=1e-4)


def test_polynomial_power_is_accurate():
    bases = np.geomspace(1e-12, 1e8, 2000, dtype=np.float32)
    for exponent in np.float32([0.79, 1.33, 1.93]):
        found = [_power.py_func(base, exponent) for base in bases]
        np.testing.assert_allclose(found, bases**exponent, rtol=5e-4)


def test_spectral_layout_unrolls_a_rectangle():
    points = np.random.default_rng(0).random((1000, 2)) * [3, 2]
    layout = spectral_layout(graph_of(points), np.random.default_rng(0))
    for axis in range(2):
        assert abs(np.corrcoef(layout[:, axis], points[:, axis])[0, 1]) > 0.95
