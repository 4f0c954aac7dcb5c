"""Works out how a text file of edges is laid out, from its first rows: its dialect, delimiter, header and width."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from pglite._core.parsing.text import as_integer
from pglite.errors import quoted
from pglite.loaders.files.chunks import SampleLine, TextFile
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading import dialects
from pglite.loaders.reading.delimiters import Row, filled_width, guess_delimiter, require_no_rival, split_fields
from pglite.loaders.reading.header import Header, find_edge_header
from pglite.loaders.reading.profiles import Profile, n_rows_to_profile
from pglite.loaders.reading.schema import EdgeSchema
from pglite.loaders.report import Refusal
from pglite.options.inputs import InputOptions

_ANY_COUNT = 2**31 - 1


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

    @property
    def names(self) -> list[str] | None:
        return self.header.names if self.header else None

    def field_counts(self, n_needed: int, options: InputOptions) -> tuple[int, int]:
        """The fewest and the most fields that a row may have."""
        if self.dialect == dialects.ADJACENCY:
            return 1, _ANY_COUNT
        if options.columns:
            return n_needed, _ANY_COUNT
        # A row of another width is usually damage, such as a lost line break.
        n_filled = self.width
        if self.header is None or self.header.line is None:
            full_rows = [row.fields for row in self.rows if len(row.fields) == self.width]
            n_filled = min(map(filled_width, full_rows), default=self.width)
        return max(n_needed, n_filled), self.width

    def profiles(self, text: TextFile) -> list[Profile]:
        """The profile of each column, and then of those that the file's folders name."""
        if self.dialect == dialects.ADJACENCY:
            return [Profile(None, [], "text"), Profile(None, [], "list")]
        lines = text.first_rows(n_rows_to_profile(self.width)) if self.rows else []
        rows = [split_fields(line.text, self.delimiter) for line in lines if line.number >= self.rows[0].line]
        rows = [row + [b""] * (self.width - len(row)) for row in rows if len(row) >= min(self.width, 2)]
        names = [None] * self.width if self.names is None else [*self.names, "", ""]
        profiles = [Profile(names[column], [row[column] for row in rows]) for column in range(self.width)]
        for name, value in self.partition(text).items():
            profiles.append(Profile(name, [value.encode()] * len(rows), is_partition=True))
        return profiles

    def partition(self, text: TextFile) -> dict[str, str]:
        return {name: value for name, value in text.file.partition.items() if name not in (self.names or ())}


def guess_layout(text: TextFile, source: EdgeInput, known: EdgeSchema | None) -> Layout:
    """The layout of a file that has rows. What the options give is used, then what is `known`, and then a guess."""
    options = source.options
    dialect = dialects.adopt_dialect(text, options)
    if not text.sample:
        raise Refusal("format", f"expected ids, found only punctuation (format: {dialect})")
    delimiter = options.delimiter_byte or dialects.delimiter_of(text, dialect)
    if delimiter is None:
        earlier = InputOptions(delimiter=known.delimiter if known else None).delimiter_byte
        delimiter = guess_delimiter(text.sample, earlier)
        if delimiter != earlier and dialect is None:
            require_no_rival(text.sample, delimiter)
    text.use_delimiter(delimiter)
    rows = [SampleRow(line.number, split_fields(line.text, delimiter)) for line in text.sample]
    # A file may have one column if the name of its folder holds the other end.
    fewest = 1 if text.file.partition else source.fewest_columns
    layout = Layout(delimiter, _commonest_width(rows[1:] or rows, fewest), rows, dialect)
    may_be_adjacency = dialect is None and not (options.columns or options.header or options.weighted)
    if dialect == dialects.ADJACENCY or (
        may_be_adjacency and dialects.look_like_adjacency([row.fields for row in rows])
    ):
        dialects.check_adjacency([row.fields for row in rows], options)
        header = Header([], text.sample[0]) if options.header else None
        return Layout(delimiter, 2, rows[bool(header) :], dialects.ADJACENCY, header)
    count_line = _count_line(text, layout, options)
    if count_line is not None:
        return replace(layout, count_line=count_line, rows=rows[1:])
    if dialect is not None and not options.header:
        return layout
    layout = replace(layout, width=_commonest_width(rows, fewest))
    n_rows_to_profile(layout.width)  # This refuses a file of too many columns before its header is sought.
    if options.header is False:
        return layout
    header = find_edge_header(
        text, delimiter, layout.width, _expected_names(source, known), has_one=bool(options.header)
    )
    if header is None or header.line is None:
        return replace(layout, header=header)
    layout = replace(layout, rows=[row for row in rows if row.line > header.line.number])
    if _has_row_names(layout, len(header.names), text):
        header = header._replace(names=["", *header.names])
    return replace(layout, header=header, width=max(len(header.names), fewest))


def _expected_names(source: EdgeInput, known: EdgeSchema | None) -> list[str]:
    words = [word.strip() for word in (source.options.columns or "").split(",")]
    if known is not None and not source.options.columns:
        # A session needs no column of keys.
        return list(filter(None, known.end_names[source.use == "sessions" :]))
    if source.options.columns:
        return [word for word in words if not word.isdigit()]
    types = {name for name in source.types if name}
    return sorted(types) if len(types) == 2 else []


def _commonest_width(rows: list[SampleRow], fewest: int) -> int:
    counts = Counter(len(row.fields) for row in rows)
    return max(counts.most_common(1)[0][0], fewest)


def _count_line(text: TextFile, layout: Layout, options: InputOptions) -> CountLine | None:
    """The first row, if it can only be counts. One that has the shape of an edge is judged once all rows are read."""
    fields = layout.rows[0].fields
    numbers = [number for number in map(as_integer, fields) if number is not None]
    are_counts = 0 < len(numbers) == len(fields) <= 3
    if layout.dialect == dialects.MATRIX_MARKET:
        if not are_counts or len(numbers) < 3:
            found = quoted(text.sample[0].text)
            raise Refusal("format", f"expected the rows, columns and entries, found {found}", layout.rows[0].line)
        return CountLine(text.sample[0], numbers)
    widths_below = {len(row.fields) for row in layout.rows[1:]}
    if not are_counts or options.header is not None or len(layout.rows) < 3 or len(numbers) in widths_below:
        return None
    # With --columns a wider row is a good one. A count is no less than the rows that the sample has shown.
    if (options.columns and len(numbers) > 1) or max(numbers) < len(layout.rows) - 1:
        return None
    return CountLine(text.sample[0], numbers)


def _has_row_names(layout: Layout, n_names: int, text: TextFile) -> bool:
    """R starts each row with a name of its own, and leaves that column out of the header."""
    if n_names < 2 or not layout.rows or any(filled_width(row.fields) != n_names + 1 for row in layout.rows):
        return False
    first, second, third, *_ = replace(layout, width=n_names + 1).profiles(text)
    if len(first.distinct) < len(first.cells):
        return False
    is_quoted = text.sample[-1].text.startswith(b'"')
    if is_quoted or not first.is_like(second) or (first.counts_rows and second.is_like(third)):
        return True
    message = f"expected {n_names} fields, as in the header, found one more, which may be R's row name"
    raise Refusal("ambiguous", message, layout.rows[0].line, advice="name every column")
