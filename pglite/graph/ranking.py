"""The Scorer seam, and the one search for the top k. Lists, pairs, tuning, eval and the gate all come through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.entries import add_to_block
from pglite._core.kernels.ranking import Codes, bar, keep_best, products_with, sort_heaps
from pglite._core.kernels.skipgram import KERNELS
from pglite._support.arrays import Floats, Rows, unit
from pglite._support.machine import one_blas_thread, ordered_map, slices, thread_count
from pglite.graph.adjacency import Adjacency
from pglite.graph.entries import Entries, entries_of
from pglite.graph.node_type import NodeType
from pglite.graph.sessions import Sessions
from pglite.graph.times.events import Events

R = TypeVar("R")
# These are each query's nodes and their scores, best first. Places past the last candidate hold the node -1.
Lists: TypeAlias = tuple[Rows, Floats]

# A block has this many queries and candidates, so that its scores fit the cache.
_QUERIES = 256
_CANDIDATES = 2048
_FEW_QUERIES = 32  # Fewer than this get more candidates in a block, or the calls would cost more than the sums.
# Long lists get fewer queries to a block, so that its lists have about this many places.
_LISTED = 1 << 18
_SWEPT_QUERIES = 8192  # So many share one sweep through targets on disk.
_FEWEST_CODED_NUMBERS = 8
_CODED_QUERIES = 128  # From this many on, it pays to encode the targets.
_PART_PAIRS = 1 << 13
_PART_SOURCES = 1 << 10

# Sources are put in bands of activity by their number of edges. Each band but the last ends with one of these.
BAND_LIMITS = (3, 10, 30, 100, 300, 1000)


class Queries(NamedTuple):
    """A query scores a target by a dot product with its vector, plus the target's value in each of the `boosts`."""

    vectors: Floats
    boosts: Sequence[Entries] = ()

    def take(self, places: NDArray[np.intp]) -> "Queries":
        return Queries(self.vectors[places], [each.take(places) for each in self.boosts])


class Biases(NamedTuple):
    """What some targets add to their score with every query."""

    nodes: Rows  # They ascend.
    values: Floats

    def of(self, targets: NDArray[np.integer]) -> Floats:
        if not len(self.nodes):
            return np.zeros(targets.shape, np.float32)
        places = np.minimum(self.nodes.searchsorted(targets), len(self.nodes) - 1)
        return np.where(self.nodes[places] == targets, self.values[places], np.float32(0))

    def over(self, targets: slice) -> Floats:
        own = slice(*self.nodes.searchsorted([targets.start, targets.stop]))
        values = np.zeros(targets.stop - targets.start, np.float32)
        values[self.nodes[own] - targets.start] = self.values[own]
        return values


@dataclass(frozen=True)
class Scorer:
    """Scores a query and a target by their dot product. A node has a row as a query, and one as a target."""

    queries: Floats
    targets: Floats
    is_cosine: bool = False
    # A scorer that has learned from times knows its sources' events, and the types that they lead from and to.
    events: Events | None = None
    ends: tuple[NodeType, NodeType] | None = None
    biases: Biases | None = None

    @property
    def expects_repeats(self) -> bool:
        return False

    @property
    def is_in_memory(self) -> bool:
        """Otherwise the targets are read from a file each time, so that all queries must share one sweep."""
        return isinstance(self.targets, np.ndarray)

    @property
    def own_events(self) -> Events | None:
        """Those of the events that are of the kind that it predicts."""
        return self.events

    def about(self, way: int) -> "Scorer":
        """The scorer of one relation in one direction. This one has the same scores for all."""
        return self

    def vectors_of(self, nodes: Rows) -> Floats:
        """The vectors of their queries."""
        return self.queries[nodes]

    def ask(self, nodes: Rows) -> Queries:
        return Queries(self.vectors_of(nodes))

    def ask_after(self, sessions: Sessions) -> Queries:
        """The queries of sources that have just had these events."""
        return Queries(sessions.tastes(self.queries[sessions.nodes], self.targets))

    def credits(self, session: Sessions, linked: Rows, targets: Rows) -> Iterator[tuple[Rows, Floats]]:
        """Yield nodes of one source's history, and what each adds to each target's score. It has `linked` ones too."""
        new_share = session.new_shares()[0]
        length = np.linalg.norm(self.queries[session.nodes]) if session.nodes[0] >= 0 else 1
        for nodes, share in ((linked, 1 - new_share), (session.edges.neighbors, new_share)):
            scale = np.float32(length * share / max(len(nodes), 1))
            yield nodes, scale * (unit(self.targets[nodes]) @ self.targets[targets].T)

    def pairs(self, sources: NDArray[np.integer], targets: NDArray[np.integer]) -> Floats:
        scores = np.empty(len(sources), np.float32)
        for part in slices(len(sources), _PART_PAIRS):
            queries = self.prepared(self.vectors_of(sources[part].astype(np.int32)))
            scores[part] = np.einsum("ij,ij->i", queries, self.targets[targets[part]])
        if self.biases is not None:
            scores += self.biases.of(targets)
        return scores * self._target_scales[targets] if self.is_cosine else scores

    def of_entries(self, vectors: Floats, entries: Entries) -> Floats:
        """The score of each prepared vector with each node of its row, without boosts."""
        scores = entries.products(vectors, self.targets)[:, 0]
        if self.is_cosine:
            scores *= self._target_scales[entries.nodes]
        return scores if self.biases is None else scores + self.biases.of(entries.nodes)

    def blocks(self, queries: Queries, blocks: Iterable[slice]) -> Iterator[Floats]:
        """Yield the [n_queries, n_targets] scores for each run of targets."""
        vectors = self.prepared(queries.vectors)
        for targets in blocks:
            own = self.targets[targets]
            scores = _products(vectors, own)
            if self.is_cosine:
                scores *= self._target_scales[targets] if self.is_in_memory else self.scales_of(own)
            if self.biases is not None:
                scores += self.biases.over(targets)
            for boosts in queries.boosts:
                add_to_block(*boosts, scores, targets.start)
            yield scores

    def prepared(self, queries: Floats) -> Floats:
        return unit(queries) if self.is_cosine else queries

    def scales_of(self, targets: Floats) -> Floats:
        """What the products with these vectors are multiplied by."""
        squares = np.einsum("ij,ij->i", targets, targets) if self.is_cosine else np.ones(len(targets), np.float32)
        return np.asarray(np.where(squares > 0, squares, 1) ** -0.5, np.float32)

    @cached_property
    def _target_scales(self) -> Floats:
        return self.scales_of(self.targets)


class BoostedScorer(Scorer):
    """The base of a scorer whose queries have boosts."""

    def pairs(self, sources: NDArray[np.integer], targets: NDArray[np.integer]) -> Floats:
        scores = super().pairs(sources, targets)
        if not len(sources) or not self.ask(sources[:1].astype(np.int32)).boosts:
            return scores
        order = np.argsort(sources, kind="stable")
        distinct, starts = np.unique(sources[order], return_index=True)
        offsets = np.append(starts, len(order))
        for part in slices(len(distinct), _PART_SOURCES):
            own_offsets = offsets[part.start : part.stop + 1]
            places = order[own_offsets[0] : own_offsets[-1]]
            for boosts in self.ask(distinct[part].astype(np.int32)).boosts:
                scores[places] += boosts.at(own_offsets - own_offsets[0], targets[places].astype(np.int32))[:, 0]
        return scores


def by_counts(counts: NDArray[np.number]) -> Scorer:
    """It gives every query the same list."""
    column = np.ascontiguousarray(counts[:, None], np.float32)
    return Scorer(np.ones_like(column), column)


def by_answer_counts(counts: Entries, way: int, n_nodes: int) -> Scorer:
    """The same, by the counts of one way's answers. It takes no memory for the other nodes."""
    own = counts.take(np.array([way]))
    zeros = np.broadcast_to(np.float32(0), (n_nodes, 1))
    return Scorer(zeros, zeros, biases=Biases(own.nodes, own.values[:, 0]))


def _products(queries: Floats, targets: Floats) -> Floats:
    """One query needs no BLAS, whose threads are shared by all callers and take a while to limit."""
    if len(queries) == 1 and targets.flags.c_contiguous:
        return products_with(KERNELS[0], queries[0].copy(), targets)
    return queries @ targets.T


class Barred(NamedTuple):
    """Pairs of a query and a node that must not be in its list."""

    rows: NDArray[np.int64]  # These are places among the queries.
    nodes: Rows

    def take(self, places: NDArray[np.intp]) -> "Barred":
        """Those of the queries at these places, which ascend."""
        is_kept = np.isin(self.rows, places)
        return Barred(places.searchsorted(self.rows[is_kept]), self.nodes[is_kept])


@dataclass(frozen=True)
class TopK:
    """The exact k best of the `usable` nodes `among` a range. It scores a block at a time, so memory stays small."""

    scorer: Scorer
    usable: NDArray[np.bool_]
    among: slice
    k: int

    def in_blocks(self, function: Callable[[slice], R], n_queries: int, threads: int | None) -> Iterator[R]:
        """Yield the result of `function`, which searches for a block of the queries, for each block in order."""
        # For one query, starting a thread would take longer than the search.
        if n_queries == 1 or not self.scorer.is_in_memory:
            yield from map(function, slices(n_queries, min(_SWEPT_QUERIES, max(1, 8 * _LISTED // self.k))))
            return
        if n_queries >= _CODED_QUERIES:
            self.prepare()
        block_size = min(_QUERIES, max(1, _LISTED // self.k))
        with one_blas_thread():
            yield from ordered_map(function, slices(n_queries, block_size), thread_count(threads))

    def prepare(self) -> None:
        """Encode the targets before the threads start, or each would make codes of its own."""
        _ = self._codes

    def of_nodes(self, nodes: Rows, edges: Iterable[Adjacency] = ()) -> Lists:
        """Neither a node nor its neighbours in any of `edges` are in its list."""
        return self.of_queries(self.scorer.ask(nodes), barred_pairs(nodes, edges))

    def of_queries(self, queries: Queries, barred: Barred, watch: Callable[[Floats], None] | None = None) -> Lists:
        """`watch` sees every block of scores, in which a pair that cannot be listed has minus infinity."""
        shape = (len(queries.vectors), self.k)
        best_scores = np.full(shape, -np.inf, np.float32)
        best_nodes = np.full(shape, -1, np.int32)
        wants_codes = shape[0] >= (_FEW_QUERIES if "_codes" in vars(self) else _CODED_QUERIES)
        if watch is None and wants_codes and self._codes is not None:
            vectors = np.ascontiguousarray(self.scorer.prepared(queries.vectors))
            self._codes.keep_best(vectors, *addends_of(queries, barred), self.among.start, best_scores, best_nodes)
        else:
            for block, scores in self._barred_blocks(queries, barred):
                if watch is not None:
                    watch(scores)
                keep_best(scores, block.start, best_scores, best_nodes)
        sort_heaps(best_scores, best_nodes)
        return best_nodes, best_scores

    @cached_property
    def _codes(self) -> Codes | None:
        scorer = self.scorer
        vectors = scorer.targets
        is_plain = scorer.is_in_memory and vectors.flags.c_contiguous
        if KERNELS[0] == "portable" or not is_plain or vectors.shape[1] < _FEWEST_CODED_NUMBERS:
            return None
        vectors = vectors[self.among]
        biases = np.zeros(len(vectors), np.float32) if scorer.biases is None else scorer.biases.over(self.among)
        biases[~self.usable[self.among]] = -np.inf
        return Codes(KERNELS[0], vectors, scorer.scales_of(vectors), biases)

    def _barred_blocks(self, queries: Queries, barred: Barred) -> Iterator[tuple[slice, Floats]]:
        first, stop = self.among.start, self.among.stop
        size = _CANDIDATES * max(1, _FEW_QUERIES // max(1, len(queries.vectors)))
        blocks = [slice(start, min(start + size, stop)) for start in range(first, stop, size)]
        spans = [slice(None)]
        if len(blocks) > 1:
            blocks = [block for block in blocks if self.usable[block].any()]
            order = np.argsort(barred.nodes)
            barred = Barred(barred.rows[order], barred.nodes[order])
            spans = [slice(*barred.nodes.searchsorted([block.start, block.stop])) for block in blocks]
        for block, span, scores in zip(blocks, spans, self.scorer.blocks(queries, blocks), strict=True):
            bar(scores, block.start, self.usable.view(np.uint8), barred.rows[span], barred.nodes[span])
            yield block, scores


def addends_of(queries: Queries, barred: Barred) -> tuple[Rows, Rows, Floats]:
    """Places among the queries, nodes, and what each such pair adds to its score. A pair may stand more than once."""
    places = np.arange(len(queries.vectors), dtype=np.int32)
    return (
        np.concatenate([barred.rows, *(places.repeat(each.lengths()) for each in queries.boosts)], dtype=np.int32),
        np.concatenate([barred.nodes, *(each.nodes for each in queries.boosts)], dtype=np.int32),
        np.concatenate(
            [np.full(len(barred.rows), -np.inf, np.float32), *(each.values[:, 0] for each in queries.boosts)]
        ),
    )


def barred_pairs(queries: Rows, edges: Iterable[Adjacency] = ()) -> Barred:
    """Each query with itself, and with its neighbours in any of `edges`. A pair may stand more than once."""
    return listed_in([(lists, queries) for lists in edges], Barred(np.arange(len(queries)), queries))


def listed_in(chosen: Iterable[tuple[Adjacency, NDArray[np.integer]]], *others: Barred) -> Barred:
    """Query i with the list numbered rows[i], for each of the `chosen` lists and rows. The row -1 is empty."""
    pieces = list(others)
    for lists, rows in chosen:
        offsets, places = entries_of(lists.offsets, rows)
        pieces.append(Barred(np.arange(len(rows)).repeat(offsets[1:] - offsets[:-1]), lists.neighbors[places]))
    return Barred(*map(np.concatenate, zip(*pieces, strict=True)))


def bands_of(n_edges: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.searchsorted(BAND_LIMITS, n_edges)
