"""The Scorer of a model that has learned from times."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pglite._support.arrays import Floats, Rows, unit
from pglite.graph.entries import Entries
from pglite.graph.node_type import NodeType
from pglite.graph.ranking import BoostedScorer, Queries, Scorer
from pglite.graph.sessions import Sessions
from pglite.graph.times.events import Events
from pglite.graph.times.recency import Clock
from pglite.training.history import counts
from pglite.training.history.encoder import Encoder, window_of
from pglite.training.history.settings import TermWeights


class Reader(NamedTuple):
    """Gives a history's part of its source's vector, without the last number. That is 1, and meets the trend."""

    encoder: Encoder
    projection: Floats  # [dim, dim - 1]
    past_rows: Floats  # The encoder has only their addresses.

    def parts(self, window: Entries) -> Floats:
        return self.encoder.directions(window) @ self.projection


@dataclass(frozen=True, kw_only=True)
class HistoryScorer(BoostedScorer):
    """To the dot product, it adds the terms that are counted from the source's events."""

    events: Events
    ends: tuple[NodeType, NodeType]
    weights: TermWeights
    clock: Clock
    taste_length: float  # A new source's taste gets this length.
    follow_table: Entries
    companion_table: Entries | None
    reader: Reader
    by_way: Mapping[int, Scorer] = field(default_factory=dict)  # Other ways have only the vectors' dot product.

    def about(self, way: int) -> Scorer:
        return self.by_way.get(way) or Scorer(self.targets, self.targets)

    @property
    def expects_repeats(self) -> bool:
        return bool(self.weights.repeats)

    def ask(self, nodes: Rows) -> Queries:
        histories = self.events.take(nodes)
        return self._queries(self.queries[nodes], nodes, histories, window_of(histories.spans), {})

    def ask_after(self, sessions: Sessions) -> Queries:
        if sessions.source_type.name != self.ends[0].name:
            return super().ask_after(sessions)
        old = self.events.take(sessions.nodes)
        histories = self._continued(old, sessions.events)
        window = window_of(histories.spans)
        own = self.queries[sessions.nodes]
        own[:, -1] = 0
        if len(old):
            own[:, :-1] -= self.reader.parts(window_of(old.spans))
        vectors = sessions.tastes(own, self.targets)
        vectors[:, -1] = 0
        is_new = sessions.nodes < 0
        vectors[is_new] = self.taste_length * unit(vectors[is_new])
        vectors[:, :-1] += self.reader.parts(window)
        vectors[:, -1] = 1
        return self._queries(vectors, sessions.nodes, histories, window, sessions.events_by_way)

    def credits(self, session: Sessions, linked: Rows, targets: Rows) -> Iterator[tuple[Rows, Floats]]:
        if session.source_type.name != self.ends[0].name:
            yield from super().credits(session, linked, targets)
            return
        history = self._continued(self.events.take(session.nodes), session.events)
        window = window_of(history.spans)
        rows = self.targets[targets, :-1]
        tastes = np.concatenate([linked, session.edges.neighbors])
        yield tastes, np.float32(self.taste_length / max(len(tastes), 1)) * (unit(self.targets[tastes, :-1]) @ rows.T)
        yield window.nodes, self.reader.encoder.credits(window, rows @ self.reader.projection.T)
        terms = [each.at(np.array([0, len(targets)]), targets).T for each in self.ask_after(session).boosts]
        tables = [(self.follow_table, window.values[:, ::2])]
        if self.companion_table is not None and self._has_companions:
            tables.append((self.companion_table, window.values[:, -1:]))
        # Each event gets its share of what all of them add by a table.
        for term, (table, says) in zip(terms, tables, strict=False):
            strengths = table.take(window.nodes).at_lists(np.tile(targets, (len(window.nodes), 1)))[..., 0]
            strengths *= says.sum(axis=1, keepdims=True)
            yield window.nodes, term * strengths / np.maximum(strengths.sum(axis=0), 1e-30)
        for term in terms[len(tables) :]:
            is_own = term[0] != 0
            yield targets[is_own], term * (targets[is_own, None] == targets)

    def _queries(
        self, vectors: Floats, nodes: Rows, histories: Events, window: Entries, new: Mapping[int, Events]
    ) -> Queries:
        """`new` has the events of any sessions by way. The `histories` hold them already."""
        return self._boosted(vectors, nodes, window, [], histories)

    def _boosted(
        self, vectors: Floats, nodes: Rows, window: Entries, others: list[Entries], repeated: Events
    ) -> Queries:
        """The boosts of followers and companions come first. The others are for targets that the history holds."""
        weights = self.weights
        boosts = [counts.follows(self.follow_table, window).weighed(weights.follows)]
        if self._has_companions:
            assert self.companion_table is not None
            boosts.append(counts.companions(self.companion_table, window).weighed([weights.companions]))
        boosts += others
        if weights.replies:
            boosts.append(counts.repeats(self._received.take(nodes), self.clock).weighed(weights.replies))
        if weights.repeats:
            seen = counts.repeats(repeated, self.clock).weighed(weights.repeats[:-1])
            scores = seen.products(vectors, self.targets) + sum(each.at(seen.offsets, seen.nodes) for each in boosts)
            if self.biases is not None:
                scores += self.biases.of(seen.nodes)[:, None]
            boosts.append(seen._replace(values=seen.values + np.float32(weights.repeats[-1]) * scores))
        return Queries(vectors, boosts)

    @property
    def _has_companions(self) -> bool:
        return bool(self.weights.companions) and self.companion_table is not None

    @cached_property
    def _received(self) -> Events:
        return self.events.reversed()

    def _continued(self, old: Events, new: Events) -> Events:
        """The new events follow the old ones, and count as happening now."""
        if not len(new):
            return old
        start = float(old.times.max(initial=self.clock.now))
        # Only the order of these times matters, and steps of this size are not lost to rounding.
        steps = np.ones(len(new))
        steps[1:] = new.times[1:] != new.times[:-1]
        return old.union(Events(new.offsets, new.targets, start + steps.cumsum() * (4 * math.ulp(abs(start) + 1))))
