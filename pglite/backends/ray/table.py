"""A table whose rows lie in shard actors. The driver sees a batch of them at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._arrays import Floats, Keys, addresses_of
from pglite._checks import as_keys
from pglite._core import optimizers
from pglite._core.index import shards_of
from pglite._machine import slices
from pglite.backends.ray.session import from_shards
from pglite.config import TrainOptions
from pglite.lod.tensor import LoDTensor
from pglite.tables import snapshot
from pglite.training.table_group import local_table
from pglite.training.tables import LocalTable

_PART_FLOATS = 1 << 22

_numbers = itertools.count()


class ShardedTable:
    """A pglite.training.tables.Table. Shard i has the keys of a snapshot's shard i, and they come in that order."""

    def __init__(self, shards: list[Any], options: TrainOptions, space: str, role: str, run: int) -> None:
        self.dim = options.dim
        self._shards, self._options, self._about = shards, options, (space, role, run)
        self._create()

    def __len__(self) -> int:
        return sum(self._lengths)

    def keys(self) -> Keys:
        return np.concatenate(self._on_all("keys"))

    def has(self, keys: ArrayLike) -> NDArray[np.bool_]:
        return _in_order(*self._by_key("has", keys))

    def get(self, keys: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
        results, owned = self._by_key("get", keys)
        values, found = (_in_order(each, owned) for each in zip(*results, strict=True))
        return values, found

    def set(self, keys: ArrayLike, values: ArrayLike) -> None:
        self._by_key("set", keys, np.asarray(values))

    def counters(self, keys: ArrayLike) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        results, owned = self._by_key("counters", keys)
        counts, stamps = (_in_order(each, owned) for each in zip(*results, strict=True))
        return counts, stamps

    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys:
        return np.concatenate(self._on_all("evict", min_count=min_count, max_age=max_age))

    def pull_pooled(self, keys: LoDTensor, *, grow: bool) -> Floats:
        assert not grow
        distinct, places = np.unique(keys.values, return_inverse=True)
        rows, sums = self.get(distinct)[0], np.empty((len(keys), self.dim), np.float32)
        optimizers.pool(addresses_of(rows)[places], keys.lod[0], np.ones(len(sums), np.float32), sums)
        return sums

    def _ensure(self, keys: Keys, identities: Keys) -> None:
        self._by_key("_ensure", keys, identities)

    def _count(self, keys: Keys) -> None:
        self._by_key("_count", keys)

    def _absent_keys(self) -> Keys:
        return np.concatenate(self._on_all("_absent_keys"))

    def _rekey(self) -> None:
        """New keys belong to other shards, so the rows move to a new table."""
        old, parts, first = self.number, self._parts(self.number, self._lengths), 0
        self._create()
        for keys, *rest in parts:
            self._by_key("_append", np.arange(first, first := first + len(keys), dtype=np.uint64), *rest)
        from_shards([shard.drop.remote(old) for shard in self._shards])

    def _write(self, folder: Path) -> snapshot.Stamps:
        firsts = np.cumsum([0, *self._lengths[:-1]]).tolist()
        written = self._on_each("_write_shard", [(folder.absolute(), *each) for each in enumerate(firsts)])
        stamps = {folder / path.name: stamp for each in written for path, stamp in each.items()}
        return snapshot.finish(folder, self._empty()._storage, stamps, {})

    def _read(self, saved: snapshot.Snapshot) -> None:
        n_shards = len(self._shards)
        self._on_each("_read", [(saved, (index, n_shards)) for index in range(n_shards)])

    def _here(self) -> LocalTable:
        table = self._empty()
        for part in self._parts(self.number, self._lengths):
            table._append(*part)
        return table

    def _create(self) -> None:
        self.number, self._lengths = next(_numbers), [0] * len(self._shards)
        from_shards([shard.create.remote(self.number, *self._about) for shard in self._shards])

    def _empty(self) -> LocalTable:
        return local_table(self._options, *self._about)

    def _parts(self, number: int, lengths: list[int]) -> Iterator[list[NDArray[Any]]]:
        for shard, length in zip(self._shards, lengths, strict=True):
            for part in slices(length, _PART_FLOATS // self.dim):
                yield from_shards([shard.call.remote(number, "_rows", part)])[0][0]

    def _by_key(self, method: str, keys: ArrayLike, *columns: NDArray[Any]) -> tuple[list[Any], list[NDArray[Any]]]:
        """Each shard's result, and the places of its keys."""
        keys = as_keys(keys)
        owned = group_by(shards_of(keys, len(self._shards)), len(self._shards))
        return self._on_each(method, [[each[own] for each in (keys, *columns)] for own in owned]), owned

    def _on_all(self, method: str, **options: object) -> list[Any]:
        return self._on_each(method, [()] * len(self._shards), **options)

    def _on_each(self, method: str, arguments: list[Any], **options: object) -> list[Any]:
        pairs = zip(self._shards, arguments, strict=True)
        results = from_shards([shard.call.remote(self.number, method, *own, **options) for shard, own in pairs])
        self._lengths = [length for _, length in results]
        return [result for result, _ in results]


def group_by(shards: NDArray[Any], n_shards: int) -> list[NDArray[np.intp]]:
    """For each shard, the places that name it, in order."""
    order = np.argsort(shards.astype(np.uint16, copy=False), kind="stable")  # which NumPy sorts in linear time
    return np.split(order, np.bincount(shards, minlength=n_shards).cumsum()[:-1])


def _in_order(results: Any, owned: list[NDArray[Any]]) -> NDArray[Any]:
    whole = np.empty((sum(map(len, owned)), *results[0].shape[1:]), results[0].dtype)
    for result, own in zip(results, owned, strict=True):
        whole[own] = result
    return whole
