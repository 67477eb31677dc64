"""Small tables of text that people keep in spreadsheets: sample sheets, and labels of cells."""

import csv
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import pandas as pd

from countwise.errors import InputError, some
from countwise.io.damage import reading
from countwise.io.text import Line, filled_lines

_SEPARATORS = "\t,;|"
_LINES_ABOVE_HEADER = 30

_Row = tuple[int, list[str]]
"""A line's number and its fields."""
Reading = list[_Row]


def read_sheet(file: Path, key: re.Pattern[str], wanted: str) -> pd.DataFrame:
    """The rows below the first line with a heading that matches `key`, indexed by line number.

    Every value stays text, so "001" and "NA" are what they say. An empty one is missing.
    """
    return table_under(file, readings_of(file), key, wanted)


def table_under(
    file: Path, readings: list[Reading], key: re.Pattern[str], wanted: str
) -> pd.DataFrame:
    """Like `read_sheet`, from the first of these readings that has such a heading."""
    for rows in readings:
        for at, (_, header) in enumerate(rows[:_LINES_ABOVE_HEADER]):
            if any(key.fullmatch(field) for field in header):
                return table_of(file, header, rows[at + 1 :])
    raise InputError(f"{file} has no header line with a column named {wanted}.")


def readings_of(file: Path) -> list[Reading]:
    """One for each worksheet in turn, or for each possible separator, the most telling first."""
    with reading(file, failures=(OSError, csv.Error)):
        if not file.is_file():
            raise InputError(f"There is no file at {file}. Check the path.")
        if file.suffix.lower() == ".xlsx":
            return _worksheets(file)
        lines = list(filled_lines(file))
        readings = [_split(lines, separator) for separator in _SEPARATORS]
    return sorted(readings, key=lambda rows: -sum(len(row) > 1 for _, row in rows))


def _worksheets(file: Path) -> list[Reading]:
    with reading(file, failures=(Exception,)):
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, na_filter=False)
    return [list(map(_row, count(1), sheet.to_numpy())) for sheet in sheets.values()]


def _split(lines: list[Line], separator: str) -> Reading:
    texts = (f"{line.text}\n" for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    return [_row(lines[reader.line_num - 1].number, fields) for fields in reader]


def _row(number: int, fields: Iterable[str]) -> _Row:
    return number, [field.strip() for field in fields]


def table_of(file: Path, header: list[str], rows: list[_Row]) -> pd.DataFrame:
    named = [name for name in header if name]
    if repeated := [name for name in dict.fromkeys(named) if named.count(name) > 1]:
        raise InputError(f"{file} has more than one column named {some(repeated)}.")
    filled = {line: row for line, row in rows if any(row)}
    for line, row in filled.items():
        if any(row[len(header) :]):
            raise InputError(
                f"Line {line} of {file} has more fields than the header. Put quotes around a value "
                "that holds the separator."
            )
    if not filled:
        raise InputError(f"{file} has no rows below its header.")
    padded = [
        [field or None for field in [*row, *[""] * len(header)][: len(header)]]
        for row in filled.values()
    ]
    table = pd.DataFrame(padded, list(filled), header, dtype=object)
    return table.loc[:, [bool(name) for name in header]]
