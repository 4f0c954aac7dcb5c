"""Resolves SOURCE and the given options to inputs and a full set of options. Flags override a config file."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from pglite import config_files
from pglite.config import GNN_OPTIONS, InputOptions, TrainOptions, ValidateOptions, check_options, flag, options_from
from pglite.errors import ConfigError
from pglite.graph import metapaths
from pglite.loaders.files.objects import as_edge_table, as_table
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput
from pglite.loaders.loaded_graph import LoadedGraph
from pglite.paddle import pglbox_config

# A source is a path, a config as a dict, a Graph, or any object of pglite.loaders.files.objects.
Source: TypeAlias = str | os.PathLike[str] | Any

# These options mean nothing without a node file.
NEED_NODES = ("node_id_column", "nodes_type", "missing_nodes", "float_features", "split_slots", "max_slot_values")
# These are all that act on a node file alone.
_FOR_NODES_ALONE = (
    *("node_id_column", "float_features", "split_slots", "max_slot_values", "id_type", "encoding", "max_bad_rows"),
    *("nodes_type", "bad_rows", "threads", "strict", "dim", "precision", "warm_start"),
)


@dataclass(frozen=True)
class OnePeriod:
    """A source that stands for one run of a config with online_train."""

    config: str
    period: datetime


@dataclass(frozen=True)
class ReadSource:
    """What a source and the caller's options say, before defaults fill the gaps."""

    name: str
    settings: dict[str, Any]  # These are the options that the caller gave, over those that the source implies.
    make_inputs: Callable[[TrainOptions], Inputs]
    nodes: Source | None = None
    is_config: bool = False
    keys: dict[str, str] = field(default_factory=dict)  # It maps flags to the keys of a PGLBox config.
    spoken_for: Collection[str] = ()  # The source settles these options even where `settings` lacks them.


def resolve(source: Source, kind: type[InputOptions], given: Mapping[str, object]) -> tuple[Inputs, TrainOptions]:
    """The inputs that `source` stands for, and the full options.

    `kind` says which options the caller may give. A config may hold any, so that it serves every command.
    """
    read = read_source(source, kind, given)
    return inputs_and_options(read, read.settings, for_training=kind is not InputOptions)


def read_source(
    source: Source, kind: type[InputOptions], given: Mapping[str, object], earlier: Mapping[str, object] | None = None
) -> ReadSource:
    """`earlier` are the options that a warm start will add. They override what an object implies."""
    earlier = dict(earlier or {})
    given = dict(given)
    nodes = given.pop("nodes", None)
    flags = check_options(kind, given)
    if isinstance(source, LoadedGraph):
        return _from_graph(source, flags if nodes is None else flags | {"nodes": nodes}, earlier)
    if source is None and kind is ValidateOptions:
        return _nodes_alone(nodes, flags)
    period = None
    if isinstance(source, OnePeriod):
        period = source.period
        source = source.config
    path = _as_path("SOURCE", source)
    if config_files.is_config(path or source):
        name = path or "<config>"
        with config_files.naming_errors(name):
            config = config_files.read(source if path is None else Path(path), flags, period)
        return ReadSource(name, config.settings, config.make_inputs, nodes, True, config.keys, config.spoken_for)
    if path is not None:
        return ReadSource(path, flags, lambda options: Inputs([EdgeInput(path, options)], []), nodes)
    edges = as_edge_table("SOURCE", source, earlier | flags)
    implied = {name: value for name, value in edges.settings.items() if name not in earlier}

    def inputs_of_table(options: TrainOptions) -> Inputs:
        return Inputs([EdgeInput(edges.table, options, lone_nodes=edges.lone_nodes)], [])

    return ReadSource("<table>", implied | flags, inputs_of_table, nodes)


def inputs_and_options(
    source: ReadSource, settings: Mapping[str, Any], *, for_training: bool
) -> tuple[Inputs, TrainOptions]:
    """`settings` are those of the source, and any that a warm start adds."""
    with pglbox_config.naming_keys(source.keys) if source.keys else nullcontext():
        return _inputs_and_options(source, settings, for_training)


def naming_keys(inputs: Inputs) -> AbstractContextManager[None]:
    """Inside this, errors name the keys of a PGLBox config instead of the flags that they stand for."""
    return nullcontext() if inputs.pglbox is None else pglbox_config.naming_keys(inputs.pglbox.keys)


def _inputs_and_options(
    source: ReadSource, settings: Mapping[str, Any], for_training: bool
) -> tuple[Inputs, TrainOptions]:
    if not for_training:
        # The data of a config can be read even if its way of training would be refused.
        settings = {name: value for name, value in settings.items() if name not in (*GNN_OPTIONS, "temperature")}
        settings = {name: value for name, value in settings.items() if (name, value) != ("epochs", 0)}
    naming_config = config_files.naming_errors(source.name) if source.is_config else nullcontext()
    with naming_config, pglbox_config.naming_keys(source.keys):
        options = options_from(settings)
        inputs = replace(source.make_inputs(options), name=source.name)
    inputs = _with_end_types(inputs, options)
    if source.nodes is not None:
        node_input = NodeInput(as_data("--nodes", source.nodes), options.for_nodes(), type=options.nodes_type)
        inputs = replace(inputs, nodes=[node_input])
        options = msgspec.structs.replace(options, nodes=node_input.name)
    for name in NEED_NODES:
        if not inputs.nodes and getattr(options, name) != getattr(InputOptions(), name):
            raise ConfigError(f"{flag(name)} needs a node file (--nodes)")
    if for_training:
        _check_training(inputs, options)
        timed = [replace(edges, time_column=options.holdout_by) for edges in inputs.edges]
        inputs = replace(inputs, edges=timed)
    return inputs, options


def as_data(name: str, source: Source) -> str | pa.Table:
    """A source of nodes as a path or a table. `name` is what an error message calls it."""
    return _as_path(name, source) or as_table(name, source)


def _as_path(name: str, source: Source) -> str | None:
    if not isinstance(source, str | bytes | os.PathLike):
        return None
    if not os.fspath(source):
        raise ConfigError(f"{name}: expected a path, found an empty string")
    return os.fsdecode(source)


def _from_graph(graph: LoadedGraph, flags: dict[str, Any], earlier: Mapping[str, object]) -> ReadSource:
    """A graph has been read already, so an option about reading may only repeat what it was read with."""
    for name, value in flags.items():
        is_about_reading = name in InputOptions.__struct_fields__ and name not in ("threads", "task")
        if is_about_reading and (name == "nodes" or value != graph._settings.get(name)):
            raise _read_already(name)
    for name in ("directed", "weighted"):
        if earlier.get(name) and not graph._settings[name] and name not in flags:
            raise ConfigError(
                f"--warm-start: the last run had {flag(name)}, and this Graph was loaded without; "
                f"load it with {name}=True, or train with {name}=False"
            )

    def make_inputs(options: TrainOptions) -> Inputs:
        if options.holdout_by is not None:
            raise _read_already("holdout_by")
        if options.task == "recommend" and graph._has_unread_verdicts:
            raise ConfigError("this Graph has its dislikes as edges; load it with task='recommend', or pass its source")
        return graph._inputs

    spoken_for = [name for name in InputOptions.__struct_fields__ if name != "task"]
    return ReadSource(graph._inputs.name, graph._settings | flags, make_inputs, spoken_for=spoken_for)


def _nodes_alone(nodes: Source | None, flags: dict[str, Any]) -> ReadSource:
    if nodes is None:
        raise ConfigError("expected SOURCE, or --nodes FILE alone")
    for name in flags:
        if name not in _FOR_NODES_ALONE:
            raise ConfigError(f"{flag(name)} needs SOURCE, the edges")
    name = _as_path("--nodes", nodes) or "<table>"
    return ReadSource(name, flags, lambda _: Inputs([], []), nodes, spoken_for=("types", "metapaths"))


def _read_already(name: str) -> ConfigError:
    return ConfigError(f"{flag(name)} cannot be used with a Graph, which is read already; pass its source")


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
