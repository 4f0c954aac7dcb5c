"""The edges of one input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite.graph.adjacency import Adjacency, EdgeBlock
from pglite.graph.building import adjacency_of, merge
from pglite.scratch.arrays import in_memory

# A row without a time has this one. It lies before all others, and is the same in every run.
NO_TIME = -1e100


class EdgeRows(NamedTuple):
    """Edges as they were read, between the graph's nodes, each with its time, its relation, or both."""

    sources: Rows
    targets: Rows
    times: NDArray[np.float64]  # Dates are in seconds since 1970.
    weights: Floats | None
    relations: Rows | None = None  # Each is a place among the edge type's names of relations.
    has_times: bool = True  # If not, every time is NO_TIME.

    def take(self, kept: NDArray[np.bool_]) -> "EdgeRows":
        weights = None if self.weights is None else self.weights[kept]
        relations = None if self.relations is None else self.relations[kept]
        return EdgeRows(self.sources[kept], self.targets[kept], self.times[kept], weights, relations, self.has_times)


# These are the node types of an edge type's sources and of its targets. Each is None unless something named it.
EdgeEnds: TypeAlias = tuple[str | None, str | None]


@dataclass(frozen=True)
class EdgeType:
    """Edges over a numbering of their own, which covers only `nodes`, so that a small type takes little memory."""

    name: str
    directed: bool
    n_edges: int  # This counts the edges as read, before reverse edges are added.
    lists: Adjacency
    nodes: Rows | slice  # Node i of `lists` is the graph's node nodes[i]. They ascend.
    rows: EdgeRows | None = None  # These are kept only for --task recommend and --holdout-by.
    # Each row has the graph's nodes of a source and a target that it saw but did not like.
    disliked: Rows | None = None
    relation_names: Sequence[str] = ()  # These are the values of its input's column of relations.
    source_type: str | None = None  # It is set if the targets are of another type, which tells an edge's direction.

    @property
    def timed(self) -> EdgeRows | None:
        return self.rows if self.rows is not None and self.rows.has_times else None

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

    def disliked_blocks(self) -> list[EdgeBlock]:
        """The disliked pairs, which lead both ways unless the type is directed."""
        if self.disliked is None:
            return []
        blocks = [EdgeBlock(self.disliked.copy(), None)]
        if not self.directed:
            blocks.append(EdgeBlock(self.disliked[:, ::-1].copy(), None))
        return blocks

    def with_disliked(self, n_nodes: int) -> "EdgeType":
        """The same type in memory and without weights, in which the disliked pairs are edges too."""
        if self.disliked is None:
            return replace(self, lists=replace(self.lists, weights=None).moved_to(None))
        blocks = [EdgeBlock(block.ends, None) for block in self.blocks(weighted=False)]
        blocks += self.disliked_blocks()
        lists = adjacency_of(blocks, n_nodes, directed=True, weighted=False)
        return EdgeType(self.name, self.directed, self.n_edges, lists, slice(None))

    def with_edges(self, edges: EdgeRows) -> Self:
        """The same type with only some of its edges."""
        ends = np.column_stack([edges.sources, edges.targets])
        if not isinstance(self.nodes, slice):
            ends = self.nodes.searchsorted(ends).astype(np.int32)
        n_nodes = self.lists.n_nodes
        blocks = [EdgeBlock(ends, edges.weights)]
        weighted = edges.weights is not None
        lists = adjacency_of(blocks, n_nodes, directed=self.directed, weighted=weighted)
        return replace(self, n_edges=len(ends), lists=lists, rows=edges)

    def ends(self) -> tuple[Rows, Rows]:
        """The graph's node at the start and at the end of each entry."""
        sources, targets = self.lists.sources(), in_memory(self.lists.neighbors)
        return (sources, targets) if isinstance(self.nodes, slice) else (self.nodes[sources], self.nodes[targets])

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
    blocks = (block for edge_type in edge_types for block in edge_type.blocks(weighted))
    scratch = edge_types[0].lists.scratch if edge_types else None
    return adjacency_of(blocks, n_nodes, directed=True, weighted=weighted, scratch=scratch)
