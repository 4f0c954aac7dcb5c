"""A loaded graph: typed nodes under one dense numbering, the edges between them, and their slots."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._checks import in_range
from pglite._machine import run_parts, thread_count
from pglite.config import TrainOptions, check_options
from pglite.errors import require_among
from pglite.graph import batches
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeType, merge_types
from pglite.graph.lookup import GivenIds, as_ids
from pglite.graph.node_type import NodeType, find_nodes
from pglite.graph.routes import Routes, find_routes
from pglite.graph.slots import Slot
from pglite.graph.stream import BatchStream
from pglite.graph.walks import WalkPlan
from pglite.lod import LoDTensor

_IDS_FOR_THREADS = 1 << 14  # below it, starting a thread costs more than pulling a slot


class Graph:
    """A checked graph in memory, from pglite.load_graph. It never changes, so threads may share it."""

    def __init__(
        self, node_types: list[NodeType], edge_types: list[EdgeType], slots: dict[str, Slot], threads: int | None = None
    ) -> None:
        self._n_threads = thread_count(threads)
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
    def node_types(self) -> list[str]:
        """The names of the node types, sorted. An untyped graph's is "node"."""
        return [node_type.name for node_type in self._node_types]

    @property
    def slots(self) -> dict[str, str]:
        """The kind of each slot, by name: "int", "string" or "float"."""
        return {name: slot.kind for name, slot in self._slots.items()}

    def ids(self, node_type: str | None = None) -> pa.Array:
        """The sorted ids of one type, which must be named if there are several."""
        if node_type is None and len(self._node_types) == 1:
            return self._node_types[0].ids
        return self._node_type(node_type).ids

    def slot_strings(self, slot: str) -> pa.Array:
        """The sorted values of a slot of strings. Its keys are places in this array, for this graph only."""
        require_among("slots of strings", slot, [name for name, kind in self.slots.items() if kind == "string"])
        return self._slots[slot].dictionary

    def pull_slots(
        self, ids: GivenIds, node_type: str | None = None, slots: Iterable[str] | None = None
    ) -> dict[str, LoDTensor]:
        """For each of `slots` (all by default), a LoDTensor with a span for each id, its values in file order.

        An unknown node, or one without the slot, has an empty span. Values are uint64 keys, or float32 for a float
        feature. Without `node_type`, an id that several types have is an error.
        """
        chosen = self._chosen_slots(slots)
        nodes = find_nodes(self._node_types if node_type is None else [self._node_type(node_type)], as_ids(ids))
        pulled: dict[str, LoDTensor] = {}
        n_threads = self._n_threads if len(nodes) >= _IDS_FOR_THREADS else 1
        run_parts(lambda name: pulled.update({name: chosen[name].pull(nodes)}), chosen, n_threads)
        return {name: pulled[name] for name in chosen}

    def batches(
        self, *, batch_size: int = 4096, slots: Iterable[str] | None = None, prefetch: int = 4, **options: object
    ) -> BatchStream:
        """Stream the (centre, context) pairs of walks, with `slots` (all by default), `prefetch` batches ahead.

        The other options are those of train that shape walks: see docs/library.md.
        """
        size, n_ahead = in_range("batch_size", batch_size, 1, 1 << 28), in_range("prefetch", prefetch, 1, 1024)
        settings = TrainOptions(**check_options(TrainOptions, options, among=batches.OPTIONS))
        chosen, plan = self._chosen_slots(slots), WalkPlan(self._routes(settings), settings, self._n_threads)
        return BatchStream(batches.make_batches(plan, self._node_types, chosen, settings, size), n_ahead)

    def _routes(self, options: TrainOptions, may_start: NDArray[np.bool_] | None = None) -> Routes:
        return find_routes(self._node_types, self._edge_types, lambda: self._walkable, options, may_start)

    def _node_type(self, name: object) -> NodeType:
        return self._node_types[self.node_types.index(require_among("node types", name, self.node_types))]

    def _chosen_slots(self, names: Iterable[str] | None) -> dict[str, Slot]:
        names = self._slots if names is None else [names] if isinstance(names, str) else names
        return {name: self._slots[name] for name in (require_among("slots", each, self._slots) for each in names)}

    def _degrees(self) -> NDArray[np.int64]:
        """Each node's edges, in and out."""
        degrees = np.zeros(self.n_nodes, np.int64)
        for edge_type in self._edge_types:
            lists = edge_type.lists
            degrees[edge_type.nodes] += lists.degrees()
            if edge_type.directed:
                degrees[edge_type.nodes] += np.bincount(lists.neighbors, minlength=lists.n_nodes)
        return degrees

    @property
    def _directed(self) -> bool:
        return any(edge_type.directed for edge_type in self._edge_types)

    @property
    def _nbytes(self) -> int:
        parts = [*(t.ids for t in self._node_types), *self._edge_types, *self._slots.values()]
        return sum(part.nbytes for part in parts)

    @cached_property
    def _walkable(self) -> Adjacency:
        """The edges of every type."""
        return merge_types(self._edge_types, self.n_nodes)

    @cached_property
    def _undirected(self) -> Adjacency:
        """The edges of every type, each leading both ways."""
        if not self._directed:
            return self._walkable
        return merge_types([edge_type.both_ways() for edge_type in self._edge_types], self.n_nodes)
