"""Reads and writes Paddle's SelectedRows record, and converts it to and from a SparseTable."""

import os
import struct
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._support.checks import MAX_INT64, as_integers, as_numbers, in_range, one_of
from pglite._support.disk import replacing
from pglite.paddle.records import VERSION, RecordReader, body_parts
from pglite.tables.sparse_table import SparseTable


class SelectedRows:
    """Some rows of a large tensor, each with its key.

    value[i] belongs to the key rows[i]. Keys may repeat, and `value` may have spare rows at its end.
    `height` is the row count of the dense tensor that the record stands for. As in Paddle, keys are not held to it.
    Keys are int64; an array of uint64 is taken by bit pattern.
    """

    def __init__(self, rows: ArrayLike, value: ArrayLike, height: int) -> None:
        if isinstance(rows, np.ndarray) and rows.dtype == np.uint64:
            rows = rows.view(np.int64)
        self.rows: NDArray[np.int64] = as_integers("rows", rows, np.int64)
        self.value: NDArray[Any] = as_numbers("value", value)
        self.height = in_range("height", height, -MAX_INT64 - 1)
        if not self.value.ndim or len(self.value) < len(self.rows):
            raise ValueError(
                f"value must have a row for each of {len(self.rows)} keys, found the shape {self.value.shape}"
            )

    def __repr__(self) -> str:
        return f"<SelectedRows: {len(self.rows):,} keys, {self.value.dtype} {list(self.value.shape)}>"

    @classmethod
    def from_table(cls, table: SparseTable, height: int | None = None) -> Self:
        """A table's keys, in order, and their values. `height` is by default one more than the largest key."""
        if not isinstance(table, SparseTable):
            raise TypeError(f"table must be a SparseTable, found {type(table).__name__}")
        keys = table.keys()
        values, found = table.get(keys)
        if not found.all():
            # Another thread has removed some keys since they were listed.
            keys = keys[found]
            values = values[found]
        rows = keys.view(np.int64)
        if height is None:
            largest = int(rows.max(initial=-1))
            height = min(largest + 1, MAX_INT64)
        return cls(rows, values, height)

    def to_table(self, *, duplicates: str | None = None, **options: Any) -> SparseTable:
        """A table of the keys' rows as float32, made with SparseTable's `options`.

        If a key repeats, `duplicates` must say which row it gets: their "sum", or the "last".
        """
        # The fields may have been changed, so a new record checks them again.
        record = SelectedRows(self.rows, self.value, self.height)
        keys = record.rows.view(np.uint64)
        values = record.value[: len(keys)]
        if duplicates is not None:
            one_of("duplicates", duplicates, ("sum", "last"))
        if values.ndim != 2 or values.dtype.kind != "f":
            raise ValueError(
                f"a table needs a matrix of floats, found {values.dtype} of the shape {record.value.shape}"
            )
        table = SparseTable(values.shape[1], **options)
        table.set(keys, values)
        if len(table) < len(keys) and duplicates != "last":
            distinct, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
            if duplicates is None:
                key = distinct.view(np.int64)[counts.argmax()]
                raise ValueError(f'key {key} stands {counts.max()} times; pass duplicates="sum" or duplicates="last"')
            grouped = values[np.argsort(groups, kind="stable")]
            group_starts = counts.cumsum() - counts
            sums = np.add.reduceat(grouped, group_starts, dtype=np.float64)
            table.set(distinct, sums)
        return table


def read_selected_rows(path: str | os.PathLike[str]) -> SelectedRows:
    """The record in a file, with its duplicates and spare rows. A cut or malformed file is a DataError."""
    with Path(path).open("rb") as file:
        reader = RecordReader(file, "SelectedRows")
        reader.version()
        n_keys = reader.number("<u8", "the count of keys")
        rows = reader.array("<i8", n_keys, "the keys")
        height = reader.number("<i8", "the height")
        body = reader.body()
        value = reader.elements(body, 0, body.shape)
        try:
            return SelectedRows(rows, value, height)
        except ValueError as error:
            raise reader.refusal(str(error)) from None


def write_selected_rows(path: str | os.PathLike[str], record: SelectedRows, *, bfloat16: bool = False) -> None:
    """Write the bytes that Paddle would, in one atomic step."""
    if not isinstance(record, SelectedRows):
        raise TypeError(f"record must be a SelectedRows, found {type(record).__name__}")
    record = SelectedRows(record.rows, record.value, record.height)
    parts = [
        VERSION,
        struct.pack("<Q", len(record.rows)),
        record.rows.astype("<i8").tobytes(),
        struct.pack("<q", record.height),
    ]
    parts += body_parts(record.value, bfloat16)
    with replacing(Path(path)) as file:
        file.writelines(parts)
