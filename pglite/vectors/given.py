"""The nodes and edges that are given to a trained model."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import NodeType
from pglite.graph.relations.catalog import Catalog, given_facts
from pglite.graph.relations.triples import Facts
from pglite.graph.times.events import Events, events_in
from pglite.graph.typed_graph import TypedGraph


@dataclass(frozen=True)
class GivenNodes:
    """Nodes of the input, matched with the model's."""

    ids: pa.Array
    codes: NDArray[np.int16]  # These are places in the model's types, or one past them for an unknown type.
    in_model: Rows  # This is the model's node, or -1 for a new one.


@dataclass(frozen=True)
class GivenGraph:
    """The listed nodes come first, and then the edges' other ends."""

    listed: TypedGraph
    nodes: GivenNodes
    edges: Adjacency | None  # Each leads both ways.
    order: Rows  # These are all nodes, as the node files and then the edge files first name them.
    linked: TypedGraph  # It has the edges as they were given, with their types.
    places: Rows  # This is the place of each of its nodes among `nodes`.

    def facts(self, catalog: Catalog, type_names: list[str]) -> Facts:
        """The edges between the given nodes, with the model's relations."""
        facts = given_facts(self.linked, catalog, catalog.default, self.nodes.codes[self.places], type_names)
        return facts._replace(heads=self.places[facts.heads], tails=self.places[facts.tails])

    def events_to(self, target_type: NodeType, sources: NDArray[np.integer]) -> Events:
        """The history of each of these given nodes, with the model's nodes of that type as its targets."""
        both_ways = [replace(edge_type, directed=False) for edge_type in self.linked.edge_types]
        events = events_in(both_ways, self.linked.n_nodes)
        targets = self.nodes.in_model[self.places[events.targets]]
        kept = target_type.has(targets)
        owners = self.places[events.sources()]
        return Events.of(owners[kept], targets[kept], events.times[kept], len(self.nodes.ids)).take(sources)
