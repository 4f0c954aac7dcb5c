"""How old events are, and how often each target has come up of late."""

import msgspec
import numpy as np

from pglite._support.arrays import Floats
from pglite._support.machine import slices
from pglite.graph.edge_type import NO_TIME
from pglite.graph.times.events import Events, Moments

# An event's weight falls by a factor of e within the time that each of these shares of the log has taken.
_SHARES = (0.005, 0.03, 0.15)
_FEWEST_EVENTS = (50, 100, 200)
N_SPANS = len(_SHARES)
# An event is half as fresh after this share of the longest span.
_FRESH_SHARE = 1 / 30
_PART_EVENTS = 1 << 20


class Clock(msgspec.Struct, frozen=True):
    """Ages are measured against the pace of the log itself, so that the unit of its times does not matter."""

    now: float
    spans: tuple[float, ...]

    def ages(self, times: Moments) -> Moments:
        return np.maximum(self.now - times, 0)

    def freshness(self, times: Moments) -> Moments:
        """It falls from 1 as a power of the age, so that even a source that has long been away has an order."""
        return 1 / (1 + self.ages(times) / (_FRESH_SHARE * self.spans[-1]))


def span_lengths(n_events: int) -> tuple[int, ...]:
    """The number of events in each span."""
    return tuple(max(round(share * n_events), fewest) for share, fewest in zip(_SHARES, _FEWEST_EVENTS, strict=True))


def clock_of(times: Moments, lengths: tuple[int, ...] | None = None) -> Clock:
    """A few times may lie far in the future by mistake, so a tenth of the shortest span's events may come after now."""
    lengths = lengths or span_lengths(len(times))
    n_gaps = min(int(np.count_nonzero(times == NO_TIME)), len(times) - 1)
    places = np.maximum(len(times) - 1 - np.array([lengths[0] // 10, *lengths]), n_gaps)
    now, *starts = np.partition(times, places)[places].tolist()
    # Where many events share a time, a span still reaches back to the time before.
    tick = now - times.max(where=(times < now) & (times > NO_TIME), initial=-np.inf)
    least = float(tick) if np.isfinite(tick) else 1.0
    return Clock(now, tuple(max(now - start, least) for start in starts))


def recent_counts(events: Events, clock: Clock) -> Floats:
    """Each node's count as a target: over all time, and then decayed over each of the clock's spans."""
    n_nodes = events.n_sources
    counts = np.zeros((n_nodes, 1 + N_SPANS), np.float32)
    for part in slices(len(events), max(n_nodes, _PART_EVENTS)):
        ages = clock.ages(events.times[part])
        for column, span in enumerate((np.inf, *clock.spans)):
            counts[:, column] += np.bincount(events.targets[part], np.exp(ages / -span), n_nodes)
    return counts


def recent_popularity(events: Events) -> Floats:
    """Each node's count over each span. Among those that no one has had of late, that over all time still decides."""
    counts = recent_counts(events, clock_of(events.times))
    return np.asarray(counts[:, 1:] + counts[:, :1] / (1 + counts.max()) / 1000, np.float32)
