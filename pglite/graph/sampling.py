"""Prepares a graph for the two things drawn from it: walks and negatives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Offsets, Rows
from pglite._core import alias
from pglite._core.walks import Walker
from pglite._machine import StopFlag, run_parts
from pglite.graph.adjacency import Adjacency


class WalkTables(NamedTuple):
    """What a walker reads, on either device."""

    hops: list[tuple[Offsets, Rows, NDArray[Any] | None, int]]  # offsets, neighbours, aliases, and the next hop
    weights: Floats | None  # these two with p or q only
    strengths: NDArray[np.float64] | None
    p: float
    q: float

    def walker(self, stop: StopFlag | None = None) -> Walker:
        return Walker(self.hops, self.weights, self.strengths, self.p, self.q, (stop or StopFlag()).array)


def walk_tables(hops: Sequence[tuple[Adjacency, int]], p: float, q: float, n_threads: int) -> WalkTables:
    """`hops` are each step's edges, and the step after it. With p or q there is just one."""
    distinct = {id(adjacency): adjacency for adjacency, _ in hops}
    tables = {key: _step_table(adjacency, n_threads) for key, adjacency in distinct.items()}
    lists = [(each.offsets, each.neighbors, tables[id(each)], following) for each, following in hops]
    weights = hops[0][0].weights if (p, q) != (1, 1) else None
    return WalkTables(lists, weights, None if weights is None else hops[0][0].strengths(), p, q)


def negative_weights(adjacency: Adjacency, type_offsets: Offsets, power: float) -> Floats:
    """degree^power, where a weighted edge counts by its weight. Each type's largest is 1."""
    strengths = adjacency.strengths()
    tops = np.repeat(np.maximum.reduceat(strengths, type_offsets[:-1]), np.diff(type_offsets))
    with np.errstate(invalid="ignore"):  # a type without edges is never drawn from
        return np.asarray(np.where(strengths > 0, (strengths / tops) ** power, tops == 0), np.float32)


def negative_table(adjacency: Adjacency, type_offsets: Offsets, power: float) -> NDArray[Any]:
    """For each node type, an alias table that draws by those weights."""
    shares = negative_weights(adjacency, type_offsets, power)
    table = np.empty(len(shares), alias.ALIAS_DTYPE)
    alias.fill_tables(type_offsets, np.arange(len(shares), dtype=np.int32), shares, table)
    return table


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
