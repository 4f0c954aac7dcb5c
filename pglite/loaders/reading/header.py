"""Finds the header of a text file. No other module decides whether a line names the columns.

Each kind of file offers different evidence, so each has one entry point:

- An edge file may have any column names, so `find_edge_header` looks for known names and for words above numbers.
- A node file is a table, which always has a header, or PGLBox's lines, which never do. `find_node_header` tells which.
- A list of nodes belongs to a model, so `is_list_header` can ask the model whether a word is one of its ids.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pglite._core.text import as_integer, is_number
from pglite.config import InputOptions
from pglite.loaders.files.chunks import SampleLine, TextFile
from pglite.loaders.reading import names as columns
from pglite.loaders.reading.delimiters import Row, filled_width, split_fields
from pglite.loaders.reading.id_types import is_null

_MAX_TITLE_ROWS = 12

# pandas and R start a header like this when the columns have no names.
_DEFAULT_HEADERS = ([b"", b"0", b"1"], [b"", b"V1", b"V2"], [b"V1", b"V2"], [b"V1", b"V2", b"V3"])
_ISO_DATE = re.compile(rb"\d{4}-\d\d-\d\d")
# This matches the counter in a name such as node_1 or node_a.
_COUNTER = re.compile(rb"\d+|(?<=[\W_])[a-z]$")


class Header(NamedTuple):
    """The column names of a file. Any rows above their line are a title."""

    names: list[str]
    line: SampleLine | None  # It is None if the names stand in a comment.
    might_be_data: bool = False


def find_edge_header(text: TextFile, delimiter: bytes, width: int, options: InputOptions) -> Header | None:
    """The header of an edge file whose rows mostly have `width` fields, or None if it has none."""
    if options.header is False:
        return None
    rows = [split_fields(line.text, delimiter) for line in text.sample]
    if width == 1 and rows[0]:  # The name of the file's folder holds the other end.
        is_name = columns.names_an_end(rows[0][0].decode()) or _is_above_numbers(rows[0], rows[1:])
        if is_name and not is_number(rows[0][0]):
            return _header_on(text.sample[0], delimiter)
    index, might_be_data = _edge_header_index(text.sample, rows, width, options)
    if index is not None and any(map(columns.names_an_end, text.file.partition)):
        might_be_data = False

    # Some files name their columns in a comment. A row that could be a header takes precedence over it.
    comment = split_fields(text.last_comment(), delimiter)
    has_header_row = index is not None and _could_name_columns(rows[index])
    if not has_header_row and len(comment) == width and _has_edge_names(comment):
        return Header(_decoded(comment), None)
    if index is None:
        return None
    return _header_on(text.sample[index], delimiter, might_be_data)


def is_lone_header_candidate(text: TextFile) -> bool:
    """Whether an edge file has a single row, without numbers, which could be the header of an empty part."""
    return len(text.sample) == 1 and not re.search(rb"\b\d", text.sample[0].text)


def is_stray_header(row: Row) -> bool:
    """Whether a row in the middle of an edge file reads like a header."""
    return _has_edge_names(row) and not re.search(rb"\d", b"".join(row))


def is_list_header(row: list[str], is_id: Callable[[str], bool]) -> bool:
    """Whether the first row of a list of nodes names its columns. `is_id` says whether the model has an id."""
    if not row:
        return False
    first = row[0]
    # pandas writes "0" above the values of a Series that has no name.
    if row[1:] == ["0"] and (not first or columns.names_an_id(first)):
        return not is_id(first)
    ends_in_label = columns.names_a_label(row[-1])
    if is_id(first) and not ends_in_label:
        return False
    if _has_integer([name.encode() for name in row]):
        return False
    if len(row) > 1 and ends_in_label:
        return True
    return any(map(columns.names_an_id, row))


def _header_on(line: SampleLine, delimiter: bytes, might_be_data: bool = False) -> Header:
    row = split_fields(line.text, delimiter)
    names = _decoded(row[: filled_width(row)])
    return Header(names, line, might_be_data)


def _edge_header_index(
    text_rows: Sequence[SampleLine], rows: list[Row], width: int, options: InputOptions
) -> tuple[int | None, bool]:
    """The index of the header among the rows, or None, and whether that row might be an edge instead."""
    wanted_names = _names_in_columns_option(options)
    seen_full_row = False
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        if wanted_names and wanted_names <= {field.lower() for field in row}:
            return index, False
        if _is_default_header(row, rows[index + 1 :]):
            return index, False
        if _could_name_columns(row):
            below = rows[index + 1 :]
            is_above_numbers = _is_above_numbers(row, below)
            if (is_above_numbers or not seen_full_row) and _has_edge_names_unlike(row, below):
                return index, False
            is_quoted = text_rows[index].text.startswith(b'"')
            if is_above_numbers and len(row) == width - 1 and is_quoted and not seen_full_row:
                return index, False  # R gives its row names no column name.
            if is_above_numbers and len(row) == width and not seen_full_row:
                # Words above numbers could also be an edge between two named nodes, but single letters hardly are.
                are_letters = all(len(name) < 2 for name in row[:2])
                return index, options.header is None and not are_letters and not _names_two_kinds(row, options)
        if _looks_like_data(row, rows[-1]):
            break
        if len(row) == width and filled_width(row) > 1:
            if options.header:
                return index, False
            seen_full_row = True
    if options.header:
        return 0, False
    return None, False


def _is_default_header(row: Row, below: list[Row]) -> bool:
    """Whether the row is what pandas or R writes above columns that have no names."""
    if row[:3] in _DEFAULT_HEADERS:
        return not row[0] or not _recurs_as_ids(row, below)
    # pandas' 0,1 is certain only above ids that are not numbers.
    is_numbering = len(row) > 1 and row == [b"%d" % column for column in range(len(row))]
    return is_numbering and len(below) > 1 and not any(all(map(is_number, other[:2])) for other in below)


def _names_two_kinds(row: Row, options: InputOptions) -> bool:
    """Whether the row starts with two names such as film_id, or with the two that --types gives."""
    names = _decoded(row[:2])
    types = options.end_types() or ()
    return all(map(columns.ends_in_id, names)) or set(map(columns.plain, names)) == set(map(columns.plain, types))


def _names_in_columns_option(options: InputOptions) -> set[bytes]:
    """The columns that --columns gives by name rather than by position, in lower case."""
    if not options.columns:
        return set()
    words = [word.strip() for word in options.columns.split(",")]
    return {word.lower().encode() for word in words if not word.isdigit()}


def _looks_like_data(row: Row, last_row: Row) -> bool:
    """Whether the row starts with two numbers or has them where the last row does. Such a row is never a title."""
    are_numbers = list(map(is_number, row))
    if are_numbers[:2] == [True, True]:
        return True
    return any(are_numbers) and are_numbers == list(map(is_number, last_row))


def _could_name_columns(row: Row) -> bool:
    names = _without_empty_fields(row)
    return len(names) > 1 and not any(_is_number_or_date(name) or is_null(name) for name in names)


def _has_edge_names(row: Row) -> bool:
    """Whether the row holds names that are usual for the ends of an edge, such as source and target."""
    return bool(_named_ends(row))


def _named_ends(row: Row) -> list[int]:
    """The two columns that the row would name as ends, or none."""
    names = _decoded(row)
    for pair in columns.named_pairs(names):
        if len(names[pair.source]) > 1 and _is_usual(names, pair):
            return [pair.source, pair.target]
    ends = [column for column, name in enumerate(names) if columns.names_an_end(name) or columns.ends_in_id(name)]
    return ends[:2] if len(ends) > 1 else []


def _is_usual(names: Sequence[str], pair: columns.NamedPair) -> bool:
    """Ids such as d1 and d2 make a pair too, but no header."""
    return not pair.is_vague or columns.names_an_end(names[pair.source])


def _has_edge_names_unlike(row: Row, below: list[Row]) -> bool:
    """Whether the row holds the usual names of an edge's ends, and the rows below it do not look the same."""
    ends = _named_ends(row)
    if not ends or (below and _named_ends(below[0]) == ends):
        return False
    return not _recurs_as_ids(row, below)


def _recurs_as_ids(row: Row, below: list[Row]) -> bool:
    """Whether names such as node_1 turn up again as ids, perhaps with another number or letter."""
    patterns = {_COUNTER.sub(b"0", name) for name in row[:2] if _COUNTER.search(name)}
    ids_below = [field for other in below if other != row for field in other[:2]]
    return any(_COUNTER.sub(b"0", field) in patterns for field in ids_below)


def _is_above_numbers(row: Row, below: list[Row]) -> bool:
    """Whether some field has a number right below it, and numbers in at least three fifths of the rows below."""
    if not below:
        return False
    for column, name in enumerate(row):
        if name and _has_number_at(below[0], column):
            n_numbers = sum(_has_number_at(other, column) for other in below)
            if 5 * n_numbers >= 3 * len(below):
                return True
    return False


def _has_integer(row: Row) -> bool:
    return any(as_integer(field) is not None for field in row)


def _has_number_at(row: Row, column: int) -> bool:
    return column < len(row) and _is_number_or_date(row[column])


def _is_number_or_date(field: bytes) -> bool:
    return is_number(field) or bool(_ISO_DATE.match(field))


def _without_empty_fields(row: Row) -> Row:
    return [field for field in row if field]


def _decoded(row: Row) -> list[str]:
    return [field.decode() for field in row]
