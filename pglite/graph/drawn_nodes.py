"""Nodes that a graph hands to its caller, in a sample or a batch, and that it takes back in place of ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Keys, Rows
from pglite.graph.lookup import StringKeys
from pglite.graph.node_type import NodeType, node_hashes, type_codes


class Origin(NamedTuple):
    nodes: Rows
    digest: int  # Graphs with the same digest have the same nodes, so a sample may come from another process.


@dataclass(frozen=True)
class DrawnNodes:
    keys: Keys  # An integer id is its own key. A string id's key is its place in graph.ids(its type).
    types: NDArray[np.int16]  # Each is a place in graph.node_types.
    _origin: Origin = field(repr=False)


class NodeKeys:
    """Turns a graph's nodes into the fields of DrawnNodes, and back."""

    def __init__(self, node_types: Sequence[NodeType]) -> None:
        self.codes = type_codes(node_types)
        self._keys = np.concatenate([node_type.keys() for node_type in node_types])
        self._has_strings = np.array([node_type.id_type == "string" for node_type in node_types])
        self._digest = int(node_hashes(node_types, 0).sum())

    def describe(self, nodes: Rows) -> tuple[Keys, NDArray[np.int16], Origin]:
        keys = self._keys.take(nodes)
        codes = self.codes.take(nodes)
        if self._has_strings.any() and self._has_strings.take(codes).any():
            keys = keys.view(StringKeys)
        return keys, codes, Origin(nodes, self._digest)

    def nodes_of(self, drawn: DrawnNodes) -> Rows:
        if drawn._origin.digest != self._digest:
            raise ValueError("these nodes were drawn from a graph with other nodes; pass their ids")
        return drawn._origin.nodes
