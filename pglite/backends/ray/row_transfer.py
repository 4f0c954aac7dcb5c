"""A pass's rows on their way between the shards and a worker."""

import math
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._arrays import Floats, Offsets, Rows, addresses_of
from pglite._core import transit
from pglite._machine import run_parts, slices
from pglite.training.tables import Side

Packed: TypeAlias = list[NDArray[np.uint16]]  # rows, and then any states

_PART_ROWS = 1 << 15


class ScratchArrays:
    """Arrays that serve pass after pass, since the system takes as long to clear new memory as a pass to train."""

    def __init__(self) -> None:
        self._buffers: dict[Hashable, NDArray[Any]] = {}

    def array(self, name: Hashable, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            new = np.empty(size + size // 8 + 64, dtype)
            self._buffers[name] = new[-new.ctypes.data % 64 // new.itemsize :]  # from a cache line's start
        return self._buffers[name][:size].reshape(shape)


class ShardLayout(NamedTuple):
    """Where a role's items lie. Shard s has the ranks from firsts[s], in the order of its rows."""

    ranks: Rows
    firsts: Offsets


class RowTransfer:
    """The rows of one role. They are asked for by rank, so that each shard sweeps its memory once."""

    def __init__(self, role: str, items: Rows, homes: ShardLayout, scratch: ScratchArrays, n_threads: int) -> None:
        self._role, self._scratch, self._n_threads = role, scratch, n_threads
        pairs = np.sort(homes.ranks.take(items).astype(np.int64) << 32 | np.arange(len(items)))
        ranks, self._order = (pairs >> 32).astype(np.int32), pairs & 0xFFFFFFFF
        self._parts = [slice(*ends) for ends in pairwise(ranks.searchsorted(homes.firsts.astype(np.int32)))]
        self.places = [ranks[part] - int(first) for part, first in zip(self._parts, homes.firsts, strict=False)]

    def unpack(self, pulled: list[Packed]) -> Side:
        """From each shard's rows. Good until the scratch unpacks another pass."""
        self._before = list(zip(*pulled, strict=True))
        self._after = [self._array("after", kind, np.float32) for kind in range(len(self._before))]
        addresses = np.empty((len(self._after), len(self._order)), np.uintp)
        for blocks, after, into in zip(self._before, self._after, addresses, strict=True):
            for block, part in zip(blocks, self._parts, strict=True):
                self._on_threads(transit.unpack, block, after[part])
            into[self._order] = addresses_of(after)
        return Side(*addresses)

    def changes(self, scales: Floats | None) -> list[Packed]:
        """For each shard. `scales`, by item, hold for rows and not for their states."""
        changes: list[Packed] = [[] for _ in self._parts]
        for kind, (blocks, after) in enumerate(zip(self._before, self._after, strict=True)):
            out = self._array("changes", kind, np.uint16)
            for block, part, own in zip(blocks, self._parts, changes, strict=True):
                factors = [] if kind or scales is None else [scales.take(self._order[part])]
                self._on_threads(transit.pack_changes, after[part], block, out[part], *factors)
                own.append(out[part])
        return changes

    def _array(self, name: str, kind: int, dtype: DTypeLike) -> NDArray[Any]:
        return self._scratch.array((name, self._role, kind), (len(self._order), self._before[kind][0].shape[1]), dtype)

    def _on_threads(self, function: Callable[..., None], *arrays: NDArray[Any]) -> None:
        parts = slices(len(arrays[0]), _PART_ROWS)
        run_parts(lambda part: function(*(each[part] for each in arrays)), parts, self._n_threads)
