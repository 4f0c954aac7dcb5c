"""The rows of operators on disk, of which two partitions are in memory at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats
from pglite._support.machine import ceil_div, free_memory
from pglite.scratch.arrays import FiledArray
from pglite.scratch.partitions import HeldPartition, Partitions
from pglite.training.relations.rows import NodeRows

_HELD_SHARE = 0.8
_LEAST_ROOM = 32 << 20


def partition_count(n_bytes: int, spare_bytes: int) -> int:
    room = max(_HELD_SHARE * (free_memory() - spare_bytes), _LEAST_ROOM)
    return 1 if n_bytes <= room else ceil_div(2 * n_bytes, int(room))


class FiledRows(NodeRows):
    partitions: Partitions

    def __init__(self, files: Sequence[tuple[slice, FiledArray]], dim: int, spare_bytes: int) -> None:
        """`files` have each node type's nodes and their rows. The trainer will take `spare_bytes` more."""
        nodes, file = files[-1]
        self._scratch = file.scratch
        squares = self._scratch.zeros((nodes.stop, dim), np.float32)
        super().__init__(np.zeros(nodes.stop, np.uintp), squares.as_array())
        count = partition_count(nodes.stop * (file.row_bytes + squares.row_bytes), spare_bytes + 16 * nodes.stop)
        self.partitions = Partitions(nodes.stop, count, file.row_bytes)
        self._files = (files, [(slice(0, nodes.stop), squares)])
        self._held: dict[int, list[HeldPartition]] = {}

    def hold(self, partitions: tuple[int, ...]) -> None:
        leaving = [self._held.pop(each) for each in self._held.keys() - set(partitions)]
        for partition in set(partitions) - self._held.keys():
            # The room of a partition that leaves is used again, since fresh memory would have to be cleared.
            rooms = leaving.pop() if leaving else [HeldPartition(self.partitions, files) for files in self._files]
            nodes = self.partitions.nodes(partition)
            for room, addresses in zip(rooms, (self.rows, self.square_addresses), strict=True):
                room.swap_for(partition)
                addresses[nodes] = room.addresses[: len(nodes)]
            self._held[partition] = rooms
        for room in (room for rooms in leaving for room in rooms):
            room.swap_for(None)

    def new_matrix(self) -> Floats:
        return self._scratch.zeros(self.squares.shape, np.float32).as_array()

    def _addresses_of(self, squares: Floats) -> NDArray[np.uintp]:
        return np.zeros(len(squares), np.uintp)

    def _held_parts(self) -> Iterator[list[slice]]:
        for partition in range(self.partitions.count):
            self.hold((partition,))
            yield list(self.partitions.stripes(partition))
        self.hold(())
