"""The manual's tutorials run as written."""

import re
from pathlib import Path

import pytest
from sklearn.metrics import adjusted_rand_score

DOCS = Path(__file__).parents[1] / "docs"


def run_code_of(page):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)), names)
    return names


def test_the_count_space_tutorial_finds_the_types():
    obs = run_code_of("count-space.md")["adata"].obs
    assert adjusted_rand_score(obs["label"], obs["cluster"]) > 0.9


@pytest.mark.filterwarnings("ignore")
def test_pseudobulk_counts_go_to_pydeseq2():
    pytest.importorskip("pydeseq2")
    best = run_code_of("samples.md")["changed"].iloc[0]
    assert best.name == "GENE1"
    assert best["log2FoldChange"] == pytest.approx(1.58, abs=0.3)
