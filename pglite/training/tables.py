"""The tables of one role under one numbering, which is all that a pass knows of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._arrays import Floats, Keys, Offsets, Rows
from pglite._machine import slices
from pglite.lod.tensor import LoDTensor
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable


class Table(Protocol):
    """What a run needs of a table, whether it lies in this process or in shards elsewhere."""

    @property
    def dim(self) -> int: ...
    def __len__(self) -> int: ...
    def keys(self) -> Keys: ...
    def has(self, keys: ArrayLike) -> NDArray[np.bool_]: ...
    def get(self, keys: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]: ...
    def set(self, keys: ArrayLike, values: ArrayLike) -> None: ...
    def counters(self, keys: ArrayLike) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]: ...
    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys: ...
    def pull_pooled(self, keys: LoDTensor, *, grow: bool) -> Floats: ...
    def _ensure(self, keys: Keys, identities: Keys) -> None: ...
    def _count(self, keys: Keys) -> None: ...
    def _absent_keys(self) -> Keys: ...
    def _rekey(self) -> None: ...
    def _write(self, folder: Path) -> snapshot.Stamps: ...
    def _read(self, saved: snapshot.Snapshot) -> None: ...
    def _here(self) -> SparseTable: ...


class LocalTable(SparseTable):
    def _ensure(self, keys: Keys, identities: Keys) -> None:
        """Stamp the keys, and give new ones rows, whose first values follow from their identities."""
        self._storage.ensure(keys, identities)

    def _count(self, keys: Keys) -> None:
        self._storage.find(keys, count=True)

    def _absent_keys(self) -> Keys:
        index = self._storage.index
        return index.keys()[index.counters()[:, 1] < self.clock]

    def _rekey(self) -> None:
        """Make each key's place in keys() its key."""
        self._storage.rekey(np.arange(len(self), dtype=np.uint64))

    def _write(self, folder: Path) -> snapshot.Stamps:
        return snapshot.write(folder, self._storage)

    def _write_shard(self, folder: Path, shard: int, first: int) -> snapshot.Stamps:
        return snapshot.write_shard(folder, self._storage, shard, first)

    def _rows(self, part: slice) -> list[NDArray[Any]]:
        """The keys, counters, values and any states of some rows, for _append."""
        storage, rows = self._storage, np.arange(part.start, part.stop, dtype=np.int32)
        held = [storage.gather(store, rows) for store in storage.stores]
        return [storage.index.keys()[rows], storage.index.counters()[rows], *held]

    def _append(self, keys: Keys, counters: NDArray[np.uint32], *held: Floats) -> None:
        rows = np.arange(len(self), len(self) + len(keys), dtype=np.int32)
        self._storage.append(keys, counters)
        for store, values in zip(self._storage.stores, held, strict=True):
            store.scatter(rows, values)

    def _read(self, saved: snapshot.Snapshot, part: tuple[int, int] = (0, 1)) -> None:
        clock = self.clock
        snapshot.read(saved, self._storage, *part)
        self.clock = clock

    def _here(self) -> SparseTable:
        return self


class Side(NamedTuple):
    """For the kernel: where rows lie, by number."""

    rows: NDArray[np.uintp]
    states: NDArray[np.uintp] | None = None
    slot_parts: Floats | None = None
    slot_grads: Floats | None = None
    has_slots: NDArray[np.uint8] | None = None

    def take(self, numbers: NDArray[np.integer]) -> "Side":
        return Side(self.rows.take(numbers), None if self.states is None else self.states.take(numbers))


@dataclass(frozen=True)
class Family:
    """Item i has the key keys[i], in the table t with firsts[t] <= i < firsts[t + 1]. A node is its own item."""

    tables: Sequence[Table]
    firsts: Offsets
    keys: Keys

    @classmethod
    def of(cls, tables: Sequence[Table], keys: Sequence[Keys], identities: Sequence[Keys]) -> "Family":
        """Every item gets its row now, so the tables keep their shape while they are trained."""
        for table, own, seeds in zip(tables, keys, identities, strict=True):
            for part in slices(len(own), (1 << 24) // max(table.dim, 16)):
                table._ensure(own[part], seeds[part])
        return cls(tables, np.cumsum([0, *map(len, keys)]), keys[0] if len(keys) == 1 else np.concatenate(keys))

    def split(self, items: Rows) -> Iterator[tuple[Table, slice]]:
        """Ascending `items`, table by table."""
        cuts = items.searchsorted(self.firsts)
        return ((table, slice(*cuts[number : number + 2])) for number, table in enumerate(self.tables))

    def get(self, items: Rows) -> Floats:
        return np.vstack([table.get(self.keys[items[part]])[0] for table, part in self.split(items)])

    def set(self, items: Rows, values: Floats) -> None:
        for table, part in self.split(items):
            table.set(self.keys[items[part]], values[part])

    def count(self, chosen: NDArray[np.bool_]) -> None:
        for table, own, keys in zip(
            self.tables, *(np.split(each, self.firsts[1:-1]) for each in (chosen, self.keys)), strict=True
        ):
            table._count(keys[own])

    def side(self) -> Side:
        """For tables in this process. Good until a row is removed."""
        rows, states = [], []
        for table, keys in zip(self.tables, np.split(self.keys, self.firsts[1:-1]), strict=True):
            storage = table._here()._storage
            rows.append(storage.values.addresses(found := storage.find(keys)))
            states += [] if storage.state is None else [storage.state.addresses(found)]
        return Side(np.concatenate(rows), np.concatenate(states) if states else None)
