"""Works out how a text file of edges is laid out, from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from pglite.config import InputOptions
from pglite.loaders.chunks import SampleLine, TextFile
from pglite.loaders.columns import choose_columns
from pglite.loaders.delimiters import Row, filled_width, guess_delimiter, split_fields
from pglite.loaders.header import Header, find_edge_header
from pglite.loaders.report import Refusal

_ANY_COUNT = 2**31 - 1
# NetworkX writes an edge and then a dict of its attributes.
_NETWORKX_LINE = re.compile(rb"[^\s,;]+ \S+ \{.*\}")


class SampleRow(NamedTuple):
    line: int
    fields: Row


@dataclass(frozen=True)
class Layout:
    """All that the parser needs to know about a text file of edges."""

    delimiter: bytes
    header: Header | None
    width: int
    columns: tuple[int, int, int]  # These are the source, the target, and the weight or -1.
    min_fields: int
    max_fields: int
    rows: list[SampleRow]  # These are the well-formed data rows of the file's sample.

    @property
    def names(self) -> list[str] | None:
        return self.header.names if self.header else None

    @property
    def header_line(self) -> SampleLine | None:
        return self.header.line if self.header else None


def guess_layout(text: TextFile, options: InputOptions) -> Layout:
    """The layout of a file. What `options` gives is used, and the rest is guessed."""
    if not text.sample:
        # The file has only comments and blank lines, and any layout serves to count those.
        return Layout(b",", header=None, width=2, columns=(0, 1, -1), min_fields=2, max_fields=2, rows=[])
    is_networkx = all(_NETWORKX_LINE.fullmatch(line.text) for line in text.sample)
    delimiter = options.delimiter_byte
    if not delimiter:
        delimiter = b" " if is_networkx else guess_delimiter(text.sample)
    rows = [SampleRow(line.number, split_fields(line.text, delimiter)) for line in text.sample]
    width = max(2, _commonest_width(rows))

    header = find_edge_header(text, delimiter, width, options)
    if header and header.line:
        first_line = header.line.number
        rows = [row for row in rows if row.line > first_line]
        width = max(2, len(header.names))
        min_filled = width
    else:
        first_line = rows[0].line
        min_filled = min((filled_width(row.fields) for row in rows if len(row.fields) == width), default=width)
    names = header.names if header else None
    try:
        columns = choose_columns(names, width, options.columns, options.weighted)
    except Refusal as refusal:
        refusal.line = first_line
        raise

    min_fields = max(columns) + 1
    max_fields = _ANY_COUNT
    if not options.columns and not is_networkx:
        # A row of another width is usually damage, such as an adjacency list or a lost line break.
        min_fields = max(min_fields, min_filled)
        max_fields = width
    good_rows = [row for row in rows if len(row.fields) >= min_fields and filled_width(row.fields) <= max_fields]
    return Layout(delimiter, header, width, columns, min_fields, max_fields, good_rows)


def _commonest_width(rows: list[SampleRow]) -> int:
    counts = Counter(len(row.fields) for row in rows)
    return counts.most_common(1)[0][0]
