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

_RANKED_PAIRS = 10**9  # A run scores about this many pairs of a source and a candidate.
_FEWEST_SOURCES = 1000
# Two scores tie if they differ by less than this share of the product of the vectors' lengths. That is about what
# the order of a sum can change.
_TIE = 1e-6


class LinkScores(msgspec.Struct, frozen=True):
    edges: int  # This counts only the edges that were ranked.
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
    pairs = tested.pairs()
    sources = (pairs >> 32).astype(np.int32)
    targets = pairs.astype(np.int32)
    kept = testable[sources] & testable[targets] & (sources != targets)
    if max_sources is not None:
        distinct = np.unique(sources[kept])
        stride = 1 + len(distinct) // (max_sources + 1)
        kept &= np.isin(sources, distinct[::stride])
    ranker = _Ranker(nodes, [tested, *known], k)
    sums = np.zeros(5)
    for node_type in nodes.types:
        chosen = kept & (targets >= node_type.start) & (targets < node_type.nodes.stop)
        queries, starts = np.unique(sources[chosen], return_index=True)
        offsets = np.append(starts, chosen.sum())
        rank_part = partial(ranker.sums, node_type.nodes, queries, offsets, targets[chosen])
        sums += sum(map_queries(rank_part, len(queries), n_threads))
    n_edges, n_sources, auc, mrr, recall = sums.tolist()
    if not n_edges:
        return None
    return LinkScores(int(n_edges), int(n_sources), auc / n_edges, mrr / n_edges, recall / n_sources, k)


class _Ranker:
    """Ranks each source's targets against its rivals: the nodes with vectors that `barred` does not link it to."""

    def __init__(self, nodes: NodeVectors, barred: Sequence[Adjacency], k: int) -> None:
        self._vectors = nodes.vectors
        self._usable = nodes.has_vector
        self._lengths = 1 / inverse_lengths(nodes.vectors)
        self._barred = barred
        self._k = k

    def sums(
        self, among: slice, queries: Rows, offsets: NDArray[np.int64], targets: Rows, part: slice
    ) -> NDArray[np.float64]:
        """The numbers of edges and of sources, and the sums of AUC, MRR and recall, for a `part` of the queries.

        Query i has the targets targets[offsets[i]:offsets[i + 1]], which all lie in the range `among`.
        """
        queries = queries[part]
        offsets = offsets[part.start : part.stop + 1]
        targets = targets[offsets[0] : offsets[-1]]
        offsets = offsets - offsets[0]
        n_targets = np.diff(offsets)
        rows = np.repeat(np.arange(len(queries)), n_targets)  # Edge j belongs to the query rows[j].
        n_edges = len(rows)

        vectors = self._vectors[queries]
        scores = np.einsum("ij,ij->i", vectors[rows], self._vectors[targets])
        slack = _TIE * self._lengths[queries][rows] * self._lengths[targets]
        thresholds = np.column_stack([scores - slack, scores + slack])
        n_above = np.zeros((n_edges, 2), np.int64)
        barred_rows, barred_nodes = self._barred_pairs(queries, among)
        for _, block in score_blocks(vectors, self._vectors, self._usable, among, (barred_rows, barred_nodes)):
            count_above(block, offsets, thresholds, n_above)
        # A rival that ties is above only one threshold. It counts half, so that equal vectors earn nothing.
        n_rivals_ahead = n_above.mean(axis=1)
        n_rivals = self._usable[among].sum() - np.bincount(barred_rows, minlength=len(queries))

        # A source's own targets compete for its first k places too.
        n_targets_ahead = np.empty(n_edges)
        n_targets_ahead[np.lexsort((-scores, rows))] = np.arange(n_edges) - offsets[rows]
        is_hit = n_rivals_ahead + n_targets_ahead < self._k

        auc = 1 - n_rivals_ahead / np.maximum(n_rivals[rows], 1)
        reciprocal_ranks = 1 / (1 + n_rivals_ahead)
        recall = is_hit / n_targets[rows]
        return np.array([n_edges, len(queries), auc.sum(), reciprocal_ranks.sum(), recall.sum()])

    def _barred_pairs(self, queries: Rows, among: slice) -> tuple[NDArray[np.int64], Rows]:
        """The candidates that are no rivals of a query, as places in `queries` and nodes. Each query is one itself."""
        rows = np.arange(len(queries))
        pairs = [rows << 32 | queries]
        for lists in self._barred:
            neighbors, offsets = take_spans(lists.neighbors, lists.offsets, queries)
            pairs.append(rows.repeat(np.diff(offsets)) << 32 | neighbors)
        distinct = np.unique(np.concatenate(pairs))
        nodes = distinct.astype(np.int32)
        is_candidate = (nodes >= among.start) & (nodes < among.stop) & self._usable[nodes]
        return distinct[is_candidate] >> 32, nodes[is_candidate]
