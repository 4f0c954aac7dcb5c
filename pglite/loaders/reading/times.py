"""Reads the column of times that --holdout-by names: numbers, ISO 8601 text, or Arrow's dates and timestamps."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import decoded, string_buffers, to_arrow, to_numpy
from pglite._core.text import read_reals
from pglite.errors import quoted
from pglite.loaders.files import arrow_files
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.report import Refusal


class Times(NamedTuple):
    """A batch's times. Only their order matters."""

    values: NDArray[np.float64]  # A date counts as its seconds since 1970. A cell that holds no time is NaN.
    is_date: NDArray[np.bool_]
    texts: pa.Array | None  # These are the cells, for messages.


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
