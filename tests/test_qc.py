import numpy as np
import pandas as pd
import pytest

import countwise as cw
from countwise.api.genes import mitochondrial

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


def test_an_unfiltered_matrix_is_refused_until_cells_are_delimited():
    rng = np.random.default_rng(0)
    depth = np.append(rng.lognormal(8, 0.4, 200), rng.lognormal(3, 0.8, 2000))
    adata = annotated(rng.poisson(np.outer(depth, np.full(200, 1 / 200))))
    with pytest.raises(cw.InputError, match="unfiltered droplet matrix"):
        cw.qc(adata)
    cw.qc(adata, min_counts=500)
    assert ((adata.obs["qc_reason"] == "") == (np.arange(2200) < 200)).all()


def test_shallow_cell_types_of_real_data_stay():
    adata = cw.read(shared_file("data/trichoplax.h5ad"))
    cw.qc(adata)
    assert (adata.obs["qc_reason"] == "").groupby(
        adata.obs["label"], observed=True
    ).mean().min() > 0.9
