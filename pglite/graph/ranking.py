"""Ranks many candidates for a few queries by dot product, a block at a time, so that memory stays small."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.ranking import keep_best
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import one_blas_thread, ordered_map, slices
from pglite.graph.adjacency import Adjacency
from pglite.lod.tensor import take_spans

R = TypeVar("R")

# A block has this many queries and candidates, so that its scores fit the cache.
_QUERIES = 256
_CANDIDATES = 2048
# Long lists get fewer queries to a block, so that its lists have about this many places.
_LISTED = 1 << 18

# Sources are put in bands of activity by their number of edges. Each band but the last ends with one of these.
BAND_LIMITS = (3, 10, 30, 100, 300, 1000)


class Barred(NamedTuple):
    """Pairs of a query and a node that must not be in its list."""

    rows: NDArray[np.int64]  # These are places among the queries.
    nodes: Rows


class BestLists:
    """Keeps the k best candidates of each query, from blocks of scores."""

    def __init__(self, n_queries: int, k: int) -> None:
        self._scores = np.full((n_queries, k), -np.inf, np.float32)
        self._nodes = np.full((n_queries, k), -1, np.int32)

    def offer(self, first_node: int, scores: Floats) -> None:
        keep_best(scores, first_node, self._scores, self._nodes)

    def in_order(self) -> tuple[Rows, Floats]:
        """The nodes and their scores, best first. Places past the last candidate hold the node -1."""
        order = np.lexsort((self._nodes, -self._scores))
        return np.take_along_axis(self._nodes, order, 1), np.take_along_axis(self._scores, order, 1)


def bands_of(n_edges: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.searchsorted(BAND_LIMITS, n_edges)


def best_targets(
    queries: Floats, vectors: Floats, usable: NDArray[np.bool_], among: slice, barred: Barred, k: int
) -> tuple[Rows, Floats]:
    """Each query's k best candidates and their scores, as BestLists gives them. The rest is as in `score_blocks`."""
    best = BestLists(len(queries), k)
    for first, scores in score_blocks(queries, vectors, usable, among, barred):
        best.offer(first, scores)
    return best.in_order()


def barred_pairs(queries: Rows, edges: Iterable[Adjacency] = ()) -> Barred:
    """Each query with itself, and with its neighbours in any of `edges`. A pair may stand more than once."""
    places = np.arange(len(queries))
    rows = [places]
    nodes = [queries]
    for lists in edges:
        neighbors, offsets = take_spans(lists.neighbors, lists.offsets, queries)
        rows.append(places.repeat(np.diff(offsets)))
        nodes.append(neighbors)
    return Barred(np.concatenate(rows), np.concatenate(nodes))


def map_queries(function: Callable[[slice], R], n_queries: int, k: int, n_threads: int) -> Iterator[R]:
    """Yield the result of `function` for each block of queries, in order. It makes a list of `k` for each query."""
    block_size = min(_QUERIES, max(1, _LISTED // k))
    with one_blas_thread():
        yield from ordered_map(function, slices(n_queries, block_size), n_threads)


def score_blocks(
    queries: Floats, vectors: Floats, usable: NDArray[np.bool_], among: slice, barred: Barred
) -> Iterator[tuple[int, Floats]]:
    """For each block of the candidates `among`, yield its first node and its [n_queries, n_candidates] scores.

    A barred pair scores minus infinity, and so does every node that is not `usable`.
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
        scores[:, np.flatnonzero(~usable[start:stop])] = -np.inf
        first, last = barred_nodes.searchsorted([start, stop])
        scores[barred_rows[first:last], barred_nodes[first:last] - start] = -np.inf
        yield start, scores
