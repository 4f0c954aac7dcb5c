"""The profile of a column: what its name and its first values show, whatever the format of the file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from pglite._core.parsing.text import as_integer, is_number
from pglite._support.arrays import packed_strings
from pglite.loaders.files import arrow_files
from pglite.loaders.id_types import is_null, is_rounded
from pglite.loaders.reading import dates, names
from pglite.loaders.report import Refusal

Kind: TypeAlias = Literal["integer", "real", "date", "verdict", "list", "text", "other", "empty"]

LIKES = ("like", "liked", "upvote", "thumbs_up", "thumbs up", "positive", "recommended", "\U0001f44d")
DISLIKES = (
    "dislike",
    "disliked",
    "downvote",
    "thumbs_down",
    "thumbs down",
    "negative",
    "not recommended",
    "\U0001f44e",
)
YES = (*LIKES, "true", "t", "yes", "y", "up")
NO = (*DISLIKES, "false", "f", "no", "n", "down")
STARS = r"(?i)^(\d+(?:\.\d+)?) ?(?:/ ?\d+|stars?|out of \d+(?: stars)?)$"  # A rating may be written so.
# Times since 1970 are counted in these units. Each has its number in a second.
UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
EPOCH_SECONDS = (631_152_000, 2_208_988_800)  # These are the starts of 1990 and of 2040.

MANY_ROWS = 20  # In fewer rows than this, ids are few or go up one by one too often by chance.

_CLOCK = re.compile(rb"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?")
_N_ROWS_FOR_KIND = 50
_MANY_VALUES = 50
_FEW_VALUES = 5
_MAX_WORDS = 7  # A column with more words than this in an average cell is prose.
_MAX_CELLS = 100_000
_MAX_COLUMNS = 20_000


@dataclass(frozen=True, eq=False)
class Profile:
    """A column's name, which is None in a file without a header, and its first cells as text."""

    name: str | None
    cells: Sequence[bytes]
    stated_kind: Kind | None = None  # An Arrow type can settle the kind.
    is_partition: bool = False  # Its one value comes from a folder's name.

    @cached_property
    def meaning(self) -> str | None:
        meaning = None if self.name is None else names.meaning_of(self.name)
        if meaning == "row" and not names.is_index(self.name or "") and len(self.distinct) < len(self.values):
            return None  # An event_id that repeats is a node.
        word = names.plain(self.name or "")
        if word == "event" and self.is_numeric and len(self.distinct) > MANY_ROWS:
            return None
        is_count = word.endswith("s") and names.names_an_end(word) and self.looks_counted
        return "amount" if is_count or (word == "stock" and self.is_numeric) else meaning

    @cached_property
    def strength(self) -> int:
        return 0 if self.meaning else names.strength_of(self.name or "")

    @cached_property
    def node_kind(self) -> str | None:
        return names.kind_named(self.name or "")

    @property
    def is_person(self) -> bool:
        return names.is_kind_of_person(self.node_kind or "")

    @cached_property
    def values(self) -> list[bytes]:
        return [cell for cell in self.cells if not is_null(cell)]

    @cached_property
    def distinct(self) -> set[bytes]:
        return set(self.values)

    @cached_property
    def kind(self) -> Kind:
        """The kind of most values, so that a damaged row changes nothing."""
        if self.stated_kind is not None:
            return self.stated_kind
        if self.values and all(value.lower().decode() in (*YES, *NO, "neutral") for value in self.distinct):
            return "verdict"
        counts = Counter(map(_kind_of, self.values[:_N_ROWS_FOR_KIND]))
        if 5 * counts["real"] > counts["integer"]:
            counts["real"] += counts.pop("integer", 0)
        return counts.most_common(1)[0][0] if counts else "empty"

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("integer", "real")

    @cached_property
    def numbers(self) -> list[float]:
        spelled = (value.replace(b",", b".") for value in self.values) if self.is_numeric else ()
        return [float(value) for value in spelled if is_number(value)]

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells) > 2

    @property
    def counts_rows(self) -> bool:
        """Whether the values go up one by one from 0 or 1."""
        return self.is_unique and self.numbers[:1] in ([0], [1]) and set(np.diff(self.numbers)) == {1}

    @property
    def ascends(self) -> bool:
        """Whether many values each come after the one before, as 9 and 10 or T9 and T10 do."""
        order = [(len(value), value) for value in self.values]
        return self.is_unique and len(order) >= MANY_ROWS and order == sorted(order)

    @property
    def looks_counted(self) -> bool:
        """Whether the values are numbers that start near 0 and are few or mostly small, as those of a count are."""
        numbers = self.numbers
        is_small = numbers and min(numbers) <= 2 and (max(numbers) <= 100 or 3 * median(numbers) < max(numbers))
        return self.kind == "real" or bool(is_small and not self.is_unique)

    @cached_property
    def is_label(self) -> bool:
        """Whether a handful of values take turns. Those of a sorted column of ids do not, and a lone word need not."""
        n_runs = 1 + sum(map(bytes.__ne__, self.values, self.values[1:]))
        takes_turns = n_runs > 2 * len(self.distinct) or (
            len(self.distinct) == 1 and not self.strength and not self.numbers
        )
        is_named_as_ids = names.ends_in_id(self.name or "")
        return (
            len(self.values) >= MANY_ROWS and len(self.distinct) <= _FEW_VALUES and takes_turns and not is_named_as_ids
        )

    @property
    def describes_rows(self) -> bool:
        """Whether it holds times, amounts or verdicts, by its values or by a name of more than one letter."""
        return self.kind == "date" or (
            self.meaning not in (None, "row", "relation", "attribute") and len(self.name or "") > 1
        )

    @property
    def could_hold_ids(self) -> bool:
        if self.strength >= names.Strength.NAMED:
            return self.kind not in ("date", "other")
        if names.plain(self.name or "") == "t":  # It stands for a tail as often as for a time.
            return self.kind in ("text", "integer") and not self.unit
        is_prose = sum(value.count(b" ") for value in self.values) >= _MAX_WORDS * len(self.values) > 0
        are_years = self.strength and self.is_numeric and all(1900 < year < 2100 for year in self.numbers)
        has_ids = self.kind == "list" or (self.kind in ("text", "integer") and not is_prose)
        return has_ids and not (self.meaning or are_years or (self.is_partition and not self.strength))

    def is_named_after(self, node_type: str | None) -> bool:
        wanted = names.plain(node_type or "")
        stems = {names.plain(self.name or "").removesuffix("id"), self.node_kind} - {"", "node"}
        return (
            self.kind != "date"
            and self.meaning != "amount"
            and not stems.isdisjoint((wanted, wanted.removesuffix("s")))
        )

    @cached_property
    def unit(self) -> str | None:
        """The unit in which nearly all values could count the time since 1970."""
        low, high = EPOCH_SECONDS
        counts = {unit: sum(low <= number / size <= high for number in self.numbers) for unit, size in UNITS.items()}
        return max(counts, key=counts.__getitem__) if sum(counts.values()) > 0.9 * len(self.numbers) else None

    @cached_property
    def time_forms(self) -> list[str]:
        """The forms in which the values can be read as times. Several leave the order of day and month open."""
        if self.is_numeric:
            return [self.unit or "numbers"]
        if not self.values:
            return [dates.ISO]
        return dates.date_forms(packed_strings(self.values))

    def shares_values(self, other: "Profile") -> bool:
        """Whether the columns have more values in common than chance gives. Small integers have some by chance."""
        n_shared = len(self.distinct & other.distinct)
        if self.is_numeric and other.is_numeric:
            return 4 * n_shared >= max(len(self.distinct), len(other.distinct), 1)
        return n_shared > 0

    def is_like(self, other: "Profile") -> bool:
        """Whether both could list the nodes of one kind. The first rows of a large graph share hardly any."""
        if self.shares_values(other):
            return True
        fewer, more = sorted([len(self.distinct), len(other.distinct)])
        if more < _MANY_VALUES:
            return False
        if self.numbers and other.numbers:
            if fewer < more / 4 or self.numbers == sorted(self.numbers) or other.numbers == sorted(other.numbers):
                # The start of a sorted column shows little of its range, but long ids keep their length.
                return len(self.values[0]) == len(other.values[0]) > 4
            sizes = [(middle(self.numbers), middle(other.numbers)) for middle in (median, max, np.ptp)]
            return all(one < 2 * two and two < 2 * one for one, two in sizes)
        return self._shape == other._shape

    @cached_property
    def _shape(self) -> bytes:
        shapes = Counter(re.sub(rb"\d+", b"0", value) for value in self.values[:_N_ROWS_FOR_KIND])
        return max(shapes, key=shapes.__getitem__, default=b"")


def n_rows_to_profile(width: int) -> int:
    if width > _MAX_COLUMNS:
        raise Refusal("columns", f"expected at most {_MAX_COLUMNS:,} columns, found {width:,}")
    return min(arrow_files.HEAD_ROWS, max(_N_ROWS_FOR_KIND, _MAX_CELLS // width))


def arrow_profile(name: str, column: pa.Array, *, is_partition: bool) -> Profile:
    kind = arrow_files.value_type(column.type)
    if arrow_files.is_text(kind) or arrow_files.is_numeric(kind) or pa.types.is_boolean(kind):
        cells = arrow_files.as_text(column).cast(pa.large_binary()).to_pylist()
        return Profile(name, cells, is_partition=is_partition)
    if pa.types.is_null(kind):
        return Profile(name, [])
    return Profile(name, [], "date" if dates.is_dated(kind) else "list" if arrow_files.is_list(kind) else "other")


def _kind_of(value: bytes) -> Kind:
    # A rounded id is still meant as an integer, and must be refused as one.
    if as_integer(value) is not None or is_rounded(value) or value.lstrip(b"-").isdigit():
        return "integer"
    if is_number(value.replace(b",", b".")):
        return "real"
    if dates.LOOKS_DATED.fullmatch(value):
        return "date"
    if value.startswith(b"[") and value.endswith(b"]") and (b"," in value or value[1:2] in b"]0123456789 '\""):
        return "list"
    return "other" if _CLOCK.fullmatch(value) or value.startswith((b"{'", b'{"', b"{}")) else "text"
