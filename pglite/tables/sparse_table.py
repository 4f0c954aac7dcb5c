"""A growable, sharded table from uint64 keys to float32 rows: the public calls, their checks and their lock."""

import math
import operator
import os
from pathlib import Path
from typing import Any, NoReturn, Self, SupportsIndex

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._arrays import Floats, Keys, Offsets, Rows
from pglite._checks import as_keys, as_part, in_range, one_of, real_in_range
from pglite._core import optimizers
from pglite._core.index import shards_of
from pglite._files import real
from pglite._machine import thread_count
from pglite.cuda.runtime import on_host
from pglite.errors import printable
from pglite.lod.tensor import LoDTensor
from pglite.tables import snapshot
from pglite.tables.gpu_storage import GpuStorage
from pglite.tables.lock import TableLock
from pglite.tables.storage import MAX_COUNTER, MAX_LR, Settings, Storage

_FIRST_LENGTH = 0.1  # from shorter rows, much of a short run goes into breaking their symmetry
_REMEMBERED_KEYS = 1 << 20
_STORAGES: dict[str, Any] = {"cpu": Storage, "cuda": GpuStorage}
_POOL_POWERS = {"sum": 0.0, "mean": 1.0, "sqrt": 0.5}  # a span's sum is divided by its length to this power


class SparseTable:
    """Rows of `dim` float32 values under any uint64 keys, made on first use. docs/tables.md has the details.

    A new row is uniform within `init_range` (by default about 0.1 long), and depends only on the seed and its key.
    A key gets its row once it has been pulled `min_count` times. `clip` bounds the values after each step.
    No result depends on `shards` or `threads`. Calls from several threads take turns, and a refused call leaves the
    table as it was. With `device` "cuda" it lies on the GPU, and returns cupy arrays: see docs/cuda.md.
    """

    def __init__(
        self,
        dim: int,
        optimizer: str = "adagrad",
        lr: float = 0.05,
        shards: int = 1,
        seed: int = 0,
        threads: int | None = None,
        *,
        init_range: float | None = None,
        clip: float | None = None,
        min_count: int = 1,
        device: str = "cpu",
    ) -> None:
        dim = in_range("dim", dim, 1, 65536)
        settings = Settings(
            dim,
            one_of("optimizer", optimizer, optimizers.OPTIMIZERS),
            _as_rate(lr),
            in_range("seed", seed, 0, 2**64 - 1),
            _FIRST_LENGTH * math.sqrt(3 / dim)
            if init_range is None
            else real_in_range("init_range", init_range, 0, 1e30),
            None if clip is None else real_in_range("clip", clip, 1e-30, 1e30),
            in_range("min_count", min_count, 1, MAX_COUNTER),
        )
        n_threads = thread_count(None if threads is None else in_range("threads", threads, 1, 1024))
        kind = _STORAGES[one_of("device", device, _STORAGES)]
        self._storage: Storage = kind(settings, in_range("shards", shards, 1, 4096), n_threads)
        self._xp = self._storage.xp
        self._turn = TableLock(self._storage.settle)
        self._part_of: Path | None = None
        self._last_pull: tuple[Keys, Rows] | None = None  # a push mostly follows, and need not look them up again

    @property
    def dim(self) -> int:
        """Values in a row."""
        return self._storage.settings.dim

    @property
    def lr(self) -> float:
        """The learning rate. Set it to follow a schedule."""
        return self._storage.settings.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        with self._turn():
            self._storage.settings = msgspec.structs.replace(self._storage.settings, lr=_as_rate(lr))

    @property
    def clock(self) -> int:
        """What keys are stamped with when seen. It starts at 0; set it to a step, a day or a time in seconds."""
        return self._storage.clock

    @clock.setter
    def clock(self, now: int) -> None:
        with self._turn():
            self._storage.clock = in_range("clock, which never goes back,", now, self.clock, MAX_COUNTER)
            self._last_pull = None

    def __len__(self) -> int:
        with self._turn():
            return len(self._storage.index)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, SupportsIndex) and 0 <= (key := operator.index(key)) < 2**64 and bool(self.has([key])[0])

    def __reduce__(self) -> NoReturn:
        raise TypeError("a SparseTable cannot be copied or pickled; use save and load")

    def __repr__(self) -> str:
        return f"<SparseTable of {len(self):,} rows, dim {self.dim}, {self._storage.settings.optimizer}>"

    def keys(self) -> Keys:
        """A copy of the keys that have rows, in order of arrival. A removal moves the last keys into the gaps."""
        with self._turn():
            return self._storage.index.keys().copy()

    def has(self, keys: ArrayLike) -> NDArray[np.bool_]:
        """Whether each key has a row."""
        keys = self._storage.as_keys(keys)
        with self._turn():
            return self._storage.find(keys) >= 0

    def get(self, keys: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        """(values, found). Rows that were not found are zeros."""
        keys = self._storage.as_keys(keys)
        values: Floats = self._xp.empty((len(keys), self.dim), np.float32)
        with self._turn():
            return values, self._storage.find(keys, values=values) >= 0

    def set(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Add or overwrite rows, leaving counts and optimizer state as they are. The last of a repeated key wins."""
        keys = self._storage.as_keys(keys)
        values = self._as_rows("values", values, len(keys))
        if not self._storage.is_finite(values):
            row = np.argmin(np.isfinite(on_host(values)).all(1))
            raise ValueError(f"values must be finite as float32, and row {row} is not")
        with self._turn():
            self._storage.values.scatter(self._storage.ensure(keys), values)

    def pull(self, keys: ArrayLike, grow: bool = True, *, strict: bool = False) -> Floats:
        """A copy of each key's row. With `grow`, keys are counted and stamped, and an unknown one gets a new row.

        Without it nothing changes: an unknown key reads as zeros, or with `strict` is a KeyError.
        """
        keys = self._storage.as_keys(keys)
        values: Floats = self._xp.empty((len(keys), self.dim), np.float32)
        with self._turn():
            self._pull(keys, grow, strict, values)
        return values

    def push(self, keys: ArrayLike, grads: ArrayLike, *, merge: str = "sum") -> None:
        """One optimizer step for each key, on the sum or the mean of its gradients. An unknown key is a KeyError.

        The gradients of a key that has been pulled fewer than min_count times are dropped.
        """
        keys = self._storage.as_keys(keys)
        self._push(keys, self._as_rows("grads", grads, len(keys)), None, merge)

    def pull_pooled(self, keys: LoDTensor, pool: str = "sum", *, grow: bool = True, strict: bool = False) -> Floats:
        """For each innermost span of `keys`, the sum of its rows, their mean, or their sum over sqrt(length)."""
        flat, offsets, scales = self._as_spans(keys, pool)
        with self._turn():
            return self._storage.pool(self._pull(flat, grow, strict, None), offsets, scales)

    def push_pooled(self, keys: LoDTensor, grads: ArrayLike, pool: str = "sum", *, merge: str = "sum") -> None:
        """push, given the gradient of pull_pooled's result."""
        flat, offsets, scales = self._as_spans(keys, pool)
        grads = self._as_rows("grads", grads, len(scales))
        self._push(flat, grads if pool == "sum" else grads * self._xp.asarray(scales)[:, None], offsets, merge)

    def counters(self, keys: ArrayLike) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """(counts, last_seen): how often each key was pulled with growth, and its stamp. Zeros for an unknown key."""
        keys = self._storage.as_keys(keys)
        result = self._xp.zeros((len(keys), 2), np.uint32)
        with self._turn():
            storage = self._storage
            for index, rows in ((storage.waiting, storage.find_waiting(keys)), (storage.index, storage.find(keys))):
                result[rows >= 0] = index.counters()[rows[rows >= 0]]
        return result[:, 0].copy(), result[:, 1].copy()

    def remove(self, keys: ArrayLike) -> int:
        """Forget keys, with their optimizer state and counters. Returns how many rows went; unknown keys have none."""
        keys = self._storage.as_keys(keys)
        with self._turn():
            storage, self._last_pull = self._storage, None
            found = (storage.find(keys), storage.find_waiting(keys))
            rows, places = (self._xp.unique(each[each >= 0]) for each in found)
            storage.waiting.remove(places, [])
            storage.index.remove(rows, storage.stores)
        return len(rows)

    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys:
        """Remove the keys counted fewer than `min_count` times, and those last seen over `max_age` before the clock.

        Returns the keys whose rows went.
        """
        if min_count is None and max_age is None:
            raise ValueError("evict needs min_count, max_age or both")
        fewest = 0 if min_count is None else in_range("min_count", min_count, 0, MAX_COUNTER)
        oldest = MAX_COUNTER if max_age is None else in_range("max_age", max_age, 0, MAX_COUNTER)
        with self._turn():
            storage, self._last_pull = self._storage, None
            for index, stores in ((storage.waiting, []), (storage.index, storage.stores)):
                counts, stamps = index.counters().T
                rows = self._xp.flatnonzero((counts < fewest) | (stamps < max(0, self.clock - oldest))).astype(np.int32)
                evicted: Keys = index.keys()[rows]
                index.remove(rows, stores)
        return evicted

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot folder in one atomic step. It replaces an earlier snapshot, and nothing else."""
        if self._part_of == real(Path(path)):
            raise ValueError(f"this table is one part of {printable(path)}, so saving there would lose the others")
        with self._turn(), snapshot.publishing(Path(path)) as folder:
            snapshot.write(folder, self._storage.to_host())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        shards: int | None = None,
        part: tuple[int, int] | None = None,
        *,
        threads: int | None = None,
        device: str = "cpu",
    ) -> Self:
        """Read a snapshot into `shards` shards (as saved, by default), or only `part` = (index, count) of its keys."""
        index, count = as_part((0, 1) if part is None else part)
        table = cls._from_snapshot(
            snapshot.open_folder(Path(path), index, count), shards, (index, count), threads, device
        )
        table._part_of = real(Path(path)) if count > 1 else None
        return table

    @classmethod
    def _from_snapshot(
        cls,
        saved: snapshot.Snapshot,
        shards: int | None = None,
        part: tuple[int, int] = (0, 1),
        threads: int | None = None,
        device: str = "cpu",
    ) -> Self:
        shards = len(saved.manifest.shards) if shards is None else shards
        table = cls(**msgspec.structs.asdict(saved.manifest.settings), shards=shards, threads=threads, device=device)
        host = table._storage.to_host()
        snapshot.read(saved, host, *part)
        if isinstance(table._storage, GpuStorage):
            table._storage.fill_from(host)
        return table

    @staticmethod
    def part_of(keys: ArrayLike, count: int) -> NDArray[np.uint32]:
        """The index of the part, out of `count`, that load puts each key in."""
        return shards_of(as_keys(on_host(keys)), as_part((0, count))[1])

    def _pull(self, keys: Keys, grow: bool, strict: bool, values: Floats | None) -> Rows:
        if grow and strict:
            raise ValueError("strict needs grow=False, since a pull that grows meets no unknown key")
        if grow and self._xp is not np:  # where comparing the keys would cost as much as finding them
            return self._storage.visit(keys, values)
        if grow:
            rows = self._storage.visit(keys := keys.copy(), values)
            self._last_pull = (keys, rows) if len(keys) <= _REMEMBERED_KEYS and rows.min(initial=0) >= 0 else None
            return rows
        rows = self._storage.find(keys, values=values)
        if strict:
            _refuse_unknown(keys[rows < 0])
        return rows

    def _push(self, keys: Keys, grads: Floats, spans: Offsets | None, merge: str) -> None:
        mean = one_of("merge", merge, ("sum", "mean")) == "mean"
        with self._turn():
            if self._last_pull is not None and np.array_equal(keys, self._last_pull[0]):
                self._storage.update(self._last_pull[1], grads, spans, mean=mean, stamp=False)
                return
            rows = self._storage.find(keys)
            if len(rowless := keys[rows < 0]):
                _refuse_unknown(rowless[self._storage.find_waiting(rowless) < 0])
            self._storage.update(rows, grads, spans, mean=mean, stamp=True)

    def _as_rows(self, name: str, values: ArrayLike, n_rows: int) -> Floats:
        array = self._storage.as_floats(name, values)
        if not n_rows and array.shape == (0,):
            array = array.reshape(0, self.dim)
        if array.shape != (n_rows, self.dim):
            raise ValueError(f"{name} must have the shape {(n_rows, self.dim)}, found {array.shape}")
        return array

    def _as_spans(self, keys: object, pool: str) -> tuple[Keys, Offsets, Floats]:
        power = _POOL_POWERS[one_of("pool", pool, _POOL_POWERS)]
        if not isinstance(keys, LoDTensor) or not keys.lod:
            raise TypeError(f"keys must be a LoDTensor with at least one level, found {keys!r:.60}")
        values = keys.values
        offsets = LoDTensor(values, [keys.lod[-1].copy()]).lod[0]  # a copy, since the kernels trust it
        flat = self._storage.as_keys([] if not len(values) else values[:, 0] if values.shape[1:] == (1,) else values)
        return flat, offsets, (np.maximum(np.diff(offsets), 1) ** -power).astype(np.float32)


def _as_rate(lr: object) -> float:
    return real_in_range("lr", lr, 0, MAX_LR)


def _refuse_unknown(keys: Keys) -> None:
    if len(keys := on_host(keys)):
        raise KeyError(
            f"key {keys[0]} is not in the table (unknown keys: {len(np.unique(keys)):,}); pull or set it first"
        )
