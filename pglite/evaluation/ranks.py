"""Where each tested edge's target ranks among its source's rivals, and the usual figures of those ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.ranking import count_above
from pglite._support.arrays import Rows
from pglite.graph.ranking import Barred, TopK

# Two scores tie if they differ by less than this share of the product of the vectors' lengths. That is about what
# the order of a sum can change.
_TIE = 1e-6


class ListMetrics(msgspec.Struct, frozen=True):
    recall: float
    ndcg: float
    hit_rate: float


class Metrics(ListMetrics, frozen=True):
    auc: float
    mrr: float
    coverage: float


class Ranks(NamedTuple):
    """Edges from nodes of one type to nodes of one type, in order of source. Each array has an entry for each edge."""

    sources: Rows
    n_ahead: NDArray[np.float64]  # It counts the rivals that score higher.
    n_unbeaten: NDArray[np.int64]  # It counts those that tie in full, and not by half.
    n_rivals: NDArray[np.int64]
    places: NDArray[np.float64]  # It counts the source's other targets that score higher, too.
    coverage: float


class _RankedPart(NamedTuple):
    n_ahead: NDArray[np.float64]
    n_unbeaten: NDArray[np.int64]
    n_rivals: NDArray[np.int64]
    places: NDArray[np.float64]
    listed: Rows  # These nodes are in some source's list.


@dataclass(frozen=True)
class Ranker:
    """A source's rivals are the candidates of `top_k`, except those that `barred` gives for it."""

    top_k: TopK
    barred: Callable[[Rows], Barred]

    def rank(self, sources: Rows, targets: Rows, n_threads: int) -> Ranks:
        """The edges are in order of source."""
        queries, starts = np.unique(sources, return_index=True)
        rank_part = partial(self._rank_part, queries, np.append(starts, len(sources)), targets)
        is_listed = np.zeros(len(self.top_k.usable), np.bool_)
        columns = []
        for part in self.top_k.in_blocks(rank_part, len(queries), n_threads):
            is_listed[part.listed] = True
            columns.append(part[:-1])
        n_ahead, n_unbeaten, n_rivals, places = map(np.concatenate, zip(*columns, strict=True))
        return Ranks(sources, n_ahead, n_unbeaten, n_rivals, places, float(is_listed.sum() / self._n_candidates))

    @property
    def _n_candidates(self) -> int:
        return int(self.top_k.usable[self.top_k.among].sum())

    def _rank_part(self, queries: Rows, offsets: NDArray[np.int64], targets: Rows, part: slice) -> _RankedPart:
        k = self.top_k.k
        scorer = self.top_k.scorer
        queries = queries[part]
        offsets = offsets[part.start : part.stop + 1]
        targets = targets[offsets[0] : offsets[-1]]
        offsets = offsets - offsets[0]
        rows = np.repeat(np.arange(len(queries)), np.diff(offsets))  # Edge j belongs to the query rows[j].

        asked = scorer.ask(queries)
        scores = scorer.pairs(queries[rows], targets)
        slack = _TIE * np.linalg.norm(asked.vectors, axis=1)[rows] * np.linalg.norm(scorer.targets[targets], axis=1)
        thresholds = np.column_stack([scores - slack, scores + slack])
        n_above = np.zeros((len(rows), 2), np.int64)
        barred = self._barred_candidates(queries)
        best_rivals, _ = self.top_k.of_queries(
            asked, barred, lambda block: count_above(block, offsets, thresholds, n_above)
        )
        # A rival that ties is above only one threshold. It counts half, so that equal vectors earn nothing.
        n_ahead = n_above.mean(axis=1)
        n_rivals = self._n_candidates - np.bincount(barred.rows, minlength=len(queries))

        # A source's own targets compete for its first k places too.
        n_targets_ahead = np.empty(len(rows))
        n_targets_ahead[np.lexsort((-scores, rows))] = np.arange(len(rows)) - offsets[rows]
        places = n_ahead + n_targets_ahead
        is_hit = places < k
        is_listed = np.arange(k) < (k - np.bincount(rows, is_hit))[:, None]
        listed = np.r_[targets[is_hit], best_rivals[is_listed & (best_rivals >= 0)]]
        return _RankedPart(n_ahead, n_above[:, 0], n_rivals[rows], places, listed)

    def _barred_candidates(self, queries: Rows) -> Barred:
        """Each barred pair once, if its node could otherwise have been a rival."""
        rows, nodes = self.barred(queries)
        distinct = np.unique(rows << 32 | nodes)
        nodes = distinct.astype(np.int32)
        among = self.top_k.among
        is_candidate = (nodes >= among.start) & (nodes < among.stop) & self.top_k.usable[nodes]
        return Barred(distinct[is_candidate] >> 32, nodes[is_candidate])


def metrics_of(ranks: Ranks, k: int) -> Metrics:
    """AUC and MRR are means over edges. The others are of each source's list of k."""
    return Metrics(
        **msgspec.structs.asdict(list_metrics(ranks.sources, ranks.places, k)),
        auc=float(np.mean(1 - ranks.n_ahead / np.maximum(ranks.n_rivals, 1))),
        mrr=float(np.mean(1 / (1 + ranks.n_ahead))),
        coverage=ranks.coverage,
    )


def list_metrics(sources: Rows, places: NDArray[np.float64], k: int) -> ListMetrics:
    """The means over sources, from each edge's source and its target's place in that source's list."""
    _, rows, n_targets = np.unique(sources, return_inverse=True, return_counts=True)
    is_hit = places < k
    recall = np.bincount(rows, is_hit) / n_targets
    best_gains = np.cumsum(1 / np.log2(2 + np.arange(min(k, n_targets.max()))))
    ndcg = np.bincount(rows, is_hit / np.log2(2 + places)) / best_gains[np.minimum(n_targets, k) - 1]
    return ListMetrics(float(recall.mean()), float(ndcg.mean()), float((recall > 0).mean()))
