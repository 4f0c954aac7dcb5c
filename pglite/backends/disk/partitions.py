"""Cuts the nodes into partitions, and moves a partition's rows between their files and memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows, mapped_zeros
from pglite._support.machine import ceil_div
from pglite._support.scratch import FiledArray

_STRIPE_BYTES = 4 << 20
_FEWEST_STRIPES = 64


class Partitions:
    """Stripes of consecutive nodes are dealt to the partitions in turn.

    Negatives come from one partition, and the order of ids may follow communities, so each needs many stripes.
    """

    def __init__(self, n_nodes: int, count: int, row_bytes: int) -> None:
        self.count = min(count, n_nodes)
        stripe_rows = min(_STRIPE_BYTES // row_bytes, n_nodes // (self.count * _FEWEST_STRIPES))
        self.stripe_bits = max(1, stripe_rows).bit_length() - 1
        stripes = np.arange(ceil_div(n_nodes, 1 << self.stripe_bits), dtype=np.int32)
        self.of_stripes = stripes % np.int32(self.count)
        # A node less its stripe's shift is its row in its partition.
        self.shifts = (stripes - stripes // np.int32(self.count)) << np.int32(self.stripe_bits)
        self.most_rows = ceil_div(len(stripes), self.count) << self.stripe_bits
        self._n_nodes = n_nodes

    def stripes(self, partition: int) -> Iterator[slice]:
        size = 1 << self.stripe_bits
        starts = range(partition * size, self._n_nodes, self.count * size)
        return (slice(start, min(start + size, self._n_nodes)) for start in starts)

    def nodes(self, partition: int) -> Rows:
        return np.concatenate([np.arange(each.start, each.stop, dtype=np.int32) for each in self.stripes(partition)])


class HeldPartition:
    """Room for one partition of a role's rows. `files` have each node type's nodes and their rows."""

    def __init__(self, partitions: Partitions, files: Sequence[tuple[slice, FiledArray]]) -> None:
        self._partitions = partitions
        self._files = files
        _, first_file = files[0]
        self._rows = mapped_zeros((partitions.most_rows, first_file.shape[1]), first_file.dtype)
        self._held: int | None = None

    def addresses(self, rows: Rows) -> NDArray[np.uintp]:
        return (self._rows.ctypes.data + rows.astype(np.int64) * self._rows.strides[0]).view(np.uintp)

    def swap_for(self, partition: int | None) -> None:
        """Write back the partition that it holds, and read this one."""
        for file, in_file, rows in self._runs(self._held):
            file[in_file] = rows
        self._held = partition
        for file, in_file, rows in self._runs(partition):
            file.read(in_file, rows)

    def _runs(self, partition: int | None) -> Iterator[tuple[FiledArray, slice, NDArray[Any]]]:
        first_row = 0
        for stripe in () if partition is None else self._partitions.stripes(partition):
            for nodes, file in self._files:
                start, stop = max(stripe.start, nodes.start), min(stripe.stop, nodes.stop)
                if start < stop:
                    rows = self._rows[first_row : first_row + stop - start]
                    yield file, slice(start - nodes.start, stop - nodes.start), rows
                    first_row += len(rows)
