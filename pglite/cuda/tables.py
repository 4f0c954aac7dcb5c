"""A hash index and a store of rows on the GPU. They mirror KeyIndex and RowStore in pglite._core."""

from collections.abc import Iterable

import numpy as np

from pglite._core.optimizers import OPTIMIZERS
from pglite.cuda.runtime import Array, Kernel, cupy, max_blocks

_FIND = Kernel("tables.cu", "find")
_INSERT = Kernel("tables.cu", "insert")
_RANDOMIZE = Kernel("tables.cu", "randomize")
_GATHER = Kernel("tables.cu", "gather")
_SCATTER = Kernel("tables.cu", "scatter")
_POOL = Kernel("tables.cu", "pool")
_PUSH = Kernel("tables.cu", "push")


class GpuRowStore:
    """Rows in one matrix, which is copied when it grows. That is safe, as no kernel holds an address between calls."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.matrix = cupy().empty((0, width), np.float32)

    def reserve(self, n_rows: int) -> None:
        self.matrix = _with_room(self.matrix, n_rows)

    def randomize(self, first: int, identities: Array, seed: int, scale: float) -> None:
        n_rows = len(identities)
        _RANDOMIZE(
            n_rows * self.width, **self._own(), first=first, identities=identities, n=n_rows, seed=seed, scale=scale
        )

    def gather(self, rows: Array, values: Array) -> None:
        _GATHER(16 * len(rows), **self._own(), rows=rows, n=len(rows), out=values)

    def scatter(self, rows: Array, values: Array) -> None:
        _SCATTER(values.size, **self._own(), rows=rows, order=cupy().argsort(rows), n=len(rows), given=values)

    def pool(self, rows: Array, offsets: Array, scales: Array) -> Array:
        sums = cupy().empty((len(scales), self.width), np.float32)
        _POOL(sums.size, **self._own(), rows=rows, offsets=offsets, scales=scales, n=len(scales), sums=sums)
        return sums

    def _own(self) -> dict[str, Array]:
        return {"values": self.matrix, "width": self.width}


class GpuGroups:
    """The gradients of each distinct row of a batch, in input order. `rows` must not be empty."""

    def __init__(self, rows: Array, grads: Array, spans: Array | None) -> None:
        cp = cupy()
        order = cp.argsort(rows)
        sorted_rows = rows[order]
        true = cp.ones(1, np.bool_)
        is_boundary = cp.concatenate([true, sorted_rows[1:] != sorted_rows[:-1], true])
        self._offsets = cp.flatnonzero(is_boundary)
        # With spans, all the rows of a span share one gradient.
        self._sources = order if spans is None else cp.searchsorted(spans, order, side="right") - 1
        self._grads = grads
        self.rows = sorted_rows[self._offsets[:-1]]
        sizes = cp.diff(self._offsets)
        has_row = self.rows >= 0  # The group of the row -1 is never applied, so its size does not count.
        self.longest = int((sizes * has_row).max())

    def update(
        self, values: GpuRowStore, state: GpuRowStore | None, *, mean: bool, optimizer: str, lr: float, clip: float
    ) -> None:
        n_groups = len(self.rows)
        _PUSH(
            n_groups,
            values=values.matrix,
            states=None if state is None else state.matrix,
            rows=self.rows,
            offsets=self._offsets,
            sources=self._sources,
            n_groups=n_groups,
            grads=self._grads,
            scratch=cupy().empty((min(n_groups, max_blocks()), values.width), np.float32),
            mean=mean,
            dim=values.width,
            optimizer=OPTIMIZERS.index(optimizer),
            n_state=0 if state is None else state.width,
            lr=lr,
            clip=clip,
        )


class GpuKeyIndex:
    """A hash table with open addressing, which is at most half full. `n_shards` only says how a snapshot is cut."""

    def __init__(self, n_shards: int = 1) -> None:
        self.n_shards = n_shards
        self._n_keys = 0
        self._keys = cupy().empty(0, np.uint64)
        self._counters = cupy().empty((0, 2), np.uint32)
        self._slots = cupy().full(16, -1, np.int32)

    def __len__(self) -> int:
        return self._n_keys

    def keys(self) -> Array:
        return self._keys[: self._n_keys]

    def counters(self) -> Array:
        return self._counters[: self._n_keys]

    def find(self, keys: Array, seen_at: int = -1) -> Array:
        rows = cupy().empty(len(keys), np.int32)
        _FIND(len(keys), **self._own(), counters=self._counters, keys=keys, n=len(keys), seen_at=seen_at, rows=rows)
        return rows

    def stamp(self, rows: Array, seen_at: int) -> None:
        self._counters[rows[rows >= 0], 1] = seen_at

    def append(self, keys: Array, counters: Array | int = 0) -> None:
        """Add keys, which must be new and distinct."""
        first = self._n_keys
        n_keys = first + len(keys)
        self._keys = _with_room(self._keys, n_keys)
        self._counters = _with_room(self._counters, n_keys)
        self._keys[first:n_keys] = keys
        self._counters[first:n_keys] = counters
        if 2 * n_keys > len(self._slots):
            self._slots = cupy().full(1 << (2 * n_keys).bit_length(), -1, np.int32)
            first = 0  # The larger table is empty, so all keys are inserted again.
        self._n_keys = n_keys
        _INSERT(n_keys - first, **self._own(), first=first, n=n_keys - first)

    def remove(self, rows: Array, stores: Iterable[GpuRowStore]) -> None:
        """Move the last rows into the gaps of the distinct `rows`, and index all keys anew."""
        if not len(rows):
            return
        n_keys = self._n_keys - len(rows)
        stays = cupy().ones(len(rows), np.bool_)  # This marks which of the rows past the new end are kept.
        stays[rows[rows >= n_keys] - n_keys] = False
        gaps = rows[rows < n_keys]
        movers = n_keys + cupy().flatnonzero(stays)
        arrays = [self._keys, self._counters, *(store.matrix for store in stores)]
        # All copies are made before any change, so that running out of memory leaves the table whole.
        copies = [array[movers] for array in arrays]
        for array, moved in zip(arrays, copies, strict=True):
            array[gaps] = moved
        self._n_keys = n_keys
        self._slots.fill(-1)
        _INSERT(n_keys, **self._own(), first=0, n=n_keys)

    def _own(self) -> dict[str, Array]:
        return {"slots": self._slots, "mask": len(self._slots) - 1, "held": self._keys}


def _with_room(array: Array, n_rows: int) -> Array:
    """The array itself if it has `n_rows` rows, or else a copy that is at least half as long again."""
    if n_rows <= len(array):
        return array
    larger = cupy().empty((max(n_rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
