"""Short tables about nodes that a model has: a list of ids, or ids with labels."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeAlias

import pyarrow as pa

from pglite._core.text import as_integer, split_line, starts_comment
from pglite.config import InputOptions
from pglite.errors import DataError, printable, quoted
from pglite.loaders import arrow_files
from pglite.loaders.chunks import TextFile
from pglite.loaders.columns import is_index, is_null, plain
from pglite.loaders.inputs import Input, InputFile, each_file
from pglite.loaders.layout import delimiter_name, guess_delimiter
from pglite.loaders.node_files import TYPE_NAMES, names_an_id
from pglite.loaders.report import Findings, Refusal, require_ok

_Row: TypeAlias = tuple[int, list[str]]  # a line's number and its fields
_LABEL_NAME = re.compile(r"(label|class|category|group|target|y)(e?s|id|name)?")


@dataclass
class Listed:
    ids: list[str] = field(default_factory=list)
    types: list[str | None] = field(default_factory=list)
    labels: list[list[str]] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)  # file and line

    def where(self, row: int) -> str:
        return printable("{}, line {}".format(*self.places[row]))


def read_list(path: str, encoding: str, is_id: Callable[[str], bool], *, with_labels: bool) -> Listed:
    """Rows of an id, then with `with_labels` its labels, joined by commas. A header can name these, and a type.

    `is_id` settles a line that looks like a comment or a header: if the model has such an id, it is data.
    """
    findings, listed, options = Findings(0), Listed(), InputOptions(encoding=encoding)
    for reading, file in each_file(Input(path, options), findings):
        try:
            if arrow_files.is_arrow(file):
                _add(listed, reading.file, _arrow_rows(file), True, "", with_labels)
                continue
            text = TextFile(file, options)
            delimiter, first = guess_delimiter(text.sample) if text.sample else b"\t", text.sample[:1]
            if not with_labels and not any(
                _is_header(_fields(line.text, delimiter, 1), is_id) and not is_id(line.text.decode()) for line in first
            ):
                delimiter = b"\n"  # each line is one id, whatever it holds
            head = list(islice(rows := _text_rows(text, delimiter, is_id), 1))
            has_header = delimiter != b"\n" and any(_is_header(row, is_id) for _, row in head)
            _add(listed, reading.file, chain(head, rows), has_header, delimiter_name(delimiter), with_labels)
        except Refusal as refusal:
            findings.refuse(reading, refusal)
    require_ok(findings.report(0, 0, {}, strict=False))
    if not listed.ids:
        raise DataError(f"{printable(path)}: expected at least one id, found none")
    names = {name for own in listed.labels for name in own}
    nulls = {name for name in names if is_null(name.encode())}
    if nulls and all(as_integer(name.encode()) is not None for name in names - nulls):  # among words, NA can be one
        listed.labels = [[name for name in own if name not in nulls] for own in listed.labels]
    return listed


def read_typed_pairs(path: str) -> tuple[Listed, Listed] | None:
    """The sources and the targets, if `path` is one table that gives their types, as held_out.parquet does."""
    findings, names = Findings(0), ["source", "source_type", "target", "target_type"]
    for reading, file in islice(each_file(Input(path, InputOptions()), findings), 1):
        with suppress(Refusal):  # the edge loader will say why
            if reading.file == path and arrow_files.is_arrow(file) and set(names) <= set(next(_arrow_rows(file))[1]):
                header, *rows = (row for _, row in _arrow_rows(file))
                ends: list[list[Any]] = [[row[place] for row in rows] for place in map(header.index, names)]
                return Listed(*ends[:2]), Listed(*ends[2:])
    return None


def _add(listed: Listed, file: str, rows: Iterator[_Row], has_header: bool, delimiter: str, with_labels: bool) -> None:
    width, (of_id, of_type, of_labels) = 1 + with_labels, (0, None, 1)
    for count, (line, row) in enumerate(rows):
        if not count and has_header:
            width = max((place + 1 for place, name in enumerate(row) if name), default=1)
            of_id, of_type, of_labels = _columns(row[:width], line, with_labels)
            continue
        if any(row[width:]) or len(row) <= of_id or not row[of_id] or (with_labels and len(row) < 2):
            expected = (
                f"{width} fields (delimiter: {delimiter})" if width > 2 or not with_labels else "an id and its labels"
            )
            raise Refusal("columns", f"expected {expected}, found {', '.join(map(quoted, row[:5]))}", line)
        row += [""] * (width - len(row))
        listed.ids.append(row[of_id])
        listed.types.append(None if of_type is None else row[of_type])
        listed.labels.append(_labels(row[of_labels]) if with_labels else [])
        listed.places.append((file, line))


def _labels(cell: str) -> list[str]:
    if cell[:1] + cell[-1:] == "[]":  # a list or an array, as pandas prints one
        return ["".join(found) for found in re.findall(r"'([^']*)'|([^\s,]+)", cell[1:-1])]
    return [*filter(None, map(str.strip, cell.split(",")))]


def _is_header(row: list[str], is_id: Callable[[str], bool]) -> bool:
    if len(row) == 2 and row[1] == "0" and (not row[0] or names_an_id(row[0])):  # a pandas Series with no name
        return not is_id(row[0])
    if row and is_id(row[0]) and not _LABEL_NAME.fullmatch(plain(row[-1])):
        return False
    if any(as_integer(name.encode()) is not None for name in row):
        return False
    return any(map(names_an_id, row)) or (len(row) > 1 and bool(_LABEL_NAME.fullmatch(plain(row[-1]))))


def _columns(names: list[str], line: int, with_labels: bool) -> tuple[int, int | None, int]:
    rest = [place for place, name in enumerate(names) if not is_index(name)]
    if with_labels and len(names) == 2 and len(rest) == 1:  # the ids are the index
        return 1 - rest[0], None, rest[0]
    of_id = next((place for place in rest if names_an_id(names[place])), rest[0] if rest else 0)
    rest = [place for place in rest if place != of_id]
    of_type = next((place for place in rest if plain(names[place]) in TYPE_NAMES and len(rest) > with_labels), None)
    rest = [place for place in rest if place != of_type]
    rest = [place for place in rest if _LABEL_NAME.fullmatch(plain(names[place]))] or rest
    if with_labels and len(rest) != 1:
        found = ", ".join(map(quoted, names[:20]))
        raise Refusal("columns", f"expected an id column and one named label, found {found}", line or None)
    return of_id, of_type, rest[0] if rest else 0


def _text_rows(text: TextFile, delimiter: bytes, is_id: Callable[[str], bool]) -> Iterator[_Row]:
    lines = (bytes(line) for chunk in text.chunks() for line in chunk.splitlines())
    for number, line in enumerate(lines, 1):
        if delimiter == b"\n" and split_line(line, delimiter[0]) != [line] and is_id(line.decode()):
            yield number, [line.decode()]  # its quotes or spaces are its own
        elif starts_comment(line) and not is_id(line.split(delimiter)[0].decode()):
            continue
        elif any(row := _fields(line, delimiter, number)):
            yield number, row


def _fields(line: bytes, delimiter: bytes, number: int) -> list[str]:
    if (row := split_line(line, delimiter[0])) is None:
        raise Refusal("quote", f"expected a closing quote, found {quoted(line)}", number)
    while len(row) > 2 and not row[-1]:
        row.pop()
    return [each.decode() for each in row]


def _arrow_rows(file: InputFile) -> Iterator[_Row]:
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
