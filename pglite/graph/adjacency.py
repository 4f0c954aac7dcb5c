"""Compressed sparse rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from pglite._core import csr, pair_sets
from pglite._support.arrays import Floats, Offsets, Rows
from pglite._support.machine import ordered_map
from pglite.scratch.arrays import FiledArray, Scratch, in_memory, scratch_of

PART_EDGES = 1 << 20  # A kernel call gets about this many edges, so that Ctrl-C is seen soon.

T = TypeVar("T")


class EdgeBlock(NamedTuple):
    ends: Rows  # [n_edges, 2]
    weights: Floats | None

    def take(self, which: slice | NDArray[np.bool_]) -> "EdgeBlock":
        weights = None if self.weights is None else self.weights[which]
        return EdgeBlock(self.ends[which], weights)

    def copy(self) -> "EdgeBlock":
        weights = None if self.weights is None else self.weights.copy()
        return EdgeBlock(self.ends.copy(), weights)


@dataclass(frozen=True)
class Adjacency:
    """A graph as one list of neighbours for each node. An item of such a list is called an entry.

    Node i leads to neighbors[offsets[i]:offsets[i + 1]], in ascending order, once for each repeat of an edge.
    The neighbours and the weights may lie in a scratch. Only what reads them by slices or in pieces works then.
    """

    offsets: Offsets
    neighbors: Rows
    weights: Floats | None

    @classmethod
    def empty(cls, n_nodes: int) -> "Adjacency":
        return cls(np.zeros(n_nodes + 1, np.int64), np.empty(0, np.int32), None)

    @property
    def n_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        weight_bytes = 0 if self.weights is None else self.weights.nbytes
        return self.offsets.nbytes + self.neighbors.nbytes + weight_bytes

    @property
    def scratch(self) -> Scratch | None:
        """It is None if the entries are in memory."""
        return scratch_of(self.neighbors)

    def moved_to(self, scratch: Scratch | None) -> "Adjacency":
        if scratch is self.scratch:
            return self
        move = in_memory if scratch is None else scratch.copy_of
        return Adjacency(self.offsets, move(self.neighbors), None if self.weights is None else move(self.weights))

    def degrees(self) -> Offsets:
        return np.diff(self.offsets)

    def in_degrees(self) -> Offsets:
        degrees = np.zeros(self.n_nodes, np.int64)
        for _, piece in self.pieces():
            np.add.at(degrees, piece.neighbors, 1)
        return degrees

    def strengths(self) -> NDArray[np.float64]:
        """Each node's total weight, which is its degree in an unweighted graph."""
        if self.weights is None:
            return self.degrees().astype(np.float64)
        sums = np.empty(self.n_nodes)
        for part in self.parts():
            offsets = self._offsets_of(part)
            csr.sum_lists(offsets - offsets[0], self.weights[offsets[0] : offsets[-1]], sums[part])
        return sums

    def running_weights(self) -> NDArray[np.float64] | None:
        """For each entry, the sum of its list's weights up to and including it. None in an unweighted graph."""
        if self.weights is None:
            return None
        sums = np.empty(len(self.weights))
        for part in self.parts():
            csr.accumulate_lists(self._offsets_of(part), self.weights, sums)
        return sums

    def neighbor_sums(self, values: NDArray[np.float64], n_threads: int) -> NDArray[np.float64]:
        """For each node, the weighted sum of its neighbours' values."""

        def sum_part(part: slice) -> NDArray[np.float64]:
            piece = self.piece(part)
            own = np.empty(piece.n_nodes)
            csr.sum_neighbors(piece.offsets, piece.neighbors, piece.weights, values, own)
            return own

        sums = np.empty(self.n_nodes)
        parts = list(self.parts())
        for part, own in zip(parts, self.map_parts(sum_part, parts, n_threads), strict=True):
            sums[part] = own
        return sums

    def map_parts(self, function: Callable[[slice], T], parts: Iterable[slice], n_threads: int) -> Iterator[T]:
        """Call `function` with ranges of nodes, wherever their entries lie."""
        filed = cast(object, self.neighbors)
        if not isinstance(filed, FiledArray):
            return ordered_map(function, parts, n_threads)
        return filed.scratch.map(function, parts, n_threads, lambda part: filed.worker_of(self.offsets[part.start]))

    def parts(self, n_edges: int = PART_EDGES) -> Iterator[slice]:
        """Cut the nodes into consecutive ranges that have about `n_edges` edges each."""
        cuts = np.searchsorted(self.offsets, np.arange(n_edges, len(self.neighbors), n_edges))
        bounds = sorted({0, *cuts.tolist(), self.n_nodes})
        return (slice(start, stop) for start, stop in pairwise(bounds))

    def small_parts(self, n_edges: int = PART_EDGES, beside: "Adjacency | None" = None) -> list[slice]:
        """Ranges that have few nodes too, and as few edges in a graph `beside` this one."""
        graphs = [self] if beside is None else [self, beside]
        starts = {part.start for graph in graphs for part in graph.parts(n_edges)}
        bounds = sorted({*starts, *range(0, self.n_nodes, max(1, n_edges // 4)), self.n_nodes})
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def piece(self, nodes: slice) -> "Adjacency":
        """The lists of a range of nodes, in memory. Its list 0 is their first, and entries keep their numbers."""
        offsets = self._offsets_of(nodes)
        entries = slice(offsets[0], offsets[-1])
        weights = None if self.weights is None else self.weights[entries]
        return Adjacency(offsets - offsets[0], self.neighbors[entries], weights)

    def pieces(self) -> Iterator[tuple[slice, "Adjacency"]]:
        return ((part, self.piece(part)) for part in self.small_parts())

    def between(self, sources: slice, targets: slice) -> "Adjacency":
        """A graph in which `sources` keep only their edges to `targets`. Other nodes' lists may be kept or dropped."""
        offsets = self._offsets_of(sources)
        edges = slice(offsets[0], offsets[-1])
        neighbors = self.neighbors[edges]
        kept = (neighbors >= targets.start) & (neighbors < targets.stop)
        if kept.all():
            return self
        kept_offsets = np.flatnonzero(kept).searchsorted(offsets - offsets[0])
        # Repeating the first and the last offset gives every other node an empty list.
        all_offsets = np.pad(kept_offsets, (sources.start, self.n_nodes - sources.stop), "edge")
        weights = None if self.weights is None else self.weights[edges][kept]
        return Adjacency(all_offsets, neighbors[kept], weights)

    def filter(self, kept: NDArray[np.bool_]) -> "Adjacency":
        """The graph with only the entries that `kept` marks."""
        offsets = np.zeros_like(self.offsets)
        for part in self.parts():
            old_offsets = self._offsets_of(part)
            first, last = old_offsets[0], old_offsets[-1]
            n_kept_before = np.flatnonzero(kept[first:last]).searchsorted(old_offsets - first)
            offsets[part.start : part.stop + 1] = offsets[part.start] + n_kept_before
        weights = None if self.weights is None else self.weights[kept]
        return Adjacency(offsets, self.neighbors[kept], weights)

    def among(self, other: "Adjacency") -> NDArray[np.bool_]:
        """For each entry, whether `other`, a graph over the same nodes, has it too."""
        is_shared = np.empty(len(self.neighbors), np.uint8)
        for part in self.small_parts(beside=other):
            own, others = self.piece(part), other.piece(part)
            marks = is_shared[self.offsets[part.start] :]
            pair_sets.mark_shared(own.offsets, own.neighbors, others.offsets, others.neighbors, marks)
        return is_shared.view(np.bool_)

    def has(self, sources: Rows, targets: Rows) -> NDArray[np.bool_]:
        """For each pair of a source and a target, whether it is an entry."""
        order = np.lexsort((targets, sources))
        offsets = np.r_[0, np.bincount(sources, minlength=self.n_nodes).cumsum()]
        is_entry = np.empty(len(order), np.bool_)
        is_entry[order] = Adjacency(offsets, targets[order], None).among(self)
        return is_entry

    def without(self, other: "Adjacency") -> "Adjacency":
        if not len(other.neighbors):
            return self
        if self.scratch is not None:
            return self._by_pieces(Adjacency.without, other, self.scratch)
        return self.filter(~self.among(other))

    def union(self, other: "Adjacency") -> "Adjacency":
        """The entries of either graph, without weights. Only a graph that is joined with nothing keeps its repeats."""
        if not len(other.neighbors):
            return Adjacency(self.offsets, self.neighbors, None)
        if (scratch := self.scratch or other.scratch) is not None:
            return self._by_pieces(Adjacency._united, other, scratch)
        return self._united(other)

    def _united(self, other: "Adjacency") -> "Adjacency":
        offsets = np.zeros_like(self.offsets)
        neighbors = np.empty(len(self.neighbors) + len(other.neighbors), np.int32)  # The unused end is never touched.
        for part in self.parts():
            lists = (self._offsets_of(part), self.neighbors, other._offsets_of(part), other.neighbors)
            pair_sets.unite(*lists, offsets[part.start : part.stop + 1], neighbors)
        return Adjacency(offsets, neighbors[: offsets[-1]], None)

    def sources(self) -> Rows:
        """The node that each entry leads from."""
        return np.repeat(np.arange(self.n_nodes, dtype=np.int32), self.degrees())

    def pairs(self) -> NDArray[np.int64]:
        """The distinct entries in order, each as source << 32 | target."""
        return np.unique(self.sources().astype(np.int64) << 32 | self.neighbors)

    def renumbered(self, places: Rows, n_nodes: int) -> "Adjacency":
        """The same edges among `n_nodes` nodes, of which node i becomes places[i], or is dropped if that is -1.

        The places of the other nodes must ascend.
        """
        stays = places >= 0
        if n_nodes == self.n_nodes and stays.all():
            return self
        if not len(self.neighbors):
            return Adjacency.empty(n_nodes)

        def renumbered_pieces() -> Iterator[tuple[Rows, Offsets, Adjacency]]:
            for part, piece in self.pieces():
                ends = places[piece.neighbors]
                is_kept = stays[part].repeat(piece.degrees()) & (ends >= 0)
                kept = Adjacency(piece.offsets, ends, piece.weights).filter(is_kept)
                yield places[part][stays[part]], kept.degrees()[stays[part]], kept

        return joined(renumbered_pieces(), n_nodes, self.scratch)

    def count_repeats(self, directed: bool) -> tuple[int, int]:
        """Return the number of edges that repeat an earlier one, and the number of self-loops."""
        n_repeats = 0
        n_loops = 0
        for part, piece in self.pieces():
            repeats, loops = csr.count_repeats(piece.offsets, piece.neighbors, directed, part.start)
            n_repeats += repeats
            n_loops += loops
        return n_repeats, n_loops

    def blocks(self, weighted: bool) -> Iterator[EdgeBlock]:
        """Every entry as an edge. With `weighted`, those of an unweighted graph weigh 1."""
        for part in self.parts():
            offsets = self._offsets_of(part)
            edges = slice(offsets[0], offsets[-1])
            sources = np.repeat(np.arange(part.start, part.stop, dtype=np.int32), np.diff(offsets))
            weights = None if self.weights is None else self.weights[edges]
            if weights is None and weighted:
                weights = np.ones(len(sources), np.float32)
            yield EdgeBlock(np.column_stack([sources, self.neighbors[edges]]), weights)

    def _by_pieces(
        self, operation: Callable[["Adjacency", "Adjacency"], "Adjacency"], other: "Adjacency", scratch: Scratch
    ) -> "Adjacency":
        results = ((part, operation(self.piece(part), other.piece(part))) for part in self.small_parts(beside=other))
        return joined(((part, each.degrees(), each) for part, each in results), self.n_nodes, scratch)

    def _offsets_of(self, nodes: slice) -> Offsets:
        """Where the list of each of these nodes starts, and then where the last one ends."""
        return self.offsets[nodes.start : nodes.stop + 1]


def joined(
    pieces: Iterable[tuple[slice | Rows, Offsets, Adjacency]], n_nodes: int, scratch: Scratch | None
) -> Adjacency:
    """One graph from ascending pieces, each of which has some nodes, their degrees and their entries."""
    offsets = np.zeros(n_nodes + 1, np.int64)
    columns: list[Any] = [[] if scratch is None else scratch.zeros((0,), dtype) for dtype in (np.int32, np.float32)]
    for nodes, degrees, piece in pieces:
        offsets[1:][nodes] = degrees
        columns[0].append(piece.neighbors)
        if piece.weights is not None:
            columns[1].append(piece.weights)
    neighbors, weights = (np.concatenate(each) if isinstance(each, list) and each else each for each in columns)
    return Adjacency(offsets.cumsum(out=offsets), neighbors, weights if len(weights) else None)
