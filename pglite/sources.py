"""SOURCE and the given options, resolved to inputs and a full set of options. Flags override a config file."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from pglite.config import PATHS, InputOptions, TrainOptions, check_options, flag
from pglite.errors import ConfigError, printable
from pglite.graph import metapaths
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput, is_uri
from pglite.paddle import pglbox_config

Source: TypeAlias = str | os.PathLike[str] | Any  # or anything that pyarrow.table takes

_NEED_NODES = ("node_id_column", "missing_nodes", "float_features", "max_slot_values")


class _Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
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
    edges: str | list[str | _EdgeEntry]
    nodes: str | list[str | _NodeEntry] | None = None


def resolve(source: Source, kind: type[InputOptions], given: Mapping[str, object]) -> tuple[Inputs, TrainOptions]:
    """`kind` says which options the caller may give. A config may hold any, so that it serves every command."""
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
        options = TrainOptions(**flags)
        inputs = Inputs([EdgeInput(data, options)], [])
    if nodes is not None:
        node_input = NodeInput(as_data("--nodes", nodes), options.for_nodes())
        inputs = replace(inputs, nodes=[node_input])
        options = msgspec.structs.replace(options, nodes=node_input.name)
    for name in _NEED_NODES:
        if not inputs.nodes and getattr(options, name) != getattr(InputOptions(), name):
            raise ConfigError(f"{flag(name)} needs a node file (--nodes)")
    if kind is not InputOptions:
        _check_training(inputs, options)
    return inputs, options


def _check_training(inputs: Inputs, options: TrainOptions) -> None:
    """All that can be refused before any data is read."""
    if inputs.pglbox is not None and inputs.pglbox.refusals:
        raise ConfigError("\n".join(inputs.pglbox.refusals))
    if options.metapaths is not None:
        declared = [metapaths.Declared(each.edge_type, *each.types, each.options.directed) for each in inputs.edges]
        metapaths.check(metapaths.parse(options.metapaths), declared, options.walk_length)
    if options.exclude_pairs is not None:
        metapaths.parse_pairs(options.exclude_pairs)
    if options.slots and not inputs.nodes and inputs.pglbox is None:
        raise ConfigError("--slots needs a node file (--nodes)")


def as_data(name: str, source: Source) -> str | pa.Table:
    if isinstance(source, str | bytes | os.PathLike):
        if not os.fspath(source):
            raise ConfigError(f"{name}: expected a path, found an empty string")
        return os.fsdecode(source)
    try:
        return source if isinstance(source, pa.Table) else pa.table(source)
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise ConfigError(
            f"{name}: expected a path or what pyarrow.table takes, found {type(source).__name__}: {error}"
        ) from None


def _from_config(path: Path, flags: dict[str, Any]) -> tuple[Inputs, TrainOptions]:
    from pglite.loaders.yaml_files import read_config  # Only a run with a config pays for importing PyYAML.

    def locate(*steps: str) -> str:
        remote = [place for place, step in enumerate(steps) if is_uri(step)]
        if remote:
            return "/".join(steps[remote[-1] :])
        exact = path.parent.joinpath(*steps)
        return str(exact if os.path.lexists(exact) else Path(glob.escape(str(path.parent)), *steps))

    def located(settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {name: locate(settings[name]) for name in PATHS if settings.get(name)}

    config = read_config(path)
    if pglbox_config.is_pglbox(config):
        options = TrainOptions(**located(pglbox_config.options_of(config, flags)) | flags)
        inputs = pglbox_config.inputs_of(config, options, locate)
    else:
        rest = {key: value for key, value in config.items() if key not in _Data.__struct_fields__}
        options = TrainOptions(**located(check_options(TrainOptions, rest, from_text=True)) | flags)
        data = msgspec.convert(config, _Data)
        edges = [_EdgeEntry(entry) if isinstance(entry, str) else entry for entry in _listed(data.edges)]
        nodes = [_NodeEntry(entry) if isinstance(entry, str) else entry for entry in _listed(data.nodes)]
        inputs = Inputs(
            [
                EdgeInput(locate(e.path), _own(e, options, flags), None, _edge_name(e), (e.source, e.target))
                for e in edges
            ],
            [NodeInput(locate(n.path), _own(n, options.for_nodes(), {}), None, n.type) for n in nodes],
        )
    if not inputs.edges:
        raise ConfigError("expected at least one edge file, found none")
    return inputs, options


def _listed(entries: Any) -> list[Any]:
    return [] if entries is None else entries if isinstance(entries, list) else [entries]


def _edge_name(entry: _EdgeEntry) -> str:
    return entry.name or (f"{entry.source}-{entry.target}" if entry.source and entry.target else "edge")


def _own(entry: _Entry, options: InputOptions, flags: Mapping[str, Any]) -> InputOptions:
    """The options for one entry: its own over the file's, and the flags over both."""
    own = {name: value for name, value in msgspec.to_builtins(entry).items() if name in options.__struct_fields__}
    return type(options)(**msgspec.structs.asdict(options) | own | dict(flags))
