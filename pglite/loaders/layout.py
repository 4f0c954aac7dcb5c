"""Works out how a text file of edges is laid out, from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pglite._core.text import as_integer, is_number, split_line
from pglite.config import DELIMITERS, InputOptions
from pglite.loaders.chunks import SampleLine, TextFile
from pglite.loaders.columns import choose_columns, end_columns, is_null, names_an_end
from pglite.loaders.report import Refusal

Row = list[bytes]

_MAX_TITLE_ROWS = 12
_ANY_COUNT = 2**31 - 1
_NETWORKX = re.compile(rb"[^\s,;]+ \S+ \{.*\}")  # an edge, then a dict of attributes
_NUMBERED = re.compile(rb"\d+|(?<=[\W_])[a-z]$")


@dataclass(frozen=True)
class Layout:
    delimiter: bytes
    header: SampleLine | None
    header_is_doubtful: bool
    names: list[str] | None
    width: int
    columns: tuple[int, int, int]  # source, target, and weight or -1
    min_fields: int
    max_fields: int
    rows: list[tuple[int, Row]]  # the sample's well-formed data rows, with their line numbers


def guess_layout(text: TextFile, options: InputOptions) -> Layout:
    sample = text.sample
    has_attributes = all(_NETWORKX.fullmatch(line.text) for line in sample)
    delimiter = options.delimiter_byte or (b" " if has_attributes else guess_delimiter(sample))
    rows = [split_line(line.text, delimiter[0]) or [] for line in sample]
    width = max(2, _commonest([len(row) for row in rows]))
    place, doubtful = _find_header(rows, width, options)
    commented = split_line(text.last_comment(), delimiter[0]) or []
    names = None
    if (
        options.header is not False
        and len(commented) == width
        and has_known_names(commented)
        and (place is None or not _could_name_columns(rows[place]))
    ):
        place, doubtful, names = None, False, [name.decode() for name in commented]
    if place is None:
        least = min((_n_filled(row) for row in rows if len(row) == width), default=width)
    else:
        names = [name.decode() for name in rows[place][: _n_filled(rows[place])]]
        least = width = max(2, len(names))
    first = 0 if place is None else place + 1
    try:
        columns = choose_columns(names, width, options.columns, options.weighted)
    except Refusal as refusal:
        refusal.line = sample[place or 0].number
        raise
    # Rows of other lengths are usually damage (an adjacency list, a lost line break), unless the user chose columns.
    needed = max(columns) + 1
    min_fields, max_fields = (needed, _ANY_COUNT) if options.columns or has_attributes else (max(needed, least), width)
    data = [
        (line.number, row)
        for line, row in zip(sample[first:], rows[first:], strict=True)
        if len(row) >= min_fields and _n_filled(row) <= max_fields
    ]
    header = None if place is None else sample[place]
    return Layout(delimiter, header, doubtful, names, width, columns, min_fields, max_fields, data)


def guess_delimiter(sample: Sequence[SampleLine]) -> bytes:
    """The delimiter that gives most rows two leading integers, or else the first that splits most rows."""

    def merit(delimiter: bytes) -> tuple[bool, int]:
        rows = [row for line in sample if len(row := split_line(line.text, delimiter[0]) or []) > 1]
        n_integer_pairs = sum(all(as_integer(field) is not None for field in row[:2]) for row in rows)
        return 2 * len(rows) >= len(sample), n_integer_pairs

    return max((delimiter.encode() for delimiter in DELIMITERS.values()), key=merit)


def delimiter_name(delimiter: bytes) -> str:
    return {value: name for name, value in DELIMITERS.items()}.get(delimiter.decode(), delimiter.decode())


def _find_header(rows: list[Row], width: int, options: InputOptions) -> tuple[int | None, bool]:
    """(the header's place, whether it might be data). Rows above it are a title."""
    if options.header is False:
        return None, False
    wanted = [
        word.strip().lower().encode() for word in (options.columns or "").split(",") if not word.strip().isdigit()
    ]
    after_full_row = False
    for place, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        below = rows[place + 1 :]
        if options.columns and wanted and {field.lower() for field in row}.issuperset(wanted):
            return place, False
        if row[:3] in ([b"", b"0", b"1"], [b"", b"V1", b"V2"]):  # pandas and R, when the columns have no names
            return place, False
        if _could_name_columns(row):
            known = has_known_names(row) and not (below and has_known_names(below[0]))
            above_numbers = _is_above_numbers(row, below)
            if known and (above_numbers or not after_full_row) and not _recurs(row, below):
                return place, False
            if above_numbers and len(row) == width and not after_full_row:
                # A first data row of names is possible too, but not if letters head columns of numbers.
                return place, options.header is None and not all(len(name) < 2 for name in row[:2])
        if _looks_like_data(row, rows[-1]):
            break
        if options.header and not after_full_row and len(row) == width and _n_filled(row) > 1:
            return place, False
        after_full_row |= len(row) == width and _n_filled(row) > 1
    return (0 if options.header else None), False


def _looks_like_data(row: Row, last: Row) -> bool:
    """Such a row is never skipped as a title."""
    numbers = list(map(is_number, row))
    return numbers[:2] == [True, True] or (any(numbers) and numbers == list(map(is_number, last)))


def _could_name_columns(row: Row) -> bool:
    names = [field for field in row if field]
    return len(names) > 1 and not any(is_number(name) or is_null(name) for name in names)


def has_known_names(row: Row) -> bool:
    names = [field.decode() for field in row]
    return len(names) > 1 and (end_columns(names)[2] or sum(map(names_an_end, names)) > 2)


def _is_above_numbers(row: Row, below: list[Row]) -> bool:
    def numeric(other: Row, column: int) -> bool:
        return column < len(other) and is_number(other[column])

    return any(
        numeric(below[0], column) and 5 * sum(numeric(other, column) for other in below) >= 3 * len(below)
        for column in range(len(row) if below else 0)
        if row[column]
    )


def _recurs(row: Row, below: list[Row]) -> bool:
    """Whether names such as node_1 turn up again as ids, perhaps with another number or letter."""
    stems = {_NUMBERED.sub(b"0", name) for name in row[:2] if _NUMBERED.search(name)}
    return any(_NUMBERED.sub(b"0", field) in stems for other in below if other != row for field in other[:2])


def _n_filled(row: Row) -> int:
    return max((place + 1 for place, field in enumerate(row) if field), default=0)


def _commonest(counts: list[int]) -> int:
    return Counter(counts).most_common(1)[0][0]
