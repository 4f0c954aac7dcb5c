"""Resolves SOURCE and the given options to inputs and a full set of options. Flags override a config file."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeAlias

import pyarrow as pa

from pglite import config_files
from pglite.config_files import ReadSource
from pglite.errors import ConfigError
from pglite.loaders.files.objects import as_edge_table, as_table
from pglite.loaders.inputs import EdgeInput, Inputs, NodeInput
from pglite.loaders.loaded_graph import LoadedGraph
from pglite.methods.choice import method_of, options_from, validate_options
from pglite.options.declaration import Declarations, Trait, check_options, declared, flag
from pglite.options.inputs import INPUT_OPTIONS, InputOptions
from pglite.options.run import RunOptions
from pglite.paddle import pglbox_config

# A source is a path, a config as a dict, a Graph, or any object of pglite.loaders.files.objects.
Source: TypeAlias = str | os.PathLike[str] | Any

NO_EDGES = object()  # As a source, it stands for the option nodes alone.


def resolve(source: Source, given: Mapping[str, object]) -> tuple[Inputs, RunOptions]:
    """The inputs that `source` stands for, and the options that say how to read them."""
    read = read_source(source, INPUT_OPTIONS, given)
    with pglbox_config.naming_keys(read.keys):
        return inputs_and_options(read, read.settings, for_training=False)


def read_source(
    source: Source, accepted: Declarations, given: Mapping[str, object], earlier: Mapping[str, object] | None = None
) -> ReadSource:
    """The caller may give the `accepted` options. A config may hold any, so that it serves every command.

    `earlier` are the options that a warm start will add. They override what an object implies.
    """
    earlier = dict(earlier or {})
    given = dict(given)
    nodes = given.pop("nodes", None)
    flags = check_options(accepted, given)
    if isinstance(source, LoadedGraph):
        return _from_graph(source, flags if nodes is None else flags | {"nodes": nodes}, earlier)
    if source is NO_EDGES:
        name = _as_path("--nodes", nodes) or "<table>"
        return ReadSource(name, flags, lambda _: Inputs([], []), nodes, spoken_for=("types", "metapaths"))
    path = _as_path("SOURCE", source)
    source = config_files.opened(path or source)
    if isinstance(source, config_files.Config):
        with config_files.naming_errors(source.name):
            return config_files.read(source, flags, nodes)
    if path is not None:
        return ReadSource(path, flags, lambda options: Inputs([EdgeInput(path, options)], []), nodes)
    edges = as_edge_table("SOURCE", source, earlier | flags)
    implied = {name: value for name, value in edges.settings.items() if name not in earlier}

    def inputs_of_table(options: RunOptions) -> Inputs:
        return Inputs([EdgeInput(edges.table, options, lone_nodes=edges.lone_nodes)], [])

    return ReadSource("<table>", implied | flags, inputs_of_table, nodes)


def naming_keys(inputs: Inputs) -> AbstractContextManager[None]:
    """Inside this, errors name the keys of a PGLBox config instead of the flags that they stand for."""
    return nullcontext() if inputs.pglbox is None else pglbox_config.naming_keys(inputs.pglbox.keys)


def inputs_and_options(
    source: ReadSource, settings: Mapping[str, Any], *, for_training: bool
) -> tuple[Inputs, RunOptions]:
    """`settings` are those of the source, and any that a warm start adds."""
    # The data of a config can be read even if its way of training would be refused.
    reading = {
        name: settings[name] for name in settings.keys() & validate_options().keys() & declared(RunOptions).keys()
    }
    with config_files.naming_errors(source.name) if source.is_config else nullcontext():
        options = options_from(settings) if for_training else RunOptions(**reading)
        inputs = replace(source.make_inputs(options), name=source.name)
    inputs = _with_end_types(inputs, options)
    if source.nodes is not None:
        node_input = NodeInput(as_data("--nodes", source.nodes), options.for_nodes(), type=options.nodes_type)
        inputs = replace(inputs, nodes=[node_input])
        options = replace(options, nodes=node_input.name)
    if not inputs.nodes and (changed := options.changed(Trait.ON_NODE_FILE)):
        raise ConfigError(f"{flag(changed[0])} needs a node file (--nodes)")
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
        is_about_reading = name in INPUT_OPTIONS and name not in ("threads", "task")
        if is_about_reading and (name == "nodes" or value != graph._settings.get(name)):
            raise _read_already(name)
    for name in ("directed", "weighted"):
        if earlier.get(name) and not graph._settings[name] and name not in flags:
            raise ConfigError(
                f"the last run had {flag(name)}, and this Graph was loaded without",
                advice=f"load it with {name}=True, or train with {name}=False",
                subject="--warm-start",
            )

    def make_inputs(options: RunOptions) -> Inputs:
        if options.holdout_by is not None:
            raise _read_already("holdout_by")
        if options.task == "recommend" and graph._has_unread_verdicts:
            raise ConfigError(
                "this Graph has its dislikes as edges", advice="load it with task='recommend', or pass its source"
            )
        return graph._inputs

    spoken_for = [name for name in INPUT_OPTIONS if name != "task"]
    return ReadSource(graph._inputs.name, graph._settings | flags, make_inputs, spoken_for=spoken_for)


def _read_already(name: str) -> ConfigError:
    return ConfigError(f"{flag(name)} cannot be used with a Graph, which is read already", advice="pass its source")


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


def _check_training(inputs: Inputs, options: RunOptions) -> None:
    """Refuse the mistakes that can be seen before any data is read."""
    if inputs.pglbox is not None and inputs.pglbox.refusals:
        raise ConfigError("\n".join(inputs.pglbox.refusals))
    method_of(options).check(options, inputs)
    if options.slots and not inputs.nodes and inputs.pglbox is None:
        raise ConfigError("--slots needs a node file (--nodes)")
