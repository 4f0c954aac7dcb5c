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
    """It is indexed like the matrix, but reads only the rows that are asked for."""

    def __init__(self, file: pa.NativeFile, dim: int) -> None:
        self._file = file
        self._metadata = pq.read_metadata(file)
        sizes = [self._metadata.row_group(number).num_rows for number in range(self._metadata.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self.shape = (int(self._starts[-1]), dim)
        self._n_readers = min(thread_count(None), _MOST_READERS)
        self._held: dict[int, Floats] = {}  # Ascending rows are often asked for a few at a time.

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> Floats:
        """A search asks for one slice after another, so the groups that follow a slice are read ahead."""
        is_sweep = isinstance(rows, slice)
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows) % len(self)
        numbers = self._starts.searchsorted(wanted, "right") - 1
        vectors = np.empty((len(wanted), self.shape[1]), np.float32)
        for number in np.unique(numbers).tolist():
            group = self._group(number, self._n_readers if is_sweep else 1)
            vectors[numbers == number] = group[wanted[numbers == number] - self._starts[number]]
        return vectors

    def groups(self) -> Iterator[Floats]:
        return ordered_map(self._read, range(len(self._starts) - 1), self._n_readers)

    def _group(self, number: int, n_read: int) -> Floats:
        """No reader outlives the call. A pool that the garbage collector had to stop could deadlock any thread."""
        held = self._held
        if number not in held:
            numbers = range(number, min(number + n_read, len(self._starts) - 1))
            held = self._held = dict(zip(numbers, ordered_map(self._read, numbers, n_read), strict=True))
        return held[number]

    def _read(self, number: int) -> Floats:
        file = pq.ParquetFile(self._file, metadata=self._metadata)
        return vectors_of(file.read_row_group(number, ["embedding"], use_threads=False))


def vectors_of(group: pa.Table) -> Floats:
    column = group["embedding"]
    return to_numpy(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
