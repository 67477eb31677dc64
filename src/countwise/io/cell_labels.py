"""A table of cells' labels, as Loupe, pandas, R or a spreadsheet writes it."""

import re
from pathlib import Path

import pandas as pd

from countwise.errors import InputError, plural, some, warn
from countwise.io.sheets import Reading, readings_of, table_of, table_under

_CELLS = "(cells)"
_CELL_HEADING = re.compile(r"(?i)(cell|barcode)s?([ _.]?(id|name|barcode)s?)?")
_LIKE_MISSING = ("na", "nan", "n/a", "#n/a", "<na>")
# What `write_table` puts before text that a spreadsheet would run.
_FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")


def read_labels(file: Path, cells: pd.Index, column: str | None = None) -> pd.Categorical:
    """A label for each of `cells`. Rows of other cells are passed over.

    The cells are in the first column, or in one that is headed "cell" or "barcode". `column` names
    that of the labels, if there are several others.
    """
    sheet = _sheet_of(file, cells)
    given = sheet[_label_column(file, sheet.columns, column)].dropna()
    if given.empty:
        raise InputError(f"The column {given.name!r} of {file} is empty.")
    names = given.index.map(_unguarded)
    pairs = pd.DataFrame({"cell": names, "label": given.map(_unguarded).to_numpy()})
    labels = pairs[names.isin(cells)].drop_duplicates().set_index("cell")["label"]
    if labels.empty:
        raise InputError(
            f"{file} labels none of these cells. They are named like {some(cells[:2])}, and its "
            f"own like {some(names[:2])}."
        )
    if labels.index.has_duplicates:
        twice = labels.index[labels.index.duplicated()].unique()
        raise InputError(f"{file} gives more than one label to {some(twice)}.")
    if len(labels) < len(cells):
        warn(f"{file} has no label for {plural(len(cells) - len(labels), 'cell')}.")
    categories = pd.Index(sorted(labels.unique(), key=_natural_order))
    _warn_of_doubtful(file, categories)
    return pd.Categorical(labels.reindex(cells), categories)


def _sheet_of(file: Path, cells: pd.Index) -> pd.DataFrame:
    """Indexed by cell, from the first reading of the file that names any of these."""
    known, readings = set(cells), readings_of(file)
    for rows in readings:
        lines = [line for _, line in rows]
        # The first column's heading may be anything: pandas leaves it empty, and R leaves it out.
        ours = [at for at, line in enumerate(lines) if line[1:] and _unguarded(line[0]) in known]
        if ours:
            headings = _headings(lines[: ours[0]], min(len(lines[at]) for at in ours))
            sheet = table_of(file, [_CELLS, *headings], rows[ours[0] :])
            return sheet.dropna(subset=_CELLS).set_index(_CELLS)
        if any(_unguarded(field) in known for line in lines for field in line[1:]):
            return _named_by_heading(file, [rows], cells)
    return _named_by_heading(file, readings, cells)


def _headings(above: list[list[str]], width: int) -> list[str]:
    """Of all columns but the first, from the fullest of the lines above the cells."""
    fitting = [line[1:] if len(line) >= width else line for line in above if len(line) >= width - 1]
    headings = max(fitting, key=lambda line: sum(map(bool, line)), default=[])
    return headings if any(headings) else [f"column {number}" for number in range(2, width + 1)]


def _named_by_heading(file: Path, readings: list[Reading], cells: pd.Index) -> pd.DataFrame:
    wanted = f"cell or barcode, nor a first column with names like {some(cells[:2])}"
    sheet = table_under(file, readings, _CELL_HEADING, wanted)
    key = next(name for name in sheet if _CELL_HEADING.fullmatch(name))
    return sheet.dropna(subset=key).set_index(key)


def _label_column(file: Path, columns: pd.Index, asked: str | None) -> str:
    if columns.empty:
        raise InputError(f"{file} needs a column of labels beside that of the cells.")
    if asked is None and len(columns) == 1:
        return columns[0]
    if asked is None or asked not in columns:
        raise InputError(
            f"Beside the cells, {file} has the columns {some(columns, 12)}. Name the one that "
            "holds the labels with --column."
        )
    return asked


def _warn_of_doubtful(file: Path, labels: pd.Index) -> None:
    """Labels are taken as written, which may make more groups than were meant."""
    plain = labels.str.normalize("NFKC").str.casefold()
    if len(missing := labels[plain.isin(_LIKE_MISSING)]):
        warn(f"In {file}, {some(missing)} counts as a label. For none, leave the field empty.")
    if len(alike := labels[plain.duplicated(keep=False)]):
        warn(f"In {file}, {some(alike)} look alike, and count as different labels.")


def _unguarded(text: str) -> str:
    return _FORMULA_GUARD.sub("", text)


def _natural_order(label: str) -> list[str | int]:
    """So that "10" follows "9"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", label)]
