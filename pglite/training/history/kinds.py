"""The Scorer for the next event of one kind, such as a purchase, in a log that has views and carts too."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pglite._support.arrays import Floats, Rows
from pglite.graph.entries import Entries
from pglite.graph.ranking import Biases, Queries, Scorer
from pglite.graph.relations.catalog import Catalog
from pglite.graph.times.events import Events
from pglite.graph.times.recency import recent_counts
from pglite.training.history import counts
from pglite.training.history.encoder import window_of
from pglite.training.history.scorer import HistoryScorer
from pglite.training.history.settings import HistorySettings, TermWeights


@dataclass(frozen=True, kw_only=True)
class KindScorer(HistoryScorer):
    """It weighs the parts of a source's vector anew, and adds the source's history of each kind."""

    stored_weights: TermWeights  # The vectors were made with these.
    kinds: Mapping[int, Events]  # They are by way, in the order of the weights.
    way: int

    @property
    def own_events(self) -> Events:
        return self.kinds[self.way]

    def vectors_of(self, nodes: Rows) -> Floats:
        return self.ask(nodes).vectors

    def _queries(
        self, vectors: Floats, nodes: Rows, histories: Events, window: Entries, new: Mapping[int, Events]
    ) -> Queries:
        weights = self.weights
        stored = self.stored_weights
        by_way = {way: events.take(nodes) for way, events in self.kinds.items()}
        by_way |= {way: self._continued(by_way[way], events) for way, events in new.items() if way in by_way}
        of_all = self.reader.parts(window)
        vectors[:, :-1] = (vectors[:, :-1] - of_all) * (weights.taste / stored.taste)
        vectors[:, -1] = 0  # The biases have this kind's trends instead.
        if stored.history:
            vectors[:, :-1] += of_all * (weights.history / stored.history)
            for weight, own in zip(weights.kind_histories, by_way.values(), strict=True):
                vectors[:, :-1] += self.reader.parts(window_of(own.spans)) * (weight / stored.history)
        others = [
            counts.repeats(own, self.clock).weighed(own_weights)
            for own_weights, own in zip(weights.kind_repeats, by_way.values(), strict=True)
            if any(own_weights)
        ]
        return self._boosted(vectors, nodes, window, others, by_way[self.way])


def with_ways(
    scorer: HistoryScorer, catalog: Catalog, settings: HistorySettings, kinds: Mapping[str, Events]
) -> HistoryScorer:
    """The scorer of the default relation, or else of any event. It knows those of all ways between the log's types."""
    ends = (settings.source_type, settings.target_type)
    ways = {
        relation.name: 2 * number + (ends not in relation.ends)
        for number, relation in enumerate(catalog.relations)
        if ends in relation.ends or ends[::-1] in relation.ends
    }
    forward = dict.fromkeys(ways.values(), scorer)
    shared = {each.name: getattr(scorer, each.name) for each in fields(scorer)}
    events = {ways[name]: own for name, own in kinds.items()}
    for name, weights in settings.kind_weights.items():
        own: dict[str, Any] = {"weights": weights, "biases": _trends(scorer, kinds[name], weights)}
        forward[ways[name]] = KindScorer(**shared | own, stored_weights=scorer.weights, kinds=events, way=ways[name])
    backward = Scorer(scorer.targets, scorer.queries)
    is_symmetric = {way: catalog.relations[way >> 1].is_symmetric for way in forward}
    by_way = {way ^ 1: own if is_symmetric[way] else backward for way, own in forward.items()} | forward
    return replace(scorer if catalog.default is None else forward.get(2 * catalog.default, scorer), by_way=by_way)


def _trends(scorer: HistoryScorer, own: Events, weights: TermWeights) -> Biases:
    targets = scorer.ends[1].nodes
    trends = np.hstack([counts.trends(recent_counts(each, scorer.clock)[targets]) for each in (scorer.events, own)])
    all_weights = np.array([*weights.trends, *weights.own_trends], np.float32)
    values = trends @ all_weights - np.float32(counts.middle_of(trends, all_weights))
    # A trend that favours what is rare says nothing for a target that no one has had.
    values = np.where(trends[:, 0] > 0, values, np.minimum(values, 0))
    return Biases(np.arange(targets.start, targets.stop, dtype=np.int32), values)
