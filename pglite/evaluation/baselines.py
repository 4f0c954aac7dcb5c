"""Scorers that need no training. A model is worth its cost only as far as it beats these."""

from dataclasses import dataclass

import numpy as np

from pglite._support.arrays import Rows
from pglite.graph.entries import Entries
from pglite.graph.ranking import BoostedScorer, Queries, Scorer, by_counts
from pglite.graph.times.events import Events
from pglite.graph.times.recency import Clock, clock_of, recent_popularity


def recently_popular(events: Events) -> list[Scorer]:
    """There is one for each span of time."""
    return [by_counts(counts) for counts in recent_popularity(events).T]


@dataclass(frozen=True, kw_only=True)
class OwnRecent(BoostedScorer):
    """It lists a source's own targets, by how often and how lately it had them, and then what is popular of late."""

    events: Events
    clock: Clock

    @classmethod
    def of(cls, events: Events) -> "OwnRecent":
        counts = recent_popularity(events)[:, 1]
        popular = by_counts(counts / (1 + counts.max()) / 1000)
        return cls(popular.queries, popular.targets, events=events, clock=clock_of(events.times))

    def ask(self, nodes: Rows) -> Queries:
        histories = self.events.take(nodes)
        freshness = np.maximum(self.clock.freshness(histories.times), 1e-3).astype(np.float32)
        return Queries(
            self.queries[nodes], [Entries(histories.offsets, histories.targets, freshness[:, None]).summed()]
        )
