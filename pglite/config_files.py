"""Reads a config, from a YAML file or a dict: the inputs that it lists, and the options that it sets."""

import glob
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from pglite._support.disk import require_local
from pglite.errors import ConfigError, printable, without_secrets
from pglite.loaders.files.objects import EdgeTable, as_edge_table, as_table, is_sparse
from pglite.loaders.files.uris import below, is_uri
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput
from pglite.methods.choice import train_options
from pglite.options.declaration import Trait, check_options, flag, having
from pglite.options.inputs import INPUT_OPTIONS, InputOptions
from pglite.options.run import RunOptions
from pglite.paddle import pglbox_config
from pglite.paddle.pglbox_periods import Periods, for_period, is_online, periods_of

T = TypeVar("T")


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An item of a config's edges or nodes, with the options that apply to it alone."""

    path: Any  # In a dict, it may be a frame or another object.
    delimiter: str | None = None
    encoding: str | None = None


class _NodeEntry(_Entry, frozen=True):
    type: str | None = None
    node_id_column: str | None = None


class _EdgeEntry(_Entry, frozen=True):
    name: str | None = None
    source: str | None = None
    target: str | None = None
    directed: bool | None = None
    weighted: bool | None = None
    header: bool | None = None
    columns: str | list[str | int] | None = None


class _Data(msgspec.Struct, frozen=True):
    """The keys of a config that name its files. All its other keys are options."""

    edges: list[_EdgeEntry]
    nodes: list[_NodeEntry] = []


def is_config(source: object) -> bool:
    """Whether a source is the path of a config, or a dict that is one rather than a table of columns."""
    if isinstance(source, str):
        name = without_secrets(source) if is_uri(source) else source
        return name.lower().endswith((".yaml", ".yml"))
    if not isinstance(source, dict) or is_sparse(source):
        return False
    edges = source.get("edges")
    is_column = isinstance(edges, list) and bool(edges) and isinstance(edges[0], Number)
    return ("edges" in source and not is_column) or pglbox_config.is_pglbox(source)


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        error.origin = printable(name)
        raise
    except msgspec.ValidationError as error:
        raise ConfigError(f"{printable(name)}: {error}") from None


@dataclass(frozen=True)
class Config:
    """A config that has been parsed. It serves as a source, so that nothing reads the file again."""

    name: str
    keys: Mapping[str, Any]
    folder: Path  # Its paths start here.
    period: datetime | None = None  # It chooses one run of a config with online_train.


@dataclass(frozen=True)
class ReadSource:
    """What a source and the caller's options say, before defaults fill the gaps."""

    name: str
    settings: dict[str, Any]  # These are the options that the caller gave, over those that the source implies.
    make_inputs: Callable[[RunOptions], Inputs]
    nodes: Any = None
    is_config: bool = False
    keys: dict[str, str] = field(default_factory=dict)  # It maps flags to the keys of a PGLBox config.
    spoken_for: Collection[str] = ()  # The source settles these options even where `settings` lacks them.


class OnlineConfig(NamedTuple):
    config: Config
    periods: Periods
    working_root: str | None
    has_warm_start: bool

    def at(self, period: datetime) -> Config:
        return replace(self.config, period=period)


def opened(source: T) -> T | Config:
    """The parsed config, if the source is one."""
    if not is_config(source):
        return source
    if isinstance(source, dict):
        return Config("<config>", source, Path())
    from pglite.loaders.files.yaml_files import read_config  # Only a run with a config pays for importing PyYAML.

    path = Path(str(source))
    with naming_errors(str(source)):
        require_local(path)
        return Config(str(source), read_config(path), path.parent)


def read_online(source: object) -> OnlineConfig | None:
    """What the source says about its periods, if it is a PGLBox config with online_train."""
    if not isinstance(source, Config) or not pglbox_config.is_pglbox(source.keys):
        return None
    with naming_errors(source.name):
        if not is_online(source.keys):
            return None
        periods = periods_of(source.keys)
        root = source.keys.get("working_root")
        has_warm_start = "warm_start" in pglbox_config.options_of(source.keys, {})

    def located(place: str) -> str:
        return place if is_uri(place) else str(source.folder / place)

    working_root = located(str(root)) if root else None
    return OnlineConfig(source, periods._replace(folder=located(periods.folder)), working_root, has_warm_start)


def read(source: Config, flags: dict[str, Any], nodes: object) -> ReadSource:
    folder = source.folder
    config = source.keys if source.period is None else for_period(source.keys, source.period)
    is_pglbox = pglbox_config.is_pglbox(config)
    keys = pglbox_config.keys_by_flag(config, flags) if is_pglbox else {}
    if is_pglbox:
        with pglbox_config.naming_keys(keys):
            settings = pglbox_config.options_of(config, flags)
    else:
        option_keys = {key: value for key, value in config.items() if key not in _Data.__struct_fields__}
        settings = check_options(train_options(), option_keys, from_text=True)
    paths = {
        name: _locate(folder, settings[name]) for name in having(train_options(), Trait.PATH) if settings.get(name)
    }
    if is_pglbox:
        paths |= {name: _locate(folder, *steps) for name, steps in pglbox_config.paths_in_data_folder(config).items()}

    def make_inputs(options: RunOptions) -> Inputs:
        if is_pglbox:
            inputs = pglbox_config.inputs_of(config, options, flags, partial(_locate, folder))
        else:
            data = msgspec.convert({key: _entries(config[key]) for key in ("edges", "nodes") if key in config}, _Data)
            edges = [_edge_input(entry, options, flags, folder) for entry in data.edges]
            inputs = Inputs(edges, [_node_input(entry, options, folder) for entry in data.nodes])
        if not inputs.edges:
            raise ConfigError("expected at least one edge file, found none")
        return inputs

    return ReadSource(source.name, settings | paths | flags, make_inputs, nodes, True, keys, _spoken_for(config, keys))


def _spoken_for(config: Mapping[str, Any], keys: Mapping[str, str]) -> list[str]:
    if keys:  # Each key of a PGLBox config has a meaning when it is left out, too.
        return ["types", *(name for name in train_options() if flag(name) in keys)]
    entries = [entry for entry in _entries(config.get("edges")) if isinstance(entry, dict)]
    names_its_types = all(entry.get("source") or entry.get("target") for entry in entries)
    names = ["types"] if names_its_types else []
    return [*names, "nodes"] if _entries(config.get("nodes")) else names


def _entries(value: object) -> list[object]:
    """The items of `edges` or `nodes` as mappings. A single item needs no list, and a bare path no mapping."""
    if value is None:
        return []
    is_pairs = isinstance(value, list) and bool(value) and isinstance(value[0], tuple)
    items = value if isinstance(value, list) and not is_pairs else [value]
    return [item if _is_entry(item) else {"path": item} for item in items]


def _is_entry(item: object) -> bool:
    """A dict is an entry, unless it is a table of columns."""
    if not isinstance(item, dict) or is_sparse(item):
        return False
    has_single_values = any(isinstance(value, str | bool) for value in item.values())
    return "path" in item or has_single_values or not item


def _locate(folder: Path, *steps: str) -> str:
    """The path, pattern or URI that `steps` give in a config in `folder`. A URI discards the steps before it."""
    uris = [index for index, step in enumerate(steps) if is_uri(step)]
    if uris:
        uri, *rest = steps[uris[-1] :]
        return below(uri, *rest) if rest else uri
    exact = folder.joinpath(*steps)
    if os.path.lexists(exact):
        return str(exact)
    # The steps may be a pattern, but the name of the config's folder must not be read as one.
    return str(Path(glob.escape(str(folder)), *steps))


def _edge_input(entry: _EdgeEntry, options: InputOptions, flags: Mapping[str, Any], folder: Path) -> EdgeInput:
    own = _own_options(entry) | {name: value for name, value in flags.items() if name in INPUT_OPTIONS}
    types = (entry.source, entry.target)
    if isinstance(entry.path, str | os.PathLike):
        path = _locate(folder, os.fspath(entry.path))
        return EdgeInput(path, replace(options, **own), edge_type=_edge_name(entry), types=types)
    settings = vars(options) | own
    if entry.source != entry.target:
        settings["types"] = types
    edges: EdgeTable = as_edge_table("edges", entry.path, settings)
    if "directed" in edges.settings:
        own.setdefault("directed", edges.settings["directed"])
    if types == (None, None) and options.types is None and "types" in edges.settings:
        raise ConfigError("expected source and target, the types of a matrix's rows and columns, found neither")
    own_options = replace(options, **own)
    return EdgeInput(edges.table, own_options, edge_type=_edge_name(entry), types=types, lone_nodes=edges.lone_nodes)


def _node_input(entry: _NodeEntry, options: InputOptions, folder: Path) -> NodeInput:
    is_path = isinstance(entry.path, str | os.PathLike)
    data = _locate(folder, os.fspath(entry.path)) if is_path else as_table("nodes", entry.path)
    return NodeInput(data, replace(options.for_nodes(), **_own_options(entry)), type=entry.type or options.nodes_type)


def _edge_name(entry: _EdgeEntry) -> str:
    if entry.name:
        return entry.name
    if entry.source and entry.target:
        return f"{entry.source}-{entry.target}"
    return "edge"


def _own_options(entry: _Entry) -> dict[str, Any]:
    """The options that an entry sets. They override the config's, and the flags override both."""
    fields = msgspec.structs.asdict(entry)
    own = {name: value for name, value in fields.items() if name in INPUT_OPTIONS}
    return check_options(INPUT_OPTIONS, {name: value for name, value in own.items() if value is not None})
