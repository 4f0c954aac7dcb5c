"""Parquet files, Arrow files and tables in memory, as record batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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

_IPC_FILE_MAGIC = b"ARROW1"  # Both of Arrow's IPC formats are saved as .arrow, and only the file format has this.


@dataclass(frozen=True)
class ArrowFile:
    format: str
    schema: pa.Schema
    _read: Callable[[Sequence[int]], Iterator[pa.RecordBatch]]

    def batches(self, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for batch in self._read(columns):
            batch.validate(full=True)  # the kernels trust offsets, and a file can hold any
            yield from (batch.slice(start, BATCH_ROWS) for start in range(0, len(batch), BATCH_ROWS))


def is_arrow(file: InputFile | pa.Table) -> bool:
    return not isinstance(file, InputFile) or file.format != "text"


@contextmanager
def open_arrow(file: InputFile | pa.Table) -> Iterator[ArrowFile]:
    try:
        if not isinstance(file, InputFile):
            yield ArrowFile("table", file.schema, lambda columns: iter(file.select(columns).to_batches()))
            return
        with file.open() as raw:
            if file.format == "arrow" and not _starts_with(raw, _IPC_FILE_MAGIC):
                stream = pa.ipc.open_stream(raw)
                yield ArrowFile("arrow", stream.schema, lambda columns: (batch.select(columns) for batch in stream))
            elif file.format == "arrow":
                ipc = pa.ipc.open_file(raw)
                numbers = range(ipc.num_record_batches)
                yield ArrowFile(
                    "arrow", ipc.schema, lambda columns: (ipc.get_batch(i).select(columns) for i in numbers)
                )
            else:
                parquet = pq.ParquetFile(raw, page_checksum_verification=True)
                yield ArrowFile("parquet", parquet.schema_arrow, lambda columns: _read_parquet(parquet, columns))
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise unreadable(error) from None


def _starts_with(raw: IO[bytes] | pa.NativeFile, prefix: bytes) -> bool:
    start = raw.read(len(prefix))
    raw.seek(0)
    return bool(start == prefix)


def _read_parquet(parquet: pq.ParquetFile, columns: Sequence[int]) -> Iterator[pa.RecordBatch]:
    all_names = parquet.schema_arrow.names
    names = [all_names[column] for column in columns]
    if repeated := [name for name in names if all_names.count(name) > 1]:
        raise Refusal("columns", f"expected distinct column names, found {quoted(repeated[0])} twice")
    return (batch.select(names) for batch in parquet.iter_batches(BATCH_ROWS, columns=names, use_threads=False))


def lost_index(schema: pa.Schema) -> str | None:
    """The name of a pandas index that was saved as a range, and so is in no column."""
    try:
        return next(
            str(each["name"]) for each in schema.pandas_metadata["index_columns"] if "kind" in each and each["name"]
        )
    except (TypeError, KeyError, ValueError, StopIteration):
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
    """Values as a text file would spell them, so that one grammar judges both. A null is empty."""
    column = decoded(column)
    texts = column.cast(pa.large_string())
    if pa.types.is_decimal(column.type):
        texts = pc.replace_substring_regex(texts, r"^0E-\d+$", "0")
    elif pa.types.is_floating(column.type):
        values = to_numpy(column.cast(pa.float64()).fill_null(np.nan))
        exact_below = 2.0 ** {16: 11, 32: 24, 64: 53}[column.type.bit_width]
        whole = np.isfinite(values) & (np.abs(values) < exact_below) & (values == np.trunc(values))
        integers = to_arrow(np.where(whole, values, 0).astype(np.int64)).cast(pa.large_string())
        texts = pc.if_else(to_arrow(whole), integers, texts)
        # Past that, digits may be lost, so the value must not read as an integer.
        texts = pc.if_else(to_arrow(whole), texts, pc.replace_substring_regex(texts, r"^(\d+)$", r"\1e+0"))
    return texts.fill_null("") if texts.null_count else texts
