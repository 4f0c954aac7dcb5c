"""Reads Parquet, Arrow and JSON lines files and tables in memory as record batches."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pglite._support.arrays import decoded, named, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.loaders.files.arrow_types import as_plain, is_plain
from pglite.loaders.files.input_file import READ_ERRORS, InputFile, unreadable
from pglite.loaders.files.json_lines import read_json_lines
from pglite.loaders.report import Refusal
from pglite.options.inputs import InputOptions

BATCH_ROWS = 1 << 17
# Two columns of a large graph have values in common only after several hundred rows.
HEAD_ROWS = 1000
_BATCH_CELLS = 1 << 23
# A Parquet reader has a buffer for each column.
_COLUMN_BUFFER_BYTES = 1 << 20
_ALL_BUFFERS_BYTES = 1 << 26

# Arrow's file format and its stream format are both saved as .arrow. Only the file format starts with these bytes.
_IPC_FILE_MAGIC = b"ARROW1"
# These are the bits of precision that a float of each width has.
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}


class _Stored(NamedTuple):
    """A table as its file has it."""

    format: str
    schema: pa.Schema
    n_rows: int | None
    read: Callable[[Sequence[int], int], Iterator[pa.RecordBatch]]
    first_rows: Callable[[], pa.RecordBatch]


class _Column(NamedTuple):
    """`values` is the place of a stored column, the value of a partition, or the range of a pandas index."""

    field: pa.Field
    values: int | str | range


class ArrowFile:
    """An open table, whatever its format.

    Its columns are a pandas index, the other stored columns, and those of its partition, in that order. Their types
    are plain, as `as_plain` makes them.
    """

    def __init__(self, stored: _Stored, partition: dict[str, str]) -> None:
        self._stored = stored
        columns = [_Column(self._plain_field(field, place), place) for place, field in enumerate(stored.schema)]
        columns = _with_index_first(columns, stored)
        names = {column.field.name for column in columns}
        columns += [_Column(pa.field(name, pa.string()), text) for name, text in partition.items() if name not in names]
        self._columns = columns
        self.format = stored.format
        self.schema = pa.schema([column.field for column in columns], stored.schema.metadata)

    @cached_property
    def head(self) -> pa.RecordBatch:
        """The first rows, with all columns. They are still among the `batches`."""
        return self._assembled(self._columns, self._stored_head, range(len(self._stored.schema)), 0)

    def batches(self, columns: Sequence[int], n_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        """The given columns, in batches of at most `n_rows` rows."""
        wanted = [self._columns[column] for column in columns]
        # Some stored column must be read, since it counts the rows.
        places = [column.values for column in wanted if isinstance(column.values, int)] or [0]
        n_rows = min(n_rows, max(HEAD_ROWS, _BATCH_CELLS // len(places)))
        first_row = 0
        for batch in self._stored.read(places, n_rows) if len(self._stored.schema) else ():
            # The kernels trust an array's offsets, and a damaged file can hold any.
            batch.validate(full=True)
            for start in range(0, len(batch), n_rows):
                yield self._assembled(wanted, batch.slice(start, n_rows), places, first_row + start)
            first_row += len(batch)

    @cached_property
    def _stored_head(self) -> pa.RecordBatch:
        first = self._stored.first_rows()
        first.validate(full=True)
        return first

    def _plain_field(self, field: pa.Field, place: int) -> pa.Field:
        if is_plain(field.type):
            return field
        first_values = self._stored_head.column(place)
        try:
            return field.with_type(as_plain(first_values).type)
        except pa.ArrowInvalid:
            return field  # Bytes that are no text do no harm in a column that is not used.

    @staticmethod
    def _assembled(
        columns: Sequence[_Column], stored: pa.RecordBatch, places: Sequence[int], first_row: int
    ) -> pa.RecordBatch:
        """`stored` holds the stored columns at `places`, from `first_row` on."""
        stored_arrays = dict(zip(places, stored.columns, strict=True))
        arrays = []
        for field, values in columns:
            if isinstance(values, int):
                arrays.append(_in_type_of(field, stored_arrays[values]))
            elif isinstance(values, str):
                arrays.append(constant_column(values, len(stored)))
            else:
                rows = np.arange(first_row, first_row + len(stored), dtype=np.int64)
                arrays.append(to_arrow(values.start + values.step * rows))
        return pa.record_batch(arrays, [column.field.name for column in columns])


def is_arrow(file: InputFile | pa.Table) -> bool:
    return not isinstance(file, InputFile) or file.format != "text"


@contextmanager
def open_arrow(file: InputFile | pa.Table, options: InputOptions | None = None) -> Iterator[ArrowFile]:
    """Open a table. An error in reading it, then or later inside the block, becomes a Refusal."""
    try:
        if not isinstance(file, InputFile):
            yield ArrowFile(_in_memory("table", file), {})
        elif file.format == "json lines":
            table = read_json_lines(file, options or InputOptions())
            yield ArrowFile(_in_memory(file.format, table), file.partition)
        else:
            with file.open() as raw:
                stored = _open_parquet(raw) if file.format == "parquet" else _open_ipc(raw)
                yield ArrowFile(stored, file.partition)
    except (*READ_ERRORS, UnicodeError) as error:
        raise unreadable(error) from None


def constant_column(value: str, n_rows: int) -> pa.Array:
    return named(np.zeros(n_rows, np.int32), [value])


def _in_type_of(field: pa.Field, column: pa.Array) -> pa.Array:
    if column.type == field.type:
        return column
    try:
        return as_plain(column)
    except pa.ArrowInvalid:
        raise Refusal(
            "encoding", f"expected UTF-8 text in the column {quoted(field.name)}, found other bytes"
        ) from None


def _with_index_first(columns: list[_Column], stored: _Stored) -> list[_Column]:
    """pandas stores an index after the other columns, and one that is a range in no column at all."""
    if ranged := _range_index(stored.schema):
        name, values = ranged
        # Rows that Arrow has filtered or partitioned since keep the metadata of the whole frame.
        is_current = len(values) == stored.n_rows and bool(columns)
        return [_Column(pa.field(name, pa.int64()), values), *columns] if is_current else columns
    levels = _index_levels(stored.schema)
    index = [column for column in columns if column.field.name in levels]
    others = [column for column in columns if column.field.name not in levels]
    is_row_number = levels == ["__index_level_0__"] and all(pa.types.is_integer(each.field.type) for each in index)
    if is_row_number and len(others) > 1:
        return columns  # Filtering a frame leaves such an index, and must not shift what --columns 1,2 means.
    return index + others


def _index_levels(schema: pa.Schema) -> list[Any]:
    """For each level of a pandas index, the name of its column or the description of a range."""
    try:
        return list(schema.pandas_metadata["index_columns"])
    except (TypeError, KeyError, ValueError, RecursionError):
        return []  # The table has no pandas metadata, or none that can be read.


def _range_index(schema: pa.Schema) -> tuple[str, range] | None:
    """The name and the values of a pandas index that is a named range, and so is in no column."""
    match _index_levels(schema):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            is_valid = step != 0 and max(abs(start), abs(stop), abs(step)) < 2**62
            if is_valid and name not in schema.names:
                return name, range(start, stop, step)
    return None


def lost_index(schema: pa.Schema) -> str | None:
    """The name of a pandas index that an ArrowFile lacks, because it was saved as a range of some other length."""
    ranged = _range_index(schema)
    return ranged[0] if ranged else None


def _in_memory(file_format: str, table: pa.Table) -> _Stored:
    def read(columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        yield from table.select(columns).to_batches(n_rows)

    first_rows = partial(_first_of, table.slice(0, HEAD_ROWS).to_batches(), table.schema)
    return _Stored(file_format, table.schema, len(table), read, first_rows)


def _open_parquet(raw: IO[bytes]) -> _Stored:
    metadata = pq.read_metadata(raw)
    buffer_size = min(_COLUMN_BUFFER_BYTES, _ALL_BUFFERS_BYTES // max(1, metadata.num_columns))
    parquet = pq.ParquetFile(
        raw, metadata=metadata, page_checksum_verification=True, buffer_size=buffer_size, pre_buffer=False
    )
    schema = parquet.schema_arrow

    def read(columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        names = [schema.field(column).name for column in columns]
        counts = Counter(schema.names)
        for name in names:
            if counts[name] > 1:
                raise Refusal("columns", f"expected distinct column names, found {quoted(name)} twice")
        for batch in parquet.iter_batches(n_rows, columns=names, use_threads=False):
            yield batch.select(names)

    first_rows = partial(_first_of, parquet.iter_batches(HEAD_ROWS, use_threads=False), schema)
    return _Stored("parquet", schema, metadata.num_rows, read, first_rows)


def _open_ipc(raw: IO[bytes]) -> _Stored:
    is_stream = raw.read(len(_IPC_FILE_MAGIC)) != _IPC_FILE_MAGIC
    raw.seek(0)
    reader = pa.ipc.open_stream(raw) if is_stream else pa.ipc.open_file(raw)
    if _range_index(reader.schema):
        return _in_memory("arrow", reader.read_all())  # The range is checked against the number of rows.
    batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    first = next((batch for batch in batches if len(batch)), None)
    taken = [] if first is None else [first]

    def read(columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        return (batch.select(columns) for batch in chain(taken, batches))

    return _Stored("arrow", reader.schema, None, read, partial(_first_of, taken, reader.schema))


def _first_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    """The start of the first batch that has rows."""
    for batch in batches:
        if len(batch):
            return batch.slice(0, HEAD_ROWS)
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(kind: pa.DataType) -> bool:
    kind = value_type(kind)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def require_scalar(field: pa.Field) -> None:
    kind = value_type(field.type)
    if not (is_text(kind) or is_numeric(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)):
        raise Refusal("columns", f"expected numbers or strings in the column {quoted(field.name)}, found {field.type}")


def as_text(column: pa.Array) -> pa.Array:
    """The values as a text file would spell them, so that the same checks serve both. A null becomes empty."""
    column = decoded(column)
    texts = column.cast(pa.large_string())
    if pa.types.is_decimal(column.type):
        texts = pc.replace_substring_regex(texts, r"^0E-\d+$", "0")
    elif pa.types.is_floating(column.type):
        texts = _respell_floats(column, texts)
    return texts.fill_null("") if texts.null_count else texts


def _respell_floats(column: pa.Array, texts: pa.Array) -> pa.Array:
    """The `texts` of a float column, in which a value reads as an integer only if the float holds it exactly."""
    values = to_numpy(column.cast(pa.float64()).fill_null(np.nan))
    exact_below = 2.0 ** _SIGNIFICAND_BITS[column.type.bit_width]
    is_exact_integer = np.isfinite(values) & (np.abs(values) < exact_below) & (values == np.trunc(values))
    integers = np.where(is_exact_integer, values, 0).astype(np.int64)
    condition = to_arrow(is_exact_integer)
    texts = pc.if_else(condition, to_arrow(integers).cast(pa.large_string()), texts)
    # A larger float may have lost digits. An exponent of one or three digits keeps it from passing as an integer id.
    with_exponent = pc.replace_substring_regex(texts, r"^(\d+)$|^(.*)e\+(\d\d)$", r"\1\2e+0\3")
    return pc.if_else(condition, texts, with_exponent)
