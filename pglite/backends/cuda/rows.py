"""Where a family's rows lie while a GPU trains them: on the card, or on the host with a round's share travelling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Rows
from pglite._core.row_store import read_rows, write_rows
from pglite._machine import run_parts, slices
from pglite.cuda.rounds import Held, Numbering
from pglite.cuda.runtime import Array, cupy, pinned
from pglite.training.tables import Side

_PART_FLOATS = 1 << 19


class Resident:
    """`widths` are those of a row, and of its state if it has one."""

    def __init__(self, side: Side, widths: list[int], n_threads: int) -> None:
        self._side, self._n_threads = side, n_threads
        self.held = Held(*(cupy().empty((len(side.rows), width), np.float32) for width in widths))
        for addresses, on_card in self._parts():
            on_card.set(_move(read_rows, addresses, np.empty(on_card.shape, np.float32), n_threads))

    def write_back(self) -> None:
        for addresses, on_card in self._parts():
            _move(write_rows, addresses, on_card.get(), self._n_threads)

    def _parts(self) -> Iterator[tuple[NDArray[np.uintp], Array]]:
        for addresses, matrix in _pairs(self._side, self.held):
            for part in slices(len(addresses), max(1, 32 * _PART_FLOATS // matrix.shape[1])):
                yield addresses[part], matrix[part]


class Travelling:
    """Two buffers on the card, so that one is copied on `stream` while the other is trained."""

    def __init__(self, side: Side, widths: list[int], n_threads: int, numberings: list[Numbering], stream: Any) -> None:
        self._side, self._n_threads, self._numberings, self._stream = side, n_threads, numberings, stream
        shapes = [(numberings[0].capacity, width) for width in widths]
        self.held = [
            Held(*(cupy().empty(shape, np.float32) for shape in shapes))._replace(places=each.places)
            for each in numberings
        ]
        self._staging = list(map(pinned, shapes))
        self._items: dict[int, Rows] = {}

    def fetch(self, turn: int) -> None:
        """Starts the copy to the card."""
        numbering = self._numberings[turn]
        count = int(numbering.count.get(self._stream)[0])
        self._items[turn] = numbering.items[:count].get(self._stream)
        for addresses, on_card, staged in self._parts(turn):
            on_card.set(_move(read_rows, addresses, staged, self._n_threads), self._stream)

    def retire(self, turn: int) -> None:
        for addresses, on_card, staged in self._parts(turn):
            _move(write_rows, addresses, on_card.get(self._stream, out=staged), self._n_threads)

    def _parts(self, turn: int) -> Iterator[tuple[NDArray[np.uintp], Array, Any]]:
        items = self._items[turn]
        for (addresses, matrix), staged in zip(_pairs(self._side, self.held[turn]), self._staging, strict=True):
            if len(items):
                yield addresses.take(items), matrix[: len(items)], staged[: len(items)]


def _pairs(side: Side, held: Held) -> list[tuple[NDArray[np.uintp], Array]]:
    return [(addresses, matrix) for addresses, matrix in zip(side[:2], held[:2], strict=True) if addresses is not None]


def _move(function: Any, addresses: NDArray[np.uintp], matrix: Any, n_threads: int) -> Any:
    parts = slices(len(addresses), max(1, _PART_FLOATS // matrix.shape[1]))
    run_parts(lambda part: function(addresses[part], matrix[part]), parts, n_threads)
    return matrix
