"""What the first values of a column say about its content, whatever the format of the file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import pyarrow as pa

from pglite._core.text import as_integer, is_number
from pglite.loaders.files import arrow_files
from pglite.loaders.reading.id_types import is_null, is_rounded

Kind: TypeAlias = Literal["integer", "real", "time", "list", "text", "other", "empty"]

_DATE = re.compile(rb"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?")
_CLOCK = re.compile(rb"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?")
_LIST = re.compile(rb"""\[(|[\d\s'"].*|.*,.*)\]""", re.DOTALL)
# These are the seconds since 1970 at the start of 1990 and of 2040.
_EPOCH_SECONDS = (631_152_000, 2_208_988_800)
_N_ROWS_FOR_KIND = 50


@dataclass(frozen=True)
class ColumnSample:
    """A column's name, which is None in a file without a header, and its first cells as text."""

    name: str | None
    cells: Sequence[bytes]
    stated_kind: Kind | None = None  # An Arrow type can settle the kind.
    is_partition: bool = False  # Its one value comes from a folder's name.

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
        counts = Counter(map(_kind_of, self.values[:_N_ROWS_FOR_KIND]))
        if not counts:
            return "empty"
        if 5 * counts["real"] > counts["integer"]:
            counts["real"] += counts.pop("integer", 0)
        return counts.most_common(1)[0][0]

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("integer", "real")

    @cached_property
    def numbers(self) -> list[float]:
        return [float(value) for value in self.values if is_number(value)]

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells)

    @property
    def counts_rows(self) -> bool:
        """Whether the values go up one by one from 0 or 1."""
        first = as_integer(self.cells[0]) if self.cells else None
        if first is None or first > 1:
            return False
        return all(as_integer(cell) == number for number, cell in enumerate(self.cells, first))

    @property
    def could_be_timestamps(self) -> bool:
        """Whether all values could count the seconds since 1970, or their thousandths, millionths or billionths."""
        if not self.is_numeric or not self.numbers:
            return False
        low, high = _EPOCH_SECONDS
        units = (1, 1e3, 1e6, 1e9)
        return any(low * unit <= min(self.numbers) and max(self.numbers) <= high * unit for unit in units)

    def shares_values(self, other: "ColumnSample") -> bool:
        return not self.distinct.isdisjoint(other.distinct)


def text_samples(names: Sequence[str] | None, rows: Sequence[Sequence[bytes]], width: int) -> list[ColumnSample]:
    samples = []
    for column in range(width):
        name = None if names is None else names[column] if column < len(names) else ""
        samples.append(ColumnSample(name, [row[column] if column < len(row) else b"" for row in rows]))
    return samples


def arrow_sample(name: str, column: pa.Array, *, is_partition: bool) -> ColumnSample:
    kind = arrow_files.value_type(column.type)
    if arrow_files.is_text(kind) or arrow_files.is_numeric(kind):
        cells = arrow_files.as_text(column).cast(pa.large_binary()).to_pylist()
        return ColumnSample(name, cells, is_partition=is_partition)
    if pa.types.is_temporal(kind):
        return ColumnSample(name, [], "time")
    return ColumnSample(name, [], "list" if arrow_files.is_list(kind) else "other")


def _kind_of(value: bytes) -> Kind:
    # A rounded id is still meant as an integer, and must be refused as one.
    if as_integer(value) is not None or is_rounded(value) or value.lstrip(b"-").isdigit():
        return "integer"
    if is_number(value.replace(b",", b".")):
        return "real"
    if _DATE.fullmatch(value) or _CLOCK.fullmatch(value):
        return "time"
    if _LIST.fullmatch(value):
        return "list"
    return "other" if value.lower() in (b"true", b"false") or value.startswith((b"{'", b'{"', b"{}")) else "text"
