"""Link prediction: where an edge's target ranks, by dot product, among all the nodes of its type."""

from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Rows
from pglite._core.ranking import count_above
from pglite.graph.adjacency import Adjacency
from pglite.lod.tensor import take_spans
from pglite.model.neighbors import inverse_lengths
from pglite.model.node_vectors import NodeVectors
from pglite.model.scoring import map_queries, score_blocks

_RANKED_PAIRS = 10**9  # of sources and candidates
_FEWEST_SOURCES = 1000
_TIE = 1e-6  # of the product of the lengths: about what the order of a sum can change


class LinkScores(msgspec.Struct, frozen=True):
    edges: int  # that were ranked
    sources: int
    auc: float
    mrr: float
    recall: float
    k: int


def held_out_sources(nodes: NodeVectors) -> int:
    """How many sources of held-out edges are ranked, which bounds the time that a run spends on its score."""
    return max(_FEWEST_SOURCES, _RANKED_PAIRS // len(nodes.statuses))


def score_links(
    nodes: NodeVectors,
    testable: NDArray[np.bool_],
    tested: Adjacency,
    known: Sequence[Adjacency],
    k: int,
    n_threads: int,
    max_sources: int | None = None,
) -> LinkScores | None:
    """The scores of the edges between `testable` nodes, or None if there are none.

    Every node that has a vector is a rival, except a source's `known` neighbours and its other tested targets.
    """
    ends = tested.pairs()
    sources, targets = (ends >> 32).astype(np.int32), ends.astype(np.int32)
    kept = testable[sources] & testable[targets] & (sources != targets)
    if max_sources is not None:
        distinct = np.unique(sources[kept])
        kept &= np.isin(sources, distinct[:: 1 + len(distinct) // (max_sources + 1)])
    ranker, sums = _Ranker(nodes, nodes.has_vector, [tested, *known], k), np.zeros(5)
    for node_type in nodes.types:
        own = kept & (targets >= node_type.start) & (targets < node_type.nodes.stop)
        queries, starts = np.unique(sources[own], return_index=True)
        rank = partial(ranker.sums, node_type.nodes, queries, np.r_[starts, own.sum()], targets[own])
        sums += sum(map_queries(rank, len(queries), n_threads))
    n_edges, n_sources, auc, mrr, recall = sums.tolist()
    if not n_edges:
        return None
    return LinkScores(int(n_edges), int(n_sources), auc / n_edges, mrr / n_edges, recall / n_sources, k)


class _Ranker:
    def __init__(self, nodes: NodeVectors, usable: NDArray[np.bool_], barred: Sequence[Adjacency], k: int) -> None:
        self._vectors, self._usable, self._barred, self._k = nodes.vectors, usable, barred, k
        self._lengths = 1 / inverse_lengths(nodes.vectors)

    def sums(
        self, among: slice, queries: Rows, offsets: NDArray[np.int64], targets: Rows, part: slice
    ) -> NDArray[np.float64]:
        """Edges, sources, and the sums of the three scores, for a `part` of the queries."""
        queries, offsets = queries[part], offsets[part.start : part.stop + 1]
        targets, offsets = targets[offsets[0] : offsets[-1]], offsets - offsets[0]
        n_targets, vectors = np.diff(offsets), self._vectors[queries]
        rows = np.repeat(np.arange(len(queries)), n_targets)
        scores = np.einsum("ij,ij->i", vectors[rows], self._vectors[targets])
        slack = _TIE * self._lengths[queries][rows] * self._lengths[targets]
        bars, counts = np.column_stack([scores - slack, scores + slack]), np.zeros((len(rows), 2), np.int64)
        barred = self._barred_pairs(queries, among)
        for _, block in score_blocks(vectors, self._vectors, self._usable, among, barred):
            count_above(block, offsets, bars, counts)
        n_rivals = (self._usable[among].sum() - np.bincount(barred[0], minlength=len(queries)))[rows]
        n_ahead = counts.mean(axis=1)  # a tie counts half, so that equal vectors earn nothing
        n_own_ahead = np.empty(len(rows))
        n_own_ahead[np.lexsort((-scores, rows))] = np.arange(len(rows)) - offsets[rows]
        auc, hits = 1 - n_ahead / np.maximum(n_rivals, 1), n_ahead + n_own_ahead < self._k
        return np.array([len(rows), len(queries), auc.sum(), (1 / (1 + n_ahead)).sum(), (hits / n_targets[rows]).sum()])

    def _barred_pairs(self, queries: Rows, among: slice) -> tuple[NDArray[np.int64], Rows]:
        rows = np.arange(len(queries))
        pairs = [rows << 32 | queries]
        for lists in self._barred:
            neighbors, offsets = take_spans(lists.neighbors, lists.offsets, queries)
            pairs.append(rows.repeat(np.diff(offsets)) << 32 | neighbors)
        distinct = np.unique(np.concatenate(pairs))
        nodes = distinct.astype(np.int32)
        counts = (nodes >= among.start) & (nodes < among.stop) & self._usable[nodes]
        return distinct[counts] >> 32, nodes[counts]
