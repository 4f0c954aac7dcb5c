"""The options that name things in the data, resolved against the loaded graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite.config import InputOptions, TrainOptions, flag, names_in
from pglite.errors import ConfigError, printable, quoted, require_among
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes, type_codes
from pglite.graph.routes import Routes
from pglite.graph.slots import Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.load import load_part

_NEED_SLOTS = ("slot_weight", "id_dropout", "slot_pool", "slot_optimizer", "slot_lr")


@dataclass(frozen=True)
class Exported:
    """None sets no condition. It holds for carried nodes too, which the graph lacks."""

    types: list[str] | None
    listed: list[NodeType] | None

    def among(self, node_types: Sequence[NodeType]) -> NDArray[np.bool_]:
        chosen = np.array([self.types is None or each.name in self.types for each in node_types])[
            type_codes(node_types)
        ]
        return np.asarray(chosen if self.listed is None else chosen & _are_listed(node_types, self.listed))


@dataclass(frozen=True)
class Selection:
    routes: Routes
    slots: dict[str, Slot]  # those that are trained
    exported: Exported
    warnings: list[str]


def choose(graph: TypedGraph, inputs: Inputs, options: TrainOptions) -> Selection:
    warnings: list[str] = []
    starts = _listed(graph, "start_nodes", options, warnings)
    routes = graph.routes(options, None if starts is None else _are_listed(graph.node_types, starts))
    if routes.unreached:
        warnings.append(f"no metapath reaches these node types, so they are not trained: {_names(routes.unreached)}")
    if routes.idle:
        warnings.append(f"no start node begins these metapaths: {_names(routes.idle)}")
    types = None if options.output_types is None else names_in(options.output_types)
    for name in types or ():
        require_among("node types", name, graph.type_names, "--output-types: ")
    exported = Exported(types, _listed(graph, "output_nodes", options, warnings))
    if not exported.among(graph.node_types).any():
        raise ConfigError("--output-types and --output-nodes leave no node to export")
    return Selection(routes, _slots(graph, inputs.pglbox is not None, options, warnings), exported, warnings)


def unused_features(graph: TypedGraph, options: TrainOptions) -> list[str]:
    """A warning for a run, unless --slots says what it is to use. The features are no fault of the data."""
    floats = [name for name, slot in graph.slots.items() if slot.kind == "float"]
    if not floats or options.slots is not None:
        return []
    return [f"training does not use these float features: {_names(floats)}; name the slots to use with --slots"]


def _slots(graph: TypedGraph, is_pglbox: bool, options: TrainOptions, warnings: list[str]) -> dict[str, Slot]:
    usable = [name for name, slot in graph.slots.items() if slot.kind != "float"]
    names = usable if options.slots is None else names_in(options.slots)
    if is_pglbox:  # whose configs list slots that the data may lack, and leave out those it has
        if absent := [name for name in names if name not in usable]:
            warnings.append(f"no node has keys in these slots: {_names(absent)}")
        if unlisted := [name for name in usable if name not in names]:
            warnings.append(f"the config does not list these slots, so they are not used: {_names(unlisted)}")
    else:
        for name in names:
            require_among("slots of keys", name, usable, "--slots: ")
    for name in _NEED_SLOTS[: 2 if is_pglbox else None]:  # the translation sets the others
        if not set(names) & set(usable) and getattr(options, name) != getattr(TrainOptions(), name):
            raise ConfigError(f"{flag(name)} needs slots to train with, and this run has none")
    return {name: graph.slots[name] for name in usable if name in names}


def _listed(graph: TypedGraph, name: str, options: TrainOptions, warnings: list[str]) -> list[NodeType] | None:
    """The nodes in the file of the option `name`."""
    if (path := getattr(options, name)) is None:
        return None
    has_strings = any(each.id_type == "string" for each in graph.node_types)
    as_for_nodes = {each: getattr(options, each) for each in ("encoding", "float_features", "node_id_column")}
    how = InputOptions(id_type="string" if has_strings else "int", threads=options.threads, **as_for_nodes)
    listed = load_part(Inputs([], [NodeInput(path, how)]), how)
    if not (n_found := int(_are_listed(graph.node_types, listed.node_types).sum())):
        raise ConfigError(f"{flag(name)}: no node of {printable(path)} is in the graph")
    if n_found < listed.n_nodes:
        warnings.append(f"{listed.n_nodes - n_found:,} nodes of {printable(path)} ({flag(name)}) are not in the graph")
    return listed.node_types


def _are_listed(node_types: Sequence[NodeType], listed: Sequence[NodeType]) -> NDArray[np.bool_]:
    chosen = np.zeros(node_types[-1].nodes.stop + 1, np.bool_)
    for own in listed:
        among = [each for each in node_types if own.name in (each.name, NODE_TYPE)]
        chosen[find_nodes(among, own.ids) if among else []] = True  # the spare place takes the -1s
    return chosen[:-1]


def _names(names: list[str]) -> str:
    return ", ".join(map(quoted, names))
