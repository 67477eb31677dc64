"""The table of scores, its methods and its failures, as the page needs them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from countwise.benchmarking.results import COLUMNS, MAIN
from countwise.pl.colors import palette
from countwise.report.benchmark.packing import pack

_NAMES = ["benchmark", "dataset", "method", "setting"]
_NUMBERS = [
    "replicate", "dims", "k", "main_dims", "n_cells", "overlap", "relative_overlap",
    "same_label", "ari", "ami", "n_reliable", "cpu_seconds", "peak_mb",
]  # fmt: skip
_UNKNOWN_FAMILY = "other"


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Give every column one type, whether the table is fresh, read from a file or incomplete."""
    table = table.reindex(columns=list(COLUMNS))
    blanks = dict.fromkeys([*_NAMES, "error"], "") | {"setting": MAIN, "family": _UNKNOWN_FAMILY}
    columns = {
        name: table[name].astype("string").fillna(blank).astype(object)
        for name, blank in blanks.items()
    }
    columns |= {name: table[name].to_numpy(np.float64, na_value=np.nan) for name in _NUMBERS}
    return pd.DataFrame(columns).reset_index(drop=True)


def pack_table(table: pd.DataFrame) -> dict[str, Any]:
    """The rows that did not fail, by column. Each column's distinct values are held once."""
    table = table[table["error"] == ""]
    columns = {}
    for name in _NAMES + _NUMBERS:
        codes, values = pd.factorize(table[name], use_na_sentinel=False)
        n_bytes = np.min_scalar_type(len(values)).itemsize
        columns[name] = {
            "values": values.tolist() if name in _NAMES else pack(values.to_numpy(), "<f4"),
            "codes": pack(codes, f"<u{n_bytes}"),
            "bytes": n_bytes,
        }
    return {"length": len(table), "columns": columns}


def describe_methods(table: pd.DataFrame, others: list[str]) -> list[dict[str, Any]]:
    """Each method's family and colour, and whether it was run with several overdispersions."""
    families = dict(zip(table["method"], table["family"], strict=True))
    families |= {name: _UNKNOWN_FAMILY for name in others if name not in families}
    distinct = list(dict.fromkeys(families.values()))
    colors = dict(zip(distinct, palette(len(distinct)), strict=True))
    varied = set(table.loc[table["setting"] != MAIN, "method"])
    return [
        {"name": name, "family": family, "color": colors[family], "hasSettings": name in varied}
        for name, family in families.items()
    ]


def t_quantiles(table: pd.DataFrame) -> list[float]:
    """The multipliers for 95% intervals of 2, 3, ... values, as far as the page can need them."""
    most = max(table["dataset"].nunique(), table["replicate"].nunique())
    return [float(stdtrit(freedom, 0.975)) for freedom in range(1, most)]


def describe_failures(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Each distinct error of each method, with where it arose. A fit spans several rows."""
    fits = table[table["error"] != ""].drop_duplicates([*_NAMES, "replicate", "n_cells", "error"])
    return [
        {
            "method": method,
            "error": error,
            "n_fits": len(rows),
            "places": list(dict.fromkeys(_place(row) for row in rows.itertuples())),
        }
        for (method, error), rows in fits.groupby(["method", "error"], sort=False)
    ]


def _place(row: Any) -> str:
    setting = "" if row.setting == MAIN else f", overdispersion {row.setting}"
    return f"{row.dataset} ({row.benchmark}{setting})"
