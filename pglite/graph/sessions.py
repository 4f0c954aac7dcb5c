"""Sources with edges that a model has not seen."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import average_known
from pglite._support.arrays import Floats, Offsets, Rows, unit
from pglite.graph.adjacency import Adjacency
from pglite.graph.entries import entries_of
from pglite.graph.node_type import NodeType
from pglite.graph.times.events import Events

# What a source has just done says more than its old edges, so those weigh as much as this many new ones at most.
_MOST_OLD_EDGES = 8


class Sessions(NamedTuple):
    """Each is a source, which the model may know, and its new edges to the model's nodes, of which it may have none."""

    source_type: NodeType
    nodes: Rows  # This is the model's node, or -1 if the model has no vector for it.
    n_old: Offsets  # This counts its edges in the model.
    edges: Adjacency  # It has a list for each session.
    events: Events  # These are the edges of the kind to recommend. Only the order of their times counts.
    ways: Rows  # This is the way of each of the edges.
    events_by_way: Mapping[int, Events]

    @classmethod
    def idle(cls, source_type: NodeType, nodes: Rows) -> "Sessions":
        """Sources of the model that have no new edges."""
        n_nodes = len(nodes)
        return cls(
            source_type,
            nodes,
            np.ones(n_nodes, np.int64),
            Adjacency.empty(n_nodes),
            Events.empty(n_nodes),
            nodes[:0],
            {},
        )

    def take(self, places: NDArray[np.intp]) -> "Sessions":
        """`places` ascend."""
        if len(places) == len(self.nodes):
            return self
        edges = self.edges
        offsets, entries = entries_of(edges.offsets, places)
        lists = Adjacency(offsets, edges.neighbors[entries], None if edges.weights is None else edges.weights[entries])
        by_way = {way: events.take(places) for way, events in self.events_by_way.items()}
        return Sessions(
            self.source_type,
            self.nodes[places],
            self.n_old[places],
            lists,
            self.events.take(places),
            self.ways[entries],
            by_way,
        )

    def new_shares(self) -> Floats:
        """The say of each source's new edges in its taste."""
        n_new = self.edges.degrees()
        n_old = np.minimum(self.n_old, _MOST_OLD_EDGES)
        return (n_new / np.maximum(n_new + n_old, 1)).astype(np.float32)

    def tastes(self, own: Floats, vectors: Floats) -> Floats:
        """A new source gets the mean of its targets' `vectors`. A known one's `own` turns towards that mean."""
        lists = self.edges
        all_sessions = np.arange(len(self.nodes), dtype=np.int32)
        means, _ = average_known(lists.offsets, lists.neighbors, lists.weights, vectors, None, all_sessions)
        is_known = self.nodes >= 0
        if is_known.any():
            shares = self.new_shares()[is_known, None]
            own = own[is_known]
            turned = unit((1 - shares) * unit(own) + shares * unit(means[is_known]))
            means[is_known] = np.where(shares > 0, turned * np.linalg.norm(own, axis=1, keepdims=True), own)
        return means
