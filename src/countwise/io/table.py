"""Delimited tables of counts, parsed a few megabytes at a time."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from countwise.errors import InputError, plural, some
from countwise.io.blocks import stacked
from countwise.io.damage import reading
from countwise.io.limits import check_shape, require_room
from countwise.io.notes import noted
from countwise.io.orientation import are_gene_ids, gene_evidence
from countwise.io.table_layout import Layout, fields, find_layout, unpadded
from countwise.io.tenx import assemble, feature_kinds, refuse_genome
from countwise.io.text import Line, batches, filled_lines

_NAME = re.compile(r"(?i).*\.(csv|tsv|tab|txt)(\.gz)?")
_HEAD_LINES, _HEAD_CHARACTERS, _FEWEST_HEAD_LINES = 60, 1 << 20, 8
_BYTES_PER_LABEL = 100
# A spreadsheet's totals, and HTSeq's counts of the reads that it gave to no gene.
_SUMMARY_ROW = r"(?i)(grand )?totals?:?|sum|__[a-z_]+"
_DECIMALS = re.compile(r'\.\d+(?=["\s,;|]|$)')
_WHOLE_PART = re.compile(r'["\s,;|]-?(\d+)$')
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
        counts, labels = _contents(file, layout, _without_thousands_points(file, body))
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


def _without_thousands_points(file: Path, lines: Iterator[Line]) -> Iterator[Line]:
    """The same lines, refused at their end if every point in a number could mark thousands."""
    suspect = ""
    for line in lines:
        yield line
        for decimals in _DECIMALS.finditer(line.text):
            if whole := _WHOLE_PART.search(
                line.text, max(decimals.start() - 20, 0), decimals.start()
            ):
                number = whole[1] + decimals[0]
                if not re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", number):
                    yield from lines
                    return
                suspect = suspect or f"Line {line.number:,} of {file} has {number!r}"
    if suspect:
        raise InputError(
            f"{suspect}, and every point in the table's numbers could mark thousands. Save it with "
            "no thousands separator or, if these are fractions, with four decimals."
        )


def _contents(
    file: Path, layout: Layout, body: Iterator[Line]
) -> tuple[sparse.csr_matrix, np.ndarray]:
    labels: list[np.ndarray] = []

    def blocks() -> Iterator[np.ndarray]:
        n_rows = 0
        for batch in batches(body):
            names, values = _parsed(file, layout, batch)
            labels.append(names)
            n_rows += len(batch)
            check_shape(file, (n_rows, values.shape[1]))
            require_room(file, n_rows * names.shape[1] * _BYTES_PER_LABEL)
            yield values

    return stacked(file, blocks()), np.concatenate(labels)


def _parsed(file: Path, layout: Layout, batch: list[Line]) -> tuple[np.ndarray, np.ndarray]:
    """The labels and the values. These are float64, which is exact for counts up to 2**53."""
    # A record of a few runs of columns, unlike a data frame, costs nothing for each column.
    runs = [(bool(label), len(list(run))) for label, run in groupby(layout.is_label)]
    record = [(f"f{i}", object if label else float, (n,)) for i, (label, n) in enumerate(runs)]
    texts = [line.text.rstrip(f"{layout.separator or ''} ") for line in batch]
    with suppress(ValueError):
        rows = np.loadtxt(texts, record, None, layout.separator, quotechar='"', ndmin=1)
        # An unclosed quote joins lines.
        if len(rows) == len(batch):
            names, values = (
                np.hstack([rows[name] for name, dtype, _ in record if dtype is kind])
                for kind in (object, float)
            )
            return names, values
    each = [_parsed_line(file, layout, line) for line in batch]
    return np.array([names for names, _ in each]), np.array([values for _, values in each])


def _parsed_line(file: Path, layout: Layout, line: Line) -> tuple[np.ndarray, np.ndarray]:
    found, width = fields(line.text, layout.separator), len(layout.header)
    where = f"Line {line.number:,} of {file}"
    if len(found) > width or not layout.is_label[len(found) :].all():
        raise InputError(
            f"{where} has {plural(len(found), 'field')}, and the header on line "
            f"{layout.header_line:,} calls for {width:,}. It starts {line.text[:40]!r}. Fill in "
            "missing counts, remove notes, and check that the file is whole."
        )
    row = np.array(found + [""] * (width - len(found)), object)
    try:
        return row[layout.is_label], row[~layout.is_label].astype(float)
    except ValueError:
        column = next(i for i in np.flatnonzero(~layout.is_label) if not _is_number(row[i]))
    raise InputError(
        f"{where} has {repr(row[column][:40]) if row[column] else 'nothing'} under "
        f"{layout.header[column][:40]!r}, where a count belongs. Keep one header line, and write "
        "plain numbers: 0 for none, a point for decimals, and no thousands separator."
    )


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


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
