"""The edges of one input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Rows
from pglite.graph.adjacency import Adjacency, EdgeBlock, build_adjacency, merge


class TimedEdges(NamedTuple):
    """Edges as they were read, between the graph's nodes, each with its time."""

    sources: Rows
    targets: Rows
    times: NDArray[np.float64]


@dataclass(frozen=True)
class EdgeType:
    """Edges over a numbering of their own, which covers only `nodes`, so that a small type takes little memory."""

    name: str
    directed: bool
    n_edges: int  # This counts the edges as read, before reverse edges are added.
    lists: Adjacency
    nodes: Rows | slice  # Node i of `lists` is the graph's node nodes[i]. They ascend.
    timed: TimedEdges | None = None  # Only --holdout-by reads times, and it drops them once it has chosen.

    @property
    def nbytes(self) -> int:
        node_bytes = 0 if isinstance(self.nodes, slice) else self.nodes.nbytes
        return self.lists.nbytes + node_bytes

    def both_ways(self) -> Self:
        return replace(self, directed=False, lists=merge([self.lists], both_ways=self.directed))

    def between(self, sources: slice, targets: slice) -> Self | None:
        """As Adjacency.between, for ranges of the graph's nodes. None if no edge leads from one range to the other."""
        local_sources = self._local_range(sources)
        lists = self.lists.between(local_sources, self._local_range(targets))
        n_entries = lists.offsets[local_sources.stop] - lists.offsets[local_sources.start]
        return replace(self, lists=lists) if n_entries else None

    def blocks(self, weighted: bool) -> Iterator[EdgeBlock]:
        """Every entry as an edge between the graph's nodes."""
        for block in self.lists.blocks(weighted):
            if isinstance(self.nodes, slice):
                yield block
            else:
                yield EdgeBlock(self.nodes[block.ends], block.weights)

    def ends(self) -> tuple[Rows, Rows]:
        """The graph's node at the start and at the end of each entry."""
        if isinstance(self.nodes, slice):
            return self.lists.sources(), self.lists.neighbors
        return self.nodes[self.lists.sources()], self.nodes[self.lists.neighbors]

    def _local_range(self, nodes: slice) -> slice:
        """A range of the graph's nodes, in the numbering of `lists`."""
        if isinstance(self.nodes, slice):
            return nodes
        start, stop = self.nodes.searchsorted([nodes.start, nodes.stop])
        return slice(start, stop)


def merge_types(edge_types: Sequence[EdgeType], n_nodes: int) -> Adjacency:
    """The entries of all these types, over all the graph's nodes."""
    if len(edge_types) == 1 and edge_types[0].lists.n_nodes == n_nodes:
        return edge_types[0].lists
    weighted = any(edge_type.lists.weights is not None for edge_type in edge_types)
    blocks = [block for edge_type in edge_types for block in edge_type.blocks(weighted)]
    identity = np.arange(n_nodes, dtype=np.int32)
    return build_adjacency(blocks, (identity, identity), n_nodes, directed=True, weighted=weighted)
