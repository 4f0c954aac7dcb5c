"""A growable, sharded table from uint64 keys to float32 rows."""

import math
import numbers
import operator
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._arrays import Floats, Keys, Rows
from pglite._core import optimizers
from pglite._core.index import MAX_ROWS, KeyIndex, Renumberer, shards_of
from pglite._core.row_store import RowStore
from pglite._core.skipgram import ROW_ALIGNMENT
from pglite._machine import run_parts, slices, thread_count
from pglite.tables import snapshot

_OPTIMIZERS = {"sgd": (optimizers.sgd, 0), "adagrad": (optimizers.adagrad, 1)}  # update, floats of state in a row
_FIRST_LENGTH = 0.1  # from shorter rows, much of a short run goes into breaking their symmetry
_PART_FLOATS = 1 << 20  # a thread's share of a call, and a batch in a snapshot


def padded(dim: int) -> int:
    """Floats that a row takes in memory."""
    return -(-dim // ROW_ALIGNMENT) * ROW_ALIGNMENT


class SparseTable:
    """Rows of `dim` float32 values under any uint64 keys, made on first use.

    A new row is random, about 0.1 long, and depends only on the seed and its key. No result depends on `shards` or
    `threads`. Calls from several threads take turns, and a call that raises leaves the table as it was.
    """

    def __init__(
        self,
        dim: int,
        optimizer: str = "adagrad",
        lr: float = 0.05,
        shards: int = 1,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        if optimizer not in _OPTIMIZERS:
            raise ValueError(f"optimizer must be one of {', '.join(_OPTIMIZERS)}, found {optimizer!r}")
        if not isinstance(lr, int | float | np.floating) or not 0 < float(lr) < math.inf:
            raise ValueError(f"lr must be a finite number above 0, found {lr!r}")
        self._settings = snapshot.Settings(
            _in_range("dim", dim, 1, 65536), optimizer, float(lr), _in_range("seed", seed, 0, 2**64 - 1)
        )
        self._threads = thread_count(threads if threads is None else _in_range("threads", threads, 1, 1024))
        self._update, n_state = _OPTIMIZERS[optimizer]
        self._index = KeyIndex(_in_range("shards", shards, 1, 4096))
        self._values = RowStore(self.dim, padded(self.dim))
        self._state = RowStore(n_state, n_state) if n_state else None
        self._lock = threading.Lock()

    @property
    def dim(self) -> int:
        """Values in a row."""
        return self._settings.dim

    def __len__(self) -> int:
        with self._lock:
            return len(self._index)

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, numbers.Integral) or not 0 <= int(key) < 2**64:
            return False
        with self._lock:
            return bool(self._find(np.array([key], np.uint64))[0] >= 0)

    def __repr__(self) -> str:
        return f"<SparseTable of {len(self):,} rows, dim {self.dim}, {self._settings.optimizer}>"

    def keys(self) -> Keys:
        """A copy of all keys, in the order they were added."""
        with self._lock:
            return self._index.keys().copy()

    def pull(self, keys: ArrayLike, grow: bool = True) -> Floats:
        """A copy of each key's row. An unknown key gets a new row, or without `grow` reads as zeros."""
        keys = _as_keys(keys)
        with self._lock:
            return self._gather(self._values, self._grow(keys) if grow else self._find(keys))

    def get(self, keys: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        """(values, found). Rows that were not found are zeros."""
        keys = _as_keys(keys)
        with self._lock:
            rows = self._find(keys)
            return self._gather(self._values, rows), rows >= 0

    def set(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Add or overwrite rows, leaving optimizer state as it is. The last of a repeated key wins."""
        keys = _as_keys(keys)
        values = self._as_rows("values", values, len(keys))
        with self._lock:
            self._values.scatter(self._grow(keys), values)

    def push(self, keys: ArrayLike, grads: ArrayLike) -> None:
        """One optimizer step for each key, on the sum of its gradients. An unknown key is a KeyError."""
        keys = _as_keys(keys)
        grads = self._as_rows("grads", grads, len(keys))
        with self._lock:
            groups = self._find(keys)
            if (groups < 0).any():
                raise KeyError(f"key {keys[np.argmin(groups)]} is not in the table; pull or set it first")
            distinct = Renumberer(len(keys))
            distinct.renumber(groups)
            rows = distinct.originals()
            if len(rows) < len(keys):
                grads = self._as_rows("summed grads", optimizers.sum_groups(groups, grads, len(rows)), len(rows))
            run_parts(
                lambda part: self._update(self._values, self._state, rows[part], grads[part], self._settings.lr),
                self._parts(len(rows)),
                self._threads,
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot folder in one atomic step. It replaces an earlier snapshot, and nothing else."""
        with snapshot.publishing(Path(path)) as folder:
            self._write(folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str], shards: int | None = None, part: tuple[int, int] | None = None) -> Self:
        """Read a snapshot into `shards` shards (as saved, by default), or only `part` = (index, count) of its keys."""
        index, count = (0, 1) if part is None else part
        count = _in_range("the count of parts", count, 1, 2**31 - 1)
        index = _in_range("the index of the part", index, 0, count - 1)
        manifest = snapshot.read_manifest(Path(path))
        saved = manifest.settings
        table = cls(
            saved.dim, saved.optimizer, saved.lr, len(manifest.shards) if shards is None else shards, saved.seed
        )
        for keys, *columns in snapshot.read_batches(Path(path), manifest, table._widths(), index, count):
            rows = table._add(keys)
            for store, column in zip(table._stores(), columns, strict=True):
                store.scatter(rows, column)
        return table

    # The rest is for pglite's own use. Only _write takes the lock.

    def _write(self, folder: Path) -> snapshot.Stamps:
        with self._lock:
            keys, n_shards = self._index.keys(), self._index.n_shards
            shards = shards_of(keys, n_shards).astype(np.uint16)  # which NumPy sorts in linear time
            by_shard = np.split(
                np.argsort(shards, kind="stable").astype(np.int32),
                np.bincount(shards, minlength=n_shards).cumsum()[:-1],
            )

            def batches(rows: Rows) -> Iterator[snapshot.Batch]:
                for part in self._parts(len(rows)):
                    yield keys[rows[part]], *(self._gather(store, rows[part]) for store in self._stores())

            return snapshot.write(folder, self._settings, self._widths(), [batches(rows) for rows in by_shard])

    def _addresses(self, rows: Rows) -> NDArray[np.uintp]:
        """Where rows lie, for kernels that train in place. Rows never move."""
        return self._values.addresses(rows)

    def _find(self, keys: Keys) -> Rows:
        rows = np.empty(len(keys), np.int32)
        run_parts(lambda part: self._index.find(keys[part], rows[part]), slices(len(keys), 1 << 16), self._threads)
        return rows

    def _add(self, keys: Keys) -> Rows:
        """Rows for `keys`; new ones are zero. Room is made first, so that a failure leaves no key without a row."""
        if len(self._index) + len(keys) > MAX_ROWS:
            raise OverflowError(f"a table holds at most {MAX_ROWS:,} rows")
        for store in self._stores():
            store.reserve(len(self._index) + len(keys))
        rows = np.empty(len(keys), np.int32)
        self._index.add(keys, rows)
        return rows

    def _grow(self, keys: Keys, identities: Keys | None = None) -> Rows:
        """Rows for `keys`; new ones are random. A key that stands for a string is seeded by that string's identity."""
        rows = self._find(keys)
        missing = np.flatnonzero(rows < 0)
        if len(missing):
            first = len(self._index)
            rows[missing] = self._add(keys[missing])
            seeds = np.empty(len(self._index) - first, np.uint64)
            seeds[rows[missing] - first] = (keys if identities is None else identities)[missing]
            scale = _FIRST_LENGTH * math.sqrt(3 / self.dim)
            run_parts(
                lambda part: self._values.randomize(first + part.start, seeds[part], self._settings.seed, scale),
                self._parts(len(seeds)),
                self._threads,
            )
        return rows

    def _gather(self, store: RowStore, rows: Rows) -> Floats:
        values = np.empty((len(rows), store.width), np.float32)
        run_parts(lambda part: store.gather(rows[part], values[part]), self._parts(len(rows)), self._threads)
        return values

    def _parts(self, n_rows: int) -> Iterator[slice]:
        return slices(n_rows, _PART_FLOATS // self.dim)

    def _stores(self) -> list[RowStore]:
        return [self._values] if self._state is None else [self._values, self._state]

    def _widths(self) -> list[int]:
        return [store.width for store in self._stores()]

    def _as_rows(self, name: str, values: ArrayLike, n_rows: int) -> Floats:
        array = np.asarray(values)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must be real numbers, found {array.dtype}")
        if array.shape != (n_rows, self.dim):
            raise ValueError(f"{name} must have the shape {(n_rows, self.dim)}, found {array.shape}")
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(array, np.float32)
        if not np.isfinite(rows).all():
            raise ValueError(f"{name} must be finite as float32, and row {np.argmin(np.isfinite(rows).all(1))} is not")
        return rows


def _as_keys(keys: ArrayLike) -> Keys:
    array = np.asarray(keys)
    if array.ndim != 1:
        raise ValueError(f"keys must be one-dimensional, found the shape {array.shape}")
    if array.dtype.kind not in "iu" and isinstance(keys, list | tuple | range):
        # NumPy makes floats of a list that mixes small integers with ones from 2**63.
        return np.array([_in_range("a key", key, 0, 2**64 - 1) for key in keys], np.uint64)
    if array.dtype.kind not in "iu":
        raise TypeError(f"keys must be integers, found {array.dtype}")
    if array.dtype.kind == "i" and array.min(initial=0) < 0:
        raise ValueError(f"keys must not be negative, found {array.min()}")
    return np.ascontiguousarray(array, np.uint64)


def _in_range(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    if not low <= operator.index(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, found {value}")
    return operator.index(value)
