"""What a table holds on the GPU, in cupy arrays."""

from typing import Any

import numpy as np

from pglite._core import optimizers
from pglite._support.arrays import Floats, Offsets
from pglite._support.checks import as_keys, as_numbers
from pglite._support.machine import slices
from pglite.cuda.runtime import Array, as_array, cupy, is_on_device, require_gpu, upload
from pglite.cuda.tables import GpuGroups, GpuKeyIndex, GpuRowStore
from pglite.tables.storage import MAX_GRADIENT, Settings, Storage, bad_gradient, require_room

_PART_FLOATS = 1 << 24


class GpuStorage:
    """The GPU's version of Storage, whose methods of the same names say what these do."""

    def __init__(self, settings: Settings, n_shards: int, n_threads: int) -> None:
        require_gpu()
        self.xp = cupy()
        self.settings = settings
        self.n_threads = n_threads
        self.clock = 0
        self.index = GpuKeyIndex(n_shards)
        self.waiting = GpuKeyIndex()
        self._first_state = upload(optimizers.first_state(settings.optimizer, settings.dim))
        self.values = GpuRowStore(settings.dim)
        self.state = GpuRowStore(len(self._first_state)) if len(self._first_state) else None
        self.stores = [self.values] if self.state is None else [self.values, self.state]

    @staticmethod
    def settle() -> None:
        """Wait for the GPU, since the next call may come on another stream, and the caller may reuse its arrays."""
        cupy().cuda.get_current_stream().synchronize()

    def as_keys(self, keys: Any) -> Array:
        if not is_on_device(keys):
            return upload(as_keys(keys))
        array = as_array(keys)
        if not _are_keys(array):
            as_keys(array.get())  # The host's check raises an error that says what is wrong.
        return self.xp.ascontiguousarray(array, np.uint64)

    def as_floats(self, name: str, values: Any) -> Array:
        if not is_on_device(values):
            with np.errstate(over="ignore"):
                floats = as_numbers(name, values, "fiu").astype(np.float32, order="C")
            return self.xp.asarray(floats)
        array = as_array(values)
        as_numbers(name, np.empty(0, array.dtype), "fiu")  # This checks the dtype without copying to the host.
        return array.astype(np.float32, order="C", copy=False)

    def is_finite(self, values: Array) -> bool:
        return bool(self.xp.isfinite(values).all())

    def find(self, keys: Array, *, values: Array | None = None) -> Array:
        rows = self.index.find(keys)
        if values is not None:
            self.values.gather(rows, values)
        return rows

    def find_waiting(self, keys: Array) -> Array:
        return self.waiting.find(keys)

    def visit(self, keys: Array, values: Array | None) -> Array:
        rows = self._admit(keys, self.index.find(keys, self.clock), count=True)
        if values is not None:
            self.values.gather(rows, values)
        return rows

    def ensure(self, keys: Array) -> Array:
        rows = self._admit(keys, self.index.find(keys), count=False)
        self.index.stamp(rows, self.clock)
        return rows

    def scatter(self, rows: Array, matrices: list[Array]) -> None:
        for store, matrix in zip(self.stores, matrices, strict=False):
            store.scatter(rows, matrix)

    def remove(self, rows: Array) -> None:
        self.index.remove(rows, self.stores)

    def pool(self, rows: Array, offsets: Offsets, scales: Floats) -> Array:
        return self.values.pool(rows, upload(offsets), upload(scales))

    def update(self, rows: Array, grads: Array, spans: Offsets | None, *, mean: bool, stamp: bool) -> None:
        groups = GpuGroups(rows, grads, upload(spans)) if len(rows) else None
        n_summed = 1 if mean or groups is None else max(1, groups.longest)
        if not (self.xp.abs(grads) <= MAX_GRADIENT / n_summed).all():
            raise bad_gradient(grads.get())
        if groups is not None:
            if stamp:
                self.index.stamp(groups.rows, self.clock)
            settings = self.settings
            clip = settings.clip or 0
            groups.update(self.values, self.state, mean=mean, optimizer=settings.optimizer, lr=settings.lr, clip=clip)

    def to_host(self) -> Storage:
        host = Storage(self.settings, self.index.n_shards, self.n_threads)
        host.clock = self.clock
        places = np.empty(len(self.waiting), np.int32)
        host.waiting.add(self.waiting.keys().get(), places, self.waiting.counters().get())
        host.append(self.index.keys().get(), self.index.counters().get())
        for part, rows in self._parts(len(self.index)):
            for store, host_store in zip(self.stores, host.stores, strict=True):
                host_store.scatter(rows, store.matrix[part].get())
        return host

    def fill_from(self, host: Storage) -> None:
        self.clock = host.clock
        self.waiting.append(upload(host.waiting.keys()), upload(host.waiting.counters()))
        self.index.append(upload(host.index.keys()), upload(host.index.counters()))
        for store, source in zip(self.stores, host.stores, strict=True):
            store.reserve(len(self.index))
            for part, rows in self._parts(len(self.index)):
                store.matrix[part].set(host.gather(source, rows))

    def _parts(self, n_rows: int) -> list[tuple[slice, Any]]:
        """Ranges of rows to copy at a time, each as a slice and as an array."""
        parts = slices(n_rows, max(1, _PART_FLOATS // self.settings.dim))
        return [(part, np.arange(part.start, part.stop, dtype=np.int32)) for part in parts]

    def _admit(self, keys: Array, rows: Array, *, count: bool) -> Array:
        """Make rows for keys that have none, and return all rows. With `count`, one short of min_count stays at -1."""
        is_missing = rows < 0
        if not is_missing.any():
            return rows
        waiting = self.waiting
        missing = keys[is_missing]
        _, first_places = self.xp.unique(missing, return_index=True)
        distinct = missing[self.xp.sort(first_places)]  # They stay in order of arrival, as on the host.
        waiting.append(distinct[waiting.find(distinct) < 0])
        places = waiting.find(distinct)
        if count:
            waiting.find(missing, self.clock)
            places = places[waiting.counters()[places, 0] >= self.settings.min_count]
        new = waiting.keys()[places]
        first = len(self.index)
        require_room(first + len(new))
        for store in self.stores:
            store.reserve(first + len(new))
        self.values.randomize(first, new, self.settings.seed, self.settings.init_range)
        if self.state is not None:
            self.state.matrix[first : first + len(new)] = self._first_state
        self.index.append(new, waiting.counters()[places])
        if len(places) == len(waiting):
            self.waiting = GpuKeyIndex()
        else:
            waiting.remove(places, [])
        return self.index.find(keys)


def _are_keys(array: Array) -> bool:
    if array.ndim != 1 or array.dtype.kind not in "iu":
        return False
    return array.dtype.kind == "u" or not (array < 0).any()
