"""A hash index and a store of rows on the card: the twins of pglite._core's GpuKeyIndex and GpuRowStore."""

from collections.abc import Iterable

import numpy as np

from pglite._core.optimizers import OPTIMIZERS
from pglite.cuda.runtime import Array, Kernel, cupy, max_blocks

_FIND, _INSERT, _RANDOMIZE, _GATHER, _SCATTER, _POOL, _PUSH = (
    Kernel("tables.cu", name) for name in ("find", "insert", "randomize", "gather", "scatter", "pool", "push")
)


class GpuRowStore:
    """One matrix, which is copied when it grows. No kernel holds an address between calls."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.matrix = cupy().empty((0, width), np.float32)

    def reserve(self, n_rows: int) -> None:
        self.matrix = _with_room(self.matrix, n_rows)

    def randomize(self, first: int, identities: Array, seed: int, scale: float) -> None:
        n = len(identities)
        _RANDOMIZE(n * self.width, **self._own(), first=first, identities=identities, n=n, seed=seed, scale=scale)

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
        ranked, edge = rows[order], cp.ones(1, np.bool_)
        self._offsets = cp.flatnonzero(cp.concatenate([edge, ranked[1:] != ranked[:-1], edge]))
        self._sources = order if spans is None else cp.searchsorted(spans, order, side="right") - 1
        self._grads = grads
        self.rows = ranked[self._offsets[:-1]]
        self.longest = int((cp.diff(self._offsets) * (self.rows >= 0)).max())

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
    """Open addressing, at most half full. `n_shards` only says how a snapshot is cut."""

    def __init__(self, n_shards: int = 1) -> None:
        self.n_shards = n_shards
        self._n_keys = 0
        self._keys, self._counters = cupy().empty(0, np.uint64), cupy().empty((0, 2), np.uint32)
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
        """The keys must be new and distinct."""
        first, n_keys = self._n_keys, self._n_keys + len(keys)
        self._keys = _with_room(self._keys, n_keys)
        self._counters = _with_room(self._counters, n_keys)
        self._keys[first:n_keys], self._counters[first:n_keys] = keys, counters
        if 2 * n_keys > len(self._slots):
            self._slots, first = cupy().full(1 << (2 * n_keys).bit_length(), -1, np.int32), 0
        self._n_keys = n_keys
        _INSERT(n_keys - first, **self._own(), first=first, n=n_keys - first)

    def remove(self, rows: Array, stores: Iterable[GpuRowStore]) -> None:
        """Move the last rows into the gaps of the distinct `rows`, and index all keys anew."""
        if not len(rows):
            return
        n_keys, stays = self._n_keys - len(rows), cupy().ones(len(rows), np.bool_)
        stays[rows[rows >= n_keys] - n_keys] = False
        gaps, movers = rows[rows < n_keys], n_keys + cupy().flatnonzero(stays)
        arrays = [self._keys, self._counters, *(store.matrix for store in stores)]
        for array, moved in [(array, array[movers]) for array in arrays]:  # all memory is had before any change
            array[gaps] = moved
        self._n_keys = n_keys
        self._slots.fill(-1)
        _INSERT(n_keys, **self._own(), first=0, n=n_keys)

    def _own(self) -> dict[str, Array]:
        return {"slots": self._slots, "mask": len(self._slots) - 1, "held": self._keys}


def _with_room(array: Array, n_rows: int) -> Array:
    if n_rows <= len(array):
        return array
    larger = cupy().empty((max(n_rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
