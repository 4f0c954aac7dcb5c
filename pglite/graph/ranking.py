"""The Scorer seam, and the one search for the top k. Lists, pairs, tuning, eval and the gate all come through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.ranking import keep_best
from pglite._support.arrays import Floats, Rows, unit
from pglite._support.machine import one_blas_thread, ordered_map, slices
from pglite.graph.adjacency import Adjacency
from pglite.lod.tensor import take_spans

R = TypeVar("R")
# These are each query's nodes and their scores, best first. Places past the last candidate hold the node -1.
Lists: TypeAlias = tuple[Rows, Floats]

# A block has this many queries and candidates, so that its scores fit the cache.
_QUERIES = 256
_CANDIDATES = 2048
# Long lists get fewer queries to a block, so that its lists have about this many places.
_LISTED = 1 << 18
_PART_PAIRS = 1 << 13

# Sources are put in bands of activity by their number of edges. Each band but the last ends with one of these.
BAND_LIMITS = (3, 10, 30, 100, 300, 1000)


@dataclass(frozen=True)
class Scorer:
    """Scores a query and a target by their dot product. A node has a row as a query, and one as a target."""

    queries: Floats
    targets: Floats
    is_cosine: bool = False

    def pairs(self, sources: NDArray[np.integer], targets: NDArray[np.integer]) -> Floats:
        scores = np.empty(len(sources), np.float32)
        for part in slices(len(sources), _PART_PAIRS):
            queries = self._prepared(self.queries[sources[part]])
            scores[part] = np.einsum("ij,ij->i", queries, self.targets[targets[part]])
        return scores * self._target_scales[targets] if self.is_cosine else scores

    def blocks(self, queries: Floats, blocks: Iterable[slice]) -> Iterator[Floats]:
        """Yield the [n_queries, n_targets] scores for each run of targets."""
        queries = self._prepared(queries)
        for targets in blocks:
            scores = queries @ self.targets[targets].T
            if self.is_cosine:
                scores *= self._target_scales[targets]
            yield scores

    def _prepared(self, queries: Floats) -> Floats:
        return unit(queries) if self.is_cosine else queries

    @cached_property
    def _target_scales(self) -> Floats:
        squares = np.einsum("ij,ij->i", self.targets, self.targets)
        return np.asarray(np.where(squares > 0, squares, 1) ** -0.5, np.float32)


class Barred(NamedTuple):
    """Pairs of a query and a node that must not be in its list."""

    rows: NDArray[np.int64]  # These are places among the queries.
    nodes: Rows


@dataclass(frozen=True)
class TopK:
    """The exact k best of the `usable` nodes `among` a range. It scores a block at a time, so memory stays small."""

    scorer: Scorer
    usable: NDArray[np.bool_]
    among: slice
    k: int

    def in_blocks(self, function: Callable[[slice], R], n_queries: int, n_threads: int) -> Iterator[R]:
        """Yield the result of `function`, which searches for a block of the queries, for each block in order."""
        block_size = min(_QUERIES, max(1, _LISTED // self.k))
        with one_blas_thread():
            yield from ordered_map(function, slices(n_queries, block_size), n_threads)

    def of_nodes(self, nodes: Rows, edges: Iterable[Adjacency] = ()) -> Lists:
        """Neither a node nor its neighbours in any of `edges` are in its list."""
        return self.of_queries(self.scorer.queries[nodes], barred_pairs(nodes, edges))

    def of_queries(self, queries: Floats, barred: Barred, watch: Callable[[Floats], None] | None = None) -> Lists:
        """`watch` sees every block of scores, in which a pair that cannot be listed has minus infinity."""
        best_scores = np.full((len(queries), self.k), -np.inf, np.float32)
        best_nodes = np.full((len(queries), self.k), -1, np.int32)
        order = np.argsort(barred.nodes)
        barred_rows = barred.rows[order]
        barred_nodes = barred.nodes[order]
        starts = range(self.among.start, self.among.stop, _CANDIDATES)
        blocks = [slice(start, min(start + _CANDIDATES, self.among.stop)) for start in starts]
        blocks = [block for block in blocks if self.usable[block].any()]
        for block, scores in zip(blocks, self.scorer.blocks(queries, blocks), strict=True):
            scores[:, np.flatnonzero(~self.usable[block])] = -np.inf
            first, last = barred_nodes.searchsorted([block.start, block.stop])
            scores[barred_rows[first:last], barred_nodes[first:last] - block.start] = -np.inf
            if watch is not None:
                watch(scores)
            keep_best(scores, block.start, best_scores, best_nodes)
        ranks = np.lexsort((best_nodes, -best_scores))
        return np.take_along_axis(best_nodes, ranks, 1), np.take_along_axis(best_scores, ranks, 1)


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


def bands_of(n_edges: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.searchsorted(BAND_LIMITS, n_edges)
