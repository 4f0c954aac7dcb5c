"""A table of nodes whose rows lie in a file. Only its keys and their counters are in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.row_store import RowStore
from pglite._support.arrays import Floats, Keys, Rows
from pglite._support.machine import run_parts, slices
from pglite._support.scratch import FiledArray, Scratch
from pglite.backends.local_table import LocalTable
from pglite.tables import snapshot
from pglite.training.tables import padded

_PART_FLOATS = 1 << 20
_PART_KEYS = 1 << 20


class DiskTable:
    """What a run with an output folder asks of a node type's Table. The optimizer must keep no state.

    The rows have no index. A run asks about all its keys at once, and they are moved to the front in their order.
    """

    _keys: Keys
    _counters: NDArray[np.uint32]  # Each key has its count and its stamp.
    _rows: FiledArray

    def __init__(self, like: LocalTable, scratch: Scratch) -> None:
        """It has the settings of the empty table that it is `like`."""
        self._storage = like.storage
        self._dim = self._storage.settings.dim
        self._part_rows = max(1, _PART_FLOATS // self._dim)
        self._scratch = scratch
        self._clear()

    def __len__(self) -> int:
        return len(self._keys)

    def keys(self) -> Keys:
        return self._keys

    def led_by(self, keys: Keys) -> FiledArray:
        """The padded rows, of which those of these distinct keys come first."""
        rows = self._find(keys)
        if not isinstance(rows, slice):
            is_other = np.ones(len(self), np.bool_)
            is_other[rows] = False
            self._keep(np.r_[rows, np.flatnonzero(is_other).astype(np.int32)])
        return self._rows

    def drain(self, keys: Keys, n_rows: int) -> Iterator[Floats]:
        rows = self.led_by(keys)
        self._clear()
        for part in slices(len(keys), n_rows):
            yield snapshot.as_floats(rows.read(part)[:, : self._dim])

    def ensure(self, keys: Keys, identities: Keys) -> None:
        rows = self._find(keys)
        is_new = np.zeros(len(keys), np.bool_) if isinstance(rows, slice) else rows < 0
        self._counters[rows if isinstance(rows, slice) else rows[~is_new], 1] = self._storage.clock
        del rows
        if not is_new.any():
            return
        first = len(self)
        if not is_new.all():
            keys, identities = keys[is_new], identities[is_new]
        self._keys = np.r_[self._keys, keys] if first else keys
        self._counters = np.pad(self._counters, ((0, len(keys)), (0, 0)))
        self._counters[first:, 1] = self._storage.clock
        self._rows.shape = (len(self), *self._rows.shape[1:])
        settings = self._storage.settings

        def start_rows(part: slice) -> None:
            store = self._new_store(part.stop - part.start)
            store.randomize(0, identities[part], settings.seed, settings.init_range)
            self._rows[first + part.start : first + part.stop] = self._padded(store, part.stop - part.start)

        if settings.init_range:
            run_parts(start_rows, slices(len(keys), self._part_rows), self._scratch.n_threads)

    def increment_counts(self, keys: Keys) -> None:
        self._counters[self._find(keys), 0] += 1

    def counts(self, keys: Keys) -> NDArray[np.uint32]:
        rows = self._find(keys)
        return self._counters[rows, 0] if isinstance(rows, slice) else np.where(rows < 0, 0, self._counters[rows, 0])

    def absent_keys(self) -> Keys:
        return self._keys[self._counters[:, 1] < self._storage.clock]

    def evict(self, *, max_age: int) -> Keys:
        is_old = self._counters[:, 1] < self._storage.clock - max_age
        evicted = self._keys[is_old]
        if len(evicted):
            self._keep(np.flatnonzero(~is_old).astype(np.int32))
        return evicted

    def write(self, folder: Path) -> snapshot.Stamps:
        def stored_values(rows: Rows) -> list[NDArray[Any]]:
            is_run = rows[-1] - rows[0] == len(rows) - 1
            return [self._rows[slice(rows[0], rows[-1] + 1) if is_run else rows, : self._dim]]

        return snapshot.write_rows(folder, self._storage, snapshot.Content(self._keys, self._counters, stored_values))

    def read(self, saved: snapshot.Snapshot) -> None:
        keys = [self._keys]
        counters = [self._counters]
        for own_keys, own_counters, values in snapshot.batches(saved, self._storage):
            keys.append(own_keys.copy())
            counters.append(own_counters)
            store = self._new_store(len(values))
            store.scatter(np.arange(len(values), dtype=np.int32), values)
            self._rows.append(self._padded(store, len(values)))
        self._keys = np.concatenate(keys)
        self._counters = np.concatenate(counters)

    def _find(self, keys: Keys) -> Rows | slice:
        """Each key's row, or -1."""
        if np.array_equal(self._keys[: len(keys)], keys):
            return slice(0, len(keys))
        rows = np.full(len(keys), -1, np.int32)
        if not len(self):
            return rows
        order = None if (self._keys[1:] > self._keys[:-1]).all() else self._keys.argsort(kind="stable")
        for part in slices(len(keys), _PART_KEYS):
            places = np.minimum(self._keys.searchsorted(keys[part], sorter=order), len(self) - 1)
            places = places if order is None else order[places]
            rows[part] = np.where(self._keys[places] == keys[part], places, -1)
        return rows

    def _keep(self, rows: Rows) -> None:
        """Copy these rows to a new file. They are a few ascending runs, so the old one is read in order."""
        kept = self._new_file()
        for part in slices(len(rows), self._part_rows):
            kept.append(self._rows[rows[part]])
        self._rows = kept
        self._keys = self._keys[rows]
        self._counters = self._counters[rows]

    def _clear(self) -> None:
        self._keys = np.empty(0, np.uint64)
        self._counters = np.empty((0, 2), np.uint32)
        self._rows = self._new_file()

    def _new_file(self) -> FiledArray:
        return self._scratch.zeros((0, padded(self._dim)), self._storage.values.dtype)

    def _new_store(self, n_rows: int) -> RowStore:
        store = RowStore(self._dim, self._dim, self._storage.values.precision)
        store.reserve(n_rows)
        return store

    def _padded(self, store: RowStore, n_rows: int) -> NDArray[Any]:
        values = store.as_stored(np.arange(n_rows, dtype=np.int32))
        return values if padded(self._dim) == self._dim else np.pad(values, ((0, 0), (0, -self._dim % padded(1))))
