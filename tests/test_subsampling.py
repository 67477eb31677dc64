"""Subsampling of cells and genes, and subsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import countwise as cw
from countwise import countspace as cs

from helpers import REFERENCE, annotated, count_matrices, dense, toy


def drawn(counts, **options):
    adata = annotated(counts)
    cs.subsample(adata, **options)
    return dense(adata.layers["subsampled"]).astype(int)


def assert_hypergeometric(found, total, good, draws):
    law = stats.hypergeom(total, good, draws)
    edges = np.unique(law.ppf(np.linspace(0, 1, 12)[1:-1]))
    edges = edges[law.cdf(edges) < 1 - 1e-9]
    expected = len(found) * np.diff(law.cdf(edges), prepend=0, append=1)
    observed = np.bincount(np.searchsorted(edges, found), minlength=len(expected))
    assert stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize(("scale", "share"), [(1, 0.3), (1, 0.8), (300, 0.4)])
def test_cells_are_hypergeometric_draws(scale, share):
    cell = scale * np.array([12, 0, 5, 20, 3])
    target = int(share * cell.sum())
    found = drawn(np.tile(cell, (4000, 1)), cell_total=target)
    for genes in ([0], [3], [4], [0, 2]):
        assert_hypergeometric(found[:, genes].sum(axis=1), cell.sum(), cell[genes].sum(), target)


@pytest.mark.parametrize("scale", [1, 40])
def test_genes_are_hypergeometric_draws_across_blocks(scale):
    gene = scale * np.resize([4, 0, 1, 9], 600)
    cap = gene.sum() // 3
    found = drawn(np.tile(gene[:, None], 2500), gene_cap=cap)
    for cells in ([0], [599], [3, 303], slice(256), slice(100, 400)):
        assert_hypergeometric(found[cells].sum(axis=0), gene.sum(), gene[cells].sum(), cap)


@given(count_matrices(), st.integers(1, 200), st.integers(1, 200))
def test_targets_are_met_exactly_and_genes_go_first(counts, cap, total):
    capped, both = drawn(counts, gene_cap=cap), drawn(counts, gene_cap=cap, cell_total=total)
    assert_array_equal(capped.sum(axis=0), counts.sum(axis=0).clip(max=cap))
    assert_array_equal(both.sum(axis=1), capped.sum(axis=1).clip(max=total))
    assert (both <= capped).all()
    assert (capped <= counts).all()


@pytest.mark.filterwarnings("ignore:Cutting every cell")
@pytest.mark.parametrize(
    ("key", "options", "axis"),
    [
        ("subsample_genes_160", {"gene_cap": 160}, 0),
        ("subsample_cells_min", {"cell_total": "min"}, 1),
    ],
)
def test_draws_are_like_the_originals(key, options, axis):
    with np.load(REFERENCE / "countland.npz") as file:
        original = file[key]
    ours = np.array([drawn(toy().X, rng=seed, **options) for seed in range(30)])
    assert_array_equal(ours[0].sum(axis=axis), original.sum(axis=axis))
    for statistic in (np.count_nonzero, lambda counts: (counts**2).sum()):
        values = [statistic(draw) for draw in ours]
        assert abs(statistic(original) - np.mean(values)) < 4 * np.std(values)


def test_the_seed_alone_decides():
    counts, options = np.tile(dense(toy().X), (5, 1)), {"gene_cap": "auto", "cell_total": "auto"}
    with cw.threads(1):
        first = drawn(counts, **options)
    with cw.threads(3):
        assert_array_equal(drawn(counts, **options), first)
    assert (drawn(counts, rng=1, **options) != first).any()


def test_shallow_cells_stay_whole_and_the_loss_is_told():
    adata = annotated(np.array([[60, 40], [3, 2], [50, 45]]))
    cs.subsample(adata, cell_total=20)
    record = adata.uns["countwise_subsamples"]["subsampled"]
    assert (record["n_shallow"], record["share_kept"]) == (1, 45 / 200)
    with pytest.warns(cw.CountwiseWarning, match="5 counts, kept 8% of the molecules"):
        cs.subsample(adata, cell_total="min")


def test_a_subset_never_uses_an_earlier_subsample(tmp_path):
    adata = toy()
    cs.subsample(adata, cell_total=100)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    for part in (adata[:, :50], cw.read(tmp_path / "saved.h5ad")[:90]):
        with pytest.raises(cw.InputError, match="subsample again"):
            cs.embed(part.copy(), layer="subsampled")
    part = cs.subset(adata, genes=np.arange(3), cells=np.arange(160) < 90)
    assert "subsampled" not in part.layers
    assert "subsampled" in adata.layers
    assert part.n_obs == dense(adata.X)[:90, :3].any(axis=1).sum()


@pytest.mark.parametrize("options", [{}, {"gene_cap": "min"}, {"cell_total": 0}, {"gene_cap": 2.5}])
def test_bad_targets_are_refused(options):
    with pytest.raises(cw.InputError, match=r"gene_cap|cell_total"):
        cs.subsample(toy(), **options)
