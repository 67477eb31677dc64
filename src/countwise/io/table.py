"""Delimited tables of counts, whose labels say which are the cells and which the genes."""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.errors import InputError, some
from countwise.io.assembly import assemble, feature_kinds, refuse_genome
from countwise.io.damage import reading
from countwise.io.notes import noted
from countwise.io.orientation import are_gene_ids, gene_evidence
from countwise.io.table_body import parse_body
from countwise.io.table_layout import find_layout, unpadded
from countwise.io.text import Line, filled_lines

_NAME = re.compile(r"(?i).*\.(csv|tsv|tab|txt)(\.gz)?")
_HEAD_LINES, _HEAD_CHARACTERS, _FEWEST_HEAD_LINES = 60, 1 << 20, 8
# A spreadsheet's totals, and HTSeq's counts of the reads that it gave to no gene.
_SUMMARY_ROW = r"(?i)(grand )?totals?:?|sum|__[a-z_]+"
_SYMBOL_HEADING = re.compile(r"(?i).*symbol.*|(external.)?(gene|feature).?(short.)?names?")
_ID_HEADING = re.compile(r"(?i)((gene|feature|entrez|ensembl).?)*ids?|entrez.*")
_TYPE_HEADING = re.compile(r"(?i)feature.?types?")


def recognises(file: Path) -> bool:
    """Whether `file` is named as a delimited table."""
    return _NAME.fullmatch(file.name) is not None


def read(file: Path, genome: str | None) -> AnnData:
    """Read a table with genes in rows or in columns, as its names show."""
    refuse_genome(file, genome)
    with reading(file), closing(filled_lines(file)) as lines:
        head = _head(lines)
        layout = find_layout(file, head)
        body = (line for line in chain(head, lines) if line.number > layout.header_line)
        counts, labels = parse_body(file, layout, body)
        notes = []
        if above := [line.text[:60] for line in head if line.number < layout.header_line]:
            notes.append(f"The text above the table's header was left out: {some(above, 2)}.")
        header = np.array(layout.header, object)
        labels = _useful_labels(labels, header[layout.is_label].tolist())
        if (labels.iloc[:, 0] == "").all():
            raise InputError(f"The rows of {file} have no names. Put them in its first column.")
        _refuse_long_form(file, counts, labels)
        is_summary = labels.iloc[:, 0].str.fullmatch(_SUMMARY_ROW)
        if is_summary.any():
            notes.append(f"Summary rows were left out: {some(labels.iloc[:, 0][is_summary])}.")
            counts, labels = counts[~is_summary.to_numpy()], labels[~is_summary]
        if labels.shape[1] > 1:
            notes.append(f"The columns {some(labels.columns, 8)} were read as labels, not counts.")
        return noted(_oriented(counts, labels, header[~layout.is_label].tolist()), *notes)


def _head(lines: Iterator[Line]) -> list[Line]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line.text)
        if len(head) >= (_FEWEST_HEAD_LINES if size > _HEAD_CHARACTERS else _HEAD_LINES):
            break
    return head


def _useful_labels(labels: np.ndarray, headings: list[str]) -> pd.DataFrame:
    """The columns of labels that are not empty, with the one that best names the rows first."""
    columns: dict[str, list[str]] = {}
    for at, heading in enumerate(headings):
        name = heading if heading and heading not in columns else f"column_{at + 1}"
        columns[name] = [unpadded(field) for field in labels[:, at]]
    table = pd.DataFrame(columns, dtype=str)
    filled = [name for name in table if (table[name] != "").any()] or list(columns)[:1]

    def names_rows(name: str) -> bool:
        is_distinct = 2 * table[name].nunique() > len(table)
        return is_distinct and not table[name].str.fullmatch(r"\d*").all()

    first = next(filter(names_rows, filled), filled[0])
    return table[[first, *(name for name in filled if name != first)]]


def _refuse_long_form(file: Path, counts: sparse.csr_matrix, labels: pd.DataFrame) -> None:
    repeating = sum(labels[name].duplicated().mean() >= 0.25 for name in labels)
    if counts.shape[1] == 1 and repeating >= 2:
        raise InputError(
            f"{file} seems to have a line for each pair of gene and cell. Pivot it to a line for "
            "each gene and a column for each cell, or save it as Matrix Market."
        )


def _oriented(counts: sparse.csr_matrix, labels: pd.DataFrame, header: list[str]) -> AnnData:
    first = labels.iloc[:, 0].to_list()
    of_rows = gene_evidence(first) or max(gene_evidence(labels[name].to_list()) for name in labels)
    lead = of_rows - gene_evidence(header)
    if lead < 0:
        adata = assemble(counts, first, pd.DataFrame({"gene_ids": header, "symbol": header}))
        for name in labels.columns[1:]:
            adata.obs[name] = labels[name].to_numpy()
        return noted(adata, "The table's names show that it has cells in rows.")
    adata = assemble(counts.T.tocsr(), header, _features(labels))
    if lead > 0:
        return noted(adata, "The table's names show that it has genes in rows.")
    return noted(
        adata,
        f"The names do not show which way round the table is, so its rows ({some(first[:2])}) "
        "were taken as genes, as is usual. If they are cells, use `transpose`.",
    )


def _features(labels: pd.DataFrame) -> pd.DataFrame:
    names = list(labels.columns)
    as_ids = [name for name in names if are_gene_ids(labels[name].to_list())]
    ids = (as_ids or list(filter(_ID_HEADING.fullmatch, names)) or names)[0]
    others = [name for name in names if name != ids]
    symbols = list(filter(_SYMBOL_HEADING.fullmatch, names))
    symbols += [name for name in others if gene_evidence(labels[name].to_list()) > 0]
    # Of exactly two columns, one that hardly repeats is the symbol, whatever its heading.
    if len(others) == 1 and not labels[others[0]].str.fullmatch(r"\d*").all():
        symbols += [name for name in others if 2 * labels[name].nunique() > len(labels)]
    symbol = (symbols or names)[0]
    features = pd.DataFrame({"gene_ids": labels[ids], "symbol": labels[symbol]})
    for name in others:
        if name != symbol and name not in features:
            is_type = _TYPE_HEADING.fullmatch(name)
            features[feature_kinds(labels[name]) if is_type else name] = labels[name]
    return features
