"""Link prediction: how well a model ranks tested edges, by edge type and by activity, beside popularity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.evaluation.baselines import OwnRecent, recently_popular
from pglite.evaluation.ranks import ListMetrics, Metrics, Ranker, Ranks, list_metrics, metrics_of
from pglite.evaluation.triples import RankedTriples, TripleScores
from pglite.graph.adjacency import Adjacency
from pglite.graph.entries import offsets_of
from pglite.graph.node_type import NodeType, type_codes
from pglite.graph.ranking import BAND_LIMITS, Scorer, TopK, bands_of, barred_pairs, by_counts
from pglite.graph.times.events import Events
from pglite.vectors.node_vectors import NodeVectors

# With fewer repeats than this share of the tested edges, a score with them would say nothing new.
_LEAST_REPEAT_SHARE = 0.02


class EdgeGroup(NamedTuple):
    """Tested edges that get scores of their own."""

    edge_type: str | None  # A file of edges to predict has no names for its types.
    direction: str  # It is "forward" as the edges were read, "backward", or "both" where the two cannot be told apart.
    pairs: NDArray[np.int64]  # Each is source << 32 | target.
    trained: tuple[Rows, Rows] | None  # Popularity and activity are counted in these sources and targets.
    events: Events | None = None  # These are the training edges with their times, if those are known.


class BandScores(ListMetrics, frozen=True):
    """The scores of the sources that have so many training edges."""

    min_edges: int
    max_edges: int | None
    sources: int
    popularity: ListMetrics


class GroupScores(Metrics, frozen=True):
    edge_type: str | None
    direction: str
    source_type: str
    target_type: str
    edges: int  # This counts only the edges that were ranked.
    sources: int
    popularity: Metrics | None  # It is None if the training edges are not known.
    by_activity: list[BandScores]
    recent_popularity: Metrics | None  # This is the best of three spans of time. It is None without times.
    vectors_alone: Metrics | None  # It is None if the model's score is just the dot product of its vectors.

    @property
    def strongest_baseline(self) -> tuple[str, Metrics]:
        assert self.popularity is not None
        if self.recent_popularity is not None and self.recent_popularity.recall > self.popularity.recall:
            return "recent popularity", self.recent_popularity
        return "popularity", self.popularity


class RepeatScores(GroupScores, frozen=True):
    """The scores of lists that may hold what their source has seen, on all tested edges."""

    repeat_share: float
    own_recent: Metrics


class LinkScores(GroupScores, frozen=True):
    """The scores of the edges to recommend, which are also the first of `by_edge_type`."""

    k: int
    by_edge_type: list[GroupScores]
    with_repeats: RepeatScores | None
    relations: TripleScores | None = None  # Only a model that tells relations or directions apart has these.


@dataclass(frozen=True)
class LinkTest:
    """It scores edges between `testable` nodes. A source's rivals are the listable nodes, except its `barred` ones."""

    nodes: NodeVectors
    scorer: Scorer
    testable: NDArray[np.bool_]
    barred: Sequence[Adjacency]  # These must hold the tested edges too.
    k: int
    n_threads: int

    def score(self, group: EdgeGroup, max_sources: int | None = None) -> Iterator[GroupScores]:
        """Yield the scores for each two node types that the group's edges link, those with the most edges first."""
        sources, targets = self._edges_to_rank(group.pairs, max_sources)
        types = self.nodes.types
        codes = type_codes(types).astype(np.int32)
        pair_codes = codes[sources] * len(types) + codes[targets]
        distinct, counts = np.unique(pair_codes, return_counts=True)
        for pair_code in distinct[np.argsort(-counts, kind="stable")].tolist():
            source_code, target_code = divmod(pair_code, len(types))
            chosen = pair_codes == pair_code
            yield self._score(group, types[source_code], types[target_code], sources[chosen], targets[chosen])

    def score_with_repeats(self, group: EdgeGroup, max_sources: int | None = None) -> RepeatScores | None:
        """The group's pairs include those that repeat one of its events. It is None if hardly any do."""
        sources, targets = self._edges_to_rank(group.pairs, max_sources)
        events = group.events
        if events is None or not len(events) or not len(sources):
            return None
        seen = events.has(sources, targets)
        if seen.mean() < _LEAST_REPEAT_SHARE:
            return None
        tested = Adjacency(offsets_of(np.bincount(sources, minlength=len(self.testable))), targets, None)
        test = replace(self, barred=[tested])
        scores = next(test.score(group._replace(pairs=tested.pairs())))
        (source_type,), (target_type,) = (self.nodes.of_type(name) for name in (scores.source_type, scores.target_type))
        fits = source_type.has(sources) & target_type.has(targets)
        own = metrics_of(test._rank(OwnRecent.of(events), target_type, sources[fits], targets[fits]), self.k)
        return RepeatScores(**msgspec.structs.asdict(scores), repeat_share=float(seen.mean()), own_recent=own)

    def summary(self, groups: Sequence[GroupScores], with_repeats: RepeatScores | None = None) -> LinkScores | None:
        if not groups:
            return None
        return LinkScores(
            **msgspec.structs.asdict(groups[0]), k=self.k, by_edge_type=list(groups), with_repeats=with_repeats
        )

    def _edges_to_rank(self, pairs: NDArray[np.int64], max_sources: int | None) -> tuple[Rows, Rows]:
        pairs = np.unique(pairs)
        sources = (pairs >> 32).astype(np.int32)
        targets = pairs.astype(np.int32)
        kept = self.testable[sources] & self.testable[targets] & self.nodes.listable[targets] & (sources != targets)
        if max_sources is not None:
            distinct = np.unique(sources[kept])
            stride = 1 + len(distinct) // (max_sources + 1)
            kept &= np.isin(sources, distinct[::stride])
        return sources[kept], targets[kept]

    def _score(
        self, group: EdgeGroup, source_type: NodeType, target_type: NodeType, sources: Rows, targets: Rows
    ) -> GroupScores:
        n_nodes = len(self.nodes.statuses)
        rank = partial(self._rank, target_type=target_type, sources=sources, targets=targets)
        ranks = rank(self.scorer)
        popularity = None
        bands = []
        if group.trained is not None:
            trained_sources, trained_targets = group.trained
            is_alike = source_type.has(trained_sources) & target_type.has(trained_targets)
            baseline = rank(by_counts(np.bincount(trained_targets[is_alike], minlength=n_nodes)))
            popularity = metrics_of(baseline, self.k)
            activity = np.bincount(trained_sources[is_alike], minlength=n_nodes)
            bands = _by_activity(ranks, baseline, bands_of(activity[sources]), self.k)
        recent = None
        if group.events is not None and target_type.has(group.events.targets[:1]).any():
            spans = (metrics_of(rank(scorer), self.k) for scorer in recently_popular(group.events))
            recent = max(spans, key=lambda metrics: metrics.recall)
        vectors = Scorer(self.nodes.vectors, self.nodes.vectors)
        return GroupScores(
            **msgspec.structs.asdict(metrics_of(ranks, self.k)),
            edge_type=group.edge_type,
            direction=group.direction,
            source_type=source_type.name,
            target_type=target_type.name,
            edges=len(sources),
            sources=len(np.unique(sources)),
            popularity=popularity,
            by_activity=bands,
            recent_popularity=recent,
            vectors_alone=None if self.scorer.events is None else metrics_of(rank(vectors), self.k),
        )

    def _rank(self, scorer: Scorer, target_type: NodeType, sources: Rows, targets: Rows) -> Ranks:
        top_k = TopK(scorer, self.nodes.listable, target_type.nodes, min(self.k, len(target_type.ids)))
        return Ranker(top_k, partial(barred_pairs, edges=self.barred)).rank(sources, targets, self.n_threads)


def pooled_scores(ranked: RankedTriples, edge_type: str | None, ends: tuple[str, str], k: int) -> LinkScores:
    """The scores of all relations in both directions, for edges of which no relation is the one to recommend."""
    scores = ranked.scores
    return LinkScores(
        **msgspec.structs.asdict(metrics_of(ranked.own, k)) | {"mrr": scores.mrr},
        edge_type=edge_type,
        direction="both",
        source_type=ends[0],
        target_type=ends[1],
        edges=scores.triples,
        sources=len(np.unique(ranked.own.sources)),
        popularity=msgspec.structs.replace(metrics_of(ranked.baseline, k), mrr=scores.counts.mrr),
        by_activity=[],
        recent_popularity=None,
        vectors_alone=None,
        k=k,
        by_edge_type=[],
        with_repeats=None,
        relations=scores,
    )


def _by_activity(ranks: Ranks, baseline: Ranks, bands: NDArray[np.intp], k: int) -> list[BandScores]:
    scores = []
    for band in np.unique(bands).tolist():
        in_band = bands == band
        sources = ranks.sources[in_band]
        scores.append(
            BandScores(
                **msgspec.structs.asdict(list_metrics(sources, ranks.places[in_band], k)),
                min_edges=BAND_LIMITS[band - 1] + 1 if band else 0,
                max_edges=BAND_LIMITS[band] if band < len(BAND_LIMITS) else None,
                sources=len(np.unique(sources)),
                popularity=list_metrics(sources, baseline.places[in_band], k),
            )
        )
    return scores
