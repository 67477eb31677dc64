"""What every method in the registry promises, whatever form its counts come in."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import countwise as cw
from countwise.methods.model import Metric, Transformation

from helpers import (
    annotated,
    as_seen_by_pca,
    count_matrices,
    dense,
    gamma_poisson,
    operator,
    transformed,
)

# Several blocks of cells, and an empty gene.
COUNTS = gamma_poisson(530, 40).clip(max=120) * (np.arange(40) != 7)


def has_values(method):
    return issubclass(cw.METHODS[method].model, Transformation)


# Subsampling empties a cell of these shallow counts.
pytestmark = pytest.mark.filterwarnings("ignore:Placed .* at the centre")
every_method = pytest.mark.parametrize("method", cw.METHODS)
every_transformation = pytest.mark.parametrize("method", [*filter(has_values, cw.METHODS)])
every_other = pytest.mark.parametrize("method", [m for m in cw.METHODS if not has_values(m)])


def untidy(counts):
    """Reversed indices within each row, with every zero stored."""
    n_cells, n_genes = counts.shape
    indices = np.tile(np.arange(n_genes)[::-1], n_cells)
    return sparse.csr_matrix((counts[:, ::-1].ravel(), indices, n_genes * np.arange(n_cells + 1)))


def with_index_types(counts, indptr, indices):
    matrix = sparse.csr_matrix(counts)
    matrix.indptr, matrix.indices = matrix.indptr.astype(indptr), matrix.indices.astype(indices)
    return matrix


def read_only(counts):
    matrix = sparse.csr_matrix(counts.astype(np.int32))
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


FORMS = {
    "dense": np.array,
    "dense, gene-major, float16": lambda counts: np.asfortranarray(counts, np.float16),
    "csc": sparse.csc_matrix,
    "csr array, float32": lambda counts: sparse.csr_array(counts.astype(np.float32)),
    "float64": lambda counts: sparse.csr_matrix(counts.astype(np.float64)),
    "int8": lambda counts: sparse.csr_matrix(counts.astype(np.int8)),
    "uint16": lambda counts: sparse.csr_matrix(counts.astype(np.uint16)),
    "uint64": lambda counts: sparse.csr_matrix(counts.astype(np.uint64)),
    "unsorted, stored zeros": untidy,
    "64-bit indices": lambda counts: with_index_types(counts, np.int64, np.int64),
    "mixed indices": lambda counts: with_index_types(counts, np.int64, np.int32),
    "read-only": read_only,
}


def stored_arrays(matrix):
    arrays = (matrix.data, matrix.indices, matrix.indptr) if sparse.issparse(matrix) else (matrix,)
    return [(array.dtype, array.tobytes()) for array in arrays]


def outputs(adata, method):
    """The method's values, or zeros if it has none, and where it puts the cells."""
    values = transformed(adata, method) if has_values(method) else np.zeros(adata.shape)
    return [values, placement(adata, method)]


def placement(adata, method, **options):
    if issubclass(cw.METHODS[method].model, Metric):
        cw.neighbors(adata, method, n_neighbors=3, **options)
        return adata.obsp["distances"].toarray()
    cw.embed(adata, method, n_comps=4, **options)
    return adata.obsm[adata.uns["countwise_embedding"]]


@cache
def expected(method):
    return outputs(annotated(sparse.csr_matrix(COUNTS)), method)


def assert_identical(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        assert_array_equal(one, other)


@every_method
def test_any_form_gives_the_same_result_and_is_left_unchanged(method):
    for name, form in FORMS.items():
        adata = annotated(form(COUNTS))
        before = stored_arrays(adata.X)
        assert_identical(outputs(adata, method), expected(method))
        assert stored_arrays(adata.X) == before, name


@every_method
@pytest.mark.parametrize("threads", [1, 3])
def test_threads_change_nothing(method, threads):
    with cw.threads(threads):
        assert_identical(outputs(annotated(COUNTS), method), expected(method))


@every_method
def test_an_empty_gene_gets_zeros_and_nothing_is_missing(method):
    values, embedding = expected(method)
    assert not values[:, 7].any()
    assert np.isfinite(values).all()
    assert np.isfinite(embedding).all()


@every_method
@pytest.mark.parametrize("count", [2**24 + 1, 2**32 - 1])
def test_a_huge_count_stays_finite_and_largest(method, count):
    counts = COUNTS.astype(np.int64)
    counts[5, 3] = count
    values, embedding = outputs(annotated(counts), method)
    assert np.isfinite(values).all()
    assert np.isfinite(embedding).all()
    # Normalisr regresses on depth, and so fits that one outlier away.
    if has_values(method) and method != "normalisr_norm":
        assert np.delete(values[5], 7).argmax() == 3


@every_transformation
def test_the_order_of_cells_changes_nothing(method):
    order = np.random.default_rng(0).permutation(len(COUNTS))
    assert_allclose(transformed(COUNTS[order], method), expected(method)[0][order], 1e-6, 1e-6)


@every_transformation
def test_pca_sees_the_values_that_transform_writes(method):
    tolerance = 1e-3 if method == "sctransform" else 2e-5
    matrix, values = operator(annotated(COUNTS), method), expected(method)[0]
    assert_allclose(as_seen_by_pca(matrix), values, rtol=1e-6, atol=tolerance)
    assert_allclose(matrix.moments.variance, values.var(axis=0, ddof=1), rtol=tolerance)
    centred, vectors = values - values.mean(axis=0), np.eye(40)[:, :5]
    product = centred.T @ centred @ vectors
    assert_allclose(matrix.gram_product(vectors), product, atol=tolerance * product.max())


@every_transformation
def test_a_sparse_result_stays_sparse(method):
    adata, entry = annotated(sparse.csr_matrix(COUNTS)), cw.METHODS[method]
    cw.transform(adata, method)
    layer = adata.layers[method]
    assert layer.dtype == np.float32
    assert sparse.issparse(layer) == (entry.model.keeps_zeros and not entry.options()["zscore"])
    assert not sparse.issparse(layer) or layer.nnz == adata.X.nnz


@every_transformation
def test_selection_keeps_the_genes_that_vary_most(method):
    adata = annotated(COUNTS)
    variance = transformed(COUNTS, method, zscore=False).var(axis=0)
    cw.transform(adata, method, n_genes=9)
    chosen = adata.var["highly_variable"].to_numpy()
    assert set(np.flatnonzero(chosen)) == set(np.argsort(-variance)[:9])
    assert_allclose(dense(adata.layers[method]), expected(method)[0] * chosen, 1e-6, 1e-6)


@every_transformation
def test_a_saved_fit_reproduces_its_cells(method, tmp_path):
    adata = annotated(COUNTS)
    cw.fit(adata, method).save(tmp_path / "fit.npz")
    loaded, values = cw.load_fit(tmp_path / "fit.npz"), expected(method)[0]
    assert_array_equal(transformed(adata, loaded), values)
    cells, genes = np.arange(3, 500, 7), np.random.default_rng(0).permutation(40)
    assert_allclose(
        transformed(adata[cells][:, genes], loaded), values[cells][:, genes], 1e-6, 1e-6
    )


@every_method
def test_other_features_are_left_out(method):
    adata = annotated(np.column_stack([np.arange(len(COUNTS)) * 50, COUNTS]))
    adata.var["feature_types"] = ["Antibody Capture"] + ["Gene Expression"] * 40
    values, embedding = outputs(adata, method)
    assert_identical([values[:, 1:], embedding], expected(method))
    assert not values[:, 0].any()


@every_transformation
@pytest.mark.filterwarnings("ignore:.*(only divides by depth|every gene exactly)")
@settings(max_examples=15)
@given(counts=count_matrices())
def test_tiny_matrices_give_finite_values_or_a_clear_error(method, counts):
    if method == "sctransform" and (counts > 0).sum(axis=0).max() < 5:
        with pytest.raises(cw.InputError, match="detected in 5 cells"):
            transformed(counts, method)
    else:
        assert np.isfinite(transformed(counts, method)).all()


@every_other
@pytest.mark.filterwarnings("ignore::countwise.CountwiseWarning")
@settings(max_examples=15)
@given(counts=count_matrices())
def test_tiny_matrices_are_placed_or_get_a_clear_error(method, counts):
    with suppress(cw.InputError):
        assert np.isfinite(placement(annotated(counts), method)).all()


@every_other
def test_selection_keeps_the_genes_whose_logs_vary_most(method):
    adata = annotated(COUNTS)
    placement(adata, method, n_genes=20)
    variance = transformed(COUNTS, "logp1").var(axis=0)
    assert set(np.flatnonzero(adata.var["highly_variable"])) == set(np.argsort(-variance)[:20])


@every_other
def test_asking_for_values_names_the_right_call(method):
    with pytest.raises(cw.InputError, match=r"no transformed values.*use cw\."):
        cw.transform(annotated(COUNTS), method)
