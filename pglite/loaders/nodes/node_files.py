"""Reads the node files of one input, whatever their format, as batches of rows whose cells are still unchecked."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._core.parsing.node_parser import NodeChunk
from pglite._core.parsing.text import Limit, as_integer
from pglite._support.arrays import Rows, decoded, strings, to_arrow, to_numpy, widened
from pglite.errors import quoted
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import RowBatch, arrow_batch, parse_files, text_batch
from pglite.loaders.files.cells import as_lists
from pglite.loaders.files.chunks import SampleLine, TextFile
from pglite.loaders.files.input_file import InputFile
from pglite.loaders.files.listing import each_file
from pglite.loaders.inputs import NodeInput
from pglite.loaders.reading.delimiters import delimiter_name, filled_width, guess_delimiter, split_fields
from pglite.loaders.reading.names import ID_NAMES, is_index, listed_names
from pglite.loaders.reading.node_header import find_node_header
from pglite.loaders.reading.node_schema import SlotForm, form_of_width
from pglite.loaders.reading.node_slots import real_slots_in_lines
from pglite.loaders.reading.reals import is_float_list
from pglite.loaders.report import Findings, Reading, Refusal

MAX_SLOTS = 10_000
NODE_LINES = "node lines"
_VECTOR_BATCH_ROWS = 1 << 12
# Each column of a batch has a fixed cost, so a wide table is parsed in longer chunks.
_CHUNK_BYTES_PER_COLUMN = 1 << 14
_MAX_CHUNK_BYTES = 1 << 25

# Given this in place of a delimiter, the parser reads PGLBox's lines of type, id and slots.
_PGLBOX_LINES = b"\0"


class SlotValues(NamedTuple):
    """The values that some rows of a batch have in one slot."""

    name: str
    rows: Rows  # They are ascending and distinct.
    lists: pa.LargeListArray  # They hold uint64, float32, or strings that are still unchecked.
    cells: pa.Array | None = None  # A table's own cells are kept for the messages about bad numbers.


@dataclass(frozen=True)
class NodeBatch:
    """The types, ids and slots of a batch of rows. Types and ids are still unchecked text."""

    source: NodeInput
    batch: RowBatch
    types: pa.Array | str  # It is a string if all rows have that type.
    ids: pa.Array
    slots: list[SlotValues]


@dataclass(frozen=True)
class TableBatch:
    """Some rows of a table, whose columns have no roles yet."""

    source: NodeInput
    batch: RowBatch
    cells: dict[str, pa.Array] = field(repr=False)
    has_header: bool = True


# A job parses a chunk on any thread, and returns a function that numbers its lines on the consumer's thread.
_Finish = Callable[[Reading], NodeBatch | TableBatch]
_Jobs = Iterator[Callable[[], _Finish]]


class NodeReader:
    """The reader of one node input, whose files may be tables, PGLBox's lines or bare ids.

    `forms` has the slots that are settled so far. The slots of PGLBox's lines are added to it here.
    """

    def __init__(self, source: NodeInput, forms: dict[str, SlotForm], findings: Findings) -> None:
        self._source = source
        self._forms = forms
        self._findings = findings

    def read(self, n_threads: int) -> Iterator[NodeBatch | TableBatch]:
        files = each_file(self._source, self._findings)
        for reading, finish in parse_files(files, self._jobs, self._findings, n_threads):
            yield finish(reading)

    def _jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        if arrow_files.is_arrow(file):
            return self._arrow_jobs(reading, file)
        return self._text_jobs(reading, file)

    def _text_jobs(self, reading: Reading, file: InputFile) -> _Jobs:
        options = self._source.options
        text = TextFile(file, options)
        reading.how = {"format": NODE_LINES, "compression": file.compression, "encoding": text.encoding}
        delimiter = b"\t"
        header = None
        names = [options.node_id_column or "id"]
        if _are_bare_ids(text.sample):
            reading.how["format"] = "text"
        else:
            delimiter = options.delimiter_byte or _table_delimiter(text.sample)
            text.use_delimiter(delimiter)
            header = find_node_header(text.sample, delimiter, self._source)
            if header is None:
                text.use_delimiter(b"\t")
                yield from (partial(self._parse_lines, chunk) for chunk in text.chunks())
                return
            reading.how |= {"format": "text", "delimiter": delimiter_name(delimiter), "header": header.number}
            fields = split_fields(header.text, delimiter)
            names = [field.decode() for field in fields[: filled_width(fields)]]
            self._check_names([*names, *(file.partition.keys() - names)], header.number)
            text.skip_through(header, reading)
        for chunk in _joined(text.chunks(), min(len(names) * _CHUNK_BYTES_PER_COLUMN, _MAX_CHUNK_BYTES)):
            yield partial(self._parse_table, delimiter, names, file.partition, header is not None, chunk)

    def _parse_table(
        self, delimiter: bytes, names: list[str], partition: Mapping[str, str], has_header: bool, text: bytearray
    ) -> _Finish:
        chunk = NodeChunk(text, delimiter[0], len(names), [])
        cells = _by_name(names, _columns_of(chunk, len(names)))
        for name, value in partition.items():
            cells.setdefault(name, arrow_files.as_text(arrow_files.constant_column(value, len(chunk.lines))))
        shape = f"{len(names)} fields (delimiter: {delimiter_name(delimiter)})"

        def finish(reading: Reading) -> TableBatch:
            return TableBatch(self._source, text_batch(chunk, shape, reading, self._findings), cells, has_header)

        return finish

    def _parse_lines(self, text: bytearray) -> _Finish:
        floats = self._floats()
        # The parser lays out each line as a type, an id and one cell for each float feature.
        chunk = NodeChunk(text, _PGLBOX_LINES[0], 2 + len(floats), [name.encode() for name in floats])
        types, ids, *float_cells = _columns_of(chunk, 2 + len(floats))
        rows = np.arange(len(ids), dtype=np.int32)
        slots = [
            SlotValues(name, rows, as_lists(cells, of_reals=True))
            for name, cells in zip(floats, float_cells, strict=True)
        ]
        keys = list(_group_slots(chunk))
        refused_floats = real_slots_in_lines(chunk)

        def finish(reading: Reading) -> NodeBatch | TableBatch:
            # Batches come here in order, so what they settle does not depend on the threads.
            for name in refused_floats:
                self._forms.setdefault(name, SlotForm("numbers"))
            if floats != self._floats():
                return self._parse_lines(text)(reading)
            for slot in keys:
                if len(slot.lists.values):
                    self._forms.setdefault(slot.name, form_of_width(0))
            batch = text_batch(chunk, "", reading, self._findings)
            return NodeBatch(self._source, batch, types, ids, slots + keys)

        return finish

    def _floats(self) -> list[str]:
        # The copy is made in one step, since another thread may be adding a slot.
        return sorted(name for name, form in self._forms.copy().items() if form.kind != "keys")

    def _arrow_jobs(self, reading: Reading, file: InputFile | pa.Table) -> _Jobs:
        with arrow_files.open_arrow(file, self._source.options) as table:
            reading.how = {"format": table.format}
            names = table.schema.names
            index = arrow_files.lost_index(table.schema)
            has_id_column = self._source.options.node_id_column or any(name in ID_NAMES for name in names)
            if index and not has_id_column:
                found = f"only the pandas index {quoted(index)}"
                raise Refusal("columns", f"expected an id column, found {found}", advice="save after reset_index()")
            self._check_names(names, None)
            for rows in table.batches(range(len(names)), _batch_rows(table)):
                yield partial(self._parse_arrow, rows)

    def _parse_arrow(self, rows: pa.RecordBatch) -> _Finish:
        cells = _by_name(rows.schema.names, [widened(decoded(column)) for column in rows.columns])
        return lambda reading: TableBatch(self._source, arrow_batch(rows, reading, self._findings), cells)

    def _check_names(self, names: Sequence[str], line: int | None) -> None:
        for name, count in Counter(names).items():
            if len(name.encode()) > Limit.MAX_ID_BYTES:
                expected = f"column names of at most {Limit.MAX_ID_BYTES:,} bytes"
                raise Refusal("columns", f"expected {expected}, found {quoted(name)}", line)
            if count > 1 and not is_index(name):
                raise Refusal("columns", f"expected distinct column names, found {quoted(name)} twice", line)
        if len(names) > MAX_SLOTS + 2:
            raise too_many_slots()
        chosen = self._source.options.node_id_column
        if chosen is not None and chosen not in names:
            message = f"expected a column {quoted(chosen)} (--node-id-column), found {listed_names(names)}"
            raise Refusal("columns", message, line)
        if all(map(is_index, names)):
            raise Refusal("columns", "expected a header that names an id column, found none", line)


def _columns_of(chunk: NodeChunk, width: int) -> list[pa.Array]:
    cells = strings(*chunk.cells.buffers())
    row_starts = np.arange(len(chunk.lines), dtype=np.int64) * width
    return [cells.take(to_arrow(row_starts + column)) for column in range(width)]


def _by_name(names: Sequence[str], columns: Sequence[pa.Array]) -> dict[str, pa.Array]:
    """Of several nameless columns, the first is kept."""
    cells: dict[str, pa.Array] = {}
    for name, column in zip(names, columns, strict=True):
        cells.setdefault(name, column)
    return cells


def _joined(chunks: Iterator[bytearray], least_bytes: int) -> Iterator[bytearray]:
    """The same text, in chunks of at least `least_bytes` but for the last."""
    text = bytearray()
    try:
        for chunk in chunks:
            if text:
                text += chunk
            else:
                text = chunk
            if len(text) >= least_bytes:
                yield text
                text = bytearray()
    except Refusal:
        if text:  # The lines before a bad one are still checked.
            yield text
        raise
    if text:
        yield text


def _batch_rows(table: arrow_files.ArrowFile) -> int:
    """A row with a list of floats may take kilobytes, and a reader needs several times a batch's size to decode it."""
    has_vectors = any(is_float_list(field.type) for field in table.schema)
    return _VECTOR_BATCH_ROWS if has_vectors else arrow_files.BATCH_ROWS


def too_many_slots() -> Refusal:
    return Refusal("too-many-slots", f"expected at most {MAX_SLOTS:,} slot names, found more")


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
