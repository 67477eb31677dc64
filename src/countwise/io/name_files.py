"""The lists of barcodes and features that lie beside a Matrix Market file."""

import io
from pathlib import Path

import pandas as pd

from countwise.errors import InputError, plural
from countwise.io.assembly import GENE_TYPE, feature_kinds
from countwise.io.damage import reading
from countwise.io.limits import require_room
from countwise.io.text import batches, filled_lines

_BYTES_PER_CHARACTER = 10


def first_present(folder: Path, names: list[str]) -> Path | None:
    """The first of these files that `folder` has, gzipped or not."""
    files = (folder / f"{name}{ending}" for name in names for ending in (".gz", ""))
    return next((file for file in files if file.is_file()), None)


def read_names(file: Path) -> list[str]:
    """The first field of each line."""
    return _table(file)[0].to_list()


def read_features(file: Path) -> pd.DataFrame:
    """`gene_ids`, `symbol` and, from a third column, `feature_types` or `gene_biotype`."""
    table = _table(file)
    if table.shape[1] == 1:
        if len(table) and table[0].str.contains(r"[,;| ]").all():
            raise InputError(
                f"The fields of {file} are not separated by tabs: its first line is "
                f"{table.iloc[0, 0]!r}. Save it again with tabs between ID, symbol and type."
            )
        table[1] = table[0]
    if (table.drop(columns=2, errors="ignore") == GENE_TYPE).any(axis=None):
        raise InputError(
            f"{file} has feature types outside its third column. "
            "Order its columns as Cell Ranger does: ID, symbol, type."
        )
    features = pd.DataFrame({"gene_ids": table[0], "symbol": table[1]})
    if 2 in table and (table[2] != "").any():
        kinds = table[2].mask(table[2].str.fullmatch(r"(?i)gene\W+expression"), GENE_TYPE)
        if feature_kinds(kinds) == "feature_types" and (kinds == "").any():
            raise InputError(
                f"{file} gives some features a type, but not {table[0][kinds == ''].iloc[0]!r}. "
                "Fill in its third column, and check that the file is whole."
            )
        features[feature_kinds(kinds)] = kinds
    return features


def check_length(names: Path, found: int, matrix: Path, needed: int, axis: str) -> None:
    """Refuse a list of names that does not fit its axis of the matrix."""
    if found != needed:
        advice = "Remove its header line, if it has one, or check" if found > needed else "Check"
        raise InputError(
            f"{names} has {plural(found, 'name')}, but {matrix.name} has {plural(needed, axis)} "
            f"and needs a name for each. {advice} that the files are whole and from one sample."
        )


def _table(file: Path) -> pd.DataFrame:
    with reading(file):
        text = io.StringIO()
        for batch in batches(filled_lines(file)):
            text.writelines(f"{line.text}\n" for line in batch)
            require_room(file, _BYTES_PER_CHARACTER * text.tell())
        text.seek(0)
        try:
            table = pd.read_csv(text, sep="\t", header=None, dtype=str, na_filter=False)
        except pd.errors.ParserError as error:
            raise InputError(
                f"The lines of {file} do not form a table ({str(error).strip()}). "
                "Leave one line for each name, with no title or notes."
            ) from error
    table = table.apply(lambda column: column.str.strip())
    # Spreadsheets leave empty columns.
    while table.shape[1] > 1 and (table[0] == "").all():
        table = _without_first_column(table)
    return _without_first_column(table) if _has_row_numbers(table) else table


def _without_first_column(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=0).rename(columns=lambda column: column - 1)


def _has_row_numbers(table: pd.DataFrame) -> bool:
    """Whether the first of several columns only counts the rows, as R and pandas write it."""
    if 1 not in table or (table[1] == "").any():
        return False
    if 2 in table and (table[2] == GENE_TYPE).any():
        return False  # The types are in their place, so the numbers are the IDs.
    first = table[0].to_list()
    return any(first == [str(start + row) for row in range(len(first))] for start in (0, 1))
