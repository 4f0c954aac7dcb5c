"""Reads short tables about the nodes of a model: a list of ids, or ids with labels."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from pglite._core.parsing.text import as_integer, split_line, starts_comment
from pglite.errors import DataError, printable, quoted
from pglite.loaders.files import arrow_files
from pglite.loaders.files.chunks import TextFile
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import each_file
from pglite.loaders.id_types import is_null
from pglite.loaders.inputs import Input
from pglite.loaders.reading.delimiters import delimiter_name, filled_width, guess_delimiter
from pglite.loaders.reading.header import is_list_header
from pglite.loaders.reading.names import (
    TYPE_NAMES,
    Strength,
    is_index,
    listed_names,
    names_a_label,
    names_an_end,
    names_an_id,
    plain,
    strength_of,
)
from pglite.loaders.report import Findings, Refusal, require_ok
from pglite.options.inputs import InputOptions

# A row is the number of its line, and its fields.
_Row: TypeAlias = tuple[int, list[str]]
_IsId: TypeAlias = Callable[[str], bool]

# No line holds this delimiter, so with it each line is one id, whatever is in it.
_WHOLE_LINES = b"\n"
_STRANGERS = ("guest", "visitor")  # These are likelier to be an unknown id than the name of a column.


@dataclass
class Listed:
    """The nodes that a file lists. Each field has an entry for each row, and a place is a file and a line."""

    ids: list[str] = field(default_factory=list)
    types: list[str | None] = field(default_factory=list)
    labels: list[list[str]] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)

    def where(self, row: int) -> str:
        file, line = self.places[row]
        return printable(f"{file}, line {line}")


class _ListColumns(NamedTuple):
    width: int
    id: int
    type: int | None
    labels: int | None


def read_list(
    path: str | pa.Table, encoding: str, is_id: Callable[[str], bool], *, with_labels: bool, may_be_empty: bool = False
) -> Listed:
    """The nodes listed at `path`. A row holds an id, and with `with_labels` also its labels, joined by commas.

    A header can name these columns and a type column. `is_id` says whether the model has an id. It settles a line
    that looks like a comment or a header: if the model has such an id, the line is data.
    """
    findings = Findings(max_bad_rows=0)
    options = InputOptions(encoding=encoding)
    listed = Listed()
    for reading, file in each_file(Input(path, options), findings):
        try:
            if arrow_files.is_arrow(file):
                _add_arrow_file(listed, reading.file, file, with_labels)
            else:
                _add_text_file(listed, reading.file, TextFile(file, options), is_id, with_labels)
        except Refusal as refusal:
            findings.refuse(reading, refusal)
    require_ok(findings.report(0, 0, {}, strict=False))
    if not listed.ids and not may_be_empty:
        raise DataError(f"{printable(Input(path, options).name)}: expected at least one id, found none")
    _drop_null_labels(listed)
    return listed


def _add_arrow_file(listed: Listed, name: str, file: InputFile, with_labels: bool) -> None:
    rows = _arrow_rows(file)
    _, header = next(rows)
    columns = _named_columns(header, None, with_labels)
    _add_rows(listed, name, rows, columns, "")


def _add_text_file(listed: Listed, name: str, text: TextFile, is_id: _IsId, with_labels: bool) -> None:
    delimiter = guess_delimiter(text.sample) if text.sample else b"\t"
    text.use_delimiter(delimiter)
    if not with_labels and not _starts_with_header(text, delimiter, is_id):
        delimiter = _WHOLE_LINES
    rows = _text_rows(text, delimiter, is_id)
    first_row = next(rows, None)
    if first_row is None:
        return
    line, fields = first_row
    if delimiter != _WHOLE_LINES and (not with_labels or is_list_header(fields, is_id)):
        columns = _named_columns(fields, line, with_labels)
    else:
        columns = _unnamed_columns(with_labels)
        rows = chain([first_row], rows)
    _add_rows(listed, name, rows, columns, delimiter_name(delimiter))


def _starts_with_header(text: TextFile, delimiter: bytes, is_id: _IsId) -> bool:
    if not text.sample:
        return False
    line = text.sample[0].text
    if is_id(line.decode()):
        return False
    fields = _fields(line, delimiter, 1)
    # Names such as SKU and Customer No. head a list only if they are not ids themselves.
    is_named = not any(map(is_id, fields)) and any(names_an_end(name) and not re.search(r"\d", name) for name in fields)
    return is_list_header(fields, is_id) or (is_named and len(text.sample) > 1 and plain(fields[0]) not in _STRANGERS)


def _add_rows(listed: Listed, file: str, rows: Iterator[_Row], columns: _ListColumns, delimiter: str) -> None:
    width, id_column, type_column, label_column = columns
    expected = f"{width} fields (delimiter: {delimiter})"
    if label_column is not None and width <= 2:
        expected = "an id and its labels"
    for line, row in rows:
        has_extra_fields = any(row[width:])
        lacks_id = len(row) <= id_column or not row[id_column]
        lacks_labels = label_column is not None and len(row) < 2
        if has_extra_fields or lacks_id or lacks_labels:
            raise Refusal("columns", f"expected {expected}, found {listed_names(row[:5])}", line)
        row += [""] * (width - len(row))
        listed.ids.append(row[id_column])
        listed.types.append(None if type_column is None else row[type_column])
        listed.labels.append([] if label_column is None else _split_labels(row[label_column]))
        listed.places.append((file, line))


def _split_labels(cell: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):
        # This is how pandas prints a list or an array.
        items = re.findall(r"'([^']*)'|([^\s,]+)", cell[1:-1])
        return [in_quotes or bare for in_quotes, bare in items]
    labels = map(str.strip, cell.split(","))
    return [label for label in labels if label]


def _drop_null_labels(listed: Listed) -> None:
    """Remove labels such as NA if all the others are integers. Among words, NA can be a real label."""
    names = set(chain.from_iterable(listed.labels))
    nulls = {name for name in names if is_null(name.encode())}
    if nulls and all(as_integer(name.encode()) is not None for name in names - nulls):
        for labels in listed.labels:
            labels[:] = [name for name in labels if name not in nulls]


def _unnamed_columns(with_labels: bool) -> _ListColumns:
    if with_labels:
        return _ListColumns(width=2, id=0, type=None, labels=1)
    return _ListColumns(width=1, id=0, type=None, labels=None)


def _named_columns(header: list[str], line: int | None, with_labels: bool) -> _ListColumns:
    """The columns of the ids, the types and the labels, going by the names in a header."""
    width = max(1, filled_width(header))
    names = header[:width]
    free = [column for column, name in enumerate(names) if not is_index(name)]
    if with_labels and len(names) == 2 and len(free) == 1:
        # The ids are the index of a pandas frame, and the other column holds the labels.
        return _ListColumns(width, id=1 - free[0], type=None, labels=free[0])

    id_columns = [column for column in free if names_an_id(names[column])]
    id_columns = (
        id_columns
        or [column for column in free if not with_labels and strength_of(names[column]) == Strength.USUAL]
        or free
    )
    id_column = id_columns[0] if id_columns else 0
    free = [column for column in free if column != id_column]

    type_columns = [column for column in free if plain(names[column]) in TYPE_NAMES]
    # If labels are wanted and only one column is left, it holds them even if it is named "type".
    if with_labels and len(free) == 1:
        type_columns = []
    type_column = type_columns[0] if type_columns else None
    if not with_labels:
        return _ListColumns(width, id_column, type_column, None)

    free = [column for column in free if column != type_column]
    label_columns = [column for column in free if names_a_label(names[column])] or free
    if len(label_columns) != 1:
        raise Refusal("columns", f"expected an id column and one named label, found {listed_names(names)}", line)
    return _ListColumns(width, id_column, type_column, label_columns[0])


def _text_rows(text: TextFile, delimiter: bytes, is_id: _IsId) -> Iterator[_Row]:
    """The rows of a text file, without its comments and empty rows."""
    for number, line in _numbered_lines(text, joins_quoted=delimiter != _WHOLE_LINES):
        if delimiter == _WHOLE_LINES and split_line(line, delimiter[0]) != [line] and is_id(line.decode()):
            # Splitting would remove quotes or spaces that belong to this id.
            yield number, [line.decode()]
            continue
        if starts_comment(line) and not is_id(line.split(delimiter)[0].decode()):
            continue
        row = _fields(line, delimiter, number)
        if any(row):
            yield number, row


def _numbered_lines(text: TextFile, *, joins_quoted: bool) -> Iterator[tuple[int, bytes]]:
    """With `joins_quoted`, a quoted field may continue a line."""
    n_lines = 0
    for chunk in text.chunks():
        lines = bytes(chunk).splitlines()
        if joins_quoted and b'"' in chunk:
            yield from ((row.number, row.text) for row in text.all_rows(chunk, 0, n_lines))
        else:
            yield from enumerate(lines, n_lines + 1)
        n_lines += len(lines)


def _fields(line: bytes, delimiter: bytes, number: int) -> list[str]:
    row = split_line(line, delimiter[0])
    if row is None:
        raise Refusal("quote", f"expected a closing quote, found {quoted(line)}", number)
    while len(row) > 2 and not row[-1]:
        row.pop()
    return [cell.decode() for cell in row]


def _arrow_rows(file: InputFile) -> Iterator[_Row]:
    """The column names as row 0, and then the rows of a table. Columns of vectors are left out."""
    with arrow_files.open_arrow(file) as table:
        columns = [column for column, kind in enumerate(table.schema.types) if not pa.types.is_fixed_size_list(kind)]
        yield 0, [table.schema.names[column] for column in columns]
        number = 0
        for batch in table.batches(columns):
            cells_by_column = map(_as_cells, batch.columns)
            for row in zip(*cells_by_column, strict=True):
                number += 1
                yield number, list(row)


def _as_cells(column: pa.Array) -> list[str]:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return [",".join(map(str, cell or [])) for cell in column.to_pylist()]
    return list(arrow_files.as_text(column).to_pylist())
