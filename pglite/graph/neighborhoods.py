"""Sampled neighbourhoods, for a model outside pglite."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pglite._core.index import Renumberer
from pglite._support.arrays import Rows
from pglite._support.checks import in_range
from pglite.errors import require_among
from pglite.graph.drawn_nodes import DrawnNodes, NodeKeys
from pglite.graph.neighbor_sampler import NeighborSampler, edges_named, lists_of
from pglite.graph.typed_graph import TypedGraph
from pglite.lod.tensor import LoDTensor, take_spans


@dataclass(frozen=True)
class Neighborhood(DrawnNodes):
    """The given nodes in their order, and then each node that a hop reached, once."""

    # For each hop and edge type, a span of neighbours for each node from before that hop. They are places in `keys`.
    hops: list[dict[str, LoDTensor]]


class NeighborhoodSampler:
    """Holds what Graph.sample_neighbors prepares at its first call."""

    def __init__(self, graph: TypedGraph, keys: NodeKeys) -> None:
        self._names = list(graph.edge_counts())
        lists = [lists_of(edges_named(graph, name), slice(0, graph.n_nodes)) for name in self._names]
        self._sampler = NeighborSampler(lists, graph.n_nodes)
        self._keys = keys

    def sample(
        self, given: Rows, fanouts: Iterable[int | Mapping[str, int]], seed: int, n_threads: int
    ) -> Neighborhood:
        if isinstance(fanouts, str | Mapping) or not isinstance(fanouts, Iterable):
            raise TypeError(f"fanouts must be a list with an entry for each hop, found {fanouts!r:.60}")
        by_type = [self._for_each_type(fanout) for fanout in fanouts]
        numbering = Renumberer(len(given))
        numbers = given.copy()
        numbering.renumber(numbers)
        subgraph = self._sampler.sample(numbering.originals(), by_type, seed, n_threads=n_threads)

        # An id that is given twice has two places in the result, and one in the subgraph.
        has_repeats = len(numbering) < len(given)
        nodes = subgraph.nodes
        if has_repeats:
            numbers = np.r_[numbers, np.arange(len(numbering), len(nodes), dtype=np.int32)]
            first_places = np.unique(numbers, return_index=True)[1].astype(np.int32)
            nodes = nodes[numbers]
        hops = []
        for hop in subgraph.hops:
            tensors = {}
            for number, name in enumerate(self._names):
                spans = hop.spans_of(number)
                neighbors = hop.neighbors[spans[0] : spans[-1]]
                offsets = spans - spans[0]
                if has_repeats:
                    neighbors, offsets = take_spans(first_places[neighbors], offsets, numbers[numbers < hop.n_nodes])
                tensors[name] = LoDTensor(neighbors, [offsets])
            hops.append(tensors)
        return Neighborhood(*self._keys.describe(nodes), hops)

    def _for_each_type(self, fanout: int | Mapping[str, int]) -> list[int]:
        if not isinstance(fanout, Mapping):
            return [in_range("a fanout", fanout, 0)] * len(self._names)
        for name in fanout:
            require_among("edge types", name, self._names, "fanouts: ")
        return [in_range("a fanout", fanout.get(name, 0), 0) for name in self._names]
