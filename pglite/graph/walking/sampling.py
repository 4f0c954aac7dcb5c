"""Prepares a graph for the two things drawn from it: walks and negatives."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.walks import Walker
from pglite._support.arrays import Floats, Offsets, Rows
from pglite._support.machine import StopFlag, run_parts
from pglite.graph.adjacency import Adjacency

_MIXING_STEPS = 4
_MAX_MISMATCH = 4  # Degree and visits may differ by this factor. Ordinary graphs stay within it nearly everywhere.


class WalkTables(NamedTuple):
    """What a walker reads, on either device."""

    hops: list[tuple[Offsets, Rows, NDArray[Any] | None, int]]  # (offsets, neighbours, alias table, next hop)
    running_weights: NDArray[np.float64] | None  # Only node2vec's walks on a weighted graph need them.
    p: float
    q: float

    def walker(self, stop: StopFlag | None = None) -> Walker:
        stop = stop or StopFlag()
        return Walker(self.hops, self.running_weights, self.p, self.q, stop.array)


def walk_tables(hops: Sequence[tuple[Adjacency, int]], p: float, q: float, n_threads: int) -> WalkTables:
    """`hops` are those of Routes. If p or q is not 1, there is just one hop."""
    alias_tables = {}  # Hops that take the same edges share a table.
    walker_hops = []
    for adjacency, next_hop in hops:
        if id(adjacency) not in alias_tables:
            alias_tables[id(adjacency)] = _step_table(adjacency, n_threads)
        walker_hops.append((adjacency.offsets, adjacency.neighbors, alias_tables[id(adjacency)], next_hop))
    running_weights = None
    if p != 1 or q != 1:
        adjacency, _ = hops[0]
        running_weights = adjacency.running_weights()
    return WalkTables(walker_hops, running_weights, p, q)


def negative_weights(undirected: Adjacency, type_offsets: Offsets, power: float, n_threads: int) -> Floats:
    """Each node's weighted degree, to the `power`, scaled so that the largest of each node type is 1.

    Degrees stand for how often walks meet a node. Where they are far from that they are corrected, or one heavy edge
    or dense corner would take nearly all the negatives, although few walks ever get there.
    """
    degrees = undirected.strengths()
    visits = _early_visits(undirected, degrees, n_threads)
    weights = np.ones(undirected.n_nodes, np.float32)  # A type without edges is never drawn from.
    for start, stop in pairwise(type_offsets):
        type_degrees = degrees[start:stop]
        type_visits = visits[start:stop]
        if not type_visits.any():
            continue
        is_visited = type_visits > 0
        ratios = type_degrees[is_visited]
        ratios /= type_visits[is_visited]
        # A graph on disk has no room for many more such arrays, so they are changed in place.
        type_visits *= np.median(ratios, overwrite_input=True)
        del ratios
        np.maximum(type_degrees, type_visits / _MAX_MISMATCH, out=type_degrees)
        np.minimum(type_degrees, type_visits * _MAX_MISMATCH, out=type_degrees)
        type_degrees /= type_degrees.max()
        weights[start:stop] = type_degrees**power
        weights[start:stop] *= type_degrees > 0
    return weights


def negative_table(weights: Floats, type_offsets: Offsets) -> NDArray[Any]:
    """For each node type, an alias table that draws by those weights."""
    table = np.empty(len(weights), alias.ALIAS_DTYPE)
    alias.fill_tables(type_offsets, np.arange(len(weights), dtype=np.int32), weights, table)
    return table


def _early_visits(undirected: Adjacency, degrees: NDArray[np.float64], n_threads: int) -> NDArray[np.float64]:
    """The expected number of walks at each node a few steps after one has started from every node."""
    has_edges = degrees > 0
    visits = np.ones(undirected.n_nodes)
    for _ in range(_MIXING_STEPS - 1):
        visits = undirected.neighbor_sums(np.divide(visits, degrees, out=visits, where=has_edges), n_threads)
    # Two steps in a row are counted, because walks swing between the sides of a bipartite graph.
    visits += undirected.neighbor_sums(np.divide(visits, degrees, out=visits.copy(), where=has_edges), n_threads)
    return visits


def _step_table(adjacency: Adjacency, n_threads: int) -> NDArray[Any] | None:
    """For each node, an alias table that draws a neighbour by weight. An unweighted graph needs none."""
    weights = adjacency.weights
    if weights is None:
        return None
    table = np.empty(len(weights), alias.ALIAS_DTYPE)

    def fill_part(part: slice) -> None:
        offsets = adjacency.offsets[part.start : part.stop + 1]
        alias.fill_tables(offsets, adjacency.neighbors, weights, table)

    run_parts(fill_part, adjacency.parts(), n_threads)
    return table
