"""Warnings for the guesses about an edge file that could have gone another way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pglite._core.text import is_number
from pglite.config import DELIMITERS
from pglite.errors import quoted
from pglite.loaders.chunks import TextFile
from pglite.loaders.columns import end_columns, names_a_weight, plain, weight_column
from pglite.loaders.delimiters import delimiter_name, split_fields
from pglite.loaders.header import is_stray_header
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.layout import Layout


class GuessWarning(NamedTuple):
    code: str
    line: int | None
    message: str


@dataclass(frozen=True)
class EdgeColumns:
    """The columns of an edge file, and which of them were chosen as source, target and weight."""

    names: Sequence[str] | None
    chosen: tuple[int, int, int]
    has_values: Sequence[bool]
    is_numeric: Sequence[bool]
    first_data_line: int | None
    time: int = -1

    @property
    def unused(self) -> list[int]:
        used = (*self.chosen, self.time)
        return [column for column, has_values in enumerate(self.has_values) if has_values and column not in used]

    def name(self, column: int) -> str:
        """The column's name, which is empty if the file gives none."""
        return self.names[column] if self.names and column < len(self.names) else ""

    def label(self, column: int) -> str | int:
        """What a message calls the column: its name, or else its position from 1."""
        return self.name(column)[:60] or column + 1

    def labels_by_role(self) -> dict[str, str | int]:
        roles = zip(("source", "target", "weight", "time"), (*self.chosen, self.time), strict=True)
        return {role: self.label(column) for role, column in roles if column >= 0}


def text_columns(layout: Layout, time: int) -> EdgeColumns:
    """The columns of a text file, as far as its sample shows them."""
    has_values = []
    is_numeric = []
    for column in range(layout.width):
        cells = [row.fields[column] for row in layout.rows if column < len(row.fields)]
        values = [cell for cell in cells if cell]
        has_values.append(bool(values))
        is_numeric.append(bool(values) and all(map(is_number, values)))
    first_data_line = layout.rows[0].line if layout.rows else None
    return EdgeColumns(layout.names, layout.columns, has_values, is_numeric, first_data_line, time)


def about_columns(columns: EdgeColumns, edges: EdgeInput) -> Iterator[GuessWarning]:
    """The warnings about the choice of columns. There are none if the user chose them."""
    if edges.options.columns:
        return
    source, target, _ = columns.chosen
    likely_weight = weight_column(columns.names, source, target)
    if _swaps_types([columns.name(source), columns.name(target)], edges.types):
        message = (
            f"took column {columns.label(source)!r} for the type {quoted(str(edges.types[0]))} and column "
            f"{columns.label(target)!r} for {quoted(str(edges.types[1]))}, which looks swapped; "
            "confirm or change that with --columns"
        )
        yield GuessWarning("column-guess", columns.first_data_line, message)
    elif likely_weight in columns.unused and columns.is_numeric[likely_weight]:
        message = (
            f"column {columns.label(likely_weight)!r} holds numbers and is not used; "
            "pass --weighted if they are weights, or --columns to choose the ids"
        )
        yield GuessWarning("unused-weights", columns.first_data_line, message)
    elif _are_ends_uncertain(columns) or _is_weight_uncertain(columns):
        choice = ", ".join(f"column {label!r} for the {role}" for role, label in columns.labels_by_role().items())
        message = f"took {choice}; confirm or change that with --columns"
        yield GuessWarning("column-guess", columns.first_data_line, message)


def about_text(text: TextFile, layout: Layout, edges: EdgeInput, has_strings: bool) -> Iterator[GuessWarning]:
    """The warnings about the header, the delimiter and the numbering of a text file."""
    options = edges.options
    header = layout.header
    if header and header.line and header.might_be_data:
        message = f"took {quoted(header.line.text)} for a header; confirm with --header, or pass --no-header"
        yield GuessWarning("header-guess", header.line.number, message)
    if has_strings and options.header is None and not layout.names:
        stray_lines = [row.line for row in layout.rows if is_stray_header(row.fields)]
        if len(stray_lines) == 1 and stray_lines[0] != layout.rows[0].line:
            message = "took this row for an edge; remove it if it is a header, or pass --no-header"
            yield GuessWarning("header-guess", stray_lines[0], message)
    if has_strings and options.delimiter is None and len(text.sample) > 1:
        rival = _rival_delimiter(text, layout.delimiter)
        if rival is not None:
            choice = f"took {delimiter_name(layout.delimiter)} for the delimiter"
            message = f"{choice}, but {delimiter_name(rival)} fits too; pass --delimiter"
            yield GuessWarning("delimiter-guess", None, message)
    if text.starts_with(b"% bip") and edges.types[0] == edges.types[1]:
        message = "KONECT numbers each side of a bipartite graph from 1; name their types, as with --types user,item"
        yield GuessWarning("shared-ids", 1, message)


def _are_ends_uncertain(columns: EdgeColumns) -> bool:
    """Whether other columns could be the ends, or the names of the chosen ones speak against them."""
    source, target, _ = columns.chosen
    are_named = columns.names and end_columns(columns.names).are_named
    if not are_named and any(column > source for column in columns.unused):
        return True
    names = [columns.name(source), columns.name(target)]
    return any(map(names_a_weight, names))


def _is_weight_uncertain(columns: EdgeColumns) -> bool:
    """Whether the weight was chosen by position although a later column holds numbers too."""
    weight = columns.chosen[2]
    if weight < 0 or names_a_weight(columns.name(weight)):
        return False
    return any(
        columns.is_numeric[column] for column in range(weight + 1, len(columns.is_numeric)) if column != columns.time
    )


def _swaps_types(names: Sequence[str], types: tuple[str | None, str | None]) -> bool:
    """Whether the id columns are named after the ends' node types, but in the other order."""
    named_types = [plain(name).removesuffix("id") for name in names]
    declared_types = [plain(name or "") for name in types]
    return named_types != declared_types and named_types[::-1] == declared_types


def _rival_delimiter(text: TextFile, chosen: bytes) -> bytes | None:
    """Another delimiter that gives each line three or more fields, with no `chosen` inside the first two."""
    for character in DELIMITERS.values():
        rival = character.encode()
        if rival == chosen:
            continue
        rows = [split_fields(line.text, rival) for line in text.sample]
        if all(len(row) > 2 and chosen not in row[0] + row[1] for row in rows):
            return rival
    return None
