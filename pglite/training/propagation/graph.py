"""The edges as the propagation trainer sees them: each linked pair once at each end, with a damped weight."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.propagation import Edges
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import slices
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.node_type import NodeType, type_codes
from pglite.graph.typed_graph import TypedGraph

_PART_EDGES = 1 << 16
_PART_NODES = 1 << 13
_MEDIAN_SAMPLE = 1 << 16


class Ranking(NamedTuple):
    """The sources of one type that have edges to one type, whose nodes they learn to rank."""

    source_type: NodeType
    target_type: NodeType
    sources: Rows
    strengths: Floats  # Each source's edges to that type have this total weight.

    @property
    def may_lean(self) -> bool:
        """A source that is a target too cannot turn towards what is popular, since that would change others' lists."""
        return self.source_type is not self.target_type


@dataclass(frozen=True)
class LinkGraph:
    links: Adjacency
    node_types: list[NodeType]
    source_types: Collection[str]  # Nodes of these types rank their neighbours. The others are only ranked.
    first_ends: EdgeEnds = (None, None)
    n_roles: int = 1  # Each node of the run's graph stands here so many times.

    @cached_property
    def degrees(self) -> Floats:
        """Each node's total weight, or 1 if it has no edge."""
        strengths = self.links.strengths()
        return np.where(strengths > 0, strengths, 1).astype(np.float32)

    @cached_property
    def hop_scales(self) -> Floats:
        """In a hop, an edge counts by its weight and by this scale of each of its ends."""
        return np.asarray(self.degrees**-0.5, np.float32)

    def source_scales(self, source_power: float) -> Floats:
        """In the loss, an edge counts by its weight and by this scale of its source."""
        scales = np.asarray(self.degrees ** (source_power - 1), np.float32)
        for node_type in self.node_types:
            if node_type.name not in self.source_types:
                scales[node_type.nodes] = 0
        return scales

    @cached_property
    def parts(self) -> list[slice]:
        """Runs of nodes for threads to take. They do not depend on the number of threads."""
        parts = []
        for run in self.links.parts(_PART_EDGES):
            parts += [
                slice(run.start + each.start, run.start + each.stop)
                for each in slices(run.stop - run.start, _PART_NODES)
            ]
        return parts

    @cached_property
    def rankings(self) -> list[Ranking]:
        sources, target_codes, strengths = self._strengths_by_type()
        pair_codes = type_codes(self.node_types)[sources].astype(np.int32) * len(self.node_types) + target_codes
        order = np.flatnonzero(self.source_scales(1)[sources])
        order = order[np.argsort(pair_codes[order], kind="stable")]
        distinct, starts = np.unique(pair_codes[order], return_index=True)
        rankings = []
        for pair_code, chosen in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
            source_code, target_code = divmod(pair_code, len(self.node_types))
            rankings.append(
                Ranking(self.node_types[source_code], self.node_types[target_code], sources[chosen], strengths[chosen])
            )
        return rankings

    @cached_property
    def main_ranking(self) -> Ranking:
        """That of the first edges, which are the ones to recommend, or else the one with the most weight."""
        for ranking in self.rankings:
            if (ranking.source_type.name, ranking.target_type.name) == self.first_ends:
                return ranking
        return max(self.rankings, key=lambda ranking: ranking.strengths.sum())

    def edges(self, scales: Floats) -> Edges:
        return Edges(self.links.offsets, self.links.neighbors, self.links.weights, scales)

    def _strengths_by_type(self) -> tuple[Rows, Rows, Floats]:
        """For each node and each type that it has edges to: the node, the type's code, and those edges' weight."""
        codes = type_codes(self.node_types).astype(np.int32)
        pieces = []
        for block in self.links.blocks(weighted=True):
            assert block.weights is not None
            sources = block.ends[:, 0]
            target_codes = codes[block.ends[:, 1]]
            starts = _run_starts(sources, target_codes)
            pieces.append((sources[starts], target_codes[starts], np.add.reduceat(block.weights, starts)))
        sources, target_codes, strengths = map(np.concatenate, zip(*pieces, strict=True))
        return sources, target_codes, strengths


def link_graph(graph: TypedGraph, edge_ends: Sequence[EdgeEnds]) -> LinkGraph:
    return link_graph_of(graph.undirected, graph.node_types, edge_ends)


def link_graph_of(undirected: Adjacency, node_types: list[NodeType], edge_ends: Sequence[EdgeEnds]) -> LinkGraph:
    sources = {source for source, _ in edge_ends}
    source_types = [each.name for each in node_types if each.name in sources or None in sources]
    return LinkGraph(distinct_links(undirected), node_types, source_types, edge_ends[0])


def distinct_links(undirected: Adjacency) -> Adjacency:
    """The graph without self-loops, and with each pair's edges merged into one.

    A pair's weight grows with the logarithm of its edges' total, and is 1 at the median. Counts such as plays have a
    long tail, which would otherwise drown all other edges.
    """
    degrees = np.zeros(undirected.n_nodes, np.int64)
    neighbors = np.empty(len(undirected.neighbors), np.int32)
    log_totals = np.empty(len(neighbors), np.float32)
    n_links = 0
    for block in undirected.blocks(weighted=True):
        ends, weights = block.take(block.ends[:, 0] != block.ends[:, 1])
        assert weights is not None
        starts = _run_starts(ends[:, 0], ends[:, 1])
        places = slice(n_links, n_links + len(starts))
        neighbors[places] = ends[starts, 1]
        log_totals[places] = np.log2(np.add.reduceat(weights, starts, dtype=np.float64))
        sources, counts = np.unique(ends[starts, 0], return_counts=True)
        degrees[sources] = counts
        n_links += len(starts)
    offsets = np.r_[0, degrees.cumsum()]
    log_totals = log_totals[:n_links]
    if not n_links or log_totals.min() == log_totals.max():
        is_unchanged = n_links == len(neighbors)
        return Adjacency(offsets, undirected.neighbors if is_unchanged else neighbors[:n_links], None)
    log_totals -= np.median(log_totals[:: 1 + n_links // _MEDIAN_SAMPLE])
    # The lower limit keeps a node whose edges are all very light within the range of a float.
    np.maximum(log_totals, -20, out=log_totals)
    return Adjacency(offsets, neighbors[:n_links], np.logaddexp2(log_totals, np.float32(0), out=log_totals))


def _run_starts(first_keys: Rows, second_keys: Rows) -> NDArray[np.intp]:
    """The places at which either key changes."""
    is_start = np.ones(len(first_keys), np.bool_)
    is_start[1:] = (first_keys[1:] != first_keys[:-1]) | (second_keys[1:] != second_keys[:-1])
    return np.flatnonzero(is_start)
