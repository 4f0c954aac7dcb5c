"""Samples the neighbourhoods of some nodes, hop by hop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.index import Renumberer
from pglite._core.kernels.neighbor_draws import NeighborLists
from pglite._support.arrays import Offsets, Rows
from pglite._support.machine import run_parts, slices
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.typed_graph import TypedGraph

_PART_NODES = 1 << 12


class Hop(NamedTuple):
    """The edges that the first `n_nodes` nodes of a subgraph drew, from each of the sampler's lists in turn.

    With s = r * n_nodes + i, node i drew neighbors[offsets[s]:offsets[s + 1]] from the lists r.
    """

    n_nodes: int
    offsets: Offsets
    neighbors: Rows  # These are places in the subgraph's nodes.
    n_reached: int  # The subgraph has this many nodes after the hop.

    def spans_of(self, number: int) -> Offsets:
        """The offsets of the edges that were drawn from the lists `number`."""
        return self.offsets[number * self.n_nodes : (number + 1) * self.n_nodes + 1]

    def owners(self) -> Rows:
        """The node that drew each edge."""
        n_lists = (len(self.offsets) - 1) // self.n_nodes
        return np.tile(np.arange(self.n_nodes, dtype=np.int32), n_lists).repeat(np.diff(self.offsets))


class Subgraph(NamedTuple):
    nodes: Rows  # They are distinct. The given ones come first, and then those that each hop adds.
    hops: list[Hop]


class NeighborSampler:
    """A node's draw depends only on the seed, the hop's number and the lists, and so not on threads or other nodes."""

    def __init__(self, lists: Sequence[NeighborLists], n_nodes: int) -> None:
        self._lists = lists
        self._n_nodes = n_nodes

    def sample(
        self, nodes: Rows, fanouts: Sequence[int | Sequence[int]], seed: int, *, first_hop: int = 0, n_threads: int = 1
    ) -> Subgraph:
        """At each hop, every node so far draws afresh. `nodes` are distinct. A hop may have a fanout for each list."""
        hops = []
        for number, fanout in enumerate(fanouts, first_hop):
            seeds = np.random.SeedSequence([seed, number]).generate_state(len(self._lists), np.uint64)
            offsets, neighbors = self._draw(nodes, fanout, seeds.tolist(), n_threads)
            numbering = Renumberer(min(len(nodes) + len(neighbors), self._n_nodes))
            numbering.renumber(nodes.copy())
            numbering.renumber(neighbors)
            hops.append(Hop(len(nodes), offsets, neighbors, len(numbering)))
            nodes = numbering.originals()
        return Subgraph(nodes, hops)

    def count(self, nodes: Rows, fanout: int | Sequence[int]) -> NDArray[np.int64]:
        """How many neighbours each node would draw, from each of the lists in turn."""
        counts = np.zeros((len(self._lists), len(nodes)), np.int64)
        for number, lists in enumerate(self._lists):
            lists.count(nodes, fanout if isinstance(fanout, int) else fanout[number], counts[number])
        return counts.ravel()

    def _draw(self, nodes: Rows, fanout: int | Sequence[int], seeds: list[int], n_threads: int) -> tuple[Offsets, Rows]:
        n_nodes = len(nodes)
        offsets = np.zeros(len(self._lists) * n_nodes + 1, np.int64)
        self.count(nodes, fanout).cumsum(out=offsets[1:])
        neighbors = np.empty(offsets[-1], np.int32)

        def draw(part: slice) -> None:
            for number, lists in enumerate(self._lists):
                lists.draw(nodes[part], offsets[number * n_nodes + part.start :], seeds[number], neighbors)

        run_parts(draw, slices(n_nodes, _PART_NODES), n_threads)
        return offsets, neighbors


def edges_named(graph: TypedGraph, name: str) -> Adjacency:
    """The edges of the types of that name, over all the graph's nodes."""
    edge_types = [edge_type for edge_type in graph.edge_types if edge_type.name == name]
    if len(edge_types) == 1 and not isinstance(edge_types[0].nodes, slice):
        return edge_types[0].lists.renumbered(edge_types[0].nodes, graph.n_nodes)
    return merge_types(edge_types, graph.n_nodes)


def lists_of(edges: Adjacency, nodes: slice) -> NeighborLists:
    """The lists of a range of nodes. They share the entries of `edges`, but do not keep its other offsets alive."""
    offsets = edges.offsets[nodes.start : nodes.stop + 1]
    entries = slice(offsets[0], offsets[-1])
    own = Adjacency(offsets - offsets[0], edges.neighbors[entries], None)
    if edges.weights is not None:
        own = replace(own, weights=edges.weights[entries])
    return NeighborLists(nodes.start, own.offsets, own.neighbors, own.weights, own.running_weights())
