"""Warnings for the guesses about an edge file that could have gone another way."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pglite._core.text import is_number, split_line
from pglite.config import DELIMITERS
from pglite.errors import quoted
from pglite.loaders.chunks import TextFile
from pglite.loaders.columns import end_columns, names_a_weight, plain, weight_column
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.layout import Layout, delimiter_name, has_known_names

GuessWarning = tuple[str, int | None, str]  # code, line, message


@dataclass(frozen=True)
class Columns:
    """A file's columns, and the choice among them."""

    names: Sequence[str] | None
    chosen: tuple[int, int, int]
    filled: Sequence[bool]
    numeric: Sequence[bool]
    line: int | None  # of the first data row

    @property
    def unused(self) -> list[int]:
        return [column for column, has_values in enumerate(self.filled) if has_values and column not in self.chosen]

    def name(self, column: int) -> str:
        return self.names[column] if self.names and column < len(self.names) else ""

    def label(self, column: int) -> str | int:
        return self.name(column)[:60] or column + 1


def text_columns(layout: Layout) -> Columns:
    values = [[row[column] for _, row in layout.rows if row[column:] and row[column]] for column in range(layout.width)]
    numeric = [bool(each) and all(map(is_number, each)) for each in values]
    line = layout.rows[0][0] if layout.rows else None
    return Columns(layout.names, layout.columns, list(map(bool, values)), numeric, line)


def about_columns(columns: Columns, edges: EdgeInput) -> Iterator[GuessWarning]:
    if edges.options.columns:
        return
    source, target, weight = columns.chosen
    unused, likely_weight = columns.unused, weight_column(columns.names, source, target)
    names = [columns.name(source), columns.name(target)]
    if likely_weight in unused and columns.numeric[likely_weight]:
        yield (
            "unused-weights",
            columns.line,
            f"column {columns.label(likely_weight)!r} holds numbers and is not used; "
            "pass --weighted if they are weights, or --columns to choose the ids",
        )
    elif (
        (unused and unused[-1] > source and not (columns.names and end_columns(columns.names)[2]))
        or (weight >= 0 and not names_a_weight(columns.name(weight)) and any(columns.numeric[weight + 1 :]))
        or any(map(names_a_weight, names))
        or _swaps_types(names, edges.types)
    ):
        roles = zip(("source", "target", "weight"), columns.chosen, strict=True)
        choice = ", ".join(f"column {columns.label(column)!r} for the {role}" for role, column in roles if column >= 0)
        yield "column-guess", columns.line, f"took {choice}; confirm or change that with --columns"


def about_text(text: TextFile, layout: Layout, edges: EdgeInput, has_strings: bool) -> Iterator[GuessWarning]:
    options = edges.options
    if layout.header and layout.header_is_doubtful:
        message = f"took {quoted(layout.header.text)} for a header; confirm with --header, or pass --no-header"
        yield "header-guess", layout.header.number, message
    if has_strings and options.header is None and not layout.names:
        late = [number for number, row in layout.rows if has_known_names(row) and not re.search(rb"\d", b"".join(row))]
        if len(late) == 1 and late[0] != layout.rows[0][0]:
            yield "header-guess", late[0], "took this row for an edge; remove it if it is a header, or pass --no-header"
    if has_strings and options.delimiter is None and len(text.sample) > 1:
        for other in (each.encode() for each in DELIMITERS.values()):
            rows = [split_line(line.text, other[0]) or [] for line in text.sample]
            if other != layout.delimiter and all(row[2:] and layout.delimiter not in row[0] + row[1] for row in rows):
                choice = f"took {delimiter_name(layout.delimiter)} for the delimiter"
                yield "delimiter-guess", None, f"{choice}, but {delimiter_name(other)} fits too; pass --delimiter"
                break
    if text.starts_with(b"% bip") and edges.types[0] == edges.types[1]:
        message = "KONECT numbers each side of a bipartite graph from 1; name a source and a target type in a config"
        yield "shared-ids", 1, message


def _swaps_types(names: Sequence[str], types: tuple[str | None, str | None]) -> bool:
    first, second = (plain(name).removesuffix("id") for name in names)
    return first != second and (second, first) == tuple(plain(each or "") for each in types)
