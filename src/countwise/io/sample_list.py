"""Which files make up a study, and what each sample is called."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from countwise.errors import InputError, some
from countwise.io.read import data_sets_in
from countwise.io.sheets import read_sheet

SAMPLE, PATH = "sample", "path"

_PATH_HEADING = re.compile(r"(?i)(file[ _]?)?path|file([ _]?name)?|folder|dir(ectory)?")
_SAMPLE_HEADING = re.compile(r"(?i)sample([ _]?(id|name))?")
_ENDING = re.compile(r"(?i)(\.(h5ad|h5|loom|mtx|csv|tsv|tab|txt|zarr))?(\.gz)?$")
# What pipelines call their output, whatever the sample.
_GENERIC = re.compile(
    r"(?i)(^|[_.-])((sample_)?(filtered|raw)(_(feature|gene)_bc_matri(x|ces)(_h5)?)?|matrix|outs"
    r"|counts?|gene|solo\.out)$"
)


def from_paths(paths: Sequence[Path]) -> pd.DataFrame:
    """A row for each data set. A folder stands for all that it holds."""
    files = [
        file for path in paths for file in (data_sets_in(path) if path.is_dir() else []) or [path]
    ]
    if not files:
        raise InputError("Name the counts to read, or a sample sheet.")
    libraries = pd.Series([up for f in files for up in f.parents if up.name.endswith("Solo.out")])
    if len(twice := libraries[libraries.duplicated()]):
        raise InputError(
            f"{twice.iloc[0]} holds the same cells counted in several ways. Name the folder to "
            "read for each sample, such as Gene or GeneFull."
        )
    return _checked(pd.DataFrame({SAMPLE: telling_names(files), PATH: files}))


def from_sheet(file: Path) -> pd.DataFrame:
    """The sheet's rows, with its paths taken from where it lies."""
    sheet = read_sheet(file, _PATH_HEADING, "path")
    for heading, name in ((_PATH_HEADING, PATH), (_SAMPLE_HEADING, SAMPLE)):
        columns = [column for column in sheet if heading.fullmatch(column)]
        if len(columns) > 1 and name not in columns:
            raise InputError(
                f"{file} has the columns {some(columns)}. Rename the right one {name!r}."
            )
        if columns and name not in columns:
            sheet = sheet.rename(columns={columns[0]: name})
    for name in sheet.columns.intersection([PATH, SAMPLE]):
        if sheet[name].isna().any():
            raise InputError(f"Line {sheet[name].isna().idxmax()} of {file} has no {name}.")
    sheet[PATH] = [file.parent / Path(text.replace("\\", "/")).expanduser() for text in sheet[PATH]]
    for line, path in sheet[PATH].items():
        if not path.exists():
            raise InputError(f"Line {line} of {file} names {path}, which does not exist.")
    if SAMPLE not in sheet:
        sheet[SAMPLE] = telling_names(list(sheet[PATH]))
    return _checked(sheet.reset_index(drop=True))


def telling_names(files: list[Path]) -> list[str]:
    """The last telling part of each path, or as many parts as it takes to tell them apart."""

    def telling_parts(file: Path) -> list[str]:
        parts = [*file.absolute().parent.parts[1:], _ENDING.sub("", file.name)]
        return [part for part in (_GENERIC.sub("", part) for part in parts) if part] or [file.name]

    parts = [telling_parts(file) for file in files]
    while len(files) > 1 and len({own[-1] for own in parts}) == 1 and min(map(len, parts)) > 1:
        parts = [own[:-1] for own in parts]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["_".join(own[-depth:]) for own in parts])) == len(files):
            return names
    return [file.name for file in files]


def _checked(samples: pd.DataFrame) -> pd.DataFrame:
    if (twice := samples[PATH].map(Path.resolve).duplicated()).any():
        raise InputError(f"{samples[PATH][twice].iloc[0]} is named twice.")
    if (twice := samples[SAMPLE].duplicated()).any():
        raise InputError(
            f"More than one sample is called {some(samples[SAMPLE][twice].unique())}. Give each a "
            "name of its own in the sample column of a sheet."
        )
    return samples
