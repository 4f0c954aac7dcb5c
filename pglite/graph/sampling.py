"""Prepares a graph for the two things drawn from it: walks and negatives."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Offsets, Rows
from pglite._core import alias
from pglite._core.walks import Walker
from pglite._machine import StopFlag, run_parts
from pglite.graph.adjacency import Adjacency

_MIXING_STEPS = 4
_MAX_MISMATCH = 4  # between degree and visits. Ordinary graphs stay within it nearly everywhere.


class WalkTables(NamedTuple):
    """What a walker reads, on either device."""

    hops: list[tuple[Offsets, Rows, NDArray[Any] | None, int]]  # offsets, neighbours, aliases, and the next hop
    running_weights: NDArray[np.float64] | None  # with p or q only
    p: float
    q: float

    def walker(self, stop: StopFlag | None = None) -> Walker:
        return Walker(self.hops, self.running_weights, self.p, self.q, (stop or StopFlag()).array)


def walk_tables(hops: Sequence[tuple[Adjacency, int]], p: float, q: float, n_threads: int) -> WalkTables:
    """`hops` are each step's edges, and the step after it. With p or q there is just one."""
    distinct = {id(adjacency): adjacency for adjacency, _ in hops}
    tables = {key: _step_table(adjacency, n_threads) for key, adjacency in distinct.items()}
    lists = [(each.offsets, each.neighbors, tables[id(each)], following) for each, following in hops]
    running_weights = hops[0][0].running_weights() if (p, q) != (1, 1) else None
    return WalkTables(lists, running_weights, p, q)


def negative_weights(undirected: Adjacency, type_offsets: Offsets, power: float, n_threads: int) -> Floats:
    """Each node's weighted degree, to the `power`. Each type's largest is 1.

    Degrees stand for how often walks meet a node. Where they are far from that they are corrected, or one heavy edge
    or dense corner would take nearly all the negatives, although few walks ever get there.
    """
    degrees = undirected.strengths()
    visits = _early_visits(undirected, degrees, n_threads)
    weights = np.ones(undirected.n_nodes, np.float32)  # A type without edges is never drawn from.
    for start, stop in pairwise(type_offsets):
        own, met = degrees[start:stop], visits[start:stop]
        if met.any():
            expected = met * np.median(own[met > 0] / met[met > 0])
            own = own.clip(expected / _MAX_MISMATCH, expected * _MAX_MISMATCH)
            weights[start:stop] = np.where(own > 0, (own / own.max()) ** power, 0)
    return weights


def negative_table(weights: Floats, type_offsets: Offsets) -> NDArray[Any]:
    """For each node type, an alias table that draws by those weights."""
    table = np.empty(len(weights), alias.ALIAS_DTYPE)
    alias.fill_tables(type_offsets, np.arange(len(weights), dtype=np.int32), weights, table)
    return table


def _early_visits(undirected: Adjacency, degrees: NDArray[np.float64], n_threads: int) -> NDArray[np.float64]:
    """The expected number of walks at each node a few steps after one has started from every node."""
    strengths = np.where(degrees > 0, degrees, 1)
    before = after = np.ones(undirected.n_nodes)
    for _ in range(_MIXING_STEPS):
        before = after
        after = undirected.neighbor_sums(before / strengths, n_threads)
    # Two steps in a row are counted, because walks swing between the sides of a bipartite graph.
    return before + after


def _step_table(adjacency: Adjacency, n_threads: int) -> NDArray[Any] | None:
    offsets, neighbors, weights = adjacency.offsets, adjacency.neighbors, adjacency.weights
    if weights is None:
        return None
    table = np.empty(len(neighbors), alias.ALIAS_DTYPE)
    run_parts(
        lambda part: alias.fill_tables(offsets[part.start : part.stop + 1], neighbors, weights, table),
        adjacency.parts(),
        n_threads,
    )
    return table
