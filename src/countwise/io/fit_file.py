"""The file of a saved fit: a NumPy archive of plain arrays, with a JSON header and no pickle.

A fit is a tree of dataclasses. Each array in it is stored under its dotted path, such as
`parameters.model.overdispersion`, and every other value under that path in the header.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import numpy as np

from countwise.errors import InputError
from countwise.io.atomic import staged_file
from countwise.io.damage import reading

FORMAT, FORMAT_VERSION = "countwise fit", 1

Tree = TypeVar("Tree")


def write_fit_file(fit: Any, path: Path, *, overwrite: bool) -> None:
    leaves = dict(_leaves(fit, ""))
    arrays: dict[str, Any] = {
        name: leaves.pop(name) for name in list(leaves) if isinstance(leaves[name], np.ndarray)
    }
    header = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, "values": leaves})
    with staged_file(path, overwrite=overwrite) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read_fit_file(
    root: type[Tree], path: Path, concrete_types: Callable[[str], Mapping[type, type]]
) -> Tree:
    """`concrete_types` gives, for the method in the file, the class behind each abstract field."""
    with reading(path), path.open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").tobytes())
            version = header["format_version"]
        except Exception as error:
            raise InputError(f"{path} is not a saved countwise fit, or is damaged.") from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this countwise reads {FORMAT_VERSION}. "
            "Upgrade countwise."
        )
    try:
        leaves = header["values"] | arrays
        return _build(root, "", leaves, concrete_types(leaves["method"]))
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}.") from error


def _leaves(tree: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for field in fields(tree):
        value = getattr(tree, field.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, value


def _build(kind: Any, prefix: str, leaves: Mapping[str, Any], concrete: Mapping[type, type]) -> Any:
    hints, values = get_type_hints(kind), {}
    for field in fields(kind):
        hint, name = concrete.get(hints[field.name], hints[field.name]), prefix + field.name
        is_branch = is_dataclass(hint)
        values[field.name] = (
            _build(hint, f"{name}.", leaves, concrete) if is_branch else leaves[name]
        )
    return kind(**values)
