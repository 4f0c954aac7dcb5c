"""Where each tested edge's target ranks among its source's rivals, and the usual figures of those ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite._core.ranking import count_above
from pglite.graph.adjacency import Adjacency
from pglite.graph.ranking import Barred, BestLists, barred_pairs, map_queries, score_blocks

# Two scores tie if they differ by less than this share of the product of the vectors' lengths. That is about what
# the order of a sum can change.
_TIE = 1e-6


class Metrics(msgspec.Struct, frozen=True):
    auc: float
    mrr: float
    recall: float
    ndcg: float
    hit_rate: float
    coverage: float


@dataclass(frozen=True)
class Ranks:
    """Edges from nodes of one type to nodes of one type, in order of source. Each array has an entry for each edge."""

    among: slice
    n_candidates: int
    sources: Rows
    targets: Rows
    scores: Floats
    n_ahead: NDArray[np.float64]  # It counts the rivals that score higher.
    n_rivals: NDArray[np.int64]
    best_rivals: Rows  # This one has a row for each distinct source, with its first k rivals in order.

    def take(self, chosen: NDArray[np.bool_]) -> "Ranks":
        has_chosen_edge = np.isin(np.unique(self.sources), self.sources[chosen])
        return replace(
            self,
            sources=self.sources[chosen],
            targets=self.targets[chosen],
            scores=self.scores[chosen],
            n_ahead=self.n_ahead[chosen],
            n_rivals=self.n_rivals[chosen],
            best_rivals=self.best_rivals[has_chosen_edge],
        )


@dataclass(frozen=True)
class Ranker:
    """Ranks by the dot product of a source's row of `source_vectors` and a target's row of `target_vectors`.

    A source's rivals are the `usable` nodes, except itself and its neighbours in any of `barred`.
    """

    source_vectors: Floats
    target_vectors: Floats
    usable: NDArray[np.bool_]
    barred: Sequence[Adjacency]
    k: int

    def rank(self, sources: Rows, targets: Rows, among: slice, n_threads: int) -> Ranks:
        """The edges are in order of source, and their targets lie `among` the nodes of one type."""
        queries, starts = np.unique(sources, return_index=True)
        rank_part = partial(self._rank_part, among, queries, np.append(starts, len(sources)), targets)
        parts = list(map_queries(rank_part, len(queries), n_threads))
        scores, n_ahead, n_rivals, best_rivals = map(np.concatenate, zip(*parts, strict=True))
        return Ranks(among, int(self.usable[among].sum()), sources, targets, scores, n_ahead, n_rivals, best_rivals)

    def _rank_part(
        self, among: slice, queries: Rows, offsets: NDArray[np.int64], targets: Rows, part: slice
    ) -> tuple[Floats, NDArray[np.float64], NDArray[np.int64], Rows]:
        queries = queries[part]
        offsets = offsets[part.start : part.stop + 1]
        targets = targets[offsets[0] : offsets[-1]]
        offsets = offsets - offsets[0]
        rows = np.repeat(np.arange(len(queries)), np.diff(offsets))  # Edge j belongs to the query rows[j].

        vectors = self.source_vectors[queries]
        target_vectors = self.target_vectors[targets]
        scores = np.einsum("ij,ij->i", vectors[rows], target_vectors)
        slack = _TIE * np.linalg.norm(vectors, axis=1)[rows] * np.linalg.norm(target_vectors, axis=1)
        thresholds = np.column_stack([scores - slack, scores + slack])
        n_above = np.zeros((len(rows), 2), np.int64)
        best = BestLists(len(queries), min(self.k, among.stop - among.start))
        barred = self._barred_candidates(queries, among)
        for first, block in score_blocks(vectors, self.target_vectors, self.usable, among, barred):
            count_above(block, offsets, thresholds, n_above)
            best.offer(first, block)
        # A rival that ties is above only one threshold. It counts half, so that equal vectors earn nothing.
        n_ahead = n_above.mean(axis=1)
        n_rivals = self.usable[among].sum() - np.bincount(barred.rows, minlength=len(queries))
        best_rivals, _ = best.in_order()
        return scores, n_ahead, n_rivals[rows], best_rivals

    def _barred_candidates(self, queries: Rows, among: slice) -> Barred:
        """Each barred pair once, if its node could otherwise have been a rival."""
        rows, nodes = barred_pairs(queries, self.barred)
        distinct = np.unique(rows << 32 | nodes)
        nodes = distinct.astype(np.int32)
        is_candidate = (nodes >= among.start) & (nodes < among.stop) & self.usable[nodes]
        return Barred(distinct[is_candidate] >> 32, nodes[is_candidate])


def metrics_of(groups: Sequence[Ranks], k: int) -> Metrics:
    """AUC and MRR are means over edges. The others are of lists of k: a source has one in each of its groups."""
    auc = []
    reciprocal_ranks = []
    recall = []
    ndcg = []
    listed = []
    for ranks in groups:
        auc.append(1 - ranks.n_ahead / np.maximum(ranks.n_rivals, 1))
        reciprocal_ranks.append(1 / (1 + ranks.n_ahead))

        # A source's own targets compete for its first k places too.
        _, starts, rows, n_targets = np.unique(
            ranks.sources, return_index=True, return_inverse=True, return_counts=True
        )
        n_targets_ahead = np.empty(len(rows))
        n_targets_ahead[np.lexsort((-ranks.scores, rows))] = np.arange(len(rows)) - starts[rows]
        places = ranks.n_ahead + n_targets_ahead
        is_hit = places < k
        n_hits = np.bincount(rows, is_hit)
        recall.append(n_hits / n_targets)
        best_gains = np.cumsum(1 / np.log2(2 + np.arange(min(k, n_targets.max()))))
        ndcg.append(np.bincount(rows, is_hit / np.log2(2 + places)) / best_gains[np.minimum(n_targets, k) - 1])

        is_listed = np.arange(ranks.best_rivals.shape[1]) < (k - n_hits)[:, None]
        listed += [ranks.targets[is_hit], ranks.best_rivals[is_listed & (ranks.best_rivals >= 0)]]
    n_candidates = sum({ranks.among.start: ranks.n_candidates for ranks in groups}.values())
    return Metrics(
        auc=float(np.concatenate(auc).mean()),
        mrr=float(np.concatenate(reciprocal_ranks).mean()),
        recall=float(np.concatenate(recall).mean()),
        ndcg=float(np.concatenate(ndcg).mean()),
        hit_rate=float((np.concatenate(recall) > 0).mean()),
        coverage=len(np.unique(np.concatenate(listed))) / n_candidates,
    )
