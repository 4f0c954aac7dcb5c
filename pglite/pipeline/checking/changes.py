"""Compares two profiles. `validate --against` and the default gate of a warm start both do it here."""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import NamedTuple

import msgspec

from pglite.errors import quoted
from pglite.model.input_profile import (
    MOST_RELATIONS,
    Counts,
    EdgeProfile,
    InputProfile,
    Quantiles,
    SideProfile,
    Sign,
    TimeRange,
)
from pglite.pipeline.checking.oddities import looks_like_placeholder
from pglite.pipeline.checking.parts import lost_parts
from pglite.pipeline.checking.profiling import SAMPLED_PAIRS
from pglite.pipeline.checking.scales import have_other_units

# Two inputs are one log, which has grown or slid, if the larger has this share of the smaller one's pairs.
_LEAST_OVERLAP = 0.6
# A count may lose the first share. The edges of a log that starts as it did may lose only the second, and those of
# separate days the third.
_MOST_FALL = 0.35
_MOST_FALL_OF_GROWING_LOG = 0.05
_MOST_FALL_BETWEEN_DAYS = 0.8
# A count of n varies by about its root from day to day, so it may change by this many roots in any case.
_DEVIATIONS = 3
# A share of the edges or of a feature may rise by this much.
_MOST_RISE = 0.15
_MOST_RISE_OF_PLACEHOLDER = 0.005
_MOST_RISE_OF_REPEATS = 0.06
_ODD_SHARE_IF_DOUBLED = 0.1
_CROSSED_HUBS = 5
_FEWEST_PAIRS = 50
_FEWEST_PLACEHOLDERS = 20
_DAY = 86_400


class Fall(NamedTuple):
    what: str
    name: str
    old: int
    new: int

    @property
    def share(self) -> float:
        return 1 - self.new / self.old

    def exceeds(self, share: float) -> bool:
        return self.old - self.new > share * self.old

    def __str__(self) -> str:
        return f"the {self.what} of {quoted(self.name)} fell by {self.share:.1%}, from {self.old:,} to {self.new:,}"


def falls(before: Counts, now: Counts) -> Iterator[Fall]:
    """Each count that is lower than it was. Each type is compared alone, since a cut file may be one of many."""
    for what, by_name in before.items():
        today = now.get(what, by_name)
        is_cut = what == "relation rows" and len(today) == MOST_RELATIONS
        for name, old in by_name.items():
            new = today.get(name, old if is_cut else 0)
            if new < old:
                yield Fall(what, name, old, new)


def changes(
    before: InputProfile, now: InputProfile, oddities: Sequence[Sign], max_shrink: float | None, *, may_repeat: bool
) -> list[Sign]:
    """What has changed as no ordinary day does. `oddities` are those of `now`. With `may_repeat`, a rerun passes.

    If `max_shrink` is given, it replaces the limits on how far counts may fall.
    """
    if not before.edge_types:  # An earlier release counted dislikes as edges.
        rows = {name: edges.edges + edges.disliked for name, edges in now.edge_types.items()}
        now = msgspec.structs.replace(now, counts=now.counts | {"edges": now.counts["edges"] | rows})
    found = [sign for sign in oddities if now.oddities[sign.code] > before.oddities.get(sign.code, 0)]
    both = {name: (before.edge_types[name], new) for name, new in now.edge_types.items() if name in before.edge_types}
    for name, (old, new) in both.items():
        found += lost_parts(name, old, new, is_same_log=_is_same_log(old, new))
        found += _doubled(name, old, new)
        found += _more_loops(name, old, new)
        found += _swapped(name, old, new) or _new_hubs(name, old, new)
        found += _other_unit(f"the weights of {quoted(name)}", old.weights, new.weights)
        found += _lost_times(name, old, new)
    found += _stale(both, may_repeat)
    found += _changed_features(before, now)
    if max_shrink is None:
        found += _shrunk(before, now, both)
    else:
        too_far = [fall for fall in falls(before.counts, now.counts) if fall.exceeds(max_shrink)]
        found += [Sign("shrunk", f"{fall} (--max-shrink {max_shrink:g})") for fall in too_far]
    return found


def _is_same_log(old: EdgeProfile, new: EdgeProfile) -> bool:
    """Whether one input goes on from the other. If not, each holds only the edges of its own day."""
    if (
        old.times
        and new.times
        and not (old.times.is_open or new.times.is_open)
        and new.times.earliest >= old.times.latest > old.times.earliest
    ):
        return False
    fewer, more = sorted([old.pairs, new.pairs])
    n_shared = len(set(old.sample.split()) & set(new.sample.split()))
    return n_shared >= _LEAST_OVERLAP * fewer * min(1, SAMPLED_PAIRS / more)


def _shrunk(
    before: InputProfile, now: InputProfile, both: dict[str, tuple[EdgeProfile, EdgeProfile]]
) -> Iterator[Sign]:
    limits = {name: _most_fall_of_edges(*pair) for name, pair in both.items()}
    # Where edges may fall further than usual, as on a quiet day, other counts may fall with them.
    traffic = min([1, *(new.edges / old.edges for name, (old, new) in both.items() if limits[name] > _MOST_FALL)])
    for fall in falls(before.counts, now.counts):
        limit = 1 - (1 - _MOST_FALL) * traffic
        if fall.what == "edges":
            limit = limits.get(fall.name, _MOST_FALL)
        elif fall.what in ("nodes", "relation rows") and _MOST_FALL_BETWEEN_DAYS in limits.values():
            limit = max(limit, _MOST_FALL_BETWEEN_DAYS)
        if fall.exceeds(limit) and fall.old - fall.new > _DEVIATIONS * math.sqrt(fall.old + fall.new):
            yield Sign("shrunk", str(fall))


def _most_fall_of_edges(old: EdgeProfile, new: EdgeProfile) -> float:
    if not _is_same_log(old, new):
        # One day in the place of several is no quiet day.
        old_span, new_span = (each.times.latest - each.times.earliest if each.times else 0 for each in (old, new))
        is_shorter = (
            old.times
            and new.times
            and old.times.are_dates
            and not old.times.is_open
            and old_span > max(2 * new_span, 1.5 * _DAY)
        )
        return _MOST_FALL if is_shorter else _MOST_FALL_BETWEEN_DAYS
    starts_alike = old.times and new.times and old.times.earliest == new.times.earliest
    limit = _MOST_FALL_OF_GROWING_LOG if starts_alike else _MOST_FALL
    # After an input that was doubled, in part or as a whole, a sound one has lost only duplicates.
    if _odd_share(old) < _ODD_SHARE_IF_DOUBLED:
        return (1 + limit) / 2
    return 1 if new.pairs > old.pairs and new.edges < old.edges else limit


def _doubled(name: str, old: EdgeProfile, new: EdgeProfile) -> Iterator[Sign]:
    # Without direction, an edge and its reverse are duplicates.
    if min(old.pairs, new.pairs) < _FEWEST_PAIRS or old.directed != new.directed:
        return
    # However often pairs repeat by nature, about half of them or more stand an odd number of times.
    has_turned_even = _odd_share(new) < _ODD_SHARE_IF_DOUBLED < _odd_share(old) / 3
    old_share = 1 - old.pairs / old.edges
    new_share = 1 - new.pairs / new.edges
    # In a larger log more rows repeat a pair, the more so the more did before. Separate days differ further.
    growth = max(1, new.edges / old.edges) ** min(1, 2 * old_share)
    noise = _DEVIATIONS * math.sqrt(new_share / min(old.pairs, new.pairs))
    has_swollen_part = _largest_part(new) > 1.7 and _largest_part(old) < 1.3
    is_comparable = _is_same_log(old, new) or has_swollen_part
    leeway = _MOST_RISE_OF_REPEATS + noise + (0 if is_comparable else 4 * old_share + _MOST_RISE)
    if has_turned_even or new.edges / new.pairs > old.edges / old.pairs * growth * (1 + leeway):
        yield Sign(
            "doubled",
            f"rows of {quoted(name)} seem doubled: the share of duplicates rose from {old_share:.1%} to "
            f"{new_share:.1%}, and the edges went from {old.edges:,} to {new.edges:,}",
        )


def _largest_part(edges: EdgeProfile) -> float:
    """The rows of the largest part, as a multiple of the median one's."""
    rows = [part.rows for part in edges.parts] or [1]
    return max(rows) / max(median(rows), 1)


def _odd_share(edges: EdgeProfile) -> float:
    n_sampled = len(edges.sample.split())
    return edges.sampled_odd / n_sampled if n_sampled else 1


def _has_risen(old_share: float, new_share: float, n_samples: int, limit: float = _MOST_RISE) -> bool:
    return new_share - old_share > max(limit, _DEVIATIONS / math.sqrt(max(1, n_samples)))


def _more_loops(name: str, old: EdgeProfile, new: EdgeProfile) -> Iterator[Sign]:
    old_share = old.self_loops / old.edges
    new_share = new.self_loops / new.edges
    if _has_risen(old_share, new_share, min(old.edges, new.edges), _MOST_RISE / 3):
        yield Sign("self-loops", f"the self-loops of {quoted(name)} rose from {old_share:.1%} to {new_share:.1%}")


def _swapped(name: str, old: EdgeProfile, new: EdgeProfile) -> list[Sign]:
    if not old.sides.keys() == new.sides.keys() == {"sources", "targets"}:
        return []
    old_sources, old_targets, sources, targets = (
        _clear_hubs(edges.sides[side]) for edges in (old, new) for side in ("sources", "targets")
    )
    n_stayed = len(sources & old_sources) + len(targets & old_targets)
    n_crossed = len(sources & old_targets) + len(targets & old_sources)
    if n_crossed - n_stayed < (_CROSSED_HUBS if _is_same_log(old, new) else 2 * _CROSSED_HUBS):
        return []
    message = (
        f"the sources and targets of {quoted(name)} seem swapped: {n_crossed} of the top hubs were on the other side, "
        f"and {n_stayed} on the same"
    )
    return [Sign("swapped", message)]


def _clear_hubs(side: SideProfile) -> set[str]:
    """Those that tie for the last place are listed only because their ids are low."""
    return {hub.id for hub in side.hubs if hub.edges > side.hubs[-1].edges}


def _new_hubs(name: str, old: EdgeProfile, new: EdgeProfile) -> Iterator[Sign]:
    # The edges of a source come in bursts, so it is the sources that count as samples.
    n_sources = min(_n_sources(old), _n_sources(new))
    for side_name in sorted(old.sides.keys() & new.sides.keys()):
        old_side = old.sides[side_name]
        old_edges = {hub.id: hub.edges for hub in old_side.hubs}
        for hub in new.sides[side_name].hubs:
            # An id that was not listed had at most as many edges as the last one that was.
            n_before = old_edges.get(hub.id, min(old_edges.values(), default=0))
            old_share = n_before / old.edges
            new_share = hub.edges / new.edges
            if looks_like_placeholder(hub.id) and hub.id not in old_edges and new_share > 4 * old_share:
                is_suspect = new_share > _MOST_RISE_OF_PLACEHOLDER and hub.edges >= _FEWEST_PLACEHOLDERS
            else:
                is_suspect = _has_risen(old_share, new_share, n_sources)
            if is_suspect:
                yield Sign(
                    "placeholder",
                    f"one of the {side_name} of {quoted(name)} looks like a placeholder: the hub {quoted(hub.id)} has "
                    f"{new_share:.1%} of the edges, and had at most {old_share:.1%}",
                )


def _n_sources(edges: EdgeProfile) -> int:
    return sum(side.nodes for name, side in edges.sides.items() if name != "targets")


def _other_unit(what: str, old: Quantiles | None, new: Quantiles | None) -> Iterator[Sign]:
    if old is not None and new is not None and have_other_units(old, new):
        yield Sign(
            "other-unit",
            f"{what} seem to have another unit: their median went from {old.median:g} to {new.median:g}, and their "
            f"99th percentile from {old.p99:g} to {new.p99:g}",
        )


def _changed_features(before: InputProfile, now: InputProfile) -> Iterator[Sign]:
    for name, new in now.features.items():
        old = before.features.get(name)
        if old is None:
            continue
        yield from _other_unit(f"the values of the feature {quoted(name)}", old.values, new.values)
        if _has_risen(old.gap_share, new.gap_share, old.values.n):
            yield Sign("gaps", f"the gaps in {quoted(name)} rose from {old.gap_share:.1%} to {new.gap_share:.1%}")


def _lost_times(name: str, old: EdgeProfile, new: EdgeProfile) -> Iterator[Sign]:
    if old.times is None or new.times is None:
        return
    old_share = min(1, old.times.gaps / old.edges)
    new_share = min(1, new.times.gaps / new.edges)
    if _has_risen(old_share, new_share, min(old.edges, new.edges)):
        yield Sign("gaps", f"the gaps in the times of {quoted(name)} rose from {old_share:.1%} to {new_share:.1%}")


def _stale(both: dict[str, tuple[EdgeProfile, EdgeProfile]], may_repeat: bool) -> Iterator[Sign]:
    """No type's newest time may go back. One type that advances is enough, since others may change seldom."""
    standing = []
    has_advanced = False
    for name, (old, new) in both.items():
        if old.times is None or new.times is None or not _are_comparable(old.times, new.times):
            continue
        was = shown_time(old.times.latest, old.times.are_dates)
        if new.times.latest > old.times.latest:
            has_advanced = True
        elif new.times.latest < old.times.latest:
            newest = shown_time(new.times.latest, new.times.are_dates)
            yield Sign("stale", f"the newest time of {quoted(name)} has gone back from {was} to {newest}")
        elif not may_repeat or new.pairs < old.pairs:
            standing.append(Sign("stale", f"the newest time of {quoted(name)} has not advanced: it is still {was}"))
    if not has_advanced:
        yield from standing


def _are_comparable(old: TimeRange, new: TimeRange) -> bool:
    """A date in the future, such as 9999-12-31, hides the true newest one."""
    is_in_future = old.are_dates and old.latest > time.time() + 365 * _DAY
    # Where day and month may be swapped, only the same date is known to be no later.
    is_open = (old.is_open or new.is_open) and old.latest != new.latest
    return old.are_dates == new.are_dates and not is_in_future and not is_open


def shown_time(moment: float, is_date: bool) -> str:
    if not is_date or not 0 <= moment / _DAY + 719_162 < 3_652_059:  # Python has the years 1 to 9999.
        return f"{moment:.15g}"
    date = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=moment)
    return f"{date:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
