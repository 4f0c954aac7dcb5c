"""Short tables about nodes that a model has: a list of ids, or ids with labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from pglite._core.text import as_integer, split_line, starts_comment
from pglite.config import InputOptions
from pglite.errors import DataError, printable, quoted
from pglite.loaders import arrow_files
from pglite.loaders.chunks import TextFile
from pglite.loaders.columns import is_index, plain
from pglite.loaders.inputs import Input, InputFile, each_file
from pglite.loaders.layout import delimiter_name, guess_delimiter
from pglite.loaders.node_files import TYPE_NAMES, names_an_id
from pglite.loaders.report import Findings, Refusal, require_ok

_LABEL_NAME = re.compile(r"(label|class|category|group|target|y)(e?s|id|name)?")


@dataclass
class Listed:
    ids: list[str] = field(default_factory=list)
    types: list[str | None] = field(default_factory=list)
    labels: list[list[str]] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)  # file and line

    def where(self, row: int) -> str:
        return printable("{}, line {}".format(*self.places[row]))


def read_list(path: str, encoding: str, *, with_labels: bool) -> Listed:
    """Rows of an id, then with `with_labels` its labels, joined by commas. A header can name these, and a type."""
    findings, listed, options = Findings(0), Listed(), InputOptions(encoding=encoding)
    for reading, file in each_file(Input(path, options), findings):
        try:
            if arrow_files.is_arrow(file):
                _add(listed, reading.file, _arrow_rows(file), "", with_labels)
            else:
                text = TextFile(file, options)
                delimiter = guess_delimiter(text.sample) if text.sample else b"\t"
                if not with_labels and not _is_header(
                    _fields(text.sample[0].text, delimiter, 1) if text.sample else []
                ):
                    delimiter = b"\n"  # each line is one id, whatever it holds
                _add(listed, reading.file, _text_rows(text, delimiter), delimiter_name(delimiter), with_labels)
        except Refusal as refusal:
            findings.refuse(reading, refusal)
    require_ok(findings.report(0, 0, {}, strict=False))
    if not listed.ids:
        raise DataError(f"{printable(path)}: expected at least one id, found none")
    return listed


def _add(listed: Listed, file: str, rows: Iterator[tuple[int, list[str]]], delimiter: str, with_labels: bool) -> None:
    width, (of_id, of_type, of_labels) = 1 + with_labels, (0, None, 1)
    for count, (line, row) in enumerate(rows):
        if not count and (not line or _is_header(row)):
            width, (of_id, of_type, of_labels) = len(row), _columns(row, line, with_labels)
            continue
        if len(row) > width or len(row) <= of_id or not row[of_id] or (with_labels and len(row) < 2):
            expected = (
                f"{width} fields (delimiter: {delimiter})" if width > 2 or not with_labels else "an id and its labels"
            )
            raise Refusal("columns", f"expected {expected}, found {', '.join(map(quoted, row[:5]))}", line)
        row += [""] * (width - len(row))
        listed.ids.append(row[of_id])
        listed.types.append(None if of_type is None else row[of_type])
        listed.labels.append([*filter(None, map(str.strip, row[of_labels].split(",")))] if with_labels else [])
        listed.places.append((file, line))


def _is_header(row: list[str]) -> bool:
    if any(as_integer(name.encode()) is not None for name in row):
        return False
    return any(map(names_an_id, row)) or (len(row) > 1 and bool(_LABEL_NAME.fullmatch(plain(row[-1]))))


def _columns(names: list[str], line: int, with_labels: bool) -> tuple[int, int | None, int]:
    rest = [place for place, name in enumerate(names) if not is_index(name)]
    of_id = next((place for place in rest if names_an_id(names[place])), rest[0] if rest else 0)
    rest = [place for place in rest if place != of_id]
    of_type = next((place for place in rest if plain(names[place]) in TYPE_NAMES and len(rest) > with_labels), None)
    rest = [place for place in rest if place != of_type]
    rest = [place for place in rest if _LABEL_NAME.fullmatch(plain(names[place]))] or rest
    if with_labels and len(rest) != 1:
        found = ", ".join(map(quoted, names[:20]))
        raise Refusal("columns", f"expected an id column and one named label, found {found}", line or None)
    return of_id, of_type, rest[0] if rest else 0


def _text_rows(text: TextFile, delimiter: bytes) -> Iterator[tuple[int, list[str]]]:
    lines = (bytes(line) for chunk in text.chunks() for line in chunk.splitlines())
    for number, line in enumerate(lines, 1):
        if not starts_comment(line) and (row := _fields(line, delimiter, number)):
            yield number, row


def _fields(line: bytes, delimiter: bytes, number: int) -> list[str]:
    if (row := split_line(line, delimiter[0])) is None:
        raise Refusal("quote", f"expected a closing quote, found {quoted(line)}", number)
    while row and not row[-1]:
        row.pop()
    return [each.decode() for each in row]


def _arrow_rows(file: InputFile) -> Iterator[tuple[int, list[str]]]:
    """The names come first, as row 0."""
    with arrow_files.open_arrow(file) as table:
        places = [place for place, each in enumerate(table.schema) if not pa.types.is_fixed_size_list(each.type)]
        yield 0, [table.schema.names[place] for place in places]
        rows = (row for batch in table.batches(places) for row in zip(*map(_as_cells, batch.columns), strict=True))
        yield from enumerate(map(list, rows), 1)


def _as_cells(column: pa.Array) -> list[str]:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return [",".join(map(str, cell or [])) for cell in column.to_pylist()]
    return list(arrow_files.as_text(column).to_pylist())
