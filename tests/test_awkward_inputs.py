"""Inputs that other tools get silently wrong. The matrix's forms are in test_contract.py."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import countwise as cw
from countwise.core.validate import as_counts
from countwise.metrics import adjusted_rand_index

from helpers import annotated, count_matrices, dense, transformed

TYPES = cw.simulate.cell_types(400, 600, n_types=3, damaged=0)
COUNTS = dense(TYPES.X).astype(np.int64)


def run(matrix, **options):
    return cw.run(
        annotated(matrix),
        **{"method": "logp1", "umap": False, "n_comps": 10, "resolution": 0.3} | options,
    )


def finds_the_types(result):
    return adjusted_rand_index(result.obs["cluster"][:400], TYPES.obs["label"]) > 0.98


def estimates(kind):
    rng = np.random.default_rng(0)
    if kind == "alevin":
        return COUNTS + (rng.random(COUNTS.shape) < 0.05) * rng.choice(
            [0.5, 1 / 3, 0.07], COUNTS.shape
        )
    soup = 0.03 * np.outer(COUNTS.sum(axis=1), COUNTS.sum(axis=0)) / COUNTS.sum()
    return (COUNTS - soup).clip(0).astype(np.float32)


def test_empty_cells_are_set_aside_by_a_run_and_named_by_the_library():
    counts = np.vstack([COUNTS, np.zeros((2, 600), int)])
    result = run(counts, qc=False)
    assert result.uns["qc"]["set_aside"]["qc_reason"].to_dict() == dict.fromkeys(
        ["c400", "c401"], "no counts"
    )
    with pytest.raises(cw.InputError, match=r"2 cells with no counts: 'c400', 'c401'. Remove"):
        cw.embed(annotated(counts))


def test_genes_emptied_by_subsetting_stay_and_are_flagged():
    adata = annotated(COUNTS * ((np.arange(600) != 5) | (np.arange(400) > 200)[:, None]))[
        :200
    ].copy()
    cw.transform(adata, "pearson")
    assert np.isfinite(adata.layers["pearson"]).all()
    assert not adata.var["pearson_modelled"].iloc[5]


@pytest.mark.parametrize("kind", ["alevin", "soupx"])
def test_fractional_counts_are_used_as_they_are_where_that_is_valid(kind):
    values = estimates(kind)
    depth = values.sum(axis=1, keepdims=True, dtype=float)
    assert_allclose(
        transformed(values, "logp1"), np.log1p(values / depth * depth.mean()), 1e-5, 1e-5
    )
    mu = depth * values.sum(axis=0, dtype=float) / depth.sum()
    residuals = ((values - mu) / np.sqrt(mu + 0.01 * mu**2)).clip(-20, 20)
    assert_allclose(transformed(values, "pearson_analytic"), residuals, 1e-4, 1e-4)
    result = run(sparse.csr_matrix(values))
    assert finds_the_types(result)
    assert_array_equal(dense(result.X), values)
    assert_allclose(result.obs["total_counts"], depth[:, 0], 1e-6)
    assert "fractional" in result.uns["countwise"]["notes"][0]


@pytest.mark.parametrize(
    "options", [{"method": "glmpca"}, {"method": "acosh"}, {"size_factors": "poscounts"}]
)
def test_what_needs_whole_counts_offers_rounding(options):
    with pytest.raises(cw.InputError, match=r"at random with --round or cw\.round_counts"):
        run(estimates("alevin"), **options)
    result = run(estimates("alevin"), round_counts=True, **options)
    assert finds_the_types(result)
    assert_array_equal(dense(result.X), estimates("alevin"))


def test_rounding_is_seeded_and_unbiased():
    adata = annotated(np.tile([3, 0.1, 2, 1, 4.9, 0, 1.25, 7], (4000, 1)))
    first, again, other = (
        dense(cw.round_counts(adata, rng=s, copy=True).layers["rounded"]) for s in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).any()
    assert (np.abs(first - adata.X) < 1).all()
    assert_allclose(first.mean(axis=0), adata.X[0], atol=0.02)
    assert set(first.sum(axis=1)) == {19, 20}


@given(count_matrices(), st.sampled_from([-1, np.nan, np.inf, 2.0**32]), st.data())
def test_any_bad_value_is_found_and_named(counts, value, data):
    cell, gene = (data.draw(st.integers(0, size - 1)) for size in counts.shape)
    matrix = counts.astype(float)
    assert_array_equal(dense(as_counts(matrix).to_csr()), counts)
    matrix[cell, gene] = value
    with pytest.raises(cw.InputError, match=f"holds 1 .* cell {cell} and gene {gene}"):
        as_counts(
            data.draw(st.sampled_from([np.array, sparse.csr_matrix, sparse.coo_array]))(matrix)
        )


def test_an_unfiltered_matrix_gives_its_cells_and_the_rank_plot(tmp_path):
    rng = np.random.default_rng(0)
    empty = rng.poisson(np.outer(rng.lognormal(3.5, 0.7, 3000), COUNTS.sum(axis=0) / COUNTS.sum()))
    result = run(np.vstack([COUNTS, empty]))
    assert list(result.obs_names) == [f"c{cell}" for cell in range(400)]
    assert finds_the_types(result)
    cw.write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert 'id="figure-ranks"' in page
    assert "3,000 barcodes below the knee" in page


@pytest.mark.parametrize(
    ("name", "message"), [("g", "A few features dominate"), ("HTO_", "not named like genes")]
)
def test_features_that_may_not_be_genes_get_a_warning(name, message):
    adata = annotated(
        np.hstack(
            [COUNTS, np.random.default_rng(0).poisson(40 + 3000 * np.eye(12)[np.arange(400) % 12])]
        )
    )
    adata.var_names = [*adata.var_names[:600], *(f"{name}{600 + tag}" for tag in range(12))]
    with pytest.warns(cw.CountwiseWarning, match=f"{message}.*'{name}6"):
        cw.run(adata, umap=False)


def test_a_small_panel_caps_the_genes_and_says_so():
    result = run(COUNTS[:, :300], n_genes=2000)
    assert "only 300 genes to select, not 2,000" in result.uns["countwise"]["notes"][0]


def test_a_cluster_of_one_cell_is_skipped():
    adata = annotated(COUNTS)
    adata.obs["cluster"] = ["lone", *TYPES.obs["label"][1:]]
    with pytest.warns(cw.CountwiseWarning, match="one cell has no markers: 'lone'"):
        assert set(cw.markers(adata)["group"]) == {"type 1", "type 2", "type 3"}


def test_a_huge_count_is_kept_exact_and_flagged_and_harms_no_other_cell():
    counts = COUNTS.copy()
    counts[7, 3] = 2**24 + 1
    with pytest.warns(cw.CountwiseWarning, match=r"1 outlier cell \('c7'\).*16,777,217 are of g3"):
        result = run(counts)
    assert result.X[7, 3] == 2**24 + 1
    assert result.obs["total_counts"].iloc[7] == counts[7].sum()
    assert finds_the_types(result)
    others = np.arange(400) != 7
    assert_allclose(
        dense(result.layers["logp1"])[others], transformed(COUNTS[others], "logp1"), 1e-6
    )


def test_without_mitochondrial_genes_a_run_goes_on():
    result = run(COUNTS)
    assert result.uns["qc"]["n_mito_genes"] == 0
    assert "pct_counts_mt" not in result.obs
