"""Reads the node files of one input, whatever their format, as batches of types, ids and slot values."""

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
from pglite._core.text import as_integer
from pglite.errors import quoted
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import RowBatch, arrow_batch, parse_files, text_batch
from pglite.loaders.files.cells import as_keys
from pglite.loaders.files.chunks import SampleLine, TextFile
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import each_file
from pglite.loaders.inputs import NodeInput
from pglite.loaders.nodes.reals import as_reals, holds_reals, is_float_list, real_slots_in_lines, without_commas
from pglite.loaders.reading.delimiters import delimiter_name, filled_width, guess_delimiter, split_fields
from pglite.loaders.reading.names import ID_NAMES, TYPE_NAMES, ends_in_id, is_index, listed_names, plain
from pglite.loaders.reading.node_header import find_node_header
from pglite.loaders.report import Findings, Reading, Refusal

MAX_SLOTS = 10_000
NODE_LINES = "node lines"
_VECTOR_BATCH_ROWS = 1 << 12

# Given this in place of a delimiter, the parser reads PGLBox's lines of type, id and slots.
_PGLBOX_LINES = b"\0"


class SlotValues(NamedTuple):
    """The values that some rows of a batch have in one slot."""

    name: str
    rows: Rows  # They are ascending and distinct.
    lists: pa.LargeListArray  # They hold uint64, float32, or strings that are still unchecked.


@dataclass(frozen=True)
class NodeBatch:
    """The types, ids and slots of a batch of rows. Types and ids are still unchecked text."""

    batch: RowBatch
    types: pa.Array | None
    ids: pa.Array
    slots: list[SlotValues]


@dataclass
class SlotKinds:
    """What is settled about the slots of all node files. A slot that is in neither set has had no value yet."""

    floats: set[str]
    keys: set[str]


class _NodeColumns(NamedTuple):
    type: int | None
    id: int
    slots: dict[str, int]
    constants: tuple[str, ...] = ()  # These are the values of the columns that follow a text file's own.


# A job parses a chunk on any thread, and returns a function that numbers its lines on the consumer's thread.
_Finish = Callable[[Reading], NodeBatch]
_Jobs = Iterator[Callable[[], _Finish]]


class NodeReader:
    """The reader of one node input, whose files may be tables, PGLBox's lines or bare ids."""

    def __init__(self, source: NodeInput, kinds: SlotKinds, findings: Findings) -> None:
        self._source = source
        self._kinds = kinds
        self._separators = source.options.slot_separators()
        self._declared = source.options.feature_widths()
        self._findings = findings

    def read(self, n_threads: int) -> Iterator[NodeBatch]:
        files = each_file(self._source, self._findings)
        for reading, finish in parse_files(files, self._jobs, self._findings, n_threads):
            yield finish(reading)

    def _jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        if arrow_files.is_arrow(file):
            return self._arrow_jobs(reading, file)
        return self._text_jobs(reading, file)

    def _text_jobs(self, reading: Reading, file: InputFile) -> _Jobs:
        text = TextFile(file, self._source.options)
        reading.how = {"format": NODE_LINES, "compression": file.compression, "encoding": text.encoding}
        parse = self._choose_text_parser(reading, text)
        for chunk in text.chunks():
            yield partial(parse, chunk)

    def _choose_text_parser(self, reading: Reading, text: TextFile) -> Callable[[bytearray], _Finish]:
        """The function that parses this file's chunks. If the file has a header, it is skipped here."""
        if _are_bare_ids(text.sample):
            reading.how["format"] = "text"
            columns = _NodeColumns(type=None, id=0, slots={})
            if text.file.partition:
                columns = self._choose_text_columns(reading, text, [self._source.options.node_id_column or "id"], None)
            return partial(self._parse_text, b"\t", 1, columns)
        delimiter = self._source.options.delimiter_byte or _table_delimiter(text.sample)
        header = find_node_header(text.sample, delimiter, self._source)
        if header is None:
            return partial(self._parse_text, _PGLBOX_LINES, 2, _NodeColumns(type=0, id=1, slots={}))
        reading.how |= {"format": "text", "delimiter": delimiter_name(delimiter), "header": header.number}
        fields = split_fields(header.text, delimiter)
        names = [field.decode() for field in fields[: filled_width(fields)]]
        columns = self._choose_text_columns(reading, text, names, header.number)
        text.skip_through(header, reading)
        return partial(self._parse_text, delimiter, len(names), columns)

    def _parse_text(self, delimiter: bytes, width: int, columns: _NodeColumns, text: bytearray) -> _Finish:
        floats = set(self._kinds.floats)
        parse_again = partial(self._parse_text, delimiter, width, columns, text)
        if delimiter == _PGLBOX_LINES:
            # The parser lays out each of PGLBox's lines as a type, an id and one cell for each float feature.
            columns = columns._replace(slots={name: column for column, name in enumerate(sorted(floats), 2)})
            width += len(floats)
        chunk = NodeChunk(text, delimiter[0], width, [name.encode() for name in sorted(floats)])
        cells = strings(*chunk.cells.buffers())
        row_starts = np.arange(len(chunk.lines), dtype=np.int64) * width

        def cells_of(column: int) -> pa.Array:
            if column >= width:
                return arrow_files.as_text(
                    arrow_files.constant_column(columns.constants[column - width], len(row_starts))
                )
            return cells.take(to_arrow(row_starts + column))

        slots, new_floats = self._slots_in_columns(columns, cells_of, floats, beside_semicolons=delimiter == b";")
        slots += _group_slots(chunk)
        new_floats |= real_slots_in_lines(chunk) - self._kinds.keys - floats
        types = None if columns.type is None else cells_of(columns.type)
        ids = cells_of(columns.id)
        shape = f"{width} fields (delimiter: {delimiter_name(delimiter)})"

        def finish(reading: Reading) -> NodeBatch:
            if self._must_parse_again(floats, new_floats):
                return parse_again()(reading)
            batch = text_batch(chunk, shape, reading, self._findings)
            return NodeBatch(batch, types, ids, slots)

        return finish

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        with arrow_files.open_arrow(file, self._source.options) as table:
            reading.how = {"format": table.format}
            names = table.schema.names
            index = arrow_files.lost_index(table.schema)
            has_id_column = self._source.options.node_id_column or any(name in ID_NAMES for name in names)
            if index and not has_id_column:
                found = f"only the pandas index {quoted(index)}"
                raise Refusal("columns", f"expected an id column, found {found}; save after reset_index()")
            columns = self._choose_columns(reading, names, None)
            arrow_files.require_scalar(table.schema.field(columns.id))
            for rows in table.batches(range(len(names)), _batch_rows(table)):
                yield partial(self._parse_arrow, columns, rows)

    def _parse_arrow(self, columns: _NodeColumns, rows: pa.RecordBatch) -> _Finish:
        floats = set(self._kinds.floats)
        try:
            slots, new_floats = self._slots_in_columns(columns, rows.column, floats)
            types = None if columns.type is None else arrow_files.as_text(rows.column(columns.type))
        except pa.ArrowException as error:
            raise Refusal("columns", f"expected columns of numbers, strings or lists of them: {error}") from None
        ids = arrow_files.as_text(rows.column(columns.id))

        def finish(reading: Reading) -> NodeBatch:
            if self._must_parse_again(floats, new_floats):
                return self._parse_arrow(columns, rows)(reading)
            batch = arrow_batch(rows, reading, self._findings)
            return NodeBatch(batch, types, ids, slots)

        return finish

    def _slots_in_columns(
        self,
        columns: _NodeColumns,
        cells_of: Callable[[int], pa.Array],
        floats: set[str],
        *,
        beside_semicolons: bool = False,
    ) -> tuple[list[SlotValues], set[str]]:
        """The slots, and the names of those that look like float features but are not among `floats`."""
        slots = []
        new_floats = set()
        for name, column in columns.slots.items():
            cells = cells_of(column)
            numbers = None
            if name not in self._kinds.keys and self._declared.get(name, 1) == 1:
                is_scalar = name in self._declared or (name in floats and beside_semicolons)
                numbers = without_commas(cells, beside_semicolons=beside_semicolons, is_float=is_scalar)
            if numbers is not None:
                cells = numbers
            if name not in floats and name not in self._kinds.keys and (numbers is not None or holds_reals(cells)):
                new_floats.add(name)
            is_float = name in floats or name in new_floats
            lists = as_reals(cells) if is_float else as_keys(cells, self._separators.get(name))
            slots.append(SlotValues(name, np.arange(len(cells), dtype=np.int32), lists))
        return slots, new_floats

    def _must_parse_again(self, floats: set[str], new_floats: set[str]) -> bool:
        """Settle a batch's new float features, and tell whether it was parsed for other ones than are now known.

        Batches come here in order, so the result does not depend on the threads.
        """
        self._kinds.floats |= new_floats - self._kinds.keys
        return bool(new_floats) or floats != self._kinds.floats

    def _choose_text_columns(
        self, reading: Reading, text: TextFile, names: Sequence[str], line: int | None
    ) -> _NodeColumns:
        added = {name: value for name, value in text.file.partition.items() if name not in names}
        return self._choose_columns(reading, [*names, *added], line)._replace(constants=tuple(added.values()))

    def _choose_columns(self, reading: Reading, names: Sequence[str], line: int | None) -> _NodeColumns:
        """The type column and the id column of a table. Every other column is a slot, unless it numbers the rows."""
        usable = [column for column, name in enumerate(names) if not is_index(name)]
        for name, count in Counter(names[column] for column in usable).items():
            if count > 1:
                raise Refusal("columns", f"expected distinct column names, found {quoted(name)} twice", line)
        type_column = None if self._source.type else _first_named(names, TYPE_NAMES)
        others = [column for column in usable if column != type_column]
        if not others:
            raise Refusal("columns", "expected a header that names an id column, found none", line)
        id_column = self._choose_id_column(reading, names, others, line)

        roles = {"type": type_column, "id": id_column}
        reading.how["columns"] = {role: names[column] for role, column in roles.items() if column is not None}
        reading.how["unused_columns"] = [name or position for position, name in enumerate(names, 1) if is_index(name)]
        slots = {names[column]: column for column in others if column != id_column}
        return _NodeColumns(type_column, id_column, slots)

    def _choose_id_column(self, reading: Reading, names: Sequence[str], candidates: list[int], line: int | None) -> int:
        chosen = self._source.options.node_id_column
        if chosen is not None:
            if chosen not in names:
                message = f"expected a column {quoted(chosen)} (--node-id-column), found {listed_names(names)}"
                raise Refusal("columns", message, line)
            return names.index(chosen)
        named = _first_named(names, ID_NAMES)
        if named is not None:
            return named
        likely = [column for column in candidates if ends_in_id(names[column])]
        guess = likely[0] if likely else candidates[0]
        # The guess is safe only if the first column, and no other, has a name like user_id.
        if likely != [candidates[0]]:
            message = f"took the column {quoted(names[guess])} for the ids; name it with --node-id-column"
            self._findings.add("warning", "column-guess", reading.file, line, message)
        return guess


def _batch_rows(table: arrow_files.ArrowFile) -> int:
    """A row with a list of floats may take kilobytes, and a reader needs several times a batch's size to decode it."""
    has_vectors = any(is_float_list(field.type) for field in table.schema)
    return _VECTOR_BATCH_ROWS if has_vectors else arrow_files.BATCH_ROWS


def too_many_slots() -> Refusal:
    return Refusal("too-many-slots", f"expected at most {MAX_SLOTS:,} slot names, found more")


def _first_named(names: Sequence[str], wanted_names: Sequence[str]) -> int | None:
    """The first column with one of `wanted_names`, which are in order of preference."""
    plain_names = list(map(plain, names))
    for wanted in wanted_names:
        if wanted in plain_names:
            return plain_names.index(wanted)
    return None


def _are_bare_ids(sample: Sequence[SampleLine]) -> bool:
    """Whether each line is one integer and nothing else."""
    return bool(sample) and all(as_integer(line.text.strip()) is not None for line in sample)


def _table_delimiter(sample: Sequence[SampleLine]) -> bytes:
    """The delimiter of a node table. It is never guessed to be a space, because values may hold spaces."""
    delimiter = guess_delimiter(sample)
    return b"\t" if delimiter == b" " else delimiter


def _group_slots(chunk: NodeChunk) -> Iterator[SlotValues]:
    """The slots of PGLBox's lines, grouped by name. The values of a slot that a line repeats are joined."""
    names = pc.dictionary_encode(strings(*chunk.slot_names.buffers()))
    if len(names.dictionary) > MAX_SLOTS:
        raise too_many_slots()
    codes = to_numpy(names.indices)
    # MAX_SLOTS fits in 16 bits, for which NumPy has a radix sort.
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    fields = pa.LargeListArray.from_arrays(to_arrow(chunk.slot_offsets), to_arrow(chunk.slot_values))
    groups = np.split(order, np.bincount(codes).cumsum()[:-1])
    for name, group in zip(names.dictionary.to_pylist(), groups, strict=False):
        rows = chunk.slot_rows[group]
        lists = fields.take(to_arrow(group))
        row_bounds = np.flatnonzero(np.r_[True, rows[1:] != rows[:-1], True])
        offsets = to_numpy(lists.offsets)[row_bounds]
        joined = pa.LargeListArray.from_arrays(to_arrow(offsets), lists.values)
        yield SlotValues(name, rows[row_bounds[:-1]], joined)
