"""Studies of several samples: reading them, and the steps that allow for them."""

import json
import shutil

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import countwise as cw
from countwise.io.sample_list import from_paths
from countwise.metrics import adjusted_rand_index

from count_files import write_h5, write_mtx
from helpers import annotated, countwise, dense, gamma_poisson, shared_file, transformed


def study(n_cells=600, effect=1.0):
    """Three types in two samples, with a gene-wise effect of the second."""
    rng = np.random.default_rng(0)
    adata = cw.simulate.cell_types(n_cells, 600, n_types=3, damaged=0)
    counts, second = dense(adata.X).astype(int), np.arange(n_cells) % 2 == 1
    counts[second] = rng.binomial(
        counts[second],
        np.exp(-effect * rng.exponential(1, 600)) * (np.arange(600) < 595)
        + (np.arange(600) >= 595) * 0.4,
    )
    return ad.AnnData(counts, adata.obs.assign(donor=np.where(second, "b", "a")), adata.var)


@pytest.fixture
def two_files(tmp_path):
    """The same barcodes, genes in another order and under other symbols, and one unshared."""
    counts = gamma_poisson(90, 30, level=1)
    ids = np.array([f"ENSG{gene:011d}" for gene in range(30)])
    for name, cells, genes, version in (
        ("a", slice(60), np.arange(30), ""),
        ("b", slice(60, 90), np.arange(29)[::-1], ".7"),
    ):
        part = annotated(counts[cells][:, genes])
        part.var_names, part.var["gene_ids"] = (
            [f"{name}{gene}" for gene in genes],
            np.char.add(ids[genes], version),
        )
        part.write_h5ad(tmp_path / f"{name}.h5ad")
    counts[60:, 29] = 0
    return counts


def test_genes_are_aligned_by_id_and_the_unshared_are_kept_but_not_analysed(two_files, tmp_path):
    adata = cw.read_samples([tmp_path / "a.h5ad", tmp_path / "b.h5ad"])
    assert_array_equal(dense(adata.X), two_files)
    assert list(adata.obs_names[[0, 60]]) == ["a_c0", "b_c0"]
    assert list(adata.var["in_all_samples"]) == [True] * 29 + [False]
    result = cw.run(adata, qc=False, n_comps=5, umap=False)
    assert_array_equal(dense(result.X), two_files)
    assert_array_equal(result.obs["total_counts"], two_files[:, :29].sum(axis=1))
    assert not result.var["highly_variable"].iloc[29]
    size_factors = two_files[:, :29].sum(axis=1) / two_files[:, :29].sum(axis=1).mean()
    logs = np.log1p(two_files / size_factors[:, None])
    np.testing.assert_allclose(dense(result.layers["logp1"]), logs, rtol=1e-5)
    assert "29 of 30 features are in every sample" in " ".join(result.uns["countwise"]["notes"])


@pytest.mark.parametrize(
    "text",
    [
        'sample,path,group\n001,a.h5ad,NA\n002,b.h5ad,"x, y"\n',
        "\ufeffSample ID;File;group;;\r\n001;a.h5ad;NA;;\r\n;;;;\r\n002;b.h5ad;x, y;;\r\n",
        "My study, 2024\n\ngroup\tpath \tsample\nNA\t a.h5ad\t001\nx, y\t.\\b.h5ad\t002",
        "xlsx",
    ],
)
def test_a_sheet_is_read_as_spreadsheets_save_it(two_files, tmp_path, text):
    sheet = tmp_path / ("sheet.xlsx" if text == "xlsx" else "sheet.csv")
    if text == "xlsx":
        table = {"sample": ["001", "002"], "path": ["a.h5ad", "b.h5ad"], "group": ["NA", "x, y"]}
        pd.DataFrame(table).to_excel(sheet, index=False, startrow=2)
    else:
        sheet.write_bytes(text.encode())
    obs = cw.read_samples(sheet=sheet).obs
    assert obs.iloc[[0, 60]][["sample", "group"]].to_numpy().tolist() == [
        ["001", "NA"],
        ["002", "x, y"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,where\nx,a.h5ad", "no header line with a column named path"),
        ("path\na.h5ad\nc.h5ad", "Line 3 .* does not exist"),
        ("sample,path\nx,a.h5ad\n,b.h5ad", "Line 3 .* has no sample"),
        ("sample,path\nx,a.h5ad\nx,b.h5ad", "More than one sample is called 'x'"),
        ("path\na.h5ad\n./a.h5ad", "named twice"),
        ("path,dose\na.h5ad,1,5", "more fields than the header"),
    ],
)
def test_a_faulty_sheet_names_its_fault(two_files, tmp_path, text, message):
    (tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(cw.InputError, match=message):
        cw.read_samples(sheet=tmp_path / "sheet.csv")


@pytest.mark.parametrize(
    "pattern",
    [
        "{}/outs/filtered_feature_bc_matrix.h5",
        "x/{}_matrix.mtx.gz",
        "{}.csv.gz",
        "{}/filtered_gene_bc_matrices/hg19/matrix.mtx",
    ],
)
def test_samples_are_named_after_their_paths(pattern, tmp_path):
    assert list(
        from_paths([tmp_path / pattern.format(name) for name in ("WT", "KO")])["sample"]
    ) == ["WT", "KO"]


def test_a_folder_of_samples_runs(tmp_path):
    countwise("run", shared_file("formats/geo_prefixed"), "-o", tmp_path, "--no-qc")
    cells = pd.read_csv(tmp_path / "cells.csv")
    assert cells.groupby("sample")["total_counts"].sum().to_dict() == {
        "GSM0000001_BL6": 16_157,
        "GSM0000002_MD4": 20_617,
    }
    assert 'id="sample-table"' in (tmp_path / "report.html").read_text()


def test_the_same_cells_are_not_taken_for_several_samples(tmp_path):
    for kind in ("Gene", "GeneFull"):
        write_mtx(tmp_path / f"star/A_Solo.out/{kind}/filtered")
    with pytest.raises(cw.InputError, match="several ways"):
        cw.read_samples(tmp_path / "star")
    (geo := tmp_path / "geo").mkdir()
    write_h5(geo / "A_filtered_feature_bc_matrix.h5")
    for file in write_mtx(tmp_path / "triplet").iterdir():
        shutil.copy(file, geo / f"A_{file.name}")
    assert list(cw.read_samples(geo).obs["sample"].unique()) == ["A"]
    with pytest.warns(cw.CountwiseWarning, match="read twice"):
        cw.read_samples([geo, tmp_path / "triplet"])


def test_each_sample_gets_its_own_thresholds_and_a_tiny_one_is_pooled():
    deep, shallow = (
        cw.simulate.cell_types(400, 300, depth=d, damaged=0.05, rng=d) for d in (20_000, 1000)
    )
    adata = ad.concat([deep, shallow[:100], deep[:2]], label="lane", index_unique="-")
    cw.qc(adata, "lane")
    assert ((adata.obs["qc_reason"] != "") == adata.obs["damaged"]).mean() > 0.99
    assert adata.uns["qc"]["samples"]["pooled"].tolist() == [False, False, True]
    cw.qc(adata)
    assert (adata.obs["qc_reason"] != "")[400:500].mean() > 0.5


@pytest.mark.parametrize("method", ["logp1", "pearson_clip", "rand_quantile"])
def test_genes_are_selected_by_their_variance_within_samples(method):
    adata = study(300, effect=2)
    values, donor = pd.DataFrame(transformed(adata, method)), adata.obs["donor"].to_numpy()
    within = (values - values.groupby(donor).transform("mean")).var().to_numpy()
    cw.transform(adata, method, n_genes=50, sample="donor")
    assert set(np.flatnonzero(adata.var["highly_variable"])) == set(np.argsort(-within)[:50])


def test_a_gene_of_one_sample_marks_no_cluster_that_is_rich_in_it():
    rng = np.random.default_rng(0)
    in_cluster = np.arange(800) < 300
    second = rng.random(800) < np.where(in_cluster, 0.9, 0.15)
    means = np.full((800, 100), 3.0)
    means[second, 0], means[in_cluster, 1] = 15, 9
    adata = annotated(rng.poisson(means))
    adata.obs["cluster"], adata.obs["donor"] = np.where(in_cluster, "x", "y"), second
    across, within = (
        cw.markers(adata, sample=s).query("group == 'x'").set_index("gene") for s in (None, "donor")
    )
    assert across.loc["g0", "p_adjusted"] < 1e-10
    assert within.loc["g0", "p_adjusted"] > 0.05 or within.loc["g0", "auc"] < 0.5
    assert abs(within.loc["g0", "log2_fold_change"]) < 0.15
    assert within.loc["g1", "rank"] == 1


def test_many_samples_give_van_elterens_test():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(60, np.full(8, 1 / 8), 900)
    adata, group, sample = annotated(counts), rng.random(900) < 0.4, rng.integers(40, size=900)
    adata.obs["cluster"], adata.obs["donor"] = np.where(group, "x", "y"), sample
    found = cw.markers(adata, sample="donor").query("group == 'x'").sort_values("gene")
    wins = pairs = 0
    for cells in (sample == number for number in range(40)):
        weight = 1 / (cells.sum() + 1)
        wins += weight * stats.mannwhitneyu(counts[cells & group], counts[cells & ~group]).statistic
        pairs += weight * (cells & group).sum() * (cells & ~group).sum()
    assert_allclose(found["auc"], wins / pairs, 1e-6)


def test_groups_that_are_whole_samples_have_no_markers_and_say_so():
    adata = study(100)
    adata.obs["cluster"] = adata.obs["donor"]
    with pytest.warns(cw.CountwiseWarning, match="share no sample"):
        assert (cw.markers(adata, sample="donor")["p_value"] == 1).all()


def test_integration_is_asked_for_and_keeps_the_uncorrected_embedding(tmp_path):
    adata = study(effect=1.5)
    adata.obs.loc[adata.obs_names[:1], "donor"] = "tiny"
    options = {"sample": "donor", "method": "logp1", "n_comps": 10, "resolution": 0.3}
    plain, joined = (cw.run(adata, integrate=asked, **options) for asked in (False, True))
    assert adjusted_rand_index(plain.obs["cluster"], plain.obs["label"]) < 0.8
    assert adjusted_rand_index(joined.obs["cluster"], joined.obs["label"]) > 0.95
    assert_array_equal(joined.obsm["X_pca"], plain.obsm["X_pca"])
    assert joined.uns["neighbors"]["params"]["use_rep"] == "X_integrated"
    cw.write_report(joined, tmp_path / "report.html")
    assert "were corrected before clustering" in (tmp_path / "report.html").read_text()
    with pytest.raises(cw.InputError, match="several samples"):
        cw.run(adata, integrate=True)


def test_doublets_are_scored_and_removed_only_on_request(tmp_path):
    singlets = cw.simulate.cell_types(1500, 600, n_types=4)
    good = dense(singlets[~singlets.obs["damaged"]].X).astype(int)
    adata = annotated(np.vstack([dense(singlets.X).astype(int), good[:60] + good[60:120]]))
    adata.var_names = singlets.var_names
    adata.write_h5ad(tmp_path / "in.h5ad")
    for folder, flags in (("kept", []), ("removed", ["--remove-doublets"])):
        countwise("run", tmp_path / "in.h5ad", "-o", tmp_path / folder, "--no-umap", *flags)
    kept, removed = (pd.read_csv(tmp_path / folder / "cells.csv") for folder in ("kept", "removed"))
    assert list(removed["cell"]) == list(adata.obs_names)
    assert_array_equal(kept["doublet_score"], removed["doublet_score"])
    assert kept["kept"][1500:].all()
    called = np.flatnonzero(removed["qc_reason"] == "doublet")
    assert len(called) > 10
    assert (called >= 1500).mean() > 0.8
    assert json.loads((tmp_path / "removed" / "run.json").read_text())["parameters"][
        "remove_doublets"
    ]
