"""Tells a node table, which always has a header, from PGLBox's lines, which never do."""

import re
from collections.abc import Sequence

from pglite._core.parsing.text import as_integer
from pglite.errors import quoted
from pglite.loaders.files.chunks import SampleLine
from pglite.loaders.inputs import NodeInput
from pglite.loaders.reading import names as columns
from pglite.loaders.reading.delimiters import Row, split_fields
from pglite.loaders.report import Refusal

_MAX_TITLE_ROWS = 12
_START_BYTES = 1024  # The patterns see only this much of a line or a field, since they may backtrack.
# A line of a PGLBox node file holds a type, an id after tabs or spaces, and any number of slots as NAME:VALUES.
_NODE_LINE = re.compile(
    rb"\s*(?P<type>[^\s,;]+)"
    rb"(?:\t+(?P<id_after_tab>[^\t]+?)|[ ]+(?P<id_after_space>[^\s,;]+))"
    rb"(?P<slots>(?:\s+[^\s:]+:\S*)*)\s*"
)
_TYPE_AND_INTEGER_ID = re.compile(rb"\s*[^\s,;\d][^\s,;]*\s+\d+(\s|$)")


def find_node_header(sample: Sequence[SampleLine], delimiter: bytes, source: NodeInput) -> SampleLine | None:
    """The header of a node table, or None if the file holds PGLBox's lines. A file that is neither is refused."""
    if not sample:
        return None
    id_column = source.options.node_id_column
    must_be_table = source.options.delimiter is not None or source.type is not None or id_column is not None
    rows = [list(filter(None, split_fields(line.text, delimiter))) for line in sample]
    widest = max(map(len, rows))
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        line = sample[index]
        starts = [field[:_START_BYTES].decode(errors="ignore") for field in row]
        has_id_column = any(name == id_column or columns.names_an_id(name) for name in starts)
        if has_id_column and _numbers_columns(row):
            return line
        if _has_integer(row):
            break
        if has_id_column and (must_be_table or not _is_node_line_rather_than_header(line)):
            return line
        # A title is narrower than the header, so the search ends at the first of the widest rows.
        if len(row) == widest:
            # PGLBox's lines start with a type, which is never a number.
            if _all_start_with_integers(rows[index + 1 :]):
                return line
            break

    if not must_be_table and _are_node_lines(sample):
        return None
    if _has_integer(rows[0]):
        expected = "lines of type, id and slots, or a table with a header"
        raise Refusal("format", f"expected {expected}, found {quoted(sample[0].text)}", sample[0].number)
    return sample[0]


def _numbers_columns(row: Row) -> bool:
    """Whether the row's integers count from 0, as in the id,0,1,2 that pandas writes above a matrix."""
    numbers = [number for number in map(as_integer, row) if number is not None]
    return len(numbers) > 1 and numbers == list(range(len(numbers)))


def _are_node_lines(sample: Sequence[SampleLine]) -> bool:
    """Whether the first line, or most of the lines, read as PGLBox's type, id and slots."""
    if _is_node_line(sample[0]):
        return True
    return 2 * sum(map(_is_node_line, sample)) > len(sample)


def _as_node_line(line: SampleLine) -> re.Match[bytes] | None:
    start = line.text[:_START_BYTES]
    # The cut may have fallen inside a slot's name.
    return _NODE_LINE.fullmatch(start) or (None if start == line.text else _NODE_LINE.fullmatch(start + b":"))


def _is_node_line(line: SampleLine) -> bool:
    """Whether the line reads as a type, an id and slots. After an integer id, the slots may be malformed."""
    return bool(_as_node_line(line) or _TYPE_AND_INTEGER_ID.match(line.text[:_START_BYTES]))


def _is_node_line_rather_than_header(line: SampleLine) -> bool:
    """Whether the line reads as a type, an id and slots, and not as two column names such as "type" and "id"."""
    match = _as_node_line(line)
    if not match or match["slots"]:
        return _is_node_line(line)
    first = match["type"].decode(errors="ignore")
    second = (match["id_after_tab"] or match["id_after_space"]).decode(errors="ignore")
    if columns.ends_in_id(first) or columns.plain(second) in columns.ID_NAMES:
        return False
    # The word "node" can name an id column, but at the start of a line it is the default node type.
    return columns.plain(first) == "node" or columns.plain(first) not in columns.ID_NAMES


def _all_start_with_integers(rows: list[Row]) -> bool:
    first_fields = [row[0] for row in rows if row]
    return bool(first_fields) and all(as_integer(field) is not None for field in first_fields)


def _has_integer(row: Row) -> bool:
    return any(as_integer(field) is not None for field in row)
