"""Prepares a graph for the two things drawn from it: walks and negatives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.walks import Walker
from pglite._machine import StopFlag, run_parts
from pglite.graph.adjacency import Adjacency


def make_walker(adjacency: Adjacency, p: float, q: float, n_threads: int, stop: StopFlag | None = None) -> Walker:
    flag = (stop or StopFlag()).array
    offsets, neighbors, weights = adjacency.offsets, adjacency.neighbors, adjacency.weights
    if weights is None:
        return Walker(offsets, neighbors, None, None, None, p, q, flag)
    table = np.empty(len(neighbors), alias.ALIAS_DTYPE)
    run_parts(
        lambda part: alias.fill_tables(offsets[part.start : part.stop + 1], neighbors, weights, table),
        adjacency.parts(),
        n_threads,
    )
    return Walker(offsets, neighbors, weights, table, adjacency.strengths(), p, q, flag)


def negative_table(adjacency: Adjacency) -> NDArray[Any]:
    """An alias table that draws nodes by degree^0.75, where a weighted edge counts by its weight."""
    strengths = adjacency.strengths()
    shares = ((strengths / strengths.max()) ** 0.75).astype(np.float32)
    table = np.empty(len(shares), alias.ALIAS_DTYPE)
    alias.fill_tables(np.array([0, len(shares)], np.int64), np.arange(len(shares), dtype=np.int32), shares, table)
    return table
