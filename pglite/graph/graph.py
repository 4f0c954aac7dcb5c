"""The graph as users get it: counts, ids, slots, neighbourhoods and batches, with their arguments checked."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Rows
from pglite._support.checks import in_range
from pglite._support.machine import run_parts, thread_count
from pglite.errors import ConfigError, quoted, require_among
from pglite.graph import batches
from pglite.graph.drawn_nodes import DrawnNodes, NodeKeys
from pglite.graph.lookup import GivenIds, StringKeys, as_ids
from pglite.graph.neighborhoods import Neighborhood, NeighborhoodSampler
from pglite.graph.node_type import NodeType, find_nodes
from pglite.graph.slots import Slot
from pglite.graph.stream import BatchStream
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.walks import WalkPlan
from pglite.lod import LoDTensor

_IDS_FOR_THREADS = 1 << 14  # With fewer ids, starting a thread costs more than pulling a slot.


class Graph:
    """A checked graph in memory, from pglite.load_graph. It never changes, so threads may share it."""

    def __init__(self, graph: TypedGraph, threads: int | None = None) -> None:
        self._graph = graph
        self._n_threads = thread_count(threads)

    def __repr__(self) -> str:
        return f"<Graph of {self.n_nodes:,} nodes and {self.n_edges:,} edges>"

    @property
    def n_nodes(self) -> int:
        """Nodes of all types."""
        return self._graph.n_nodes

    @property
    def n_edges(self) -> int:
        """Edges as read, before reverse edges are added."""
        return self._graph.n_edges

    @property
    def node_types(self) -> list[str]:
        """The names of the node types, sorted. An untyped graph's is "node"."""
        return self._graph.type_names

    @property
    def edge_types(self) -> list[str]:
        """The names of the edge types. An untyped graph's is "edge"."""
        return list(self._graph.edge_counts())

    @property
    def slots(self) -> dict[str, str]:
        """The kind of each slot, by name: "int", "string" or "float"."""
        return {name: slot.kind for name, slot in self._graph.slots.items()}

    def ids(self, node_type: str | None = None) -> pa.Array:
        """The sorted ids of one type, which must be named if there are several."""
        if node_type is None and len(self._graph.node_types) == 1:
            return self._graph.node_types[0].ids
        return self._node_type(node_type).ids

    def slot_strings(self, slot: str) -> pa.Array:
        """The sorted values of a slot of strings. Its keys are places in this array, for this graph only."""
        string_slots = [name for name, kind in self.slots.items() if kind == "string"]
        require_among("slots of strings", slot, string_slots)
        return self._graph.slots[slot].dictionary

    def pull_slots(
        self, ids: GivenIds | DrawnNodes, node_type: str | None = None, slots: Iterable[str] | None = None
    ) -> dict[str, LoDTensor]:
        """For each of `slots` (all by default), a LoDTensor with a span for each id, its values in file order.

        An unknown node, or one without the slot, has an empty span. Values are uint64 keys, or float32 for a float
        feature. Without `node_type`, an id that several types have is an error. A sample from sample_neighbors, or a
        side of a batch, may stand in place of `ids`.
        """
        chosen = self._chosen_slots(slots)
        nodes = self._find(ids, node_type, must_exist=False)
        pulled: dict[str, LoDTensor] = {}

        def pull(name: str) -> None:
            pulled[name] = chosen[name].pull(nodes)

        n_threads = self._n_threads if len(nodes) >= _IDS_FOR_THREADS else 1
        run_parts(pull, chosen, n_threads)
        return {name: pulled[name] for name in chosen}

    def sample_neighbors(
        self,
        ids: GivenIds | DrawnNodes,
        fanouts: Iterable[int | Mapping[str, int]],
        *,
        node_type: str | None = None,
        seed: int = 0,
    ) -> Neighborhood:
        """Sample the neighbourhoods of `ids`, with a hop for each of `fanouts`. See docs/reference/gnn.md.

        At each hop, every node so far draws up to that many edges of each edge type, without replacement, and by
        weight in a weighted graph. A dict gives a hop's fanouts by edge type, and 0 to those that it leaves out.
        A seed gives the same result on any number of threads. An unknown id is a KeyError.
        """
        checked_seed = in_range("seed", seed, 0, 2**64 - 1)
        nodes = self._find(ids, node_type, must_exist=True)
        return self._sampler.sample(nodes, fanouts, checked_seed, self._n_threads)

    def batches(
        self, *, batch_size: int = 4096, slots: Iterable[str] | None = None, prefetch: int = 4, **options: object
    ) -> BatchStream:
        """Stream the (centre, context) pairs of walks, with `slots` (all by default), `prefetch` batches ahead.

        The other options are those of train that shape walks: see docs/reference/library.md.
        """
        size = in_range("batch_size", batch_size, 1, 1 << 28)
        n_ahead = in_range("prefetch", prefetch, 1, 1024)
        settings = batches.batch_options(options)
        chosen = self._chosen_slots(slots)
        plan = WalkPlan(self._graph.routes(settings), settings, self._n_threads)
        source = batches.make_batches(plan, self._keys, chosen, settings, size)
        return BatchStream(source, n_ahead)

    @cached_property
    def _sampler(self) -> NeighborhoodSampler:
        return NeighborhoodSampler(self._graph, self._keys)

    @cached_property
    def _keys(self) -> NodeKeys:
        return NodeKeys(self._graph.node_types)

    def _find(self, ids: GivenIds | DrawnNodes, node_type: str | None, *, must_exist: bool) -> Rows:
        if isinstance(ids, DrawnNodes):
            if node_type is not None:
                raise ConfigError("node_type cannot be used with a sample or a batch, whose nodes have their types")
            return self._keys.nodes_of(ids)
        node_types = self._graph.node_types if node_type is None else [self._node_type(node_type)]
        if isinstance(ids, StringKeys) and node_type is not None and node_types[0].id_type == "int":
            ids = np.asarray(ids)  # The caller has picked out the keys of a type whose ids are their own keys.
        checked_ids = as_ids(ids)
        nodes = find_nodes(node_types, checked_ids)
        if must_exist and nodes.min(initial=0) < 0:
            unknown = quoted(str(checked_ids[int(nodes.argmin())].as_py()))
            raise KeyError(f"the id {unknown} is not in the graph (unknown ids: {(nodes < 0).sum():,})")
        return nodes

    def _node_type(self, name: object) -> NodeType:
        checked_name = require_among("node types", name, self.node_types)
        return self._graph.node_types[self.node_types.index(checked_name)]

    def _chosen_slots(self, names: Iterable[str] | None) -> dict[str, Slot]:
        slots = self._graph.slots
        if names is None:
            names = slots
        elif isinstance(names, str):
            names = [names]
        chosen = {}
        for name in names:
            require_among("slots", name, slots)
            chosen[name] = slots[name]
        return chosen
