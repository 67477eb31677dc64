"""CSV tables whose text stays text in a spreadsheet."""

from pathlib import Path

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write without the index. Text that would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_as_text)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufM":
            safe.isetitem(position, table.iloc[:, position].astype(object).map(_as_text))
    safe.to_csv(path, index=False, encoding="utf-8")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
