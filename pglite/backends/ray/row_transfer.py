"""A pass's rows on their way between the shards and a worker."""

import math
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._core.kernels import transit
from pglite._support.arrays import Floats, Offsets, Rows, addresses_of
from pglite._support.machine import run_parts, slices
from pglite.training.tables import Side

Packed: TypeAlias = list[NDArray[np.uint16]]  # It holds rows at 16 bits, and then any optimizer states.

_PART_ROWS = 1 << 15
_CACHE_LINE = 64


class ScratchArrays:
    """Arrays that serve pass after pass, since the system takes as long to clear new memory as a pass to train."""

    def __init__(self) -> None:
        self._buffers: dict[Hashable, NDArray[Any]] = {}

    def array(self, name: Hashable, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            buffer = np.empty(size + size // 8 + _CACHE_LINE, dtype)
            first_aligned = -buffer.ctypes.data % _CACHE_LINE // buffer.itemsize
            self._buffers[name] = buffer[first_aligned:]
        return self._buffers[name][:size].reshape(shape)


class ShardLayout(NamedTuple):
    """Where a role's rows lie. Each has a rank, and shard s holds the ranks from firsts[s] to firsts[s + 1]."""

    ranks: Rows
    firsts: Offsets


class RowTransfer:
    """A pass's rows of one role. They are asked for in order of rank, so that each shard sweeps its memory once."""

    def __init__(self, role: str, numbers: Rows, layout: ShardLayout, scratch: ScratchArrays, n_threads: int) -> None:
        self._role = role
        self._scratch = scratch
        self._n_threads = n_threads
        # Sorting each rank together with its place is much faster than argsort.
        pairs = np.sort(layout.ranks.take(numbers).astype(np.int64) << 32 | np.arange(len(numbers)))
        ranks = (pairs >> 32).astype(np.int32)
        self._order = pairs & 0xFFFFFFFF
        cuts = ranks.searchsorted(layout.firsts.astype(np.int32))
        self._parts = [slice(start, stop) for start, stop in pairwise(cuts)]
        self.places = [ranks[part] - int(first) for part, first in zip(self._parts, layout.firsts, strict=False)]

    def unpack(self, pulled: list[Packed]) -> Side:
        """Each shard's rows as floats, which are good until the scratch arrays serve another pass."""
        self._before = list(zip(*pulled, strict=True))
        self._after = [self._array("after", kind, np.float32) for kind in range(len(self._before))]
        addresses = np.empty((len(self._after), len(self._order)), np.uintp)
        for kind, after in enumerate(self._after):
            for block, part in zip(self._before[kind], self._parts, strict=True):
                self._on_threads(transit.unpack, block, after[part])
            addresses[kind, self._order] = addresses_of(after)
        return Side(*addresses)

    def changes(self, scales: Floats | None) -> list[Packed]:
        """What training has changed, for each shard. `scales` apply to the rows, and not to their states."""
        changes: list[Packed] = [[] for _ in self._parts]
        for kind, after in enumerate(self._after):
            packed = self._array("changes", kind, np.uint16)
            for shard, part in enumerate(self._parts):
                arrays = [after[part], self._before[kind][shard], packed[part]]
                if kind == 0 and scales is not None:
                    arrays.append(scales.take(self._order[part]))
                self._on_threads(transit.pack_changes, *arrays)
                changes[shard].append(packed[part])
        return changes

    def _array(self, name: str, kind: int, dtype: DTypeLike) -> NDArray[Any]:
        """`kind` is 0 for the rows and 1 for their states."""
        width = self._before[kind][0].shape[1]
        return self._scratch.array((name, self._role, kind), (len(self._order), width), dtype)

    def _on_threads(self, function: Callable[..., None], *arrays: NDArray[Any]) -> None:
        def call(part: slice) -> None:
            function(*(array[part] for array in arrays))

        run_parts(call, slices(len(arrays[0]), _PART_ROWS), self._n_threads)
