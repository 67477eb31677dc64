"""What to benchmark: the data, and the grid of methods and settings."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

from anndata import AnnData

from countwise.benchmarking.results import MAIN
from countwise.core.options import one_of, positive, whole, within
from countwise.core.random import seed_of
from countwise.errors import InputError, some
from countwise.io.damage import reading
from countwise.io.sample_list import telling_names
from countwise.methods.registry import METHODS, get_method
from countwise.simulate import SIMULATORS

ALL = "all"
"""In place of a number of dimensions: as many as there are, which is to use no PCA."""

PUBLISHED_DIMS = {
    "random_walk": 200,
    "linear_walk": 10,
    "muscat_like": 10,
    "scdesign2_like": 50,
    "dyngen_like": 5,
}
_BENCHMARKS = ("simulation", "consistency", "downsampling", "scaling", "diagnostics")


@dataclass(frozen=True)
class Input:
    """Counts in a file or in memory, or a simulator with those as its reference.

    `where` keeps the cells with the given values in columns of `obs`.
    """

    name: str
    data: Path | AnnData | None = None
    layer: str | None = None
    where: Mapping[str, Any] = field(default_factory=dict)
    labels: str = "label"
    marker: str | None = None
    dims: int | None = None
    simulator: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """Checked when made, so that a mistake costs no work.

    The settings are named as the command's flags are. `countwise.benchmark` explains each.
    """

    sources: Mapping[str, Sequence[Input]]
    methods: Sequence[str]
    overdispersions: Sequence[str | float] = ()
    dims: Sequence[int | str] = (MAIN,)
    k: Sequence[int] = (50,)
    replicates: int = 3
    n_cells: int | None = 1000
    depth: float = 5000
    thorough: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name in self.methods:
            get_method(name)
        for setting in self.overdispersions:
            if isinstance(setting, str):
                one_of("An overdispersion that is no number", setting, "genewise", "global")
            else:
                within("An overdispersion", setting, 0, 1000)
        for dims in self.dims:
            if dims not in (MAIN, ALL):
                whole(f"A number of dimensions other than {MAIN!r} and {ALL!r}", dims)
        for k in self.k:
            whole("k", k)
        if not (self.methods and self.dims and self.k):
            raise InputError("A benchmark needs at least one method, number of dimensions and k.")
        whole("replicates", self.replicates)
        if self.n_cells is not None:
            whole("n_cells", self.n_cells, least=max(self.k) + 1)
        positive("depth", self.depth)
        one_of("thorough", self.thorough, True, False)
        seed_of(self.seed)

    @property
    def files(self) -> list[Path]:
        """All that will be read."""
        sources = chain.from_iterable(self.sources.values())
        return [source.data for source in sources if isinstance(source.data, Path)]

    @classmethod
    def of(cls, given: Mapping[str, Any], folder: Path = Path()) -> "Plan":
        """From the words of a plan file. Relative paths start at `folder`."""
        known = [*(f.name for f in fields(cls) if f.name != "sources"), *_BENCHMARKS]
        if unknown := [name for name in given if name not in known]:
            raise InputError(
                f"A benchmark has no setting {unknown[0]!r}. It takes {', '.join(known)}."
            )
        settings = {"methods": ALL, **given}
        if ALL in _listed(settings["methods"]):
            settings["methods"] = list(METHODS)
        if all(settings.get(name) is None for name in _BENCHMARKS):
            settings["simulation"] = list(PUBLISHED_DIMS)
        sources = {}
        for benchmark in _BENCHMARKS:
            entries = _listed(settings.pop(benchmark, None))
            sources[benchmark] = _told_apart([_source(e, benchmark, folder) for e in entries])
            if len({source.name for source in sources[benchmark]}) < len(entries):
                raise InputError(f"Two data sets of {benchmark} have one name. Give each a `name`.")
        for name in settings.keys() & {"methods", "overdispersions", "dims", "k"}:
            settings[name] = list(dict.fromkeys(_listed(settings[name])))
        if settings.get("n_cells") == ALL:
            settings["n_cells"] = None
        return cls(sources, **settings)


def read_plan(path: Path) -> dict[str, Any]:
    """The settings in a TOML file."""
    with reading(path):
        try:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from error


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _told_apart(sources: list[Input]) -> list[Input]:
    """Files of one name, such as two of Cell Ranger's, are named by their folders."""
    files = [source.data for source in sources if isinstance(source.data, Path)]
    names = [source.name for source in sources]
    are_defaults = names == [_default_name(file) for file in dict.fromkeys(files)]
    if len(set(names)) == len(names) or not are_defaults:
        return sources
    return [replace(s, name=name) for s, name in zip(sources, telling_names(files), strict=True)]


def _default_name(data: object) -> str:
    return data.name.partition(".")[0] if isinstance(data, Path) else "data"


def _source(entry: Any, benchmark: str, folder: Path) -> Input:
    simulated = benchmark == "simulation"
    if not isinstance(entry, Mapping):
        entry = {"simulator" if simulated else "data": entry}
    entry = dict(entry)
    known = [f.name for f in fields(Input)]
    if unknown := [name for name in entry if name not in known]:
        raise InputError(f"A data set has no setting {unknown[0]!r}. It takes {', '.join(known)}.")
    if simulated and entry.get("simulator") == "atlas":
        raise InputError("The atlas has no true neighbours to score against. Choose another.")
    if simulated and str(entry.get("simulator")) not in SIMULATORS:
        raise InputError(
            f"There is no simulator {entry.get('simulator')!r}. Choose from {some(SIMULATORS, 9)}."
        )
    if isinstance(data := entry.get("data"), str | os.PathLike):
        data = entry["data"] = folder / Path(data).expanduser()
        if not data.exists():
            raise InputError(f"There is no file or folder at {data}. Check the path.")
    elif not isinstance(data, AnnData) and not (simulated and data is None):
        raise InputError(f"The data for {benchmark} must be a path or an AnnData, not {data!r}.")
    if entry.get("dims") is not None:
        whole("A data set's dims", entry["dims"])
    return Input(**{"name": entry.get("simulator") or _default_name(data)} | entry)
