"""What a run does on other threads, or in a second process, changes nothing in its result."""

import json
import os
import pickle
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import countwise as cw
from countwise.api.dataset import Dataset
from countwise.outputs import run as outputs
from countwise.outputs.press import Press
from countwise.pipeline import beside, budget
from countwise.pipeline.digest import annotations_of, digest_of
from countwise.report import render_report

from helpers import countwise


@pytest.fixture(scope="module")
def counts():
    adata = cw.simulate.cell_types(300, 400, n_types=3)
    adata.obs["donor"] = pd.Categorical(["a", "<b>é"] * 150)
    return adata


@pytest.fixture(scope="module")
def result(counts):
    return cw.run(counts, sample="donor", threads=2)


def test_steps_beside_others_give_what_they_do_in_turn(counts, result, monkeypatch):
    monkeypatch.setattr(beside, "_FEW_CELLS", 0)
    in_turn = cw.run(counts, sample="donor", threads=2)
    pd.testing.assert_frame_equal(result.obs, in_turn.obs)
    assert_array_equal(result.obsm["X_umap"], in_turn.obsm["X_umap"])
    assert result.uns.keys() == in_turn.uns.keys()


def test_a_step_that_fails_beside_others_is_heard(counts):
    def fail(_):
        raise cw.InputError("No good.")

    with (
        cw.threads(2),
        pytest.raises(cw.InputError, match="No good"),
        beside.beside(Dataset.of(counts), fail),
    ):
        pass


def test_a_method_may_use_the_doublet_scores(counts):
    found = cw.run(counts, "normalisr_norm", n_comps=3, covariates=["doublet_score"], threads=2)
    assert list(found.uns["pca"]["params"]["options"]["covariates"]) == ["doublet_score"]


def test_a_command_leaves_the_callers_process_as_it_was(counts, tmp_path):
    counts.write_h5ad(tmp_path / "in.h5ad")
    with threadpool_limits(2, "blas"):
        before = sys.getswitchinterval(), threadpool_info()
        countwise("run", tmp_path / "in.h5ad", "-o", tmp_path, "--threads", 2, "--no-report")
        assert (sys.getswitchinterval(), threadpool_info()[: len(before[1])]) == before


def test_the_press_makes_the_same_page_whatever_python_prints(result, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Loaded the settings of this site.')")
    monkeypatch.syspath_prepend(tmp_path)
    with Press() as press:
        press.draft(annotations_of(result), "donor")
        press.order(digest_of(result), tmp_path / "report.html")
        assert press.close()
    assert (tmp_path / "report.html").read_text("utf-8") == render_report(result)


def test_the_press_ends_though_another_process_holds_its_pipe():
    with Press() as press:
        held = os.dup(press._orders.fileno())
        assert not press.close()
    os.close(held)


def test_a_digest_leaves_the_users_arrays_behind(result):
    laden = result.copy()
    laden.obsm["peaks"] = laden.obsp["pairs"] = laden.uns["image"] = np.ones((result.n_obs,) * 2)
    assert len(pickle.dumps(digest_of(laden))) < len(pickle.dumps(digest_of(result))) + 10_000


def test_a_run_makes_the_page_itself_if_the_press_fails(result, tmp_path):
    cells = Dataset.of(result)
    with Press() as press, outputs.Writer(tmp_path, outputs.Files(), press) as writer:
        writer.begin(cells)
        press.draft(None, None)
        writer.finish(cells)
    assert (tmp_path / "report.html").read_text("utf-8") == render_report(result)


def test_the_command_gives_the_librarys_page_without_loading_matplotlib(counts, tmp_path):
    counts.write_h5ad(tmp_path / "in.h5ad")
    # A module in the user's folder must not pass for a library in the second process.
    (tmp_path / "matplotlib.py").write_text("raise SystemExit")
    script = """
import sys
from countwise.cli import app, run
run.thread_count = lambda: 2
app(["run", "in.h5ad", "-o", "out", "--threads", "2", "--quiet"], standalone_mode=False)
assert "matplotlib" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    saved = ad.read_h5ad(tmp_path / "out" / "result.h5ad")
    assert json.loads((tmp_path / "out" / "run.json").read_text())["choices"]["n_clusters"] == 3
    assert (tmp_path / "out" / "report.html").read_text("utf-8") == render_report(saved)


def test_short_memory_costs_threads_and_changes_nothing_else(counts, result, monkeypatch):
    monkeypatch.setattr(budget, "available_bytes", lambda: 10**6)
    found = cw.run(counts, sample="donor", threads=2)
    assert "There was memory for only 1 thread." in found.uns["countwise"]["notes"]
    pd.testing.assert_frame_equal(found.obs, result.obs)
