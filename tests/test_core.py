"""Counts, their validation, and the kernels that everything else builds on."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import countwise as cw
from countwise.core import elementwise
from countwise.core.cell_keys import cell_keys
from countwise.core.depth_grid import ChebyshevGrid, LinearGrid
from countwise.core.folding import branches, joined
from countwise.core.histogram import count_histogram
from countwise.core.lanes import LANES, as_panel
from countwise.core.packed import PackedCounts
from countwise.core.parallel import meanwhile, ordered_map
from countwise.core.products import add_product, transposed_product
from countwise.core.progress import tracked
from countwise.core.scan import Scan
from countwise.core.subsample import SubsampledCells
from countwise.core.validate import as_counts

from helpers import annotated, count_matrices, dense, gamma_poisson


@given(count_matrices(), st.randoms(use_true_random=False))
def test_views_are_subsets(matrix, random):
    cells, genes = (random.sample(range(n), random.randint(1, n)) for n in matrix.shape)
    view = as_counts(matrix).select(cells=np.array(cells), genes=np.array(genes))
    subset = matrix[cells][:, genes]
    assert_array_equal(dense(view.to_csr()), subset)
    wanted = subset.sum(1), (subset > 0).sum(1), subset.sum(0), (subset > 0).sum(0)
    for found, margin in zip(view.margins, wanted, strict=True):
        assert_array_equal(found, margin)


@given(count_matrices(), st.sampled_from([1, 51, 128, 2**20]), st.randoms(use_true_random=False))
def test_packing_keeps_every_count(matrix, factor, random):
    matrix = np.tile(np.minimum(factor * matrix.astype(np.int64), 2**32 - 1), (300, 1))
    counts = as_counts(matrix)
    packed = PackedCounts(counts, counts.n_entries, "Packing")
    cells = np.array(random.choices(range(len(matrix)), k=random.randint(0, 9)), int)
    assert_array_equal(dense(packed.to_csr()), matrix)
    assert_array_equal(dense(packed.read(cells).to_csr()), matrix[cells])


@given(st.integers(1, 300), st.integers(1, 5000), st.sampled_from([0, 0.01, 0.6]), st.booleans())
def test_products_take_every_entry_once_in_any_order_of_genes(n_cells, n_genes, density, shuffled):
    rng = np.random.default_rng(n_genes)
    matrix = (rng.random((n_cells, n_genes)) < density) * rng.integers(1, 9, n_genes)
    block = as_counts(matrix).read(slice(0, n_cells))
    if shuffled:  # Some genes then come twice.
        block = block.with_genes(rng.integers(n_genes, size=n_genes, dtype=np.uint32), n_genes)
    values = block.data.astype(np.float32)
    genes, cells = (rng.integers(9, size=(size, LANES)) for size in (n_genes, n_cells))

    add_product(block, values, as_panel(genes), found := as_panel(cells))
    assert_array_equal(found, cells + block.to_csr() @ genes)
    found = transposed_product([(block, values, as_panel(cells))], n_genes)
    assert_array_equal(found, block.to_csr().T @ cells)


@given(st.integers(1, 400), st.integers(1, 20))
def test_the_tree_of_joins_is_the_same_for_any_number_of_workers(n_leaves, n_workers):
    def join(earlier, later):
        return earlier, later

    leaves = [(1, leaf) for leaf in range(n_leaves)]
    cut = [leaves[branch] for branch in branches(n_leaves, n_workers)]
    assert list(itertools.chain(*cut)) == leaves
    assert joined([(len(own), joined(own, join)) for own in cut], join) == joined(leaves, join)


@given(st.lists(st.lists(st.integers(-1, 5), max_size=4), min_size=1, max_size=4))
def test_a_scan_finds_every_gene_that_is_out_of_order_or_outside(rows):
    matrix, genes = sparse.csr_matrix((len(rows), 5)), list(itertools.chain(*rows))
    matrix.indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    matrix.indices, matrix.data = np.array(genes, np.int32), np.ones(len(genes))
    if set(genes) <= set(range(5)):
        in_order = all(row == sorted(set(row)) for row in rows)
        assert Scan.of(matrix, slice(0, len(rows)), "X").in_order == in_order
    else:
        with pytest.raises(cw.InputError, match="outside its own shape"):
            Scan.of(matrix, slice(0, len(rows)), "X")


@given(count_matrices())
def test_histogram_tallies_each_class_and_gene(matrix):
    classes = np.arange(len(matrix)) % 2
    histogram = count_histogram(as_counts(matrix), classes)
    for row in range(histogram.shape[0]):
        code, gene = divmod(row, matrix.shape[1])
        column = matrix[classes == code, gene]
        values, cells = np.unique(column[column > 0], return_counts=True)
        assert_array_equal(histogram[[row]].indices, values)
        assert_array_equal(histogram[[row]].data, cells)


def test_large_counts_and_totals_stay_exact():
    counts = as_counts(np.array([[2**24 + 1, 2**32 - 1, 2**32 - 1]]))
    assert counts.margins.cell_totals.tolist() == [2**24 + 2**33 - 1]
    assert counts.to_csr().data.tolist() == [2**24 + 1, 2**32 - 1, 2**32 - 1]


def test_repeated_entries_add_up_without_overflow():
    repeated = sparse.csr_matrix((np.array([200, 200], np.uint8), [0, 0], [0, 2]), (1, 2))
    assert dense(as_counts(repeated).to_csr()).tolist() == [[400, 0]]


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("values", "positions"), [("f2", "i4"), (">f4", ">i4"), ("?", "u8")])
def test_sparse_matrices_of_odd_types_are_read_exactly(form, values, positions):
    wanted = gamma_poisson(10, 10).astype(values)
    matrix, cells = form(dense(wanted)), np.array([7, 2, 3])
    matrix.data = matrix.data.astype(values)
    matrix.indices = matrix.indices.astype(positions)
    matrix.indptr = matrix.indptr.astype(positions)
    assert_array_equal(dense(as_counts(matrix).read(cells).to_csr()), dense(wanted)[cells])


def with_value(value):
    counts = gamma_poisson(20, 30).astype(float)
    counts[4, 9] = value
    return counts


def normalised():
    counts = gamma_poisson(50, 200)
    return 1e4 * counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (with_value(-1), "1 negative value; the first is -1, for cell 'c4' and gene 'g9'"),
        (with_value(np.nan), "1 missing or infinite value; .* cell 'c4' and gene 'g9'"),
        (with_value(np.inf), "1 missing or infinite value"),
        (normalised() * np.linspace(0.3, 3, 200), "look normalised or corrected"),
        (np.log2(1.0 + gamma_poisson(50, 200, level=-2)), "look log-normalised"),
        (with_value(2.0**32), "1 oversized value"),
        (normalised(), "look normalised for depth"),
        (np.log1p(normalised()).astype(np.float32), "look log-normalised"),
        (np.log2(1 + normalised()), "look log-normalised"),
        (normalised() - normalised().mean(axis=0), "look scaled"),
    ],
)
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_what_is_not_counts_is_refused(values, message, form):
    with pytest.raises(cw.InputError, match=message):
        cw.embed(annotated(form(values)))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("array", "place", "value"), [("indices", 3, 99), ("indices", 3, -1), ("indptr", 2, 10**6)]
)
def test_a_damaged_matrix_never_reaches_a_kernel(form, array, place, value):
    matrix = form(gamma_poisson(10, 10))
    getattr(matrix, array)[place] = value
    with pytest.raises(cw.InputError, match="damaged"):
        as_counts(matrix)


def test_empty_cells_are_named():
    counts = gamma_poisson(10, 10)
    counts[[2, 5]] = 0
    with pytest.raises(cw.InputError, match=r"2 cells with no counts: 'c2', 'c5'\. Remove"):
        cw.transform(annotated(counts))


@pytest.mark.parametrize(
    ("curve", "exact"),
    [(elementwise.log1p, np.log1p), (elementwise.acosh2p1, lambda x: 2 * np.arcsinh(np.sqrt(x)))],
)
def test_vectorised_curves_are_right_to_single_precision(curve, exact):
    values = np.append(np.geomspace(1e-30, 1e30, 200_001), 0).astype(np.float32)
    wanted = exact(values.astype(np.float64))
    curve(values)
    assert_allclose(values, wanted, rtol=4e-7)


@pytest.mark.parametrize("fold", [1, 2, 50, 1e5])
def test_chebyshev_grid_resolves_any_range_of_depth(fold):
    def residuals(log_depth):
        mu = np.outer(np.exp(log_depth), np.geomspace(1e-6, 10, 30))
        return -mu / np.sqrt(mu + 0.05 * mu**2)

    log_depth = np.linspace(0, np.log(fold), 500)
    grid = ChebyshevGrid.fitted_to(residuals, log_depth)
    assert (
        np.abs(grid.basis(log_depth).weights @ residuals(grid.nodes) - residuals(log_depth)).max()
        < 1e-6
    )


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=50))
def test_linear_grid_is_close_at_a_kink(values):
    log_depth = np.array(values)
    grid = LinearGrid.spaced(0.5, log_depth)
    found = grid.basis(log_depth).to_csr(len(grid.nodes)) @ grid.nodes.clip(0)
    assert np.abs(found - log_depth.clip(0)).max() <= 0.5 / 4 + 1e-12


@given(count_matrices(), st.integers(0, 300), st.integers(0, 2**63 - 1))
def test_subsampling_hits_its_target_within_the_counts(matrix, target, seed):
    kept = dense(SubsampledCells(as_counts(matrix), np.full(len(matrix), target), seed).to_csr())
    assert (kept <= matrix).all()
    assert_array_equal(kept.sum(axis=1), np.minimum(matrix.sum(axis=1), target))


@pytest.mark.parametrize(
    ("cell", "target"),
    [([5, 1, 12, 2], 6), ([5, 1, 12, 2], 15), ([400, 3, 900, 50], 200), ([10**6, 10**6, 5], 60)],
)
def test_subsampling_is_hypergeometric(cell, target):
    n = 20_000
    kept = dense(SubsampledCells(as_counts(np.tile(cell, (n, 1))), np.full(n, target), 0).to_csr())
    # Sums of two genes test the joint law too.
    for genes in ([0], [1], [0, 2]):
        law = stats.hypergeom(sum(cell), np.take(cell, genes).sum(), target)
        values = np.arange(target + 1)
        observed = np.bincount(kept[:, genes].sum(axis=1).astype(int), minlength=target + 1)
        assert np.abs(observed.cumsum() / n - law.pmf(values).cumsum()).max() < 1.7 / np.sqrt(n)


def test_cell_keys_follow_the_cell_and_tell_twins_apart():
    counts = gamma_poisson(30, 20)
    keys = cell_keys(as_counts(counts), 0)
    assert_array_equal(cell_keys(as_counts(counts[::-1]), 0), keys[::-1])
    assert len(set(cell_keys(as_counts(counts[[1, 1, 1]]), 0))) == 3
    assert not set(cell_keys(as_counts(counts), 1)) & set(keys)


def test_an_error_in_a_thread_reaches_the_caller():
    with cw.threads(2), pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda number: 1 / number, range(-20, 20)))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_job_beside_a_block_reports_its_failure_and_ends_with_the_blocks(threads):
    def endless():
        for _ in tracked(itertools.count(), "Counting", None):
            pass

    with cw.threads(threads):
        with pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0):
            pass
        with pytest.raises(KeyboardInterrupt), meanwhile(endless):
            raise KeyboardInterrupt
