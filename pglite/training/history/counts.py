"""What counting the events tells of a target: how it trends, what it follows, and how a source repeats it."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from pglite._core.kernels.events import basket_starts, windows
from pglite._support.arrays import Floats
from pglite._support.machine import ordered_map
from pglite.graph.entries import Entries, offsets_of, stacked
from pglite.graph.times.events import Events
from pglite.graph.times.recency import N_SPANS, Clock
from pglite.training.history.encoder import place_totals

N_TRENDS = 1 + N_SPANS
N_FOLLOWS = 2
N_REPEATS = 5

_FOLLOWERS = 64  # A target keeps this many of those that follow it, so the table's size is linear in the targets.
_FOLLOWING = 8
_FOLLOWING_TOTALS = place_totals((2.0,))
_FOLLOWER_POWER = 0.6
_FOLLOW_SCALE = 200
_COMPANION_SCALE = 30
_PART_EVENTS = 1 << 16


def trends(counts: Floats) -> Floats:
    return np.asarray(np.log(counts + np.float32(0.5)))


def middle_of(trends: Floats, weights: ArrayLike) -> float:
    """The median of the weighed trends of the targets that have events. Only differences from it matter."""
    return float(np.median(trends[trends[:, 0] > 0] @ np.asarray(weights)))


def follow_table(events: Events, n_threads: int) -> Entries:
    """For each node, the targets that most often come soon after it, with their counts scaled by both degrees."""
    n_nodes = events.n_sources
    degrees = events.target_counts()
    scales = (np.maximum(degrees, 1) ** -_FOLLOWER_POWER).astype(np.float32)
    # In the log read backwards, what follows an event is its history.
    backwards = Events(len(events) - events.offsets[::-1], events.targets[::-1].copy(), events.times[::-1].copy())
    n_before = basket_starts(backwards.offsets, backwards.times)
    owners = backwards.sources()
    by_target = np.argsort(backwards.targets, kind="stable")
    offsets = offsets_of(degrees)

    def count(nodes: slice) -> Entries:
        own = by_target[offsets[nodes.start] : offsets[nodes.stop]]
        starts = backwards.offsets[owners[own]]
        spans = (backwards.targets, backwards.times, starts, starts + n_before[own])
        following = Entries(*windows(*spans, _FOLLOWING_TOTALS, _FOLLOWING))
        counts = following.joined(offsets[nodes.start : nodes.stop + 1] - offsets[nodes.start]).summed()
        leaders = np.arange(nodes.start, nodes.stop).repeat(counts.lengths())
        counts.values[:, 0] *= scales[counts.nodes] * scales[leaders] * (counts.nodes != leaders)
        return counts.largest(_FOLLOWERS)

    first = int(events.targets.min())
    cuts = offsets.searchsorted(np.arange(_PART_EVENTS, len(events), _PART_EVENTS)).tolist()
    bounds = sorted({first, *cuts, int(events.targets.max()) + 1})
    table = stacked(list(ordered_map(count, (slice(*ends) for ends in pairwise(bounds)), n_threads)))
    return table._replace(offsets=np.pad(table.offsets, (first, n_nodes - bounds[-1]), "edge"))


def follows(table: Entries, window: Entries) -> Entries:
    """For each history, how strongly each target follows its events: the very latest, and the last dozen."""
    return _log_sums(table, window, _FOLLOW_SCALE * window.values[:, ::2])


def companions(table: Entries, window: Entries) -> Entries:
    """For each history, how strongly each target goes with its events, in whatever order."""
    return _log_sums(table, window, _COMPANION_SCALE * window.values[:, -1:])


def _log_sums(table: Entries, window: Entries, weights: Floats) -> Entries:
    sums = Entries(window.offsets, window.nodes, weights).through(table)
    np.log1p(sums.values, out=sums.values)
    return sums


def repeats(events: Events, clock: Clock) -> Entries:
    """For each history and each of its targets: 1, how often and how lately it came, and how the history repeats."""
    values = np.ones((len(events), 3), np.float32)
    values[:, 2] = clock.freshness(events.times)
    values[:, 1] = np.sqrt(values[:, 2])
    sums = Entries(events.offsets, events.targets, values).summed()
    n_distinct = sums.lengths()
    terms = np.ones((len(sums.nodes), N_REPEATS), np.float32)
    terms[:, 1:4] = np.log(np.maximum(sums.values, 1e-4))
    terms[:, 4] = np.log(np.maximum(n_distinct, 1)).repeat(n_distinct)
    return sums._replace(values=terms)
