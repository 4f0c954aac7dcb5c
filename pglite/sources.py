"""Resolves SOURCE and the given options to inputs and a full set of options. Flags override a config file."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from pglite.config import PATHS, InputOptions, TrainOptions, check_options, flag, options_from
from pglite.errors import ConfigError, printable
from pglite.graph import metapaths
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput, is_uri
from pglite.paddle import pglbox_config

# A source is a path, or anything that pyarrow.table takes.
Source: TypeAlias = str | os.PathLike[str] | Any

# These options mean nothing without a node file.
_NEED_NODES = ("node_id_column", "missing_nodes", "float_features", "max_slot_values")


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An item of a config's edges or nodes, with the options that apply to it alone."""

    path: str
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
    columns: str | None = None


class _Data(msgspec.Struct, frozen=True):
    """The keys of a config that name its files. All its other keys are options."""

    edges: str | list[str | _EdgeEntry]
    nodes: str | list[str | _NodeEntry] | None = None


def resolve(source: Source, kind: type[InputOptions], given: Mapping[str, object]) -> tuple[Inputs, TrainOptions]:
    """The inputs that `source` stands for, and the full options.

    `kind` says which options the caller may give. A config may hold any, so that it serves every command.
    """
    given = dict(given)
    nodes = given.pop("nodes", None)
    flags = check_options(kind, given)
    data = as_data("SOURCE", source)
    if isinstance(data, str) and data.lower().endswith((".yaml", ".yml")):
        try:
            inputs, options = _from_config(Path(data), flags)
        except (ConfigError, msgspec.ValidationError) as error:
            raise ConfigError(f"{printable(data)}: {error}") from None
    else:
        options = options_from(flags)
        inputs = Inputs([EdgeInput(data, options)], [])
    inputs = _with_end_types(inputs, options)
    if nodes is not None:
        node_input = NodeInput(as_data("--nodes", nodes), options.for_nodes())
        inputs = replace(inputs, nodes=[node_input])
        options = msgspec.structs.replace(options, nodes=node_input.name)
    for name in _NEED_NODES:
        if not inputs.nodes and getattr(options, name) != getattr(InputOptions(), name):
            raise ConfigError(f"{flag(name)} needs a node file (--nodes)")
    if kind is not InputOptions:
        _check_training(inputs, options)
        timed = [replace(edges, time_column=options.holdout_by) for edges in inputs.edges]
        inputs = replace(inputs, edges=timed)
    return inputs, options


def _with_end_types(inputs: Inputs, options: InputOptions) -> Inputs:
    """Apply --types to each edge input that names no types of its own."""
    types = options.end_types()
    if types is None:
        return inputs
    if not any(edges.types in ((None, None), types) for edges in inputs.edges):
        raise ConfigError("--types has no effect, since the config names other types for its edges")
    typed = []
    for edges in inputs.edges:
        if edges.types == (None, None):
            name = "-".join(types) if edges.edge_type == "edge" else edges.edge_type
            edges = replace(edges, types=types, edge_type=name)
        typed.append(edges)
    return replace(inputs, edges=typed)


def _check_training(inputs: Inputs, options: TrainOptions) -> None:
    """Refuse the mistakes that can be seen before any data is read."""
    if inputs.pglbox is not None and inputs.pglbox.refusals:
        raise ConfigError("\n".join(inputs.pglbox.refusals))
    if options.metapaths is not None:
        declared = []
        for edges in inputs.edges:
            source_type, target_type = edges.types
            declared.append(metapaths.Declared(edges.edge_type, source_type, target_type, edges.options.directed))
        metapaths.check(metapaths.parse(options.metapaths), declared, options.walk_length)
    if options.exclude_pairs is not None:
        metapaths.parse_pairs(options.exclude_pairs)
    if options.slots and not inputs.nodes and inputs.pglbox is None:
        raise ConfigError("--slots needs a node file (--nodes)")


def as_data(name: str, source: Source) -> str | pa.Table:
    """The source as a path or a table. `name` is what an error message calls it."""
    if isinstance(source, str | bytes | os.PathLike):
        if not os.fspath(source):
            raise ConfigError(f"{name}: expected a path, found an empty string")
        return os.fsdecode(source)
    try:
        return source if isinstance(source, pa.Table) else pa.table(source)
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        message = f"{name}: expected a path or what pyarrow.table takes, found {type(source).__name__}: {error}"
        raise ConfigError(message) from None


def _from_config(path: Path, flags: dict[str, Any]) -> tuple[Inputs, TrainOptions]:
    from pglite.loaders.yaml_files import read_config  # Only a run with a config pays for importing PyYAML.

    config = read_config(path)
    folder = path.parent
    if pglbox_config.is_pglbox(config):
        settings = pglbox_config.options_of(config, flags)
        options = _merge_options(settings, flags, folder)
        inputs = pglbox_config.inputs_of(config, options, partial(_locate, folder))
    else:
        option_keys = {key: value for key, value in config.items() if key not in _Data.__struct_fields__}
        settings = check_options(TrainOptions, option_keys, from_text=True)
        options = _merge_options(settings, flags, folder)
        data = msgspec.convert(config, _Data)
        edges = [_edge_input(entry, options, flags, folder) for entry in _as_list(data.edges)]
        nodes = [_node_input(entry, options, folder) for entry in _as_list(data.nodes)]
        inputs = Inputs(edges, nodes)
    if not inputs.edges:
        raise ConfigError("expected at least one edge file, found none")
    return inputs, options


def _locate(folder: Path, *steps: str) -> str:
    """The path, pattern or URI that `steps` give in a config in `folder`. A URI discards the steps before it."""
    uris = [index for index, step in enumerate(steps) if is_uri(step)]
    if uris:
        return "/".join(steps[uris[-1] :])
    exact = folder.joinpath(*steps)
    if os.path.lexists(exact):
        return str(exact)
    # The steps may be a pattern, but the name of the config's folder must not be read as one.
    return str(Path(glob.escape(str(folder)), *steps))


def _merge_options(settings: dict[str, Any], flags: dict[str, Any], folder: Path) -> TrainOptions:
    """The options from a config's settings, whose paths start at its folder, and from the flags, which win."""
    paths = {name: _locate(folder, settings[name]) for name in PATHS if settings.get(name)}
    merged: dict[str, Any] = settings | paths | flags
    return options_from(merged)


def _as_list(entries: Any) -> list[Any]:
    if entries is None:
        return []
    return entries if isinstance(entries, list) else [entries]


def _edge_input(entry: str | _EdgeEntry, options: InputOptions, flags: Mapping[str, Any], folder: Path) -> EdgeInput:
    if isinstance(entry, str):
        entry = _EdgeEntry(entry)
    path = _locate(folder, entry.path)
    entry_options = _entry_options(entry, options, flags)
    return EdgeInput(path, entry_options, edge_type=_edge_name(entry), types=(entry.source, entry.target))


def _node_input(entry: str | _NodeEntry, options: InputOptions, folder: Path) -> NodeInput:
    if isinstance(entry, str):
        entry = _NodeEntry(entry)
    path = _locate(folder, entry.path)
    entry_options = _entry_options(entry, options.for_nodes(), flags={})
    return NodeInput(path, entry_options, type=entry.type)


def _edge_name(entry: _EdgeEntry) -> str:
    if entry.name:
        return entry.name
    if entry.source and entry.target:
        return f"{entry.source}-{entry.target}"
    return "edge"


def _entry_options(entry: _Entry, options: InputOptions, flags: Mapping[str, Any]) -> InputOptions:
    """The options for one entry. Its own override the config's, and the flags override both."""
    own = {name: value for name, value in msgspec.to_builtins(entry).items() if name in options.__struct_fields__}
    merged = msgspec.structs.asdict(options) | own | dict(flags)
    return type(options)(**merged)
