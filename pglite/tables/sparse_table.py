"""A growable, sharded table from uint64 keys to float32 rows: the public calls, their checks and their lock."""

import math
import operator
import os
import tempfile
from pathlib import Path
from typing import Any, NoReturn, Self, SupportsIndex

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._core import optimizers
from pglite._core.index import KeyIndex, shards_of
from pglite._support.arrays import Floats, Keys, Offsets, Rows
from pglite._support.checks import as_keys, as_part, in_range, one_of, real_in_range
from pglite._support.disk import real
from pglite._support.machine import thread_count
from pglite.cuda.runtime import on_host
from pglite.errors import printable
from pglite.lod.tensor import LoDTensor
from pglite.tables import arrays, snapshot
from pglite.tables.disk_storage import DiskStorage
from pglite.tables.gpu_storage import GpuStorage
from pglite.tables.lock import TableLock
from pglite.tables.storage import MAX_COUNTER, MAX_LR, Settings, Storage

# A new row is about this long. With shorter rows, much of a short run goes into breaking their symmetry.
_FIRST_LENGTH = 0.1
_REMEMBERED_KEYS = 1 << 20
_STORAGES: dict[str, Any] = {"cpu": Storage, "cuda": GpuStorage}
_POOL_POWERS = {"sum": 0.0, "mean": 1.0, "sqrt": 0.5}  # A span's sum is divided by its length to this power.


class SparseTable:
    """Rows of `dim` float32 values under any uint64 keys, made on first use. See docs/reference/tables.md.

    A new row is uniform within `init_range` (by default about 0.1 long), and depends only on the seed and its key.
    A key gets its row once it has been pulled `min_count` times. `clip` bounds the values after each step.
    No result depends on `shards` or `threads`. Calls from several threads take turns, and a refused call leaves the
    table as it was. With `device` "cuda" it lies on the GPU, and returns cupy arrays: see docs/reference/cuda.md.
    With `memory`, rows and their state take at most that many GB, and the rest lie in a file in the folder `scratch`.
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
        memory: float | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> None:
        dim = in_range("dim", dim, 1, 65536)
        settings = Settings(
            dim=dim,
            optimizer=one_of("optimizer", optimizer, optimizers.OPTIMIZERS),
            lr=_as_rate(lr),
            seed=in_range("seed", seed, 0, 2**64 - 1),
            init_range=_as_init_range(init_range, dim),
            clip=None if clip is None else real_in_range("clip", clip, 1e-30, 1e30),
            min_count=in_range("min_count", min_count, 1, MAX_COUNTER),
        )
        if threads is not None:
            threads = in_range("threads", threads, 1, 1024)
        storage_class = _STORAGES[one_of("device", device, _STORAGES)]
        n_shards = in_range("shards", shards, 1, 4096)
        self._placement: dict[str, Any] = {"shards": n_shards, "threads": threads, "device": device}
        if memory is None:
            if scratch is not None:
                raise ValueError("scratch needs memory, since a table without a budget keeps no rows on disk")
            self._storage: Storage = storage_class(settings, n_shards, thread_count(threads))
        else:
            if device != "cpu":
                raise ValueError(f'memory needs device="cpu", found {device!r}')
            memory = real_in_range("memory", memory, 1e-9, 1e6)
            folder = _as_folder(tempfile.gettempdir() if scratch is None else scratch)
            self._storage = DiskStorage(settings, n_shards, thread_count(threads), memory, folder)
            self._placement |= {"memory": memory, "scratch": None if scratch is None else str(folder)}
        self._xp = self._storage.xp
        self._turn = TableLock(self._storage.settle)
        self._part_of: Path | None = None  # The table holds only some of the keys of the snapshot at this path.
        # A push of the same keys usually follows a pull, and need not look their rows up again.
        self._last_pull: tuple[Keys, Rows] | None = None

    @property
    def dim(self) -> int:
        """The number of values in a row."""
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
        if not isinstance(key, SupportsIndex):
            return False
        number = operator.index(key)
        return 0 <= number < 2**64 and bool(self.has([number])[0])

    def __copy__(self) -> NoReturn:
        raise TypeError("two tables cannot share their rows; use copy.deepcopy")

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_arrays, (self._to_arrays(), self._placement), {"_part_of": self._part_of}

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
        """Each key's row, and whether it has one. A key without a row gets zeros."""
        keys = self._storage.as_keys(keys)
        values: Floats = self._xp.empty((len(keys), self.dim), np.float32)
        with self._turn():
            rows = self._storage.find(keys, values=values)
            return values, rows >= 0

    def set(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Add or overwrite rows, leaving counts and optimizer state as they are. The last of a repeated key wins."""
        keys = self._storage.as_keys(keys)
        values = self._as_rows("values", values, len(keys))
        if not self._storage.is_finite(values):
            row = np.argmin(np.isfinite(on_host(values)).all(1))
            raise ValueError(f"values must be finite as float32, and row {row} is not")
        with self._turn():
            rows = self._storage.ensure(keys)
            self._storage.scatter(rows, [values])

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
        grads = self._as_rows("grads", grads, len(keys))
        self._push(keys, grads, None, merge)

    def pull_pooled(self, keys: LoDTensor, pool: str = "sum", *, grow: bool = True, strict: bool = False) -> Floats:
        """For each innermost span of `keys`, the sum of its rows, their mean, or their sum over sqrt(length)."""
        flat, offsets, scales = self._as_spans(keys, pool)
        with self._turn():
            rows = self._pull(flat, grow, strict, None)
            return self._storage.pool(rows, offsets, scales)

    def push_pooled(self, keys: LoDTensor, grads: ArrayLike, pool: str = "sum", *, merge: str = "sum") -> None:
        """Like push, but `grads` is the gradient of pull_pooled's result."""
        flat, offsets, scales = self._as_spans(keys, pool)
        grads = self._as_rows("grads", grads, len(scales))
        if pool != "sum":
            grads = grads * self._xp.asarray(scales)[:, None]
        self._push(flat, grads, offsets, merge)

    def counters(self, keys: ArrayLike) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """How often each key was pulled with growth, and the clock when it was last seen. An unknown key gets zeros."""
        keys = self._storage.as_keys(keys)
        result = self._xp.zeros((len(keys), 2), np.uint32)
        with self._turn():
            storage = self._storage
            places = storage.find_waiting(keys)
            result[places >= 0] = storage.waiting.counters()[places[places >= 0]]
            rows = storage.find(keys)
            result[rows >= 0] = storage.index.counters()[rows[rows >= 0]]
        return result[:, 0].copy(), result[:, 1].copy()

    def remove(self, keys: ArrayLike) -> int:
        """Forget keys, with their optimizer state and counters. Returns the number of rows removed."""
        keys = self._storage.as_keys(keys)
        with self._turn():
            self._last_pull = None
            storage = self._storage
            rows = storage.find(keys)
            rows = self._xp.unique(rows[rows >= 0])
            places = storage.find_waiting(keys)
            places = self._xp.unique(places[places >= 0])
            storage.waiting.remove(places, [])
            storage.remove(rows)
        return len(rows)

    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys:
        """Remove the keys counted fewer than `min_count` times, and those last seen over `max_age` before the clock.

        Returns the keys whose rows were removed.
        """
        if min_count is None and max_age is None:
            raise ValueError("evict needs min_count, max_age or both")
        fewest = 0 if min_count is None else in_range("min_count", min_count, 0, MAX_COUNTER)
        oldest = MAX_COUNTER if max_age is None else in_range("max_age", max_age, 0, MAX_COUNTER)

        def stale_rows(index: KeyIndex) -> Rows:
            counts, stamps = index.counters().T
            is_stale = (counts < fewest) | (stamps < max(0, self.clock - oldest))
            rows: Rows = self._xp.flatnonzero(is_stale).astype(np.int32)
            return rows

        with self._turn():
            self._last_pull = None
            storage = self._storage
            storage.waiting.remove(stale_rows(storage.waiting), [])
            rows = stale_rows(storage.index)
            evicted: Keys = storage.index.keys()[rows]
            storage.remove(rows)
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
        memory: float | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Read a snapshot into `shards` shards (as saved, by default), or only `part` = (index, count) of its keys."""
        index, count = as_part((0, 1) if part is None else part)
        saved = snapshot.open_folder(Path(path), index, count)
        placement = {"threads": threads, "device": device, "memory": memory, "scratch": scratch}
        table = cls._from_snapshot(saved, shards, (index, count), **placement)
        table._part_of = real(Path(path)) if count > 1 else None
        return table

    @classmethod
    def _from_snapshot(
        cls,
        saved: snapshot.Snapshot,
        shards: int | None = None,
        part: tuple[int, int] = (0, 1),
        **placement: Any,
    ) -> Self:
        shards = len(saved.manifest.shards) if shards is None else shards
        table = cls(**msgspec.structs.asdict(saved.manifest.settings), shards=shards, **placement)
        host = table._storage.to_host()
        index, count = part
        snapshot.read(saved, host, index, count)
        if isinstance(table._storage, GpuStorage):
            table._storage.fill_from(host)
        return table

    def _to_arrays(self) -> arrays.NamedArrays:
        with self._turn():
            return arrays.write(self._storage.to_host())

    @classmethod
    def _from_arrays(cls, saved: arrays.NamedArrays, placement: dict[str, Any]) -> Self:
        settings, clock = arrays.read_settings(saved)
        table = cls(**msgspec.structs.asdict(settings), **placement)
        table.clock = clock
        host = table._storage.to_host()
        arrays.read(saved, host)
        if isinstance(table._storage, GpuStorage):
            table._storage.fill_from(host)
        return table

    def _restore(self, saved: arrays.NamedArrays) -> None:
        """Replace the table's content and settings. It keeps its shards, threads, device and budget."""
        restored = self._from_arrays(saved, self._placement)
        if restored.dim != self.dim:
            raise ValueError(f"the table's dim must be {self.dim}, found {restored.dim}")
        with self._turn():
            self._storage = restored._storage
            self._last_pull = None

    @staticmethod
    def part_of(keys: ArrayLike, count: int) -> NDArray[np.uint32]:
        """The index of the part, out of `count`, that load puts each key in."""
        host_keys = as_keys(on_host(keys))
        _, count = as_part((0, count))
        return shards_of(host_keys, count)

    def _pull(self, keys: Keys, grow: bool, strict: bool, values: Floats | None) -> Rows:
        if grow and strict:
            raise ValueError("strict needs grow=False, since a pull that grows meets no unknown key")
        if grow and self._xp is not np:
            # A pull on the GPU is not remembered, since comparing keys there costs as much as finding them.
            return self._storage.visit(keys, values)
        if grow:
            keys = keys.copy()  # The caller may change its array before the push.
            rows = self._storage.visit(keys, values)
            can_remember = len(keys) <= _REMEMBERED_KEYS and rows.min(initial=0) >= 0
            self._last_pull = (keys, rows) if can_remember else None
            return rows
        rows = self._storage.find(keys, values=values)
        if strict:
            _refuse_unknown(keys[rows < 0])
        return rows

    def _push(self, keys: Keys, grads: Floats, spans: Offsets | None, merge: str) -> None:
        mean = one_of("merge", merge, ("sum", "mean")) == "mean"
        with self._turn():
            if self._last_pull is not None:
                pulled_keys, pulled_rows = self._last_pull
                if np.array_equal(keys, pulled_keys):
                    self._storage.update(pulled_rows, grads, spans, mean=mean, stamp=False)
                    return
            rows = self._storage.find(keys)
            rowless = keys[rows < 0]
            if len(rowless):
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
        """The flat keys, the offsets of their innermost spans, and the factor that scales each span's sum."""
        power = _POOL_POWERS[one_of("pool", pool, _POOL_POWERS)]
        if not isinstance(keys, LoDTensor) or not keys.lod:
            raise TypeError(f"keys must be a LoDTensor with at least one level, found {keys!r:.60}")
        values = keys.values
        # The kernels trust the offsets, so they get a checked copy that the caller cannot change.
        offsets = LoDTensor(values, [keys.lod[-1].copy()]).lod[0]
        if not len(values):
            values = np.empty(0, np.uint64)
        elif values.shape[1:] == (1,):
            values = values[:, 0]
        lengths = np.maximum(np.diff(offsets), 1)
        scales = (lengths**-power).astype(np.float32)
        return self._storage.as_keys(values), offsets, scales


def _as_rate(lr: object) -> float:
    return real_in_range("lr", lr, 0, MAX_LR)


def _as_init_range(init_range: object, dim: int) -> float:
    if init_range is None:
        return _FIRST_LENGTH * math.sqrt(3 / dim)
    return real_in_range("init_range", init_range, 0, 1e30)


def _as_folder(scratch: object) -> Path:
    if not isinstance(scratch, str | os.PathLike):
        raise TypeError(f"scratch must be a path, found {scratch!r}")
    folder = real(Path(scratch))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"scratch must be a folder that exists and can be written to, found {printable(scratch)}")
    return folder


def _refuse_unknown(keys: Keys) -> None:
    keys = on_host(keys)
    if len(keys):
        raise KeyError(
            f"key {keys[0]} is not in the table (unknown keys: {len(np.unique(keys)):,}); pull or set it first"
        )
