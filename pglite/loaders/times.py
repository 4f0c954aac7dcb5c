"""Reads the column of times that --holdout-by names: numbers, ISO 8601 text, or Arrow's dates and timestamps."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import decoded, string_buffers, strings, to_arrow, to_numpy
from pglite._core.edge_parser import EdgeChunk
from pglite._core.text import read_reals
from pglite.errors import quoted
from pglite.loaders import arrow_files
from pglite.loaders.batches import RowBatch
from pglite.loaders.ids import Ids
from pglite.loaders.layout import Layout
from pglite.loaders.report import Refusal


class Times(NamedTuple):
    """A batch's times. Only their order matters."""

    values: NDArray[np.float64]  # A date counts as its seconds since 1970. A cell that holds no time is NaN.
    is_date: NDArray[np.bool_]
    texts: pa.Array | None  # These are the cells, for messages.


def text_cells(text: bytearray, layout: Layout, column: int, lines: NDArray[np.int32]) -> pa.Array:
    """One column's cell on each of those lines of a chunk, or an empty string. It may change `text`."""
    # The edge parser reads any two columns as string ids, so the time takes the target's place.
    columns = (layout.columns[0], column, -1)
    chunk = EdgeChunk(text, layout.delimiter[0], columns, max(columns) + 1, layout.max_fields, (True, True))
    cells = Ids(chunk.ends[1], text, chunk.spans[1]).to_array()
    cell_of_line = np.full(chunk.n_lines, len(cells))
    cell_of_line[chunk.lines] = np.arange(len(cells))
    empty_cell = strings(np.zeros(2, np.int64), b"")
    return pa.concat_arrays([cells, empty_cell]).take(to_arrow(cell_of_line[lines]))


def require_times(field: pa.Field) -> None:
    kind = arrow_files.value_type(field.type)
    if not (_is_dated(kind) or arrow_files.is_text(kind) or arrow_files.is_numeric(kind)):
        raise Refusal("columns", f"expected times in the column {quoted(field.name)}, found {field.type}")


def read_times(column: pa.Array) -> Times:
    column = decoded(column)
    if _is_dated(column.type):
        microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        seconds = to_numpy(microseconds.cast(pa.float64(), safe=False).fill_null(np.nan)) / 1e6
        return Times(seconds, np.ones(len(column), np.bool_), None)
    texts = arrow_files.as_text(column)
    values = read_reals(*string_buffers(texts))
    is_date = ~np.isfinite(values)
    if is_date.any():
        # Dates repeat, so each is parsed only once.
        encoded = pc.dictionary_encode(texts.filter(to_arrow(is_date)))
        seconds = np.array([_seconds(text) for text in encoded.dictionary.to_pylist()])
        values[is_date] = seconds[to_numpy(encoded.indices)]
    return Times(values, is_date, texts)


class TimeChecker:
    """Rejects the rows without a time. The first time decides between dates and numbers, which cannot be compared."""

    def __init__(self) -> None:
        self._has_dates: bool | None = None

    def check(self, times: Times, batch: RowBatch) -> None:
        def found(row: int) -> str:
            return "nothing" if times.texts is None else quoted(times.texts[row].as_py())

        expected = "expected a time: a number, or a date such as 2024-03-31 or 2024-03-31 18:30:00"
        batch.reject("bad-time", np.isnan(times.values), lambda row: f"{expected}, found {found(row)}")
        if self._has_dates is None and batch.good.any():
            self._has_dates = bool(times.is_date[batch.good.argmax()])
        kind = "a date" if self._has_dates else "a number"
        is_other = times.is_date != self._has_dates
        batch.reject("bad-time", is_other, lambda row: f"expected {kind} like the times before it, found {found(row)}")


def _is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _seconds(text: str) -> float:
    """The seconds since 1970, or NaN. A time without a zone counts as UTC, which keeps the order of such times."""
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
