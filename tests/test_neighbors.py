import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from countwise.core.parallel import threads
from countwise.steps.graph import connectivities, distance_graph
from countwise.steps.neighbors import Neighbors, nearest_neighbors
from countwise.steps.nested_neighbors import nested_neighbors

small_grids = arrays(
    np.int64, st.tuples(st.integers(2, 40), st.integers(1, 4)), elements=st.integers(-3, 3)
)


def brute_force(points, k, queries=None):
    queries = np.arange(len(points)) if queries is None else queries
    distances = cdist(points[queries], points)
    distances[np.arange(len(queries)), queries] = np.inf
    indices = np.argsort(distances, kind="stable")[:, :k]
    return indices, np.take_along_axis(distances, indices, axis=1)


def blobs(size, informative, noise, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(size, informative + noise))
    points[:, :informative] += 3 * rng.normal(size=(12, informative))[rng.integers(12, size=size)]
    return points.astype(np.float32)


@pytest.mark.parametrize("k", [1, 14, 300])
def test_exact_search_matches_brute_force(k):
    points = blobs(700, 5, 15)
    found = nearest_neighbors(points, k)
    indices, distances = brute_force(points, k)
    assert found.exact
    assert np.mean(found.indices == indices) > 0.999
    np.testing.assert_allclose(found.distances, distances, rtol=1e-6)


@pytest.mark.parametrize("k", [1, 20, 100])
def test_nested_searches_match_brute_force(k):
    points, dims = blobs(701, 5, 15), [1, 2, 7, 20]
    for number, found in zip(dims, nested_neighbors(points, dims, k), strict=True):
        assert np.mean(found == brute_force(points[:, :number], k)[0]) > 0.999


@settings(deadline=None, derandomize=True, max_examples=60)
@given(small_grids, st.integers(1, 39), st.integers(1, 5))
def test_nested_searches_settle_ties_alike(points, k, copies):
    points, dims = np.tile(points, (copies, 1)), range(1, points.shape[1] + 1)
    k = min(k, len(points) - 1)
    expected = [brute_force(points[:, :number], k)[0] for number in dims]
    np.testing.assert_array_equal(nested_neighbors(points, dims, k), expected)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(small_grids, st.integers(1, 39))
def test_ties_go_to_the_lower_index_and_never_to_the_point_itself(points, k):
    k = min(k, len(points) - 1)
    np.testing.assert_array_equal(nearest_neighbors(points, k).indices, brute_force(points, k)[0])


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.integers(60, 400), st.integers(1, 5), st.integers(1, 59), st.sampled_from([1, 3, 50]))
def test_the_limit_that_a_search_starts_from_loses_no_neighbour(size, dims, k, spread):
    points = np.random.default_rng(size).integers(spread, size=(size, dims))
    # Far from the centre, the products are all rounding.
    points[::3] += 1_000_000
    k = min(k, size // 3 - 1)
    np.testing.assert_array_equal(nearest_neighbors(points, k).indices, brute_force(points, k)[0])


@settings(deadline=None, derandomize=True, max_examples=60)
@given(small_grids, st.integers(1, 39))
def test_approximate_search_always_gives_k_distinct_others_and_a_valid_graph(points, k):
    k = min(k, len(points) - 1)
    found = nearest_neighbors(points, k, exact=False)
    for point, row in enumerate(found.indices):
        assert len(set(row) - {point}) == k
    true_distances = np.take_along_axis(cdist(points, points), found.indices, axis=1)
    np.testing.assert_allclose(found.distances, true_distances, rtol=1e-6)

    graph = connectivities(found)
    assert (graph != graph.T).nnz == 0
    assert graph.data.min() > 0
    np.testing.assert_allclose(graph.toarray().max(axis=1), 1, rtol=1e-6)
    assert (np.diff(distance_graph(found).indptr) == k).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e25, 0), (1, 1e9)])
def test_units_and_origin_do_not_matter(scale, offset):
    points = blobs(200, 3, 3).astype(np.float64) * scale + offset
    found = nearest_neighbors(points, 5)
    indices, distances = brute_force(points, 5)
    np.testing.assert_array_equal(found.indices, indices)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-5)


def test_tight_groups_far_apart_are_resolved_although_float32_products_cannot():
    points = np.random.default_rng(0).integers(20, size=(300, 8))
    points[::2] += 1_000_000
    np.testing.assert_array_equal(nearest_neighbors(points, 5).indices, brute_force(points, 5)[0])


@pytest.mark.parametrize(("informative", "noise"), [(10, 0), (3, 47), (0, 50)])
def test_approximate_recall(informative, noise):
    points = blobs(12_000, informative, noise)
    queries = np.arange(0, len(points), 60)
    found = nearest_neighbors(points, 14)
    indices, _ = brute_force(points, 14, queries)
    assert not (informative and found.exact)
    assert (indices[:, :, None] == found.indices[queries, None, :]).any(axis=2).mean() >= 0.95


def test_outliers_in_parts_smaller_than_k_still_get_k_neighbours():
    points = blobs(3000, 2, 0)
    points[:60] *= np.geomspace(5, 500, 60)[:, None]
    found = nearest_neighbors(points, 20, exact=False)
    assert not found.exact
    assert np.isfinite(found.distances).all()


@pytest.mark.parametrize("exact", [True, False])
def test_threads_do_not_change_the_result(exact):
    points = blobs(5000, 6, 4)
    with threads(1):
        serial = nearest_neighbors(points, 10, exact=exact)
    with threads(3):
        threaded = nearest_neighbors(points, 10, exact=exact)
    assert serial.exact == exact
    np.testing.assert_array_equal(serial.indices, threaded.indices)
    np.testing.assert_array_equal(serial.distances, threaded.distances)


@pytest.mark.parametrize("k", [0, 4])
def test_impossible_k_is_refused(k):
    with pytest.raises(ValueError, match="Cannot find"):
        nearest_neighbors(np.eye(4), k)


SCANPY_CONNECTIVITIES = """
import numpy as np
from scanpy.neighbors._connectivity import umap

indices, distances = np.load("indices.npy"), np.load("distances.npy")
for size in (3, 15):
    graph = umap(indices[:, :size], distances[:, :size], n_obs=len(indices), n_neighbors=size)
    np.save(f"graph{size}.npy", graph.toarray())
"""


def test_connectivities_match_scanpy(tmp_path):
    points = blobs(200, 4, 4)
    points[1:3], points[10:20] = points[0], points[9]
    found = nearest_neighbors(points, 14)
    np.save(tmp_path / "indices.npy", np.column_stack([np.arange(200), found.indices]))
    np.save(tmp_path / "distances.npy", np.pad(found.distances, ((0, 0), (1, 0))))
    # Importing umap-learn compiles for a minute, so it runs uncompiled in a process of its own.
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-c", SCANPY_CONNECTIVITIES]
    subprocess.run(command, cwd=tmp_path, env=uncompiled, check=True)
    for size in (3, 15):
        graph = connectivities(nearest_neighbors(points, size - 1))
        expected = np.load(tmp_path / f"graph{size}.npy")
        np.testing.assert_allclose(graph.toarray(), expected, atol=2e-5)


def test_graphs_leave_the_neighbours_untouched():
    found = Neighbors(np.array([[2, 1], [2, 0], [1, 0]], np.int32), np.ones((3, 2)), exact=True)
    connectivities(found)
    distance_graph(found).sort_indices()
    assert found.indices.tolist() == [[2, 1], [2, 0], [1, 0]]
