import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import countwise as cw
from countwise.api.genes import mitochondrial
from countwise.steps.droplets import knee

from helpers import annotated, gamma_poisson, shared_file


@pytest.mark.parametrize("depth", [300, 3000, 100_000])
def test_damaged_cells_go_and_the_others_stay_at_any_depth(depth):
    adata = cw.simulate.cell_types(1000, 300, depth=depth, damaged=0.08)
    cw.qc(adata)
    failed, damaged = adata.obs["qc_reason"] != "", adata.obs["damaged"]
    assert failed[damaged].mean() > 0.97
    assert failed[~damaged].mean() < 0.01


def test_overrides_and_reasons():
    counts = np.array([[0, 0, 0], [1, 1, 1], [99, 9, 0], [20, 0, 0], [9, 0, 11], [5, 4, 1]])
    adata = annotated(counts)
    cw.qc(adata, min_counts=10, max_counts=100, min_genes=2, max_mito=10, mito_genes=["g2"])
    assert adata.obs["qc_reason"].tolist() == [
        *("no counts", "few counts", "many counts", "few genes", "high mitochondrial share", "")
    ]
    assert adata.obs["pct_counts_mt"].tolist()[-2:] == [55, 10]


def test_mitochondria_are_not_assessed_without_their_genes():
    adata = annotated(gamma_poisson(50, 20))
    cw.qc(adata)
    assert "pct_counts_mt" not in adata.obs
    assert "max_mito" not in adata.uns["qc"]["thresholds"]
    with pytest.raises(cw.InputError, match="none was found"):
        cw.qc(adata, max_mito=5)


def test_mitochondrial_names():
    mito = [
        "MT-CO1",
        "mt-Nd1",
        "mt:CoI",
        "GRCh38_MT-ND2",
        "ENSG00000198804.2",
        "ENSMUSG00000064351",
    ]
    other = ["MT1A", "MTOR", "COMT-AS1", "ENSG00000198805", "ENSMUSG00000064373"]
    assert list(mitochondrial(pd.DataFrame(index=mito + other))) == [True] * 6 + [False] * 5


def test_mitochondrial_ids_agree_with_real_symbols():
    var = cw.read(shared_file("data/pbmc_facs.h5ad")).var
    assert (mitochondrial(var[[]]) == var["symbol"].str.startswith("MT-")).all()


@pytest.mark.parametrize(("n_empty", "ambient"), [(100, 20), (2000, 80), (60_000, 40), (5000, 2)])
def test_the_knee_parts_cells_from_few_or_many_empty_droplets(n_empty, ambient):
    rng = np.random.default_rng(0)
    depth = np.append(rng.lognormal(8, 0.5, 400), ambient * rng.lognormal(0, 0.5, n_empty))
    called = rng.poisson(depth) >= knee(rng.poisson(depth))
    assert called[:400].mean() > 0.97
    assert called[400:].sum() < 10


@pytest.mark.parametrize("modes", [(8,), (5,), (6.5, 9.5)])
@pytest.mark.parametrize("spread", [0.2, 0.6, 1.0])
def test_a_filtered_matrix_has_no_knee(modes, spread):
    rng = np.random.default_rng(0)
    assert knee(rng.poisson(rng.lognormal(rng.choice(modes, 3000), spread))) is None


@pytest.mark.parametrize(
    "name", ["baron_mouse", "cell_lines_5", "kang_pbmc", "pbmc_facs", "rna_mix"]
)
def test_real_filtered_matrices_have_none(name):
    adata = cw.read(shared_file(f"data/{name}.h5ad"))
    cw.qc(adata)
    assert "knee" not in adata.uns["qc"]["thresholds"]


@pytest.mark.parametrize("n_empty", [0, 300, 1500, 20_000])
def test_damaged_cells_and_empty_droplets_planted_in_real_data_go(n_empty):
    real, rng = cw.read(shared_file("data/pbmc3k.h5ad")), np.random.default_rng(0)
    is_mito, ambient = real.var_names.str.startswith("MT-"), np.ravel(real.X.sum(axis=0))

    def drawn(profile, totals):
        genes = rng.choice(real.n_vars, totals.sum(), p=profile / profile.sum())
        cells = np.repeat(np.arange(len(totals)), totals)
        return sparse.csr_matrix(
            (np.ones(len(genes), int), (cells, genes)), (len(totals), real.n_vars)
        )

    damaged = drawn(ambient * np.where(is_mito, 12, 1), rng.integers(300, 900, 200))
    empty = drawn(ambient, rng.lognormal(4, 0.6, n_empty).astype(int))
    adata = annotated(sparse.vstack([real.X, damaged, empty], format="csr"))
    adata.var_names = real.var_names
    cw.qc(adata)
    failed = (adata.obs["qc_reason"] != "").to_numpy()
    assert failed[:2700].mean() < 0.02
    assert failed[2700:2900].mean() > 0.95
    assert failed[2900:].sum() >= 0.99 * n_empty


def test_shallow_cell_types_of_real_data_stay():
    adata = cw.read(shared_file("data/trichoplax.h5ad"))
    cw.qc(adata)
    assert (adata.obs["qc_reason"] == "").groupby(
        adata.obs["label"], observed=True
    ).mean().min() > 0.9
