"""The vectors of a Parquet file, a row group at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pglite._support.arrays import Floats, to_numpy
from pglite._support.machine import ordered_map, thread_count

_MOST_READERS = 4


class StoredVectors:
    """It is indexed like the matrix, but reads only the rows that are asked for. One thread may use it."""

    def __init__(self, file: pa.NativeFile, dim: int) -> None:
        self._file = file
        self._metadata = pq.read_metadata(file)
        sizes = [self._metadata.row_group(number).num_rows for number in range(self._metadata.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self.shape = (int(self._starts[-1]), dim)
        self._sweep: Iterator[tuple[int, Floats]] = iter(())
        self._number = -1
        self._group = np.empty((0, dim), np.float32)
        self._last_read = (-1, self._group)  # Ascending rows are often asked for a few at a time.

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> Floats:
        """A search asks for one slice after another, so the groups that follow a slice are read ahead."""
        is_sweep = isinstance(rows, slice)
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows % len(self)
        numbers = self._starts.searchsorted(wanted, "right") - 1
        vectors = np.empty((len(wanted), self.shape[1]), np.float32)
        for number in np.unique(numbers).tolist():
            group = self._swept_to(number) if is_sweep else self._read_again(number)
            vectors[numbers == number] = group[wanted[numbers == number] - self._starts[number]]
        return vectors

    def groups(self, first: int = 0) -> Iterator[Floats]:
        n_readers = min(thread_count(None), _MOST_READERS)
        return ordered_map(self._read, range(first, len(self._starts) - 1), n_readers)

    def _swept_to(self, number: int) -> Floats:
        if number != self._number:
            if number != self._number + 1 or not number:
                self._sweep = enumerate(self.groups(number), number)
            self._number, self._group = next(self._sweep)
        return self._group

    def _read_again(self, number: int) -> Floats:
        last = self._last_read
        if last[0] != number:
            last = self._last_read = (number, self._read(number))
        return last[1]

    def _read(self, number: int) -> Floats:
        file = pq.ParquetFile(self._file, metadata=self._metadata)
        return vectors_of(file.read_row_group(number, ["embedding"], use_threads=False))


def vectors_of(group: pa.Table) -> Floats:
    column = group["embedding"]
    return to_numpy(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
