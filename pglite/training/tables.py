"""What a run needs of a table, and how kernels are told where its rows lie."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import skipgram
from pglite._core.optimizers import first_state
from pglite._core.row_store import read_rows, write_rows
from pglite._support.arrays import Floats, Keys
from pglite._support.machine import slices
from pglite.lod.tensor import LoDTensor
from pglite.options.run import RunOptions
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable

_PART_ROWS = 1 << 13


class Side(NamedTuple):
    """The addresses of some rows, by number. Kernels see these, and never keys or shards."""

    rows: NDArray[np.uintp]
    states: NDArray[np.uintp] | None = None  # The optimizer's state for each row, if it keeps one.
    slot_parts: Floats | None = None  # What each node's slots add to its row.
    slot_grads: Floats | None = None  # The kernel adds the gradients of those parts here.
    has_slots: NDArray[np.uint8] | None = None

    def take(self, numbers: NDArray[np.integer]) -> "Side":
        states = None if self.states is None else self.states.take(numbers)
        return Side(self.rows.take(numbers), states)


class Table(Protocol):
    """Rows under keys, in this process or in a scratch. A backend makes them.

    A key's count is the number of runs that trained it, and its stamp is the last run whose input had it.
    """

    def __len__(self) -> int: ...

    def keys(self) -> Keys: ...

    def has(self, keys: Keys) -> NDArray[np.bool_]: ...

    def get(self, keys: Keys) -> Floats: ...

    def reader(self, keys: Keys, *, frees: bool) -> Callable[[slice], Floats]:
        """It gives the rows of ascending ranges of distinct keys. If it `frees` them as it goes, no key is left."""

    def set(self, keys: Keys, values: Floats) -> None: ...

    def pull_pooled(self, keys: LoDTensor, *, grow: bool) -> Floats:
        """The sum of the rows of each span of keys."""

    def ensure(self, keys: Keys, identities: Keys) -> None:
        """Stamp the keys, and give new ones rows, whose first values follow from their identities."""

    def increment_counts(self, keys: Keys) -> None:
        """Add one to the count of each key."""

    def counts(self, keys: Keys) -> NDArray[np.uint32]: ...

    def absent_keys(self) -> Keys:
        """The keys that this run has not stamped."""

    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys: ...

    def renumber_keys(self) -> None:
        """Replace each key by its place in keys()."""

    def addresses(self, keys: Keys) -> Side:
        """Where the rows lie, until one is removed. Only a table in this process can tell."""

    def write(self, folder: Path) -> snapshot.Stamps: ...

    def read(self, saved: snapshot.Snapshot) -> None: ...

    def gathered(self) -> "Table":
        """A table in this process with the same rows, which outlives the backend."""

    def to_sparse_table(self) -> SparseTable:
        """A copy that a user of the library may change."""


def join_sides(sides: list[Side]) -> Side:
    """The rows of several tables under one numbering."""
    rows = np.concatenate([side.rows for side in sides])
    states = [side.states for side in sides if side.states is not None]
    return Side(rows, np.concatenate(states) if states else None)


def scale_rows(addresses: NDArray[np.uintp], dim: int, factor: float) -> None:
    for part in slices(len(addresses), _PART_ROWS):
        rows = np.empty((part.stop - part.start, dim), np.float32)
        read_rows(addresses[part], rows)
        write_rows(addresses[part], rows * np.float32(factor))


def padded(dim: int) -> int:
    """The number of floats that kernels take a row to have."""
    return -(-dim // skipgram.ROW_ALIGNMENT) * skipgram.ROW_ALIGNMENT


def row_widths(optimizer: str, dim: int) -> list[int]:
    """The floats in a row, and then in its optimizer's state if there is one."""
    state_width = len(first_state(optimizer, dim))
    return [dim, state_width] if state_width else [dim]


def widths_of(options: RunOptions, role: str) -> list[int]:
    return row_widths(options.table_settings(role).optimizer, options.dim)
