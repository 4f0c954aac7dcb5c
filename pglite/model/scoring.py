"""Dot products of a few queries with many candidates, a block at a time, so that memory stays small."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats, Rows
from pglite._machine import ordered_map, slices

R = TypeVar("R")

# A block has this many queries and candidates, so that its scores fit the cache.
_QUERIES = 256
_CANDIDATES = 2048


def map_queries(function: Callable[[slice], R], n_queries: int, n_threads: int) -> Iterator[R]:
    """Yield the result of `function` for each block of queries, in order. BLAS adds no threads of its own."""
    with threadpool_limits(1, "blas"):
        yield from ordered_map(function, slices(n_queries, _QUERIES), n_threads)


def score_blocks(
    queries: Floats, vectors: Floats, usable: NDArray[np.bool_], among: slice, barred: tuple[NDArray[np.int64], Rows]
) -> Iterator[tuple[int, Floats]]:
    """For each block of the candidates `among`, yield its first node and its [n_queries, n_candidates] scores.

    `barred` holds places in `queries` and the nodes that they are paired with. Such a pair scores minus infinity, and
    so does every node that is not `usable`.
    """
    barred_rows, barred_nodes = barred
    order = np.argsort(barred_nodes)
    barred_rows = barred_rows[order]
    barred_nodes = barred_nodes[order]
    for start in range(among.start, among.stop, _CANDIDATES):
        stop = min(start + _CANDIDATES, among.stop)
        if not usable[start:stop].any():
            continue
        scores = queries @ vectors[start:stop].T
        scores[:, ~usable[start:stop]] = -np.inf
        first, last = barred_nodes.searchsorted([start, stop])
        scores[barred_rows[first:last], barred_nodes[first:last] - start] = -np.inf
        yield start, scores
