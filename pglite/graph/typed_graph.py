"""A loaded graph: typed nodes under one dense numbering, the edges between them, and their slots."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Offsets
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeType, merge_types
from pglite.graph.node_type import NodeType
from pglite.graph.slots import Slot
from pglite.graph.walking.routes import Routes, find_routes
from pglite.graph.walking.walk_options import WalkOptions
from pglite.scratch.arrays import Scratch


@dataclass(frozen=True, eq=False)
class TypedGraph:
    """What the loaders make and the rest of pglite works on. Users get it wrapped in a Graph."""

    node_types: list[NodeType]  # They are sorted by name.
    edge_types: list[EdgeType]
    slots: dict[str, Slot]

    @property
    def n_nodes(self) -> int:
        return sum(len(node_type.ids) for node_type in self.node_types)

    @property
    def n_edges(self) -> int:
        """Edges as read, before reverse edges are added."""
        return sum(edge_type.n_edges for edge_type in self.edge_types)

    @property
    def type_names(self) -> list[str]:
        return [node_type.name for node_type in self.node_types]

    @property
    def type_offsets(self) -> Offsets:
        """Type t has the nodes from type_offsets[t] up to type_offsets[t + 1]."""
        starts = [node_type.start for node_type in self.node_types]
        return np.array([*starts, self.n_nodes])

    @property
    def has_directed_edges(self) -> bool:
        return any(edge_type.directed for edge_type in self.edge_types)

    @property
    def nbytes(self) -> int:
        id_bytes = sum(int(node_type.ids.nbytes) for node_type in self.node_types)
        edge_bytes = sum(edge_type.nbytes for edge_type in self.edge_types)
        slot_bytes = sum(slot.nbytes for slot in self.slots.values())
        return id_bytes + edge_bytes + slot_bytes

    @property
    def scratch(self) -> Scratch | None:
        """It is None if the edges are in memory."""
        return self.edge_types[0].lists.scratch if self.edge_types else None

    def moved_to(self, scratch: Scratch | None) -> "TypedGraph":
        if all(edge_type.lists.scratch is scratch for edge_type in self.edge_types):
            return self
        return replace(self, edge_types=[replace(each, lists=each.lists.moved_to(scratch)) for each in self.edge_types])

    @cached_property
    def walkable(self) -> Adjacency:
        """The edges of every type."""
        return merge_types(self.edge_types, self.n_nodes)

    @cached_property
    def undirected(self) -> Adjacency:
        """The edges of every type, each leading both ways."""
        if not self.has_directed_edges:
            return self.walkable
        return merge_types([edge_type.both_ways() for edge_type in self.edge_types], self.n_nodes)

    def degrees(self) -> NDArray[np.int64]:
        """Each node's edges, in and out."""
        degrees = np.zeros(self.n_nodes, np.int64)
        for edge_type in self.edge_types:
            lists = edge_type.lists
            degrees[edge_type.nodes] += lists.degrees()
            if edge_type.directed:
                degrees[edge_type.nodes] += lists.in_degrees()
        return degrees

    def edge_counts(self) -> dict[str, int]:
        """The number of edges for each name of an edge type. Several inputs may share a name."""
        counts = dict.fromkeys((edge_type.name for edge_type in self.edge_types), 0)
        for edge_type in self.edge_types:
            counts[edge_type.name] += edge_type.n_edges
        return counts

    @property
    def n_entries(self) -> int:
        """An undirected edge has one at each of its ends."""
        return sum(len(edge_type.lists.neighbors) for edge_type in self.edge_types)

    @property
    def is_weighted(self) -> bool:
        return any(edge_type.lists.weights is not None for edge_type in self.edge_types)

    def routes(self, options: WalkOptions, may_start: NDArray[np.bool_] | None = None) -> Routes:
        return find_routes(self.node_types, self.edge_types, lambda: self.walkable, options, may_start)
