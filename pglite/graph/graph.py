"""A loaded graph: typed nodes under one dense numbering, the edges between them, and their slots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from pglite._arrays import Keys, string_buffers, to_numpy
from pglite._core.text import read_ids
from pglite.graph.adjacency import Adjacency, merge
from pglite.graph.slots import Slot

NODE_TYPE = "node"  # the type of a node that nothing gives another


@dataclass(frozen=True)
class NodeType:
    """A run of the graph's nodes, in order of id, so that nothing depends on the order of lines or files."""

    name: str
    ids: pa.Array  # uint64 or large_string
    start: int

    @property
    def nodes(self) -> slice:
        return slice(self.start, self.start + len(self.ids))

    @property
    def id_type(self) -> str:
        return "int" if self.ids.type == pa.uint64() else "string"

    def keys(self) -> Keys:
        """Each node's key in the tables: its id, or for a string its place in the model's dictionary."""
        return to_numpy(self.ids) if self.id_type == "int" else np.arange(len(self.ids), dtype=np.uint64)

    def identities(self) -> Keys:
        """What seeds each node's first values. It depends on the id alone."""
        return self.keys() if self.id_type == "int" else read_ids(*string_buffers(self.ids), True)[0]


@dataclass(frozen=True)
class EdgeType:
    name: str
    directed: bool
    n_edges: int  # as read, before reverse edges are added
    adjacency: Adjacency


class Graph:
    """A checked graph in memory, from pglite.load_graph. Only n_nodes and n_edges are public."""

    def __init__(self, node_types: list[NodeType], edge_types: list[EdgeType], slots: dict[str, Slot]) -> None:
        self._node_types = node_types
        self._edge_types = edge_types
        self._slots = slots

    def __repr__(self) -> str:
        return f"<Graph of {self.n_nodes:,} nodes and {self.n_edges:,} edges>"

    @property
    def n_nodes(self) -> int:
        """Nodes of all types."""
        return sum(len(node_type.ids) for node_type in self._node_types)

    @property
    def n_edges(self) -> int:
        """Edges as read, before reverse edges are added."""
        return sum(edge_type.n_edges for edge_type in self._edge_types)

    @property
    def _directed(self) -> bool:
        return any(edge_type.directed for edge_type in self._edge_types)

    @property
    def _nbytes(self) -> int:
        parts = [*(t.ids for t in self._node_types), *(t.adjacency for t in self._edge_types), *self._slots.values()]
        return sum(part.nbytes for part in parts)

    @cached_property
    def _walkable(self) -> Adjacency:
        """The edges of every type."""
        return merge([edge_type.adjacency for edge_type in self._edge_types])

    @cached_property
    def _undirected(self) -> Adjacency:
        """The edges of every type, each leading both ways."""
        if not self._directed:
            return self._walkable
        return merge([merge([edge_type.adjacency], both_ways=edge_type.directed) for edge_type in self._edge_types])
