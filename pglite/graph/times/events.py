"""Edges with times, as a history for each source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.events import are_among, histories
from pglite._support.arrays import Offsets, Rows
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import NO_TIME, EdgeType
from pglite.graph.entries import entries_of
from pglite.graph.node_type import NodeType

Moments: TypeAlias = NDArray[np.float64]

_SAMPLE_EVENTS = 1 << 16
_LATE_SHARE = 0.01


class Spans(NamedTuple):
    """Some histories, or the early parts of some: each is the events from its start up to its end."""

    targets: Rows
    times: Moments
    starts: Offsets
    ends: Offsets


@dataclass(frozen=True)
class Events:
    """Source i has the events offsets[i]:offsets[i + 1], in order of time. Those of equal time are one basket."""

    offsets: Offsets
    targets: Rows
    times: Moments

    @classmethod
    def of(cls, sources: Rows, targets: Rows, times: Moments, n_sources: int) -> "Events":
        """A basket has each target once, and in their order, so that nothing depends on the order of lines."""
        return cls(*histories(sources, targets, times, n_sources))

    @classmethod
    def empty(cls, n_sources: int) -> "Events":
        return cls(np.zeros(n_sources + 1, np.int64), np.empty(0, np.int32), np.empty(0))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def n_sources(self) -> int:
        return len(self.offsets) - 1

    @property
    def spans(self) -> Spans:
        return Spans(self.targets, self.times, self.offsets[:-1], self.offsets[1:])

    def lengths(self) -> Offsets:
        return self.offsets[1:] - self.offsets[:-1]

    def target_counts(self) -> NDArray[np.intp]:
        """For each node, the number of events that lead to it."""
        return np.bincount(self.targets, minlength=self.n_sources)

    def sources(self) -> Rows:
        return np.arange(self.n_sources, dtype=np.int32).repeat(self.lengths())

    def take(self, sources: NDArray[np.integer]) -> "Events":
        """The histories of these sources, numbered from 0. That of the source -1 is empty."""
        offsets, places = entries_of(self.offsets, sources)
        return Events(offsets, self.targets[places], self.times[places])

    def filter(self, kept: NDArray[np.bool_]) -> "Events":
        lists = Adjacency(self.offsets, self.targets, None).filter(kept)
        return Events(lists.offsets, lists.neighbors, self.times[kept])

    def among(self, other: "Events") -> NDArray[np.bool_]:
        """For each event, whether the same source has it in `other` too."""
        return other.has_at(self.sources(), self.targets, self.times)

    def has_at(self, sources: Rows, targets: Rows, times: Moments) -> NDArray[np.bool_]:
        """For each pair, whether it is an event at that very time."""
        return are_among(sources, targets, times, self.offsets, self.targets, self.times)

    def has(self, sources: Rows, targets: Rows) -> NDArray[np.bool_]:
        """For each pair, whether any event is between its ends."""
        pairs = Events.of(self.sources(), self.targets, np.zeros(len(self)), self.n_sources)
        return pairs.has_at(sources, targets, np.zeros(len(sources)))

    def beyond(self, later: "Events") -> "Events":
        """The events that a `later` export of the log does not replace.

        That has the last word on each of its pairs from its start on. Otherwise every event would count twice once the
        times are written in another zone, or more coarsely. A few rows that came late do not move the start.
        """
        times = later.times[:: 1 + len(later) // _SAMPLE_EVENTS]
        times = times[times > NO_TIME]
        start = np.quantile(times, _LATE_SHARE, method="lower") if len(times) else np.inf
        others = self.filter(~self.among(later))
        is_replaced = others.times >= start
        if is_replaced.any():
            is_replaced[is_replaced] = later.has(others.sources()[is_replaced], others.targets[is_replaced])
        return others.filter(~is_replaced)

    def union(self, other: "Events") -> "Events":
        if not len(other) or not len(self):
            return self if len(self) else other
        columns = zip(*((each.sources(), each.targets, each.times) for each in (self, other)), strict=True)
        sources, targets, times = map(np.concatenate, columns)
        return Events.of(sources, targets, times, self.n_sources)

    def reversed(self) -> "Events":
        """The same events, as histories of their targets."""
        return Events.of(self.targets, self.sources(), self.times, self.n_sources)

    def renumbered(self, places: Rows, n_nodes: int) -> "Events":
        """The same events among `n_nodes` nodes, of which node i becomes places[i], or is dropped if that is -1.

        The places of the other nodes must ascend.
        """
        stays = places >= 0
        events = self if stays.all() else self.filter(stays.repeat(self.lengths()) & stays[self.targets])
        lists = Adjacency(events.offsets, events.targets, None).renumbered(places, n_nodes)
        return Events(lists.offsets, lists.neighbors, events.times)


def events_in(edge_types: Sequence[EdgeType], n_nodes: int, ends: tuple[NodeType, NodeType] | None = None) -> Events:
    """The edges that have times, or those of them from one type to another. An undirected edge leads both ways."""
    pieces = []
    for edge_type in edge_types:
        if edge_type.timed is None:
            continue
        sources, targets, times = edge_type.timed[:3]
        for starts, stops in [(sources, targets), (targets, sources)][: 1 if edge_type.directed else 2]:
            fits = starts != stops
            if ends is not None:
                fits &= ends[0].has(starts) & ends[1].has(stops)
            if fits.any():
                pieces.append((starts, stops, times) if fits.all() else (starts[fits], stops[fits], times[fits]))
    if not pieces:
        return Events.empty(n_nodes)
    sources, targets, times = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    return Events.of(sources, targets, times, n_nodes)
