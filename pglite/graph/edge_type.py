"""The edges of one input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pglite._arrays import Rows
from pglite.graph.adjacency import Adjacency, EdgeBlock, build_adjacency, merge


@dataclass(frozen=True)
class EdgeType:
    """`lists` numbers only the type's `nodes`, so that a small type takes little memory in a large graph."""

    name: str
    directed: bool
    n_edges: int  # as read, before reverse edges are added
    lists: Adjacency
    nodes: Rows | slice  # the graph's node for each of those numbers, in ascending order

    @property
    def nbytes(self) -> int:
        return self.lists.nbytes + (0 if isinstance(self.nodes, slice) else self.nodes.nbytes)

    def both_ways(self) -> Self:
        return replace(self, directed=False, lists=merge([self.lists], both_ways=self.directed))

    def between(self, sources: slice, targets: slice) -> Self | None:
        """As Adjacency.between, for runs of the graph's nodes. None if no edge leads from one run to the other."""
        sources = self._numbers_of(sources)
        lists = self.lists.between(sources, self._numbers_of(targets))
        return replace(self, lists=lists) if lists.offsets[sources.stop] > lists.offsets[sources.start] else None

    def blocks(self, weighted: bool) -> Iterator[EdgeBlock]:
        """Every entry as an edge between the graph's nodes."""
        for block in self.lists.blocks(weighted):
            yield block if isinstance(self.nodes, slice) else block._replace(ends=self.nodes[block.ends])

    def _numbers_of(self, nodes: slice) -> slice:
        if isinstance(self.nodes, slice):
            return nodes
        return slice(*self.nodes.searchsorted([nodes.start, nodes.stop]))


def merge_types(edge_types: Sequence[EdgeType], n_nodes: int) -> Adjacency:
    """The entries of all these types, over all the graph's nodes."""
    if len(edge_types) == 1 and edge_types[0].lists.n_nodes == n_nodes:
        return edge_types[0].lists
    weighted = any(each.lists.weights is not None for each in edge_types)
    blocks = [block for each in edge_types for block in each.blocks(weighted)]
    same = np.arange(n_nodes, dtype=np.int32)
    return build_adjacency(blocks, (same, same), n_nodes, directed=True, weighted=weighted)
