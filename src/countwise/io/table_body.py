"""The lines below a delimited table's header, parsed a few megabytes at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy import sparse

from countwise.errors import InputError, plural
from countwise.io.blocks import stacked
from countwise.io.limits import check_shape, require_room
from countwise.io.table_layout import Layout, fields
from countwise.io.text import Line, batches

_BYTES_PER_LABEL = 100
_DECIMALS = re.compile(r'\.\d+(?=["\s,;|]|$)')
_WHOLE_PART = re.compile(r'["\s,;|]-?(\d+)$')
_LONGEST_WHOLE_PART = 20


def parse_body(
    file: Path, layout: Layout, body: Iterator[Line]
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """The counts, and the fields of the columns that hold labels."""
    labels: list[np.ndarray] = []

    def blocks() -> Iterator[np.ndarray]:
        n_rows = 0
        for batch in batches(_without_thousands_points(file, body)):
            names, values = _parsed(file, layout, batch)
            labels.append(names)
            n_rows += len(batch)
            check_shape(file, (n_rows, values.shape[1]))
            require_room(file, n_rows * names.shape[1] * _BYTES_PER_LABEL)
            yield values

    return stacked(file, blocks()), np.concatenate(labels)


def _without_thousands_points(file: Path, lines: Iterator[Line]) -> Iterator[Line]:
    """The same lines, refused at their end if every point in a number could mark thousands."""
    suspect = ""
    for line in lines:
        yield line
        for decimals in _DECIMALS.finditer(line.text):
            point = decimals.start()
            if whole := _WHOLE_PART.search(line.text, max(point - _LONGEST_WHOLE_PART, 0), point):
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
