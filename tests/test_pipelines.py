"""The command as a step of a pipeline: config files, output for programs, and faults."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import countwise as cw

from helpers import BRIEF, contents, countwise, dense

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "counts.h5ad"
    cw.simulate.cell_types(300, 500, n_types=3).write_h5ad(path)
    return path


def record(folder):
    return json.loads((folder / "run.json").read_text())


def test_an_earlier_record_serves_as_config_and_flags_win(data, tmp_path):
    options = [
        "--method",
        "pearson_clip",
        "--dims",
        "7",
        "--n-genes",
        "200",
        "--set",
        "clip=4",
        "--no-umap",
        "--seed",
        "5",
    ]
    countwise("run", data, "-o", tmp_path / "a", *options, "--mito-genes", "MT-ND1,MT-CO1")
    config = ["--config", tmp_path / "a" / "run.json"]
    countwise("run", data, "-o", tmp_path / "b", *config)
    assert record(tmp_path / "b")["parameters"] == record(tmp_path / "a")["parameters"]
    assert contents(tmp_path / "b")["cells.csv"] == contents(tmp_path / "a")["cells.csv"]
    countwise("run", data, "-o", tmp_path / "c", *config, "--n-genes", 99, "--umap")
    changed = record(tmp_path / "c")["parameters"]
    assert (changed["options"], changed["umap"], changed["n_comps"]) == (
        {"n_genes": 99, "clip": 4},
        True,
        7,
    )


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("pearson", "batch=label"),
        ("logp1_hvg", "sample=label"),
        ("logp1_hvg", "n_genes=none"),
        ("logp1_zscore", "zscore=false"),
    ],
)
def test_a_record_gives_back_the_options_that_were_set(data, tmp_path, method, option):
    countwise("run", data, "-o", tmp_path / "a", *BRIEF, "--method", method, "--set", option)
    countwise("run", data, "-o", tmp_path / "b", "--config", tmp_path / "a" / "run.json")
    assert record(tmp_path / "b")["parameters"] == record(tmp_path / "a")["parameters"]


def test_a_methods_options_are_merged_by_name_with_those_of_a_config(data, tmp_path):
    config = 'method = "pearson_clip"\nset = ["clip=4", "n_genes=90", "overdispersion=0.1"]'
    (tmp_path / "c.toml").write_text(config)
    flags = "--config", tmp_path / "c.toml", "--set", "clip=5", "--n-genes", 80, *BRIEF[2:]
    countwise("run", data, "-o", tmp_path / "out", *flags)
    options = record(tmp_path / "out")["parameters"]["options"]
    assert options == {"clip": 5, "n_genes": 80, "overdispersion": 0.1}


def test_a_toml_config_takes_the_names_of_the_flags(data, tmp_path):
    (tmp_path / "c.toml").write_text(
        "dims = 6\nno-qc = true\nclusters = 4\nzscore = true\numap = false"
    )
    countwise("run", data, "-o", tmp_path / "out", "--config", tmp_path / "c.toml")
    found = record(tmp_path / "out")
    assert (found["choices"]["dims"], found["choices"]["n_clusters"]) == (6, 4)
    assert not found["parameters"]["qc"]
    assert found["choices"]["method_options"]["zscore"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("dimz = 3", "no option 'dimz'"), ("dims =", "line 1|end of"), ("seed = 1.5", "--seed")],
)
def test_a_bad_config_is_bad_input(data, tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    done = countwise("run", data, "-o", tmp_path / "out", "--config", tmp_path / "c.toml", status=2)
    assert any(words in done.output for words in message.split("|"))


def test_quiet_and_json_output(data, tmp_path):
    assert countwise("run", data, "-o", tmp_path / "a", "--quiet").output == ""
    printed = json.loads(countwise("run", data, "-o", tmp_path / "b", "--json").stdout)
    assert printed["choices"] == record(tmp_path / "b")["choices"]
    assert Path(printed["files"]["report.html"]).exists()
    failed = json.loads(
        countwise("run", "nowhere", "-o", tmp_path / "c", "--json", status=2).stdout
    )
    assert "no file" in failed["error"]


def test_a_disk_that_is_too_full_is_noticed_before_the_work(data, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    monkeypatch.delattr("countwise.pipeline.analysis.find_structure")
    assert "disk has" in countwise("run", data, "-o", tmp_path / "out", status=1).output
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_saved_is_noticed_before_the_work(tmp_path, monkeypatch):
    adata = cw.simulate.cell_types(50, 50)
    adata.uns["odd"] = {"pair": object()}
    monkeypatch.setattr("countwise.simulate.cell_types", lambda rng: adata)
    monkeypatch.delattr("countwise.pipeline.analysis.find_structure")
    assert "uns could not be saved" in countwise("demo", "-o", tmp_path / "out", status=2).output


def test_awkward_names_stay_text_everywhere(tmp_path, monkeypatch):
    adata = cw.simulate.cell_types(300, 500, n_types=3, damaged=0)
    adata.var_names = [f"={name}/<b>" for name in adata.var_names]
    adata.obs["sample"] = np.resize(["NK/T", "<script>alert(1)</script>"], 300)
    adata.obs["mg/kg"] = 1.0
    monkeypatch.setattr("countwise.simulate.cell_types", lambda rng: adata)
    countwise("demo", "-o", tmp_path)
    saved = ad.read_h5ad(tmp_path / "result.h5ad")
    assert list(saved.var_names) == list(adata.var_names)
    assert list(saved.obs["sample"]) == list(adata.obs["sample"])
    assert "mg\N{DIVISION SLASH}kg" in saved.obs
    assert pd.read_csv(tmp_path / "markers.csv")["gene"].str.startswith("'=").all()
    page = (tmp_path / "report.html").read_text()
    assert "/<b>" not in page
    assert "<script>alert" not in page
    cw.markers(saved, "sample")
    saved.write_h5ad(tmp_path / "again.h5ad")
    assert "NK/T" in set(cw.marker_table(ad.read_h5ad(tmp_path / "again.h5ad"))["group"])


def test_fractional_counts_in_a_file_are_kept(tmp_path):
    adata = cw.simulate.cell_types(700, 100, damaged=0)
    values = adata.X.astype(np.float32)
    values.data[-9000::7] += 0.25
    ad.AnnData(values, adata.obs, adata.var).write_h5ad(tmp_path / "in.h5ad")
    countwise("run", tmp_path / "in.h5ad", "-o", tmp_path / "out", "--no-qc")
    assert_array_equal(dense(ad.read_h5ad(tmp_path / "out" / "result.h5ad").X), dense(values))
    command = "transform", tmp_path / "in.h5ad", "-o", tmp_path / "t.h5ad", "--method", "pearson"
    assert "--round" in countwise(*command, status=2).output
    countwise(*command, "--round")
    assert_array_equal(dense(ad.read_h5ad(tmp_path / "t.h5ad").X), dense(values))


@posix
def test_a_disk_may_fill_at_any_point_of_the_annotations(tmp_path):
    """Enough strings that HDF5 lets some go from its cache, and reads them again."""
    script = """if True:
        import pathlib, resource, sys, anndata, numpy as np
        from countwise.io.write_h5ad import write_h5ad
        names = np.char.add("a name ", np.arange(30_000).astype(str)).astype(object)
        adata = anndata.AnnData(obs={"obs_names": names}, uns=dict.fromkeys("abcde", names))
        write_h5ad(adata, path := pathlib.Path(sys.argv[1]), {})
        for limit in np.linspace(path.stat().st_size - 1, 1000, 12).astype(int).tolist():
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            try:
                write_h5ad(adata, path, {})
            except OSError as error:
                print(error)
    """
    command = [sys.executable, "-c", script, tmp_path / "full.h5ad"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("Could not write the result") == 12


@posix
@pytest.mark.parametrize("stage", ["write_matrices", "add_annotations"])
def test_a_disk_that_fills_up_harms_no_earlier_output(stage, data, tmp_path):
    countwise("run", data, "-o", tmp_path / "out", *BRIEF)
    before = contents(tmp_path / "out")
    # The limit is set late, so that it is the h5ad that meets it.
    script = f"""if True:
        import resource, countwise.cli, countwise.outputs.run as run
        write = run.{stage}
        def limited(*arguments, **keywords):
            resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
            write(*arguments, **keywords)
        run.{stage} = limited
        countwise.cli.main()
    """
    words = "run", data, "-o", tmp_path / "out", "--overwrite", "--no-report", "-q", *BRIEF
    command = [sys.executable, "-c", script, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert "Traceback" not in done.stderr
    assert contents(tmp_path / "out") == before


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_nothing_half_written(data, tmp_path, name):
    countwise("run", data, "-o", tmp_path, *BRIEF)
    before = contents(tmp_path)
    script = """if True:
        import signal, time, countwise.cli, countwise.outputs.run as run
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def stalled(result, path):
            path.with_name("stalled").touch()
            time.sleep(600)
        run.add_annotations = stalled
        countwise.cli.main()
    """
    child = subprocess.Popen(
        [sys.executable, "-c", script, "run", data, "-o", tmp_path, "--overwrite", "-q", *BRIEF]
    )
    while child.poll() is None and not list(tmp_path.glob(".countwise-*/output/stalled")):
        time.sleep(0.05)
    child.send_signal(number := getattr(signal, name))
    assert child.wait() in (128 + number, -number)
    if name == "SIGKILL":
        assert all((tmp_path / file).read_bytes() == content for file, content in before.items())
        countwise("run", data, "-o", tmp_path, "--overwrite", *BRIEF)
        assert contents(tmp_path).keys() == before.keys()
    else:
        assert contents(tmp_path) == before
