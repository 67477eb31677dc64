"""Fit once, apply later."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import countwise as cw

from helpers import REFERENCE, annotated, as_seen_by_pca, gamma_poisson, operator, toy, transformed

COUNTS = gamma_poisson(200, 60, level=1)


@pytest.mark.parametrize("factor", [0.1, 10])
@pytest.mark.parametrize("method", ["logp1", "pearson_clip", "sctransform"])
def test_a_fit_is_right_for_much_shallower_and_deeper_cells(method, factor):
    fit = cw.fit(annotated(COUNTS), method)
    y = np.random.default_rng(1).poisson(factor * COUNTS[:50])
    depth, model = y.sum(axis=1), fit.parameters.model
    size = depth / COUNTS.sum(axis=1).mean()
    if method == "logp1":
        expected = np.log1p(y / size[:, None])
    else:
        mu = np.outer(depth if method == "sctransform" else size, model.means.rate)
        variance = np.maximum(mu + model.overdispersion * mu**2, model.residual.floor)
        expected = ((y - mu) / np.sqrt(variance)).clip(-(200**0.5), 200**0.5)
    assert_allclose(transformed(y, fit), expected, atol=1e-5)
    tolerance = 1e-3 if method == "sctransform" else 1e-4
    assert_allclose(as_seen_by_pca(operator(annotated(y), fit)), expected, atol=tolerance)


def test_genes_that_the_fit_has_not_seen_get_zero_and_add_no_depth():
    fit = cw.fit(annotated(COUNTS), "pearson")
    values = transformed(np.column_stack([COUNTS, np.arange(200)]), fit)
    assert_array_equal(values[:, :60], transformed(COUNTS, fit))
    assert not values[:, 60].any()


def test_depth_is_corrected_for_missing_genes():
    counts = gamma_poisson(200, 60, level=4, overdispersion=0)
    adata = annotated(counts)
    fit, kept = cw.fit(adata, "logp1"), np.argsort(counts.sum(axis=0))[:-5]
    with pytest.warns(cw.CountwiseWarning, match="lack 5 of the fit's genes"):
        values = transformed(adata[:, kept], fit)
    assert_allclose(values, transformed(adata, fit)[:, kept], atol=0.1)
    with pytest.raises(cw.InputError, match="Only 20 of the fit's 60 genes"):
        transformed(adata[:, :20], fit)


def test_genes_that_were_silent_may_be_missing_and_are_named_if_they_wake():
    padded = np.hstack([COUNTS, np.zeros((200, 90), int)])
    fit = cw.fit(annotated(padded), "pearson")
    assert_allclose(transformed(COUNTS, fit), transformed(padded, fit)[:, :60], atol=1e-5)
    with pytest.warns(cw.CountwiseWarning, match="no counts of 1 gene .*g60"):
        transformed(np.column_stack([COUNTS, np.arange(200) % 2]), fit)


def test_genes_are_matched_by_id_rather_than_symbol():
    first, second = annotated(COUNTS), annotated(COUNTS[:, ::-1])
    first.var["gene_ids"] = ids = [f"ID{i}" for i in range(60)]
    second.var["gene_ids"] = ids[::-1]
    fit = cw.fit(first, "pearson")
    assert_allclose(transformed(second, fit)[:, ::-1], transformed(first, fit), atol=1e-6)


def test_a_known_batch_keeps_its_intercept_and_an_unseen_one_is_refused():
    adata = annotated(COUNTS)
    adata.obs["lane"] = np.where(np.arange(200) < 90, "a", "b")
    fit = cw.fit(adata, "pearson", batch="lane")
    assert_allclose(transformed(adata[90:], fit), transformed(adata, fit)[90:], atol=1e-6)
    adata.obs["lane"] = "c"
    with pytest.raises(cw.InputError, match="no intercepts for batch 'c'"):
        transformed(adata, fit)


def test_options_cannot_change_after_fitting():
    with pytest.raises(cw.InputError, match="settled"):
        transformed(COUNTS, cw.fit(annotated(COUNTS), "pearson"), overdispersion=0)


def test_a_file_of_format_version_1_opens():
    loaded = cw.load_fit(REFERENCE / "toy_fit_v1.npz")
    expected = np.load(REFERENCE / "transformgampoi.npz")["pearson_clip_zscore_agene"]
    assert_allclose(transformed(toy(), loaded), expected, atol=1e-4)


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "fit.npz"
    cw.fit(annotated(COUNTS), "pearson").save(path)
    with pytest.raises(cw.InputError, match="overwrite"):
        cw.load_fit(path).save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))

    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(cw.InputError, match="damaged"):
        cw.load_fit(path)

    header = json.loads(arrays["header"].tobytes()) | {"format_version": 2}
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(cw.InputError, match="Upgrade countwise"):
        cw.load_fit(path)

    np.savez(path, **arrays | {"parameters.selected": np.array([{}], object)})
    with pytest.raises(cw.InputError, match="damaged"):
        cw.load_fit(path)


def test_a_result_under_another_key_leaves_what_var_says_of_the_first():
    adata = cw.simulate.cell_types(100, 200)
    cw.embed(adata, "pearson_clip", n_comps=5, n_genes=100)
    before = adata.var.copy()
    cw.embed(adata, "pearson_clip", n_comps=4, n_genes=30, overdispersion=0.5, key_added="second")
    cw.transform(adata, "pearson_clip", n_genes=20, overdispersion=0.5, key_added="third")
    assert adata.var[before.columns].equals(before)
    assert [adata.var[f"{key}_highly_variable"].sum() for key in ("second", "third")] == [30, 20]
    assert len(cw.pl.variance(adata, use_rep="second").axes[0].lines[0].get_xdata()) == 4
