"""A file of options for a command: TOML, or the run.json of an earlier run."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from countwise.cli.options import CONFIGURED, METHOD_FLAGS
from countwise.cli.terminal import BAD_INPUT, say

_OF_THAT_RUN_ALONE = ("threads", "memory", "scheduler")
# Only --set can say these.
_BEYOND_THE_FLAGS = (("zscore", False), ("n_genes", None))


def _take_defaults(context: typer.Context, path: Path | None) -> None:
    """Make the file's settings the defaults, so that they are checked and overridden as usual."""
    if path is None:
        return
    try:
        defaults = _defaults(context, _settings(path))
    except (OSError, ValueError, KeyError, TypeError) as error:
        say("Error", f"{path} cannot be used as a config file: {error}")
        raise typer.Exit(BAD_INPUT) from None
    # As a default, the whole list would give way to a single --set.
    context.meta[CONFIGURED] = defaults.pop("other_options")
    context.default_map = defaults


Config = Annotated[
    Path | None,
    typer.Option(
        help="Take options from a TOML file or an earlier run.json. Those given here win.",
        is_eager=True,
        callback=_take_defaults,
    ),
]


def _settings(path: Path) -> dict[str, Any]:
    text = path.read_text(encoding="utf-8-sig")
    settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    if "format_version" not in settings:
        return dict(settings)
    recorded = settings["parameters"].items()
    return {name: value for name, value in recorded if name not in _OF_THAT_RUN_ALONE}


def _defaults(context: typer.Context, settings: dict[str, Any]) -> dict[str, Any]:
    """A setting is named as its flag is, or as run.json names it."""
    known: dict[str, tuple[Any, bool]] = {}
    for parameter in context.command.params:
        known |= {
            _word(flag): (parameter, False) for flag in [str(parameter.name), *parameter.opts]
        }
        known |= {_word(flag): (parameter, True) for flag in parameter.secondary_opts}
    of_method = dict(settings.pop("options", {}))
    # Only the method's own flags: its option `batch` is not the command's --batch.
    for name in of_method.keys() & METHOD_FLAGS:
        if (name, of_method[name]) not in _BEYOND_THE_FLAGS:
            settings[name] = _text(of_method.pop(name))
    defaults: dict[str, Any] = {}
    for name, value in settings.items():
        if _word(name) not in known or name == "config":
            raise ValueError(f"there is no option {name!r}.")
        parameter, negated = known[_word(name)]
        if isinstance(value, dict):
            raise ValueError(f"{name} takes a value, not a table.")
        if parameter.multiple or parameter.nargs == -1:
            defaults[parameter.name] = value if isinstance(value, list) else [value]
        elif value is not None:
            defaults[parameter.name] = value is False if negated else _text(value)
    others = [f"{name}={_text(value)}" for name, value in of_method.items()]
    return defaults | {"other_options": [*others, *defaults.get("other_options", [])]}


def _word(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
