"""Node files that options name to pick some of a graph's nodes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pglite.errors import ConfigError, printable
from pglite.graph.node_type import NODE_TYPE, NodeType, find_nodes
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs, NodeInput
from pglite.loaders.load import load_part
from pglite.options.declaration import flag
from pglite.options.inputs import InputOptions


def read_listed(graph: TypedGraph, name: str, options: InputOptions, warnings: list[str]) -> list[NodeType] | None:
    """The nodes in the file of the option `name`."""
    path = getattr(options, name)
    if path is None:
        return None
    has_strings = any(node_type.id_type == "string" for node_type in graph.node_types)
    reading = InputOptions(
        id_type="string" if has_strings else "int",
        encoding=options.encoding,
        float_features=options.float_features,
        node_id_column=options.node_id_column,
        threads=options.threads,
    )
    listed = load_part(Inputs([], [NodeInput(path, reading)]), reading).graph
    n_found = int(are_listed(graph.node_types, listed.node_types).sum())
    if not n_found:
        raise ConfigError(f"no node of {printable(path)} is in the graph", subject=flag(name))
    if n_found < listed.n_nodes:
        warnings.append(f"{listed.n_nodes - n_found:,} nodes of {printable(path)} ({flag(name)}) are not in the graph")
    return listed.node_types


def are_listed(node_types: Sequence[NodeType], listed: Sequence[NodeType]) -> NDArray[np.bool_]:
    is_listed = np.zeros(node_types[-1].nodes.stop, np.bool_)
    for listed_type in listed:
        candidates = [node_type for node_type in node_types if listed_type.name in (node_type.name, NODE_TYPE)]
        if candidates:
            nodes = find_nodes(candidates, listed_type.ids)
            is_listed[nodes[nodes >= 0]] = True
    return is_listed
