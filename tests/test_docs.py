"""The manual's code runs as written, and its reference is complete."""

import inspect
import re
import runpy
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import countwise as cw
from countwise.core.transformed import Transformed
from countwise.methods import delta

from helpers import countwise, transformed

DOCS = Path(__file__).parents[1] / "docs"
GENERATE = runpy.run_path(str(DOCS / "generate.py"))
PUBLIC = GENERATE["public_objects"]()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_of(page):
    return (DOCS / page).read_text(encoding="utf-8")


def code_of(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S))


def run_code_of(page):
    names = {}
    exec(code_of(page, "python"), names)
    return names


def test_the_tutorial_finds_the_types_in_python():
    names = run_code_of("tutorial.md")
    for obs in (names["result"].obs, names["cells"].obs):
        assert adjusted_rand_score(obs["label"], obs["cluster"]) > 0.9


def test_the_tutorial_finds_the_types_on_the_command_line():
    for line in code_of("tutorial.md", "sh").splitlines():
        countwise(*shlex.split(line)[1:])
    assert pd.read_csv("results/cells.csv")["cluster"].nunique() == 4
    assert pd.read_csv("split/cells.csv")["cluster"].nunique() == 5
    assert set(pd.read_csv("pair.csv")["group"]) == {"type 1"}


def test_the_count_space_tutorial_finds_the_types():
    obs = run_code_of("count-space.md")["adata"].obs
    assert adjusted_rand_score(obs["label"], obs["cluster"]) > 0.9


@pytest.mark.filterwarnings("ignore")
def test_pseudobulk_counts_go_to_pydeseq2():
    pytest.importorskip("pydeseq2")
    best = run_code_of("samples.md")["changed"].iloc[0]
    assert best.name == "GENE1"
    assert best["log2FoldChange"] == pytest.approx(1.58, abs=0.3)


@pytest.mark.parametrize("tool", ["scanpy", "Seurat", "transformGamPoi", "countland"])
def test_the_calls_for_moving_over_run_in_order(tool):
    section = text_of("moving-over.md").split(f"## {tool}\n")[1].split("\n## ")[0]
    calls = re.findall(r"`(c[ws]\.[\w.]+\(adata[^`]*)`", section)
    adata = cw.simulate.cell_types(200, 3000, n_types=3, damaged=0)
    adata.obs["batch"] = ["a", "b"] * 100
    names = {"cw": cw, "cs": cw.countspace, "adata": adata, "cells": None, "genes": None}
    assert calls
    for code in calls + re.findall(r"`(c[ws]\.[\w.]+)[`(]", section):
        exec(code, names)


def test_the_table_of_methods_is_the_registrys():
    page = text_of("methods.md")
    assert all(f"| `{name}` |" in page for name in cw.METHODS), "Run make docs."
    assert page == GENERATE["filled"](page), "Run make docs."


def undocumented_parameters(function):
    section = re.search(
        r"^Parameters\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", inspect.getdoc(function), re.S | re.M
    )
    entries = re.findall(r"^(\S[^:\n]*).*\n +\S", section[1] if section else "", re.M)
    listed = re.findall(r"\w+", " ".join(entries))
    return [
        name for name in inspect.signature(function).parameters if name not in ["self", *listed]
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_function_and_parameter_is_documented(name):
    functions = [member := PUBLIC[name]]
    if inspect.isclass(member):
        assert member.__doc__
        functions = GENERATE["public_methods"](member).values()
    for function in functions:
        assert function.__doc__
        assert undocumented_parameters(function) == []


def test_the_method_in_the_architecture_works_as_a_built_in_one(monkeypatch):
    names = vars(delta).copy() | {"Transformed": Transformed}
    exec(textwrap.dedent(code_of("architecture.md", "python")), names)
    entry = replace(cw.METHODS["logp1"], name="root", model=names["Root"])
    monkeypatch.setitem(cw.METHODS, "root", entry)
    adata = cw.simulate.cell_types(100, 200)
    squares = transformed(adata, "root") ** 2
    assert squares == pytest.approx(transformed(adata, "scaled_raw_counts"), rel=1e-5)
