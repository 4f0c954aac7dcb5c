"""What a table holds, within a budget of memory."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core import optimizers
from pglite._core.index import MAX_ROWS
from pglite._core.row_store import RowStore
from pglite._support.arrays import Floats, Keys, Offsets, Rows, addresses_of
from pglite._support.machine import slices
from pglite.scratch.files import DiskScratch
from pglite.tables.row_cache import SLOT_BYTES, SLOTS_PER_BUFFERED_ROW, RowCache, unless_disk_is_full
from pglite.tables.storage import Settings, Storage, require_room


class DiskStorage(Storage):
    """It works as a Storage does until the rows outgrow the budget. From then on, its stores are those of a cache.

    So callers must reach rows through its methods, and not through the stores. Rows are seeded by their keys only.
    """

    fills_on_threads = False

    def __init__(self, settings: Settings, n_shards: int, n_threads: int, gigabytes: float, folder: Path) -> None:
        super().__init__(settings, n_shards, n_threads)
        self.scratch = DiskScratch(folder, n_threads)
        row_bytes = 4 * sum(store.width for store in self.stores)
        slot_bytes = row_bytes + SLOT_BYTES + row_bytes / SLOTS_PER_BUFFERED_ROW
        self._n_slots = min(int(1e9 * gigabytes / slot_bytes), MAX_ROWS)
        if self._n_slots < SLOTS_PER_BUFFERED_ROW:
            least = (SLOTS_PER_BUFFERED_ROW + 1) * slot_bytes / 1e9
            raise ValueError(f"memory must be at least {least:.3g} GB for rows of this size, found {gigabytes:g}")
        self._window_rows = self._n_slots // 2  # A call holds this many rows at a time, so that hot ones can stay.
        self._cache: RowCache | None = None

    def find(self, keys: Keys, *, count: bool = False, values: Floats | None = None) -> Rows:
        cache = self._own_cache()
        if cache is None or values is None:
            return super().find(keys, count=count, values=values)
        rows = super().find(keys, count=count)
        for window in slices(len(rows), self._window_rows):
            slots = self._hold_if_possible(cache, rows[window])
            if slots is None:
                values[window] = self.gather(self.values, rows[window])
            else:
                self.values.gather(slots, values[window])
        return rows

    def gather(self, store: RowStore, rows: Rows) -> Floats:
        """It leaves the cache as it is, so it writes nothing, and threads may gather at once."""
        cache = self._own_cache()
        if cache is None:
            return super().gather(store, rows)
        matrix = np.empty((len(rows), store.width), np.float32)
        order = cache.file_order(rows)
        for part in slices(len(rows), cache.segment_rows):
            matrix[order[part]] = cache.read(rows[order[part]])[self.stores.index(store)]
        return matrix

    def scatter(self, rows: Rows, matrices: list[Floats]) -> None:
        for window, slots in self._to_change(rows):
            super().scatter(slots, [matrix[window] for matrix in matrices])

    def pool(self, rows: Rows, offsets: Offsets, scales: Floats) -> Floats:
        cache = self._own_cache()
        if cache is None:
            return super().pool(rows, offsets, scales)
        sums = np.empty((len(scales), self.settings.dim), np.float32)
        start = 0
        while start < len(scales):
            n_within = int(offsets.searchsorted(offsets[start] + self._window_rows, "right")) - 1
            stop = max(start + 1, n_within)
            own_rows = rows[offsets[start] : offsets[stop]]
            own_offsets = offsets[start : stop + 1] - offsets[start]
            slots = self._hold_if_possible(cache, own_rows)
            if slots is None:
                copies = self.gather(self.values, own_rows)
                optimizers.pool(addresses_of(copies), own_offsets, scales[start:stop], sums[start:stop])
            else:
                sums[start:stop] = super().pool(slots, own_offsets, scales[start:stop])
            start = stop
        return sums

    def remove(self, rows: Rows) -> None:
        cache = self._own_cache()
        if cache is None:
            super().remove(rows)
        else:
            cache.remove(rows)

    def reader(self) -> Callable[[Rows], list[NDArray[Any]]]:
        cache = self._own_cache()
        if cache is None:
            return super().reader()
        cache.rewrite()
        return cache.read

    def _to_change(self, rows: Rows) -> Iterator[tuple[slice, Rows]]:
        cache = self._own_cache()
        if cache is None:
            yield from super()._to_change(rows)
            return
        for window in slices(len(rows), self._window_rows):
            yield window, cache.hold_to_change(rows[window])

    def _initialize(self, first: int, seeds: Keys) -> None:
        if self._cache is None:  # A cache makes a row's first values whenever they are asked for.
            super()._initialize(first, seeds)

    def _reserve(self, n_new: int) -> None:
        n_rows = len(self.index) + n_new
        if self._cache is None and n_rows <= self._n_slots:
            super()._reserve(n_new)
            return
        require_room(n_rows)
        if self._cache is None:
            self._cache = RowCache(self, self._n_slots, self.scratch)
        self._cache.add(n_new)

    def _hold_if_possible(self, cache: RowCache, rows: Rows) -> Rows | None:
        """None if the rows are too many, or the disk is too full to take the rows that would make way."""
        if len(rows) <= self._window_rows:
            with unless_disk_is_full():
                return cache.hold(rows)
        return None

    def _own_cache(self) -> RowCache | None:
        if self._cache is not None and self._cache.process != os.getpid():
            raise RuntimeError(
                "this table has rows on disk, which belong to the process that it was forked from; "
                "save it there, and load it after the fork"
            )
        return self._cache
