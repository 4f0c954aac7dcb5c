"""Compressed sparse rows, built by two counting sorts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Offsets, Rows
from pglite._core import csr
from pglite._machine import run_parts

_PART_EDGES = 1 << 20  # per kernel call, so that Ctrl-C is seen soon
_MAX_APPENDERS = 8  # each reads every edge, so more gain little


class EdgeBlock(NamedTuple):
    ends: Rows  # [n_edges, 2]
    weights: Floats | None

    def take(self, which: slice | NDArray[np.bool_]) -> "EdgeBlock":
        return EdgeBlock(self.ends[which], None if self.weights is None else self.weights[which])

    def copy(self) -> "EdgeBlock":
        return EdgeBlock(self.ends.copy(), None if self.weights is None else self.weights.copy())


@dataclass(frozen=True)
class Adjacency:
    """Node i leads to neighbors[offsets[i]:offsets[i + 1]], in ascending order, once for each repeat of an edge."""

    offsets: Offsets
    neighbors: Rows
    weights: Floats | None

    @property
    def n_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.neighbors.nbytes + (0 if self.weights is None else self.weights.nbytes)

    def degrees(self) -> Offsets:
        return np.diff(self.offsets)

    def strengths(self) -> NDArray[np.float64]:
        """Each node's total weight, which is its degree in an unweighted graph."""
        if self.weights is None:
            return self.degrees().astype(np.float64)
        sums = np.empty(self.n_nodes)
        for part in self.parts():
            csr.sum_lists(self.offsets[part.start : part.stop + 1], self.weights, sums[part])
        return sums

    def running_weights(self) -> NDArray[np.float64] | None:
        """For each entry, the sum of its list's weights up to and including it. None in an unweighted graph."""
        if self.weights is None:
            return None
        sums = np.empty(len(self.weights))
        for part in self.parts():
            csr.accumulate_lists(self.offsets[part.start : part.stop + 1], self.weights, sums)
        return sums

    def neighbor_sums(self, values: NDArray[np.float64], n_threads: int) -> NDArray[np.float64]:
        """For each node, the weighted sum of its neighbours' values."""
        sums = np.empty(self.n_nodes)

        def sum_part(part: slice) -> None:
            offsets = self.offsets[part.start : part.stop + 1]
            csr.sum_neighbors(offsets, self.neighbors, self.weights, values, sums[part])

        run_parts(sum_part, self.parts(), n_threads)
        return sums

    def parts(self, n_edges: int = _PART_EDGES) -> Iterator[slice]:
        """Runs of nodes with about `n_edges` edges each."""
        cuts = np.searchsorted(self.offsets, np.arange(n_edges, len(self.neighbors), n_edges))
        return (slice(start, stop) for start, stop in pairwise(sorted({0, *cuts.tolist(), self.n_nodes})))

    def between(self, sources: slice, targets: slice) -> "Adjacency":
        """A graph in which `sources` keep only their edges to `targets`. Other nodes' lists may be kept or dropped."""
        offsets = self.offsets[sources.start : sources.stop + 1]
        edges = slice(offsets[0], offsets[-1])
        kept = (self.neighbors[edges] >= targets.start) & (self.neighbors[edges] < targets.stop)
        if kept.all():
            return self
        new = np.flatnonzero(kept).searchsorted(offsets - offsets[0])
        return Adjacency(
            np.pad(new, (sources.start, self.n_nodes - sources.stop), "edge"),
            self.neighbors[edges][kept],
            None if self.weights is None else self.weights[edges][kept],
        )

    def filter(self, kept: NDArray[np.bool_]) -> "Adjacency":
        """With only the entries that `kept` marks."""
        offsets = np.zeros_like(self.offsets)
        for part in self.parts():
            own = self.offsets[part.start : part.stop + 1]
            counts = np.flatnonzero(kept[own[0] : own[-1]]).searchsorted(own - own[0])
            offsets[part.start : part.stop + 1] = offsets[part.start] + counts
        return Adjacency(offsets, self.neighbors[kept], None if self.weights is None else self.weights[kept])

    def sources(self) -> Rows:
        """The node that each entry leads from."""
        return np.repeat(np.arange(self.n_nodes, dtype=np.int32), self.degrees())

    def pairs(self) -> NDArray[np.int64]:
        """The distinct entries in order, each as source << 32 | target."""
        return np.unique(self.sources().astype(np.int64) << 32 | self.neighbors)

    def renumbered(self, places: Rows, n_nodes: int) -> "Adjacency":
        """The same edges among `n_nodes` nodes, of which node i becomes places[i]. The places must ascend."""
        if n_nodes == self.n_nodes:
            return self
        offsets = np.zeros(n_nodes + 1, np.int64)
        offsets[1:][places] = self.degrees()
        return Adjacency(offsets.cumsum(), places[self.neighbors], self.weights)

    def count_repeats(self, directed: bool) -> tuple[int, int]:
        """(edges that repeat an earlier one, self-loops)."""
        counts = [csr.count_repeats(self.offsets, self.neighbors, directed, p.start, p.stop) for p in self.parts()]
        return sum(count[0] for count in counts), sum(count[1] for count in counts)

    def blocks(self, weighted: bool) -> Iterator[EdgeBlock]:
        """Every entry as an edge. With `weighted`, those of an unweighted graph weigh 1."""
        for part in self.parts():
            offsets = self.offsets[part.start : part.stop + 1]
            edges = slice(offsets[0], offsets[-1])
            sources = np.repeat(np.arange(part.start, part.stop, dtype=np.int32), np.diff(offsets))
            ones = np.ones(len(sources), np.float32) if weighted else None
            yield EdgeBlock(
                np.column_stack([sources, self.neighbors[edges]]), ones if self.weights is None else self.weights[edges]
            )


def merge(parts: Sequence[Adjacency], *, both_ways: bool = False) -> Adjacency:
    """All the entries of several graphs over the same nodes, and with `both_ways` their reverses too."""
    if len(parts) == 1 and not both_ways:
        return parts[0]
    weighted = any(part.weights is not None for part in parts)
    blocks = [block for part in parts for block in part.blocks(weighted)]
    same = np.arange(parts[0].n_nodes, dtype=np.int32)
    return build_adjacency(blocks, (same, same), len(same), directed=not both_ways, weighted=weighted)


def build_adjacency(
    blocks: list[EdgeBlock],
    labels: tuple[Rows, Rows],
    n_nodes: int,
    *,
    directed: bool,
    weighted: bool,
    n_threads: int = 1,
) -> Adjacency:
    """The graph of `blocks`, whose sources and targets are first looked up in `labels`.

    Empties `blocks` on the way, so that the edges are never held three times.
    """
    out_offsets = np.zeros(n_nodes + 1, np.int64)
    in_offsets = np.zeros_like(out_offsets) if directed else out_offsets
    for index in range(len(blocks)):
        csr.relabel_and_count(blocks[index].ends, *labels, out_offsets[1:], in_offsets[1:], directed)
    np.cumsum(out_offsets, out=out_offsets)
    if directed:
        np.cumsum(in_offsets, out=in_offsets)

    def fill(offsets: Offsets, steps: Iterable[Callable[[csr.Appender], None]]) -> Adjacency:
        n_entries = int(offsets[-1])
        result = Adjacency(
            offsets, np.empty(n_entries, np.int32), np.empty(n_entries, np.float32) if weighted else None
        )
        cursors = offsets.copy()
        shares = result.parts(max(_PART_EDGES // 4, -(-n_entries // min(n_threads, _MAX_APPENDERS))))
        appenders = [csr.Appender(cursors, result.neighbors, result.weights, part.start, part.stop) for part in shares]
        for step in steps if n_entries else ():
            run_parts(step, appenders, n_threads)
        return result

    inward = fill(in_offsets, (methodcaller("add_reversed", *blocks.pop(0), directed) for _ in range(len(blocks))))
    lists = (in_offsets, inward.neighbors, inward.weights)
    parts = inward.parts(4 * _PART_EDGES)
    return fill(out_offsets, (methodcaller("add_transposed", *lists, part.start, part.stop) for part in parts))
