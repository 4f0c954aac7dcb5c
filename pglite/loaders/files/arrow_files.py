"""Reads Parquet, Arrow and JSON lines files and tables in memory as record batches."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pglite._arrays import decoded, named, to_arrow, to_numpy
from pglite.config import InputOptions
from pglite.errors import quoted
from pglite.loaders.files.foreign_formats import not_read
from pglite.loaders.files.input_file import READ_ERRORS, InputFile, unreadable
from pglite.loaders.report import Refusal

BATCH_ROWS = 1 << 17
# Two columns of a large graph have values in common only after several hundred rows.
HEAD_ROWS = 1000
_JSON_BLOCK_BYTES = 1 << 23  # A line must fit in a block.

# Arrow's file format and its stream format are both saved as .arrow. Only the file format starts with these bytes.
_IPC_FILE_MAGIC = b"ARROW1"
# These are the bits of precision that a float of each width has.
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}


@dataclass(frozen=True)
class ArrowFile:
    """An open table, whatever its format."""

    format: str
    schema: pa.Schema
    _read: Callable[[Sequence[int], int], Iterator[pa.RecordBatch]]
    _first_rows: Callable[[], pa.RecordBatch]

    @cached_property
    def head(self) -> pa.RecordBatch:
        """The first rows, with all columns. They are still among the `batches`."""
        first = self._first_rows()
        first.validate(full=True)
        return first

    def batches(self, columns: Sequence[int], n_rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        """The given columns, in batches of at most `n_rows` rows."""
        for batch in self._read(columns, n_rows):
            # The kernels trust an array's offsets, and a damaged file can hold any.
            batch.validate(full=True)
            for start in range(0, len(batch), n_rows):
                yield batch.slice(start, n_rows)


def is_arrow(file: InputFile | pa.Table) -> bool:
    return not isinstance(file, InputFile) or file.format != "text"


@contextmanager
def open_arrow(file: InputFile | pa.Table, options: InputOptions | None = None) -> Iterator[ArrowFile]:
    """Open a table. An error in reading it, then or later inside the block, becomes a Refusal."""
    try:
        if not isinstance(file, InputFile):
            yield _in_memory("table", file)
        elif file.format == "json lines":
            table = _read_json(file, options or InputOptions())
            yield _with_partition(_in_memory(file.format, table), file.partition)
        else:
            with file.open() as raw:
                yield _with_partition(_open_file(raw, file.format), file.partition)
    except (*READ_ERRORS, UnicodeError) as error:
        raise unreadable(error) from None


def constant_column(value: str, n_rows: int) -> pa.Array:
    return named(np.zeros(n_rows, np.int32), [value])


def _with_partition(table: ArrowFile, partition: dict[str, str]) -> ArrowFile:
    """The table, followed by the columns that its folder's name holds."""
    added = [(name, value) for name, value in partition.items() if name not in table.schema.names]
    if not added:
        return table
    n_own = len(table.schema)
    schema = pa.schema([*table.schema, *((name, pa.string()) for name, _ in added)], table.schema.metadata)

    def widened(batch: pa.RecordBatch, own: Sequence[int], columns: Sequence[int]) -> pa.RecordBatch:
        arrays = dict(zip(own, batch.columns, strict=True))
        arrays |= {n_own + place: constant_column(value, len(batch)) for place, (_, value) in enumerate(added)}
        return pa.record_batch([arrays[column] for column in columns], [schema.names[column] for column in columns])

    def read(columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
        own = [column for column in columns if column < n_own] or [0]
        return (widened(batch, own, columns) for batch in table._read(own, n_rows))

    return ArrowFile(table.format, schema, read, lambda: widened(table.head, range(n_own), range(len(schema))))


def _in_memory(file_format: str, table: pa.Table) -> ArrowFile:
    first_rows = partial(_first_of, table.slice(0, HEAD_ROWS).to_batches(), table.schema)
    return ArrowFile(file_format, table.schema, partial(_read_table, table), first_rows)


def _first_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    """The start of the first batch that has rows."""
    for batch in batches:
        if len(batch):
            return batch.slice(0, HEAD_ROWS)
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)


def _read_json(file: InputFile, options: InputOptions) -> pa.Table:
    import pyarrow.json  # Only a run that reads JSON pays for the import.

    with file.as_utf8(options) as (stream, _):
        blocks = iter(partial(stream.read, _JSON_BLOCK_BYTES), b"")
        text = b"".join(blocks).removeprefix(BOM_UTF8)
    if not text.strip():
        return pa.table({})  # Spark writes an empty file for an empty part.
    try:
        table = pyarrow.json.read_json(pa.BufferReader(text), pyarrow.json.ReadOptions(block_size=_JSON_BLOCK_BYTES))
    except pa.ArrowInvalid as error:
        message = f"expected a JSON object on each line, with one type for each key, found otherwise: {error}"
        raise Refusal("format", f"{message}; for one large list, pass pglite.train what json.load returns") from None
    if len(table) == 1 and {"links", "edges", "elements"} & set(table.column_names):
        raise not_read("a whole graph in JSON", "pass pglite.train what networkx.node_link_graph returns")
    return table


def _open_file(raw: IO[bytes] | pa.NativeFile, file_format: str) -> ArrowFile:
    if file_format == "parquet":
        parquet = pq.ParquetFile(raw, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False)
        schema = parquet.schema_arrow
        first_rows = partial(_first_of, parquet.iter_batches(HEAD_ROWS, use_threads=False), schema)
        return ArrowFile("parquet", schema, partial(_read_parquet, parquet), first_rows)
    if _starts_with(raw, _IPC_FILE_MAGIC):
        reader = pa.ipc.open_file(raw)
        schema = reader.schema
        batches: Any = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = pa.ipc.open_stream(raw)
        schema = batches.schema
    first = next((batch for batch in batches if len(batch)), None)
    taken = [] if first is None else [first]
    return ArrowFile("arrow", schema, partial(_select, chain(taken, batches)), partial(_first_of, taken, schema))


def _starts_with(raw: IO[bytes] | pa.NativeFile, prefix: bytes) -> bool:
    start = raw.read(len(prefix))
    raw.seek(0)
    return bool(start == prefix)


def _read_table(table: pa.Table, columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
    yield from table.select(columns).to_batches(n_rows)


def _select(batches: Iterable[pa.RecordBatch], columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.select(columns) for batch in batches)


def _read_parquet(parquet: pq.ParquetFile, columns: Sequence[int], n_rows: int) -> Iterator[pa.RecordBatch]:
    all_names = parquet.schema_arrow.names
    names = [all_names[column] for column in columns]
    for name in names:
        if all_names.count(name) > 1:
            raise Refusal("columns", f"expected distinct column names, found {quoted(name)} twice")
    for batch in parquet.iter_batches(n_rows, columns=names, use_threads=False):
        yield batch.select(names)


def lost_index(schema: pa.Schema) -> str | None:
    """The name of a pandas index that was saved as a range, and so is in no column."""
    try:
        for index in schema.pandas_metadata["index_columns"]:
            if "kind" in index and index["name"]:
                return str(index["name"])
    except (TypeError, KeyError, ValueError):
        pass  # The table has no pandas metadata, or none that can be read.
    return None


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
    if not (is_text(field.type) or is_numeric(field.type) or pa.types.is_null(field.type)):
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
