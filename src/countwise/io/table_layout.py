"""What the first lines of a delimited table say: its separator, its header and its name columns."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from countwise.errors import InputError, plural
from countwise.io.limits import MAX_COLUMNS
from countwise.io.text import Line

# In order of preference. None stands for runs of spaces.
_SEPARATORS = ("\t", ",", ";", "|", None)
_CHARACTERS_TO_TRY = 10_000

# Wider than what can be parsed, so that a column of "1,5" or "NA" is refused, not taken for names.
_NUMBER = re.compile(r"(?i)[^\w]*\d[\d\W]*(e[+-]?\d+)?|[+-]?inf")
_MISSING = re.compile(r"(?i)\W*(n/?a|nan|null|none|n\.?d)?\W*|#.*[!?]")
_NAME_HEADING = re.compile(
    r"(?i)\W*(unnamed: 0|x|index|row|no|id|name|symbol|(gene|feature|entrez|ensembl|cell|barcode"
    r"|sample|row)s?([ _.-]?(gene)?[ _.-]?(id|name|symbol|barcode)s?)?)?"
)
# Numbers that stand beside counts, as featureCounts and spreadsheets add them.
_ANNOTATION_HEADING = re.compile(
    r"(?i)chr(om(osome)?)?|start|end|strand|(gene[ _.]?|effective[ _.]?)?length|(grand )?total|sum"
    r"|entrez.*|gene[ _.]?id|cluster|batch"
)


@dataclass(frozen=True)
class Layout:
    """`header` has a field for each column, and `is_label` marks those that are not counts."""

    separator: str | None
    header_line: int
    header: list[str]
    is_label: np.ndarray


def fields(text: str, separator: str | None) -> list[str]:
    """The fields of one line, without the empty ones at its end."""
    parsed = np.loadtxt([text], object, None, separator, quotechar='"', ndmin=1)
    found = [unpadded(field) for field in parsed]
    while found and not found[-1]:
        found.pop()
    return found


def unpadded(field: str) -> str:
    """A field without surrounding spaces, or the quotes that those hid from the parser."""
    field = field.strip()
    return field[1:-1] if len(field) > 1 and field[0] == field[-1] == '"' else field


def find_layout(file: Path, head: list[Line]) -> Layout:
    """Work out the layout from the first lines that are not empty."""
    separator = max(_SEPARATORS, key=lambda candidate: _n_numbers(head, candidate))
    if len(head) < 2 or not _n_numbers(head, separator):
        raise InputError(
            f"{file} holds no table of counts. It needs a line of names, and then lines of a name "
            "and numbers, separated by commas, tabs, semicolons or spaces."
        )
    if any(line.text.count(separator or " ") > MAX_COLUMNS for line in head):
        raise InputError(
            f"{file} has more than the limit of {MAX_COLUMNS:,} columns. Save the data as h5ad."
        )
    rows = [fields(line.text, separator) for line in head]
    widths = Counter(len(row) for row in rows[1:] if any(map(_NUMBER.fullmatch, row[1:])))
    width = max(widths, key=lambda n: (widths[n], n), default=len(rows[-1]))
    at = _header_position(rows, width)
    line, header, body = head[at].number, rows[at], rows[at + 1 :]
    if not body:
        raise InputError(f"{file} has no counts below its header, line {line:,}.")
    # R leaves out the heading of the row names. A heading in that place shows a name to be missing.
    if len(header) == width - 1 and not _NAME_HEADING.fullmatch(header[0]):
        header = ["", *header]
    is_label = _label_columns(header, [row + [""] * (len(header) - len(row)) for row in body])
    layout = Layout(separator, line, header, is_label)
    _check(file, layout, width)
    return layout


def _n_numbers(head: list[Line], separator: str | None) -> int:
    rows = (fields(line.text.lstrip()[:_CHARACTERS_TO_TRY], separator) for line in head[-5:])
    return sum(_NUMBER.fullmatch(field) is not None for row in rows for field in row[1:])


def _header_position(rows: list[list[str]], width: int) -> int:
    """The first row that is wide enough, passing over a title that is so by chance."""
    for at, row in enumerate(rows[:-1]):
        below = rows[at + 1]
        is_title = len(row) < len(below) == width and _NAME_HEADING.fullmatch(below[0])
        if len(row) >= width - 1 and not (is_title and not _NUMBER.fullmatch(below[-1])):
            return at
    return len(rows) - 1


def _label_columns(header: list[str], body: list[list[str]]) -> np.ndarray:
    def is_label(column: int, heading: str) -> bool:
        if _ANNOTATION_HEADING.fullmatch(heading):
            return True
        if column == 0 and _NAME_HEADING.fullmatch(heading):
            return True
        if _NUMBER.fullmatch(body[0][column]) and column > 1:
            return False
        present = [row[column] for row in body if not _MISSING.fullmatch(row[column])]
        if not present:
            return not heading or column == 0
        return 2 * sum(_NUMBER.fullmatch(field) is None for field in present) > len(present)

    return np.array([is_label(*column) for column in enumerate(header)], bool)


def _check(file: Path, layout: Layout, width: int) -> None:
    header, where = layout.header, f"Line {layout.header_line:,} of {file}"
    names = [name for name, label in zip(header, layout.is_label, strict=True) if not label]
    if not names:
        raise InputError(f"{file} holds no table of counts: every column is text or annotation.")
    if all(map(_NUMBER.fullmatch, names)) and not _NAME_HEADING.fullmatch(header[0]):
        raise InputError(
            f"{where} starts with {header[0][:40]!r} and numbers, and no line above it has a name "
            "for each column. Add a header line; if this is one, empty its first field."
        )
    if len(header) < width:
        raise InputError(
            f"{where}, the header, has {plural(len(header), 'field')}, and the lines below have "
            f"{width:,}. Give every column a name."
        )
    if "" in names:
        raise InputError(f"{where}, the header, has no name for a column of numbers. Add one.")
    if not layout.is_label.any() or (not layout.is_label[:2].any() and _is_unnamed(layout)):
        raise InputError(
            f"{where} starts with {header[0][:40]!r}, above numbers that could be counts or names. "
            "Add a first column of names; if this is one, empty its heading."
        )


def _is_unnamed(layout: Layout) -> bool:
    """Whether the only columns beside the counts are annotations, which name nothing."""
    headings = (layout.header[column] for column in np.flatnonzero(layout.is_label))
    return all(map(_ANNOTATION_HEADING.fullmatch, headings))
