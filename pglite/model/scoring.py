"""Dot products of a few queries with many candidates, a block at a time, so that memory stays small."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats, Rows
from pglite._machine import ordered_map, slices

R = TypeVar("R")

_QUERIES, _CANDIDATES = 256, 2048  # a block's scores fit the cache


def map_queries(function: Callable[[slice], R], n_queries: int, n_threads: int) -> Iterator[R]:
    with threadpool_limits(1, "blas"):
        yield from ordered_map(function, slices(n_queries, _QUERIES), n_threads)


def score_blocks(
    queries: Floats, vectors: Floats, usable: NDArray[np.bool_], among: slice, barred: tuple[NDArray[np.int64], Rows]
) -> Iterator[tuple[int, Floats]]:
    """(first candidate, scores). A node that is not `usable`, or a `barred` (query, node), scores minus infinity."""
    order = np.argsort(barred[1])
    rows, nodes = barred[0][order], barred[1][order]
    for start in range(among.start, among.stop, _CANDIDATES):
        stop = min(start + _CANDIDATES, among.stop)
        if usable[start:stop].any():
            scores, own = queries @ vectors[start:stop].T, slice(*nodes.searchsorted([start, stop]))
            scores[:, ~usable[start:stop]] = scores[rows[own], nodes[own] - start] = -np.inf
            yield start, scores
