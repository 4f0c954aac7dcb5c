"""Works out how a text file of edges is laid out, from its first rows: its dialect, delimiter, header and width."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pglite._core.text import as_integer
from pglite.config import InputOptions
from pglite.errors import quoted
from pglite.loaders.files.arrow_files import HEAD_ROWS
from pglite.loaders.files.chunks import SampleLine, TextFile
from pglite.loaders.reading import dialects
from pglite.loaders.reading.chooser import Choice, Doubt
from pglite.loaders.reading.delimiters import (
    Row,
    delimiter_name,
    filled_width,
    guess_delimiter,
    rival_delimiter,
    split_fields,
)
from pglite.loaders.reading.header import Header, find_edge_header, is_stray_header
from pglite.loaders.reading.profiles import ColumnSample, text_samples
from pglite.loaders.report import Refusal

ANY_COUNT = 2**31 - 1


class SampleRow(NamedTuple):
    line: int
    fields: Row


class CountLine(NamedTuple):
    """A first line that says how many rows follow, among other numbers."""

    line: SampleLine
    numbers: list[int]


@dataclass(frozen=True)
class Layout:
    """How the text of an edge file divides into rows and fields."""

    delimiter: bytes
    width: int
    rows: list[SampleRow]  # These are the data rows of the file's sample.
    dialect: str | None = None
    header: Header | None = None
    count_line: CountLine | None = None
    doubts: list[Doubt] = field(default_factory=list)

    @property
    def names(self) -> list[str] | None:
        return self.header.names if self.header else None

    @property
    def last_skipped(self) -> SampleLine | None:
        """The line after which the data starts."""
        if self.count_line is not None:
            return self.count_line.line
        return self.header.line if self.header else None

    def field_counts(self, choice: Choice, options: InputOptions) -> tuple[int, int]:
        """The fewest and the most fields that a row may have."""
        if self.dialect == dialects.ADJACENCY:
            return 1, ANY_COUNT
        n_needed = max((column for column in choice.roles.values() if column < self.width), default=0) + 1
        if options.columns:
            return n_needed, ANY_COUNT
        # A row of another width is usually damage, such as a lost line break.
        n_filled = self.width
        if self.header is None or self.header.line is None:
            full_rows = [row.fields for row in self.rows if len(row.fields) == self.width]
            n_filled = min(map(filled_width, full_rows), default=self.width)
        return max(n_needed, n_filled), self.width

    def samples(self, text: TextFile) -> list[ColumnSample]:
        """A sample of each column, and then of those that the file's folders name."""
        if self.dialect == dialects.ADJACENCY:
            return [ColumnSample(None, [], "text"), ColumnSample(None, [], "list")]
        rows = [row.fields for row in self.rows]
        if self.width > 2 and self.rows:
            lines = [line for line in text.first_rows(HEAD_ROWS) if line.number >= self.rows[0].line]
            rows = [split_fields(line.text, self.delimiter) for line in lines]
        samples = text_samples(self.names, [row for row in rows if row], self.width)
        for name, value in self.partition(text).items():
            samples.append(ColumnSample(name, [value.encode()] * len(rows), is_partition=True))
        return samples

    def partition(self, text: TextFile) -> dict[str, str]:
        return {name: value for name, value in text.file.partition.items() if name not in (self.names or ())}


def guess_layout(text: TextFile, options: InputOptions) -> Layout:
    """The layout of a file that has rows. What `options` gives is used, and the rest is guessed."""
    dialect = dialects.adopt_dialect(text, options)
    if not text.sample:
        raise Refusal("format", f"expected ids, found only punctuation (format: {dialect})")
    delimiter = options.delimiter_byte or _delimiter_of(text, dialect)
    rows = [SampleRow(line.number, split_fields(line.text, delimiter)) for line in text.sample]
    layout = Layout(delimiter, _commonest_width(rows[1:] or rows, text), rows, dialect)
    if dialect == dialects.ADJACENCY:
        return _as_adjacency(layout, text, options)
    if dialect is None and _may_be_adjacency(rows, options):
        message = "took each line for a node and its neighbours; name the file .adjlist to confirm, or pass --columns"
        return _as_adjacency(replace(layout, doubts=[Doubt("format-guess", message)]), text, options)
    count_line = _count_line(text, layout, options)
    if count_line is not None:
        return replace(layout, count_line=count_line, rows=rows[1:])
    if dialect is not None and not options.header:
        return layout
    layout = replace(layout, width=_commonest_width(rows, text))
    header = find_edge_header(text, delimiter, layout.width, options)
    if header is None or header.line is None:
        return replace(layout, header=header)
    return _below_header(layout, header, header.line, text)


def text_doubts(text: TextFile, layout: Layout, choice: Choice, options: InputOptions) -> Iterator[Doubt]:
    """The guesses about the header, the delimiter and the numbers of a text file that could have gone another way."""
    yield from layout.doubts
    header = layout.header
    if header and header.line and header.might_be_data:
        message = f"took {quoted(header.line.text)} for a header; confirm with --header, or pass --no-header"
        yield Doubt("header-guess", message, header.line.number)
    ends = [choice.samples[choice.roles[end]] for end in ("source", "target")]
    has_strings = layout.dialect is None and any(end.kind != "integer" for end in ends)
    if has_strings and options.header is None and not layout.names:
        stray_lines = [row.line for row in layout.rows if is_stray_header(row.fields)]
        if len(stray_lines) == 1 and stray_lines[0] != layout.rows[0].line:
            message = "took this row for an edge; remove it if it is a header, or pass --no-header"
            yield Doubt("header-guess", message, stray_lines[0])
    if has_strings and options.delimiter is None and len(text.sample) > 1:
        rival = rival_delimiter(text.sample, layout.delimiter)
        if rival is not None:
            took = f"took {delimiter_name(layout.delimiter)} for the delimiter"
            yield Doubt("delimiter-guess", f"{took}, but {delimiter_name(rival)} fits too; pass --delimiter")
    if layout.delimiter == b";" and "weight" in choice.roles:
        weights = choice.samples[choice.roles["weight"]].values
        with_comma = next((weight for weight in weights if b"," in weight), None)
        with_point = next((weight for weight in weights if b"." in weight), None)
        if with_comma and with_point:
            found = f"{quoted(with_comma)} and {quoted(with_point)}"
            yield Doubt("format-guess", f"took the marks in both {found} for decimal ones; remove those of thousands")


def _delimiter_of(text: TextFile, dialect: str | None) -> bytes:
    if dialect == dialects.MATRIX_MARKET:
        return b" "
    if dialect == dialects.TUPLES:
        return b","
    if dialect == dialects.ADJACENCY:
        lines = b"".join(line.text for line in text.sample)
        has_integers = all(as_integer(word) is not None for word in lines.split())
        return next((mark for mark in (b"\t", b",", b";") if mark in lines and not has_integers), b" ")
    return guess_delimiter(text.sample)


def _commonest_width(rows: list[SampleRow], text: TextFile) -> int:
    """A file may have one column only if the name of its folder holds the other end."""
    counts = Counter(len(row.fields) for row in rows)
    return max(counts.most_common(1)[0][0], 1 if text.file.partition else 2)


def _may_be_adjacency(rows: list[SampleRow], options: InputOptions) -> bool:
    if options.columns or options.header or options.weighted:
        return False
    return dialects.look_like_adjacency([row.fields for row in rows])


def _as_adjacency(layout: Layout, text: TextFile, options: InputOptions) -> Layout:
    if options.weighted:
        raise Refusal("columns", "expected a column of weights (--weighted), found an adjacency list")
    layout = replace(layout, dialect=dialects.ADJACENCY, width=2)
    if options.header:
        return replace(layout, header=Header([], text.sample[0]), rows=layout.rows[1:])
    return layout


def _count_line(text: TextFile, layout: Layout, options: InputOptions) -> CountLine | None:
    """The first row, if it can only be counts. One that has the shape of an edge is judged once all rows are read."""
    fields = layout.rows[0].fields
    numbers = [number for number in map(as_integer, fields) if number is not None]
    if not numbers or len(numbers) < len(fields) or len(numbers) > 3:
        return None
    if layout.dialect == dialects.MATRIX_MARKET:
        return CountLine(text.sample[0], numbers) if len(numbers) == 3 else None
    widths_below = {len(row.fields) for row in layout.rows[1:]}
    if options.header is not None or len(layout.rows) < 3 or len(numbers) in widths_below:
        return None
    # With --columns a wider row is a good one. A count is no less than the rows that the sample has shown.
    if (options.columns and len(numbers) > 1) or max(numbers) < len(layout.rows) - 1:
        return None
    return CountLine(text.sample[0], numbers)


def _below_header(layout: Layout, header: Header, line: SampleLine, text: TextFile) -> Layout:
    rows = [row for row in layout.rows if row.line > line.number]
    n_names = len(header.names)
    doubts = []
    if rows and all(filled_width(row.fields) == n_names + 1 for row in rows):
        # R starts each row with its name, which it quotes unless told not to, and leaves that column out of the header.
        are_quoted = all(re.match(rb'"\d+"', each.text) for each in text.sample if each.number > line.number)
        first_cells = ColumnSample(None, [row.fields[0] for row in rows])
        if first_cells.is_unique and (are_quoted or first_cells.counts_rows):
            header = header._replace(names=["", *header.names])
            if not are_quoted:
                message = "took the first field of each row for a row name, since the header has one field fewer"
                doubts.append(Doubt("header-guess", f"{message}; name every column to be sure", line.number))
    width = max(len(header.names), 1 if text.file.partition else 2)
    return replace(layout, header=header, rows=rows, width=width, doubts=doubts)
