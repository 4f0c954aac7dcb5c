"""A run's table in this process: a SparseTable, with the operations that only a run needs."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Keys
from pglite._support.machine import slices
from pglite.lod.tensor import LoDTensor
from pglite.options.run import RunOptions
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable
from pglite.tables.storage import Storage
from pglite.training.tables import Side, padded

_COPY_ROWS = 1 << 16


class LocalTable:
    """A pglite.training.tables.Table."""

    def __init__(self, options: RunOptions, space: str, role: str, run: int, *, as_floats: bool = False) -> None:
        seeds = np.random.SeedSequence([options.seed, zlib.crc32(f"{space}/{role}".encode())])
        settings = options.table_settings(role)
        self._table = SparseTable(
            dim=options.dim,
            optimizer=settings.optimizer,
            lr=settings.lr,
            shards=options.shards,
            seed=int(seeds.generate_state(1, np.uint64)[0]),
            threads=options.threads,
            init_range=settings.init_range,
            clip=settings.clip,
        )
        self.storage.lay_out_rows(padded(options.dim), 32 if as_floats else settings.precision)
        self._table.clock = run
        # It makes an empty table that holds floats, as a user's does, whatever the precision of the run.
        self.twin = partial(LocalTable, options, space, role, run, as_floats=True)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def storage(self) -> Storage:
        return self._table._storage

    def keys(self) -> Keys:
        return self._table.keys()

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return self._table.has(keys)

    def get(self, keys: Keys) -> Floats:
        values, _ = self._table.get(keys)
        return values

    def reader(self, keys: Keys, *, frees: bool) -> Callable[[slice], Floats]:
        if not frees:
            return lambda part: self.get(keys[part])
        store = self.storage.values
        # A warm start leaves the rows in another order, in which no block could be freed before the end.
        store.bring_to_front(self.storage.find(keys))
        self._table = self.twin()._table

        def read(part: slice) -> Floats:
            values = self.storage.gather(store, np.arange(part.start, part.stop, dtype=np.int32))
            store.free_before(part.stop)
            return values

        return read

    def set(self, keys: Keys, values: Floats) -> None:
        self._table.set(keys, values)

    def pull_pooled(self, keys: LoDTensor, *, grow: bool) -> Floats:
        return self._table.pull_pooled(keys, grow=grow)

    def ensure(self, keys: Keys, identities: Keys) -> None:
        for part in slices(len(keys), _COPY_ROWS):
            self.storage.ensure(keys[part], identities[part])

    def increment_counts(self, keys: Keys) -> None:
        self.storage.find(keys, count=True)

    def counts(self, keys: Keys) -> NDArray[np.uint32]:
        counts, _ = self._table.counters(keys)
        return counts

    def absent_keys(self) -> Keys:
        index = self.storage.index
        stamps = index.counters()[:, 1]
        return index.keys()[stamps < self._table.clock]

    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys:
        return self._table.evict(min_count=min_count, max_age=max_age)

    def renumber_keys(self) -> None:
        self.storage.rekey(np.arange(len(self), dtype=np.uint64))

    def addresses(self, keys: Keys) -> Side:
        storage = self.storage
        rows = storage.find(keys)
        states = None if storage.state is None else storage.state.addresses(rows)
        return Side(storage.values.addresses(rows), states)

    def write(self, folder: Path) -> snapshot.Stamps:
        return snapshot.write(folder, self.storage)

    def read(self, saved: snapshot.Snapshot) -> None:
        """The clock stays this run's."""
        run = self._table.clock
        snapshot.read(saved, self.storage, 0, 1)
        self._table.clock = run

    def gathered(self) -> Self:
        return self

    def to_sparse_table(self) -> SparseTable:
        copy = self.twin()
        for part in slices(len(self), _COPY_ROWS):
            copy.append(*self._take(part))
        return copy._table

    def _take(self, part: slice) -> list[NDArray[Any]]:
        """The keys, counters, values and any optimizer states of some rows, as `append` takes them."""
        storage = self.storage
        rows = np.arange(part.start, part.stop, dtype=np.int32)
        matrices = [storage.gather(store, rows) for store in storage.stores]
        return [storage.index.keys()[rows], storage.index.counters()[rows], *matrices]

    def append(self, keys: Keys, counters: NDArray[np.uint32], *matrices: Floats) -> None:
        rows = np.arange(len(self), len(self) + len(keys), dtype=np.int32)
        self.storage.append(keys, counters)
        for store, values in zip(self.storage.stores, matrices, strict=True):
            store.scatter(rows, values)
