"""Finds the line that names the columns of an edge file, or of a list of a model's nodes."""

import re
from collections.abc import Callable, Collection
from itertools import permutations
from typing import NamedTuple

from pglite._core.parsing.text import as_integer, is_number
from pglite.errors import quoted
from pglite.loaders.files.chunks import SampleLine, TextFile
from pglite.loaders.id_types import is_null
from pglite.loaders.reading import names
from pglite.loaders.reading.dates import LOOKS_DATED
from pglite.loaders.reading.delimiters import Row, filled_width, split_fields
from pglite.loaders.report import Refusal

_MAX_TITLE_ROWS = 12
_MAX_NAMES = 12

# pandas and R start a header like this when the columns have no names.
_DEFAULT_HEADERS = ([b"", b"0", b"1"], [b"", b"V1", b"V2"], [b"V1", b"V2"], [b"V1", b"V2", b"V3"])
# This matches the counter in a name such as node_1 or node_a.
_COUNTER = re.compile(rb"\d+|(?<=[\W_])[a-z]$")


class Header(NamedTuple):
    """The column names of a file. Any rows above their line are a title."""

    names: list[str]
    line: SampleLine | None  # It is None if the names stand in a comment.


def find_edge_header(
    text: TextFile, delimiter: bytes, width: int, expected: Collection[str], *, has_one: bool
) -> Header | None:
    """The header of a file whose rows mostly have `width` fields. One that holds the `expected` names is sure."""
    rows = [split_fields(line.text, delimiter) for line in text.sample]
    index = _header_index(rows, width, {name.lower().encode() for name in expected}, has_one, text.starts_with(b'"'))
    comment = split_fields(text.last_comment(), delimiter)
    if (index is None or not _are_words(rows[index])) and len(comment) == width and _names_ends(comment):
        return Header([name.decode() for name in comment], None)
    if index is not None:
        return Header([name.decode() for name in rows[index][: filled_width(rows[index])]], text.sample[index])
    strays = [line for line in text.sample if not re.search(rb"\d", line.text)]
    strays = [line for line in strays if _names_ends(split_fields(line.text, delimiter))]
    if len(strays) == 1 and strays[0] is not text.sample[0]:
        advice = "move it to the top if it is a header, or pass --no-header"
        raise Refusal("ambiguous", f"expected an edge, found {quoted(strays[0].text)}", strays[0].number, advice=advice)
    return None


def is_lone_header_candidate(text: TextFile) -> bool:
    """Whether an edge file has a single row, without numbers, which could be the header of an empty part."""
    return len(text.sample) == 1 and not re.search(rb"\b\d", text.sample[0].text)


def is_list_header(row: list[str], is_id: Callable[[str], bool]) -> bool:
    """Whether the first row of a list of nodes names its columns. `is_id` says whether the model has an id."""
    if not row:
        return False
    first = row[0]
    # pandas writes "0" above the values of a Series that has no name.
    if row[1:] == ["0"] and (not first or names.names_an_id(first)):
        return not is_id(first)
    ends_in_label = names.names_a_label(row[-1])
    if (is_id(first) and not ends_in_label) or any(as_integer(name.encode()) is not None for name in row):
        return False
    return (len(row) > 1 and ends_in_label) or any(map(names.names_an_id, row))


def _header_index(rows: list[Row], width: int, expected: set[bytes], has_one: bool, is_quoted: bool) -> int | None:
    is_below_full_row = False
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        below = rows[index + 1 :]
        if (expected and expected <= {field.lower() for field in row}) or _is_default_header(row, below):
            return index
        if _are_words(row) or (width == 1 and row and not is_number(row[0])):
            stands_out = _stands_out(row, below)
            is_named = _names_ends(row) or (width == 1 and names.names_an_end(row[0].decode()))
            if is_named and (stands_out or not is_below_full_row) and not _recurs_as_ids(row, below):
                return index
            # R gives its row names no column name.
            if stands_out and not is_below_full_row and len(row) in (width, width - is_quoted):
                return index
        are_numbers = list(map(is_number, row))
        if are_numbers[:2] == [True, True] or (any(are_numbers) and are_numbers == list(map(is_number, rows[-1]))):
            break  # This row is data, and so no title.
        if len(row) == width and filled_width(row) > 1:
            if has_one:
                return index
            is_below_full_row = True
    return 0 if has_one else None


def _is_default_header(row: Row, below: list[Row]) -> bool:
    """Whether the row is what pandas or R writes above columns that have no names."""
    if row[:3] in _DEFAULT_HEADERS:
        return not row[0] or not _recurs_as_ids(row, below)
    # pandas' 0,1 is certain only above ids that are not numbers.
    is_numbering = len(row) > 1 and row == [b"%d" % column for column in range(len(row))]
    return is_numbering and len(below) > 1 and not any(all(map(is_number, other[:2])) for other in below)


def _are_words(row: Row) -> bool:
    return sum(map(bool, row)) > 1 and not any(_is_value(name) or is_null(name) for name in row if name)


def _names_ends(row: Row) -> bool:
    """Whether the row holds two names that are usual for the ends of an edge. Ids such as d1 and d2 are none."""
    words = [name.decode() for name in row[:_MAX_NAMES]]
    return sum(names.strength_of(word) > 0 for word in words) > 1 or any(
        names.pairing(*pair) > names.Pairing.VAGUE for pair in permutations(words, 2)
    )


def _recurs_as_ids(row: Row, below: list[Row]) -> bool:
    """Whether names such as node_1 turn up again as ids, perhaps with another number or letter."""
    patterns = {_COUNTER.sub(b"0", name) for name in row[:2] if _COUNTER.search(name)}
    ids_below = [field for other in below if other != row for field in other[:2]]
    if any(_COUNTER.sub(b"0", field) in patterns for field in ids_below):
        return True
    # Ids such as user1 and drug-0 are usual names too, but they say nothing against a header that has no number.
    return bool(below) and _names_ends(below[0]) and _has_digit(row) >= _has_digit(below[0][:_MAX_NAMES])


def _stands_out(row: Row, below: list[Row]) -> bool:
    """Whether a word stands right above a column of numbers or dates, or words above two ends that are codes."""
    for column, name in enumerate(row[:_MAX_NAMES]):
        are_values = [column < len(other) and _is_value(other[column]) for other in below]
        if name and are_values[:1] == [True] and 5 * sum(are_values) >= 3 * len(below):
            return True
    places = (1, 2) if len(row) > 2 else (1,)  # The ends of a triple have its relation between them.
    are_codes = any(
        all(_has_digit([field]) for other in below for field in other[: last + 1 : last]) for last in places
    )
    return len(below) > 2 and are_codes and not _has_digit(row)


def _has_digit(row: Row) -> bool:
    return any(re.search(rb"\d", field) for field in row)


def _is_value(field: bytes) -> bool:
    return is_number(field) or bool(LOOKS_DATED.fullmatch(field))
