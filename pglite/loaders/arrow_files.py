"""Reads Parquet files, Arrow files and tables in memory as record batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pglite._arrays import decoded, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.loaders.inputs import InputFile, unreadable
from pglite.loaders.report import Refusal

BATCH_ROWS = 1 << 17

# Arrow's file format and its stream format are both saved as .arrow. Only the file format starts with these bytes.
_IPC_FILE_MAGIC = b"ARROW1"
# These are the bits of precision that a float of each width has.
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}


@dataclass(frozen=True)
class ArrowFile:
    """An open table, whatever its format."""

    format: str
    schema: pa.Schema
    _read: Callable[[Sequence[int]], Iterator[pa.RecordBatch]]

    def batches(self, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """The given columns, in batches of at most BATCH_ROWS rows."""
        for batch in self._read(columns):
            # The kernels trust an array's offsets, and a damaged file can hold any.
            batch.validate(full=True)
            for start in range(0, len(batch), BATCH_ROWS):
                yield batch.slice(start, BATCH_ROWS)


def is_arrow(file: InputFile | pa.Table) -> bool:
    return not isinstance(file, InputFile) or file.format != "text"


@contextmanager
def open_arrow(file: InputFile | pa.Table) -> Iterator[ArrowFile]:
    """Open a table. An error in reading it, then or later inside the block, becomes a Refusal."""
    try:
        if isinstance(file, InputFile):
            with file.open() as raw:
                yield _open_file(raw, file.format)
        else:
            yield ArrowFile("table", file.schema, partial(_read_table, file))
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise unreadable(error) from None


def _open_file(raw: IO[bytes] | pa.NativeFile, file_format: str) -> ArrowFile:
    if file_format == "parquet":
        parquet = pq.ParquetFile(raw, page_checksum_verification=True)
        return ArrowFile("parquet", parquet.schema_arrow, partial(_read_parquet, parquet))
    if _starts_with(raw, _IPC_FILE_MAGIC):
        reader = pa.ipc.open_file(raw)
        return ArrowFile("arrow", reader.schema, partial(_read_ipc_file, reader))
    stream = pa.ipc.open_stream(raw)
    return ArrowFile("arrow", stream.schema, partial(_read_ipc_stream, stream))


def _starts_with(raw: IO[bytes] | pa.NativeFile, prefix: bytes) -> bool:
    start = raw.read(len(prefix))
    raw.seek(0)
    return bool(start == prefix)


def _read_table(table: pa.Table, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
    yield from table.select(columns).to_batches()


def _read_ipc_file(reader: pa.RecordBatchFileReader, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
    for number in range(reader.num_record_batches):
        yield reader.get_batch(number).select(columns)


def _read_ipc_stream(stream: pa.RecordBatchStreamReader, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
    for batch in stream:
        yield batch.select(columns)


def _read_parquet(parquet: pq.ParquetFile, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
    all_names = parquet.schema_arrow.names
    names = [all_names[column] for column in columns]
    for name in names:
        if all_names.count(name) > 1:
            raise Refusal("columns", f"expected distinct column names, found {quoted(name)} twice")
    for batch in parquet.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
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
    # A larger float may have lost digits. An exponent keeps it from passing as an integer id.
    with_exponent = pc.replace_substring_regex(texts, r"^(\d+)$", r"\1e+0")
    return pc.if_else(condition, texts, with_exponent)
