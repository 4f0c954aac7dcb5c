"""The files of one edge type: which of them is doubled, in another unit, or missing."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from statistics import median
from typing import TypeAlias

from pglite.errors import printable, quoted
from pglite.loaders.report import Reading
from pglite.model.input_profile import EdgeProfile, PartProfile, Sign
from pglite.pipeline.checking.scales import have_other_units, quantiles_of

_MOST_PARTS = 200
# A smaller part may be absent, or equal to another, by chance.
_FEWEST_ROWS = 20
_UNIT_FACTOR = 20
_PART_NUMBER = re.compile(r"(?:part|shard|chunk)[-_.]?(?:[mr]-)?([0-9]{1,5})(?![0-9])[^/]*$", re.IGNORECASE)
# Spark and Arrow put such a name of the job into the name of each part.
_RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[0-9]*[a-f])[0-9a-f]{8,}")
_RANDOM_NAME_OR_DATE = re.compile(_RANDOM_NAME.pattern + r"|20[0-9]{2}[-_]?[01][0-9][-_]?[0-3][0-9]")
_NOTHING = re.compile("")

_Parts: TypeAlias = dict[str, PartProfile]


def listed_parts(readings: Sequence[Reading]) -> list[PartProfile]:
    """A window of dated parts changes at its end, so that is what is kept of a long list."""
    named = sorted(zip(_names(readings), readings, strict=True), key=lambda pair: _order(pair[0]))
    return [_part(name, reading) for name, reading in named[-_MOST_PARTS:]]


def odd_parts(name: str, readings: Sequence[Reading], *, may_skip_numbers: bool) -> Iterator[Sign]:
    if len(readings) < 2:
        return
    parts = [_part(*pair) for pair in zip(_names(readings), readings, strict=True)]
    yield from _doubled(name, parts, readings)
    yield from _in_other_units(name, parts)
    if not may_skip_numbers and not any(reading.how.get("sharded") for reading in readings):
        yield from _skipped_numbers(name, parts)


def lost_parts(name: str, before: EdgeProfile, now: EdgeProfile, *, is_same_log: bool) -> Iterator[Sign]:
    """The parts of `before` that are gone, unless a window has slid past them or other parts have taken their rows."""
    old, new = _by_lasting_name(before.parts, now.parts)
    kept = [key for key in old if key in new]
    if not kept:
        return
    # On separate days, a small part such as the first hour of trade comes and goes.
    fewest_rows = _FEWEST_ROWS if is_same_log else max(_FEWEST_ROWS, median(part.rows for part in before.parts) / 4)
    gone = [key for key in old if key not in new and old[key].rows >= fewest_rows]
    if now.n_parts > len(now.parts):  # A part before the listed ones may still be there.
        gone = [key for key in gone if _order(old[key].name) > _order(now.parts[0].name)]
    has_new_parts = len(new) > len(kept)
    if has_new_parts:
        gone = _not_slid_past(gone, kept, list(new))
    if not gone:
        return
    if not has_new_parts and _series(gone[0]) == _series(kept[-1]) and _order(gone[0]) > _order(kept[-1]):
        is_lost = _lacks_last_parts([old[key] for key in kept], [old[key] for key in gone], now.parts, is_same_log)
    else:
        is_lost = not (is_same_log and has_new_parts and _were_merged(gone, old, new))
    for key in gone if is_lost else ():
        message = f"a part of {quoted(name)} is missing: {quoted(old[key].name, 100)} had {old[key].rows:,} rows"
        yield Sign("missing-part", message)


def _by_lasting_name(before: list[PartProfile], now: list[PartProfile]) -> tuple[_Parts, _Parts]:
    """Each day's parts, by their names without what is new each day: the job's name, and perhaps the date."""
    for passing in (_NOTHING, _RANDOM_NAME, _RANDOM_NAME_OR_DATE):
        old, new = ({passing.sub("", part.name): part for part in parts} for parts in (before, now))
        if len(old) == len(before) and len(new) == len(now) and old.keys() & new.keys():
            return old, new
    return {}, {}


def _not_slid_past(gone: list[str], kept: list[str], present: list[str]) -> list[str]:
    """A window drops the first parts of each series of names. It neither leaves a hole nor ends a series."""
    first_kept = {_series(key): key for key in reversed(kept)}
    going_on = _all_series(present)
    holes = [key for key in gone if _order(key) > _order(first_kept.get(_series(key), key))]
    return [key for key in gone if key in holes or _series(key) not in going_on]


def _were_merged(gone: list[str], old: _Parts, new: _Parts) -> bool:
    """Whether the rows of those parts may now be in the others, or in parts with another kind of name."""
    old_series = _all_series(old)
    n_grown = sum(part.rows - old[key].rows for key, part in new.items() if key in old)
    n_arrived = sum(part.rows for key, part in new.items() if _series(key) not in old_series)
    return n_grown + n_arrived >= sum(old[key].rows for key in gone) / 2


def _lacks_last_parts(
    kept: list[PartProfile], gone: list[PartProfile], now: list[PartProfile], is_same_log: bool
) -> bool:
    """Whether fewer parts are a loss. A job that cuts the same rows into fewer parts makes each of them larger."""
    *others, last = (part.rows for part in now)
    if others and last < 0.9 * min(others) and last != kept[-1].rows:
        return False  # Parts are filled one after the other, and this is the remainder.
    if len(gone) > 1 and not is_same_log and kept[0].name != now[0].name:
        return False  # A quiet day may need fewer parts.
    # It is 0 if the parts are as large as they were, and 1 if they have taken all rows of the others.
    taken = (sum(others) + last - sum(part.rows for part in kept)) / sum(part.rows for part in gone)
    if kept[0].name == now[0].name:
        return taken < 0.5
    # Whoever gives parts new names each day may also change their number, so their size has to show more.
    return abs(taken) < (0.5 if is_same_log else 0.1)


def _doubled(name: str, parts: Sequence[PartProfile], readings: Sequence[Reading]) -> Iterator[Sign]:
    firsts: dict[object, tuple[PartProfile, Reading]] = {}
    for part, reading in zip(parts, readings, strict=True):
        tally = reading.tally
        content = (tally.n_edges, tally.checksum, tally.earliest, tally.latest, *sorted(tally.relations.items()))
        first, first_reading = firsts.setdefault(content, (part, reading))
        # The loader has its own warning for a file that is named twice.
        if first_reading.file != reading.file and part.rows >= _FEWEST_ROWS:
            yield Sign(
                "doubled-part",
                f"a part of {quoted(name)} is doubled: the {part.rows:,} edges of {quoted(part.name, 100)} are "
                f"duplicates of those of {quoted(first.name, 100)}",
            )


def _in_other_units(name: str, parts: Sequence[PartProfile]) -> Iterator[Sign]:
    # Parts of one weight each, such as views and purchases, were given those on purpose.
    varied = [(part.name, part.weights) for part in parts if part.weights and part.weights.min < part.weights.max]
    if not varied:
        return
    _, usual = sorted(varied, key=lambda pair: pair[1].median)[(len(varied) - 1) // 2]
    for part_name, weights in varied:
        low, high = sorted([weights.median, usual.median])
        if high > _UNIT_FACTOR * low and have_other_units(weights, usual):
            yield Sign(
                "other-unit",
                f"the weights of a part of {quoted(name)} seem to have another unit: their median is "
                f"{weights.median:g} in {quoted(part_name, 100)}, and {usual.median:g} in a usual part",
            )


def _skipped_numbers(name: str, parts: Sequence[PartProfile]) -> Iterator[Sign]:
    """Writers skip a part that would be empty, so a gap counts only among parts that are all large."""
    by_start: dict[str, dict[int, int]] = defaultdict(dict)
    for part in parts:
        if match := _PART_NUMBER.search(part.name):
            by_start[part.name[: match.start(1)]][int(match[1])] = part.rows
    for start, rows in by_start.items():
        n_skipped = max(rows) - min(rows) + 1 - len(rows)
        are_large = min(rows.values()) >= max(_FEWEST_ROWS, median(rows.values()) / 4)
        if are_large and 0 < n_skipped <= math.ceil(len(rows) / 4):
            number = next(number for number in range(min(rows), max(rows)) if number not in rows)
            more = f" and {n_skipped - 1:,} more" if n_skipped > 1 else ""
            yield Sign(
                "missing-part",
                f"a part of {quoted(name)} is missing or empty: the numbers after {quoted(start, 100)} run from "
                f"{min(rows)} to {max(rows)}, and lack {number}{more}",
            )


def _part(name: str, reading: Reading) -> PartProfile:
    weights = reading.tally.sampled_weights()
    return PartProfile(name, reading.tally.n_edges, quantiles_of(weights) if len(weights) else None)


def _names(readings: Sequence[Reading]) -> list[str]:
    """The paths without the folder that they share, which may be another one each day."""
    paths = [reading.file.split("/") for reading in readings]
    folders = zip(*(steps[:-1] for steps in paths), strict=False)
    n_shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    return [printable("/".join(steps[n_shared:])) for steps in paths]


def _series(name: str) -> str:
    return re.sub(r"[0-9]+", "#", _RANDOM_NAME.sub("", name))


def _all_series(names: Iterable[str]) -> set[str]:
    return set(map(_series, names))


def _order(name: str) -> str:
    """A key by which day-9 comes before day-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)
