"""Reads the node files of one input, whatever their format, as batches of types, ids and slot values."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._arrays import Rows, strings, to_arrow, to_numpy
from pglite._core.node_parser import NodeChunk
from pglite._core.text import as_integer, split_line
from pglite.errors import quoted
from pglite.loaders import arrow_files
from pglite.loaders.batches import RowBatch, arrow_batch, parse_files, text_batch
from pglite.loaders.cells import as_lists
from pglite.loaders.chunks import SampleLine, TextFile
from pglite.loaders.columns import is_index, plain
from pglite.loaders.inputs import InputFile, NodeInput, each_file
from pglite.loaders.layout import delimiter_name, guess_delimiter
from pglite.loaders.report import Findings, Reading, Refusal

MAX_SLOTS = 10_000

_ID_NAMES = ("id", "nodeid", "node", "nid")
_ID_LIKE = re.compile(r"[\W_](id|Id|ID)$|[a-z](Id|ID)$")
TYPE_NAMES = ("type", "nodetype", "ntype")


class SlotValues(NamedTuple):
    name: str
    rows: Rows  # of the batch, ascending and distinct
    lists: pa.LargeListArray  # of uint64 from PGLBox's lines, and otherwise of strings


@dataclass(frozen=True)
class NodeBatch:
    batch: RowBatch
    types: pa.Array | None
    ids: pa.Array
    slots: list[SlotValues]


class _NodeColumns(NamedTuple):
    type: int | None
    id: int
    slots: dict[str, int]


Parsed = Callable[[Reading], NodeBatch]


class NodeReader:
    def __init__(self, source: NodeInput, findings: Findings) -> None:
        self._source = source
        self._features = list(source.options.feature_widths())
        self._findings = findings

    def read(self, n_threads: int) -> Iterator[NodeBatch]:
        for reading, parsed in parse_files(
            each_file(self._source, self._findings), self._jobs, self._findings, n_threads
        ):
            yield parsed(reading)

    def _jobs(self, reading: Reading, file: InputFile | pa.Table) -> Iterator[Callable[[], Parsed]]:
        return self._arrow_jobs(reading, file) if arrow_files.is_arrow(file) else self._text_jobs(reading, file)

    def _text_jobs(self, reading: Reading, file: InputFile) -> Iterator[Callable[[], Parsed]]:
        options = self._source.options
        text = TextFile(file, options)
        reading.how = {"format": "node lines", "compression": file.compression, "encoding": options.encoding}
        delimiter = options.delimiter_byte or _table_delimiter(text.sample)
        if text.sample and all(as_integer(line.text.strip()) is not None for line in text.sample):  # just ids
            reading.how["format"] = "text"
            parse = partial(self._parse_text, b"\t", 1, _NodeColumns(None, 0, {}))
        elif (header := _find_header(text.sample, delimiter, self._source)) is None:
            columns = _NodeColumns(0, 1, {name: 2 + place for place, name in enumerate(self._features)})
            parse = partial(self._parse_text, b"\0", 2 + len(self._features), columns)
        else:
            names = [name.decode() for name in split_line(header.text, delimiter[0]) or []]
            while names and not names[-1]:
                names.pop()
            reading.how |= {"format": "text", "delimiter": delimiter_name(delimiter), "header": header.number}
            parse = partial(self._parse_text, delimiter, len(names), self._choose(reading, names, header.number))
            text.skip_through(header, reading)
        for chunk in text.chunks():
            yield partial(parse, chunk)

    def _parse_text(self, delimiter: bytes, width: int, columns: _NodeColumns, text: bytearray) -> Parsed:
        chunk = NodeChunk(text, delimiter[0], width, [name.encode() for name in self._features])
        cells, rows = strings(*chunk.cells.buffers()), np.arange(len(chunk.lines), dtype=np.int32)

        def column(place: int) -> pa.Array:
            return cells.take(to_arrow(rows.astype(np.int64) * width + place))

        slots = [SlotValues(name, rows, self._lists(name, column(place))) for name, place in columns.slots.items()]
        slots += _group_slots(chunk)
        types, ids = None if columns.type is None else column(columns.type), column(columns.id)
        shape = f"{width} fields (delimiter: {delimiter_name(delimiter)})"
        return lambda reading: NodeBatch(text_batch(chunk, shape, reading, self._findings), types, ids, slots)

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> Iterator[Callable[[], Parsed]]:
        with arrow_files.open_arrow(file) as table:
            reading.how = {"format": table.format}
            index = arrow_files.lost_index(table.schema)
            if index and not self._source.options.node_id_column and not {*_ID_NAMES} & {*table.schema.names}:
                message = (
                    f"expected an id column, found only the pandas index {quoted(index)}; save after reset_index()"
                )
                raise Refusal("columns", message)
            columns = self._choose(reading, table.schema.names, None)
            arrow_files.require_scalar(table.schema.field(columns.id))
            for rows in table.batches(range(len(table.schema))):
                yield partial(self._parse_arrow, columns, rows)

    def _parse_arrow(self, columns: _NodeColumns, rows: pa.RecordBatch) -> Parsed:
        places = np.arange(len(rows), dtype=np.int32)
        try:
            slots = [SlotValues(name, places, self._lists(name, rows.column(i))) for name, i in columns.slots.items()]
            types = None if columns.type is None else arrow_files.as_text(rows.column(columns.type))
        except pa.ArrowException as error:
            raise Refusal("columns", f"expected columns of numbers, strings or lists of them: {error}") from None
        ids = arrow_files.as_text(rows.column(columns.id))
        return lambda reading: NodeBatch(arrow_batch(rows, reading, self._findings), types, ids, slots)

    def _lists(self, name: str, cells: pa.Array) -> pa.LargeListArray:
        return as_lists(cells, of_reals=name in self._features)

    def _choose(self, reading: Reading, names: Sequence[str], line: int | None) -> _NodeColumns:
        usable = [place for place, name in enumerate(names) if not is_index(name)]
        if repeated := [name for name, count in Counter(names[place] for place in usable).items() if count > 1]:
            raise Refusal("columns", f"expected distinct column names, found {quoted(repeated[0])} twice", line)
        simple = {plain(names[place]): place for place in reversed(usable)}
        type_column = None if self._source.type else next((simple[n] for n in TYPE_NAMES if n in simple), None)
        others = [place for place in usable if place != type_column]
        if not others:
            raise Refusal("columns", "expected a header that names an id column, found none", line)
        id_column = next((simple[name] for name in _ID_NAMES if name in simple), None)
        if (chosen := self._source.options.node_id_column) is not None:
            if chosen not in names:
                found = ", ".join(map(quoted, names[:20]))
                raise Refusal("columns", f"expected a column {quoted(chosen)} (--node-id-column), found {found}", line)
            id_column = names.index(chosen)
        elif id_column is None:
            likely = [place for place in others if _ID_LIKE.search(names[place])]
            id_column = (likely or others)[0]
            if likely != others[:1]:
                message = f"took the column {quoted(names[id_column])} for the ids; name it with --node-id-column"
                self._findings.add("warning", "column-guess", reading.file, line, message)
        roles = {"type": type_column, "id": id_column}
        reading.how["columns"] = {role: names[place] for role, place in roles.items() if place is not None}
        reading.how["unused_columns"] = [name or place + 1 for place, name in enumerate(names) if place not in usable]
        return _NodeColumns(type_column, id_column, {names[place]: place for place in others if place != id_column})


def names_an_id(name: str) -> bool:
    return plain(name) in _ID_NAMES or bool(_ID_LIKE.search(name))


def _table_delimiter(sample: Sequence[SampleLine]) -> bytes:
    delimiter = guess_delimiter(sample)
    return b"\t" if delimiter == b" " else delimiter  # spaces are part of a table's values


def _find_header(sample: Sequence[SampleLine], delimiter: bytes, source: NodeInput) -> SampleLine | None:
    """A table's header, or None for PGLBox's lines."""
    if not sample:
        return None
    chosen = source.options.node_id_column
    is_table = source.options.delimiter is not None or source.type is not None or chosen is not None
    rows = [[field for field in split_line(line.text, delimiter[0]) or [] if field] for line in sample]
    fullest = max(map(len, rows))
    for place, (line, row) in enumerate(zip(sample[:12], rows, strict=False)):
        if any(as_integer(field) is not None for field in row):
            break
        names = [field.decode() for field in row]
        if any(name == chosen or names_an_id(name) for name in names) and (is_table or not _is_node_line(line, True)):
            return line
        if len(row) == fullest:  # what stands above a header is shorter than it
            below = [other[0] for other in rows[place + 1 :] if other]
            if below and all(as_integer(field) is not None for field in below):  # no type is a number
                return line
            break
    if not is_table and (
        _is_node_line(sample[0], False) or 2 * sum(_is_node_line(line, False) for line in sample) > len(sample)
    ):
        return None
    if any(as_integer(field) is not None for field in rows[0]):
        expected = "lines of type, id and slots, or a table with a header"
        raise Refusal("format", f"expected {expected}, found {quoted(sample[0].text)}", sample[0].number)
    return sample[0]


def _is_node_line(line: SampleLine, names_id: bool) -> bool:
    """Whether it reads as type, id and slots. With `names_id`, the id must not be a column's name."""
    match = re.fullmatch(rb"\s*([^\s,;]+)(?:\t+([^\t]+?)|[ ]+([^\s,;]+))((?:\s+[^\s:]+:\S*)*)\s*", line.text)
    if not match:
        return bool(re.match(rb"\s*[^\s,;\d][^\s,;]*\s+\d+(\s|$)", line.text))  # with a broken slot
    first, second = match[1].decode(), (match[2] or match[3]).decode()
    is_header = _ID_LIKE.search(first) or plain(second) in _ID_NAMES or plain(first) in set(_ID_NAMES) - {"node"}
    return not (names_id and not match[4] and is_header)


def _group_slots(chunk: NodeChunk) -> Iterator[SlotValues]:
    """The fields of PGLBox's lines by slot name. A slot repeated on a line is joined up."""
    names = pc.dictionary_encode(strings(*chunk.slot_names.buffers()))
    if len(names.dictionary) > MAX_SLOTS:
        raise too_many_slots()
    codes = to_numpy(names.indices)
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    fields = pa.LargeListArray.from_arrays(to_arrow(chunk.slot_offsets), to_arrow(chunk.slot_values))
    groups = np.split(order, np.bincount(codes).cumsum()[:-1])
    for name, group in zip(names.dictionary.to_pylist(), groups, strict=False):
        rows, lists = chunk.slot_rows[group], fields.take(to_arrow(group))
        bounds = np.flatnonzero(np.r_[True, rows[1:] != rows[:-1], True])
        joined = pa.LargeListArray.from_arrays(to_arrow(to_numpy(lists.offsets)[bounds]), lists.values)
        yield SlotValues(name, rows[bounds[:-1]], joined)


def too_many_slots() -> Refusal:
    return Refusal("too-many-slots", f"expected at most {MAX_SLOTS:,} slot names, found more")
