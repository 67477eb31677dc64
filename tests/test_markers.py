import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import countwise as cw
from countwise.core.validate import as_counts
from countwise.steps.depth_strata import depth_strata
from countwise.steps.rank_sums import rank_sums

from helpers import annotated, count_matrices, gamma_poisson


def labelled(counts, labels):
    adata = annotated(counts)
    adata.obs["group"] = labels
    return adata


def of_group(table, group):
    """One group's rows, in the order of the genes."""
    rows = table[table["group"] == group]
    return rows.iloc[np.argsort(rows["gene"].str[1:].astype(int).to_numpy())]


def test_equal_depths_give_scipys_test():
    rng = np.random.default_rng(0)
    labels = rng.choice(["a", "b", "NK/T"], 600, p=[0.6, 0.3, 0.1])
    shares = rng.lognormal(0, 2, 150) * rng.gamma(5, 1, (600, 150))
    shares[labels == "b", :10] *= 2
    counts = rng.multinomial(3000, shares / shares.sum(axis=1, keepdims=True))
    counts = counts[:, counts.any(axis=0)]
    table = cw.markers(labelled(counts, labels), "group")
    for group in ("a", "b", "NK/T"):
        inside, outside, rows = (
            counts[labels == group],
            counts[labels != group],
            of_group(table, group),
        )
        test = stats.mannwhitneyu(inside, outside, method="asymptotic")
        assert_allclose(rows["p_value"], test.pvalue, rtol=1e-9)
        assert_allclose(rows["p_adjusted"], stats.false_discovery_control(test.pvalue), rtol=1e-9)
        assert_allclose(rows["auc"], test.statistic / len(inside) / len(outside), rtol=1e-6)
        assert_allclose(rows["detected_in"], (inside > 0).mean(axis=0), rtol=1e-6)
        assert_allclose(rows["detected_out"], (outside > 0).mean(axis=0), rtol=1e-6)
        assert table[table["group"] == group]["auc"].is_monotonic_decreasing


@given(count_matrices(max_cells=20, min_cells=6))
def test_strata_add_up_as_van_elteren_does(counts):
    cells = np.arange(len(counts))
    groups, strata = cells % 2, (cells >= 2).astype(int)
    excess, variance = np.zeros((2, counts.shape[1]))
    for stratum in (0, 1):
        ranks, inside = (
            stats.rankdata(counts[strata == stratum], axis=0),
            groups[strata == stratum] == 0,
        )
        weight = (len(counts) - 1) / (len(ranks) + 1)
        excess += weight * (ranks - ranks.mean(axis=0))[inside].sum(axis=0)
        variance += weight**2 * inside.sum() * (~inside).sum() / len(ranks) * ranks.var(0, ddof=1)
    found = rank_sums(as_counts(counts), groups, strata)
    assert_allclose(found.excess[0], excess, atol=1e-9)
    assert_allclose(found.variance[0], variance, atol=1e-9)


@pytest.mark.parametrize("spread", [0, 0.2, 0.6])
@pytest.mark.parametrize("overdispersion", [0, 0.3])
@pytest.mark.parametrize("planted_in", ["deep", "shallow"])
def test_depth_makes_no_markers_and_hides_none(spread, overdispersion, planted_in):
    rng = np.random.default_rng(1)
    labels = np.repeat(["shallow", "deep"], 300)
    rates = np.append(1.0, rng.lognormal(-1, 1.5, 1999))
    mean = np.outer(np.where(labels == "deep", 3, 1) * rng.lognormal(0, spread, 600), rates)
    mean[labels == planted_in, 0] *= 4
    if overdispersion:
        mean = rng.gamma(1 / overdispersion, overdispersion * mean)
    table = cw.markers(labelled(rng.poisson(mean), labels), "group")
    rows = table[table["group"] == planted_in]
    assert (rows["p_value"] < 0.05).mean() <= 0.07
    assert rows["gene"].iloc[0] == "g0"
    assert rows["log2_fold_change"].iloc[0] == pytest.approx(2, abs=0.2)


def test_random_groups_have_small_fold_changes():
    counts = gamma_poisson(300, 2000, level=-3)
    table = cw.markers(labelled(counts, np.where(np.arange(300) < 20, "few", "many")), "group")
    assert table["log2_fold_change"].abs().max() < 3
    unseen = table[table["gene"].isin([f"g{g}" for g in np.flatnonzero(~counts.any(axis=0))])]
    assert len(unseen) > 0
    assert (unseen[["auc", "log2_fold_change", "p_value"]] == [0.5, 0, 1]).all(axis=None)


@given(st.lists(st.tuples(st.integers(1, 10**6), st.integers(0, 3)), min_size=2, max_size=60))
def test_every_group_shares_a_stratum(cells):
    depth, groups = np.array([*cells, (7, 4)]).T
    groups = np.unique(groups, return_inverse=True)[1]
    strata, depths = depth_strata(depth, groups)
    assert (depths == pd.Series(depth).groupby(strata).min()).all()
    for group in np.unique(groups):
        assert set(strata[groups == group]) & set(strata[groups != group])


def test_a_nearly_empty_cell_costs_the_others_little():
    depth = np.append(np.random.default_rng(0).lognormal(8, 0.5, 5000).astype(int), 1)
    strata, depths = depth_strata(depth, np.arange(len(depth)) % 5)
    assert depths[strata].sum() > 0.75 * depth.sum()


def test_single_cells_are_skipped_and_unlabelled_ones_left_out():
    counts = gamma_poisson(60, 30)
    labels = np.array(["one"] + ["a"] * 24 + ["b"] * 25 + [None] * 10)
    with pytest.warns(cw.CountwiseWarning, match="one cell has no markers: 'one'"):
        tables = [cw.markers(labelled(counts[:n], labels[:n]), "group") for n in (60, 50)]
    assert list(tables[0]["group"].unique()) == ["a", "b"]
    pd.testing.assert_frame_equal(*tables)


def test_a_mask_changes_no_effect_size():
    adata = labelled(gamma_poisson(200, 30), np.arange(200) % 2)
    adata.var["symbol"] = [f"S{g}" for g in range(30)]
    columns = ["gene", "symbol", "auc", "log2_fold_change", "p_value"]
    whole = of_group(cw.markers(adata, "group"), "1").iloc[[3, 8]][columns]
    masked = of_group(cw.markers(adata, "group", mask_var=["S8", "g3"]), "1")[columns]
    assert masked.to_numpy().tolist() == whole.to_numpy().tolist()
    assert set(cw.marker_table(adata[:, ::-1])["symbol"]) == {"S3", "S8"}


@pytest.mark.parametrize(
    ("groupby", "message"), [("nope", "no column"), ("group", "has 1 distinct")]
)
def test_groups_that_cannot_be_compared(groupby, message):
    with pytest.raises(cw.InputError, match=message):
        cw.markers(labelled(gamma_poisson(10, 5), "same"), groupby)
