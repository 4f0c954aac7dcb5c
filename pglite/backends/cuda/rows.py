"""Where a role's rows lie while a GPU trains them: on the card, or on the host with a wave's share travelling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.row_store import read_rows, write_rows
from pglite._support.arrays import Rows
from pglite._support.machine import run_parts, slices
from pglite.cuda.runtime import Array, cupy, pinned
from pglite.cuda.waves import Held, Numbering
from pglite.training.tables import Side

_PART_FLOATS = 1 << 19


class Resident:
    """All rows are copied to the card, and stay there. `widths` are those of a row, and of its state if it has one."""

    def __init__(self, side: Side, widths: list[int], n_threads: int) -> None:
        self._side = side
        self._n_threads = n_threads
        matrices = [cupy().empty((len(side.rows), width), np.float32) for width in widths]
        self.held = Held(*matrices)
        for addresses, on_card in self._parts():
            on_host = np.empty(on_card.shape, np.float32)
            _on_threads(read_rows, addresses, on_host, n_threads)
            on_card.set(on_host)

    def write_back(self) -> None:
        for addresses, on_card in self._parts():
            _on_threads(write_rows, addresses, on_card.get(), self._n_threads)

    def _parts(self) -> Iterator[tuple[NDArray[np.uintp], Array]]:
        for addresses, matrix in _pairs(self._side, self.held):
            for part in slices(len(addresses), max(1, 32 * _PART_FLOATS // matrix.shape[1])):
                yield addresses[part], matrix[part]


class Travelling:
    """Only a wave's rows are on the card. Of its two buffers, one is copied on `stream` while the other is trained."""

    def __init__(self, side: Side, widths: list[int], n_threads: int, numberings: list[Numbering], stream: Any) -> None:
        self._side = side
        self._n_threads = n_threads
        self._numberings = numberings
        self._stream = stream
        shapes = [(numberings[0].capacity, width) for width in widths]
        self.held: list[Held] = []
        for numbering in numberings:
            matrices = [cupy().empty(shape, np.float32) for shape in shapes]
            self.held.append(Held(*matrices)._replace(places=numbering.places))
        self._staging = [pinned(shape) for shape in shapes]
        self._numbers: dict[int, Rows] = {}

    def fetch(self, turn: int) -> None:
        """Start to copy a wave's rows to the card."""
        numbering = self._numberings[turn]
        count = int(numbering.count.get(self._stream)[0])
        self._numbers[turn] = numbering.items[:count].get(self._stream)
        for addresses, on_card, staged in self._parts(turn):
            _on_threads(read_rows, addresses, staged, self._n_threads)
            on_card.set(staged, self._stream)

    def retire(self, turn: int) -> None:
        """Copy a trained wave's rows back into the tables."""
        for addresses, on_card, staged in self._parts(turn):
            on_card.get(self._stream, out=staged)
            _on_threads(write_rows, addresses, staged, self._n_threads)

    def _parts(self, turn: int) -> Iterator[tuple[NDArray[np.uintp], Array, Any]]:
        numbers = self._numbers[turn]
        if not len(numbers):
            return
        for (addresses, matrix), staged in zip(_pairs(self._side, self.held[turn]), self._staging, strict=True):
            yield addresses.take(numbers), matrix[: len(numbers)], staged[: len(numbers)]


def _pairs(side: Side, held: Held) -> list[tuple[NDArray[np.uintp], Array]]:
    """The host's addresses with the card's matrix, for the rows and for any states."""
    pairs = [(side.rows, held[0])]
    if side.states is not None:
        pairs.append((side.states, held[1]))
    return pairs


def _on_threads(function: Any, addresses: NDArray[np.uintp], matrix: Any, n_threads: int) -> None:
    parts = slices(len(addresses), max(1, _PART_FLOATS // matrix.shape[1]))
    run_parts(lambda part: function(addresses[part], matrix[part]), parts, n_threads)
