"""Where the rows of operators lie while they are trained, with Adagrad's squares."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, addresses_of, zero_matrix
from pglite._support.machine import run_parts, slices
from pglite.scratch.partitions import Partitions

PART_ROWS = 1 << 13


class NodeRows:
    """These are all in memory. Rows from disk have addresses only while their partitions are held."""

    partitions: Partitions | None = None

    def __init__(self, addresses: NDArray[np.uintp], squares: Floats) -> None:
        self.rows = addresses
        self.squares = squares
        self.square_addresses = self._addresses_of(squares)

    def hold(self, partitions: tuple[int, ...]) -> None:
        """Bring up to two partitions into memory, and put all others back."""

    def visit(self, function: Callable[[slice], None], n_threads: int) -> None:
        """Call `function` with ranges of all nodes, each while it is held."""
        for parts in self._held_parts():
            run_parts(function, parts, n_threads)

    def new_matrix(self) -> Floats:
        """Zeros with a row for each node."""
        return zero_matrix(*self.squares.shape)

    def _addresses_of(self, squares: Floats) -> NDArray[np.uintp]:
        return addresses_of(squares)

    def _held_parts(self) -> Iterator[list[slice]]:
        yield list(slices(len(self.rows), PART_ROWS))


def rows_in_memory(addresses: NDArray[np.uintp], dim: int) -> NodeRows:
    return NodeRows(addresses, zero_matrix(len(addresses), dim))
