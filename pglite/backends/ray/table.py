"""A table whose rows lie in shard actors. The driver sees a batch of them at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.index import shards_of
from pglite._support.arrays import Floats, Keys, addresses_of
from pglite._support.checks import as_keys
from pglite._support.machine import slices
from pglite.backends.local_table import LocalTable
from pglite.backends.ray.session import from_shards
from pglite.lod.tensor import LoDTensor
from pglite.options.run import RunOptions
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable
from pglite.training.slot_pooling import sum_rows
from pglite.training.tables import Side

_PART_FLOATS = 1 << 22

_table_numbers = itertools.count()


class ShardedTable:
    """A pglite.training.tables.Table. Shard i has the keys of a snapshot's shard i, and they come in that order."""

    def __init__(self, shards: list[Any], options: RunOptions, space: str, role: str, run: int) -> None:
        self._shards = shards
        self._options = options
        self._space = space
        self._role = role
        self._run = run
        self._create()

    def __len__(self) -> int:
        return sum(self._lengths)

    def keys(self) -> Keys:
        return np.concatenate(self._on_all("keys"))

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return self._ask("has", keys)

    def get(self, keys: Keys) -> Floats:
        return self._ask("get", keys)

    def drain(self, keys: Keys, n_rows: int) -> Iterator[Floats]:
        return (self.get(keys[part]) for part in slices(len(keys), n_rows))

    def set(self, keys: Keys, values: Floats) -> None:
        self._by_key("set", keys, values)

    def pull_pooled(self, keys: LoDTensor, *, grow: bool) -> Floats:
        assert not grow
        distinct, places = np.unique(keys.values, return_inverse=True)
        rows = self.get(distinct)
        return sum_rows(addresses_of(rows)[places], keys.lod[0], self._options.dim)

    def ensure(self, keys: Keys, identities: Keys) -> None:
        for part in slices(len(keys), _PART_FLOATS // max(self._options.dim, 16)):
            self._by_key("ensure", keys[part], identities[part])

    def increment_counts(self, keys: Keys) -> None:
        self._by_key("increment_counts", keys)

    def counts(self, keys: Keys) -> NDArray[np.uint32]:
        return self._ask("counts", keys)

    def absent_keys(self) -> Keys:
        return np.concatenate(self._on_all("absent_keys"))

    def evict(self, *, min_count: int | None = None, max_age: int | None = None) -> Keys:
        return np.concatenate(self._on_all("evict", min_count=min_count, max_age=max_age))

    def renumber_keys(self) -> None:
        """The new keys belong to other shards, so the rows move to a new table."""
        old_number = self.number
        old_parts = self._parts(old_number, self._lengths)
        self._create()
        for old_keys, *columns in old_parts:
            new_keys = np.arange(len(self), len(self) + len(old_keys), dtype=np.uint64)
            self._by_key("append", new_keys, *columns)
        from_shards([shard.drop.remote(old_number) for shard in self._shards])

    def addresses(self, keys: Keys) -> Side:
        raise TypeError("the rows of a sharded table lie in other processes")

    def write(self, folder: Path) -> snapshot.Stamps:
        first_rows = np.cumsum([0, *self._lengths[:-1]]).tolist()
        arguments = [(folder.absolute(), shard, first_row) for shard, first_row in enumerate(first_rows)]
        stamps: snapshot.Stamps = {}
        for written in self._on_each("write_shard", arguments):
            stamps |= {folder / path.name: stamp for path, stamp in written.items()}
        return self._empty().write_manifest(folder, stamps)

    def read(self, saved: snapshot.Snapshot) -> None:
        n_shards = len(self._shards)
        self._on_each("read", [(saved, index, n_shards) for index in range(n_shards)])

    def gathered(self) -> LocalTable:
        table = self._empty()
        for columns in self._parts(self.number, self._lengths):
            table.append(*columns)
        return table

    def to_sparse_table(self) -> SparseTable:
        return self.gathered().to_sparse_table()

    def _create(self) -> None:
        self.number = next(_table_numbers)
        self._lengths = [0] * len(self._shards)
        from_shards([shard.create.remote(self.number, self._space, self._role, self._run) for shard in self._shards])

    def _empty(self) -> LocalTable:
        return LocalTable(self._options, self._space, self._role, self._run)

    def _parts(self, number: int, lengths: list[int]) -> Iterator[list[NDArray[Any]]]:
        """All rows of the table of that number, a few at a time, as LocalTable.take gives them."""
        for shard, length in zip(self._shards, lengths, strict=True):
            for part in slices(length, _PART_FLOATS // self._options.dim):
                [(columns, _)] = from_shards([shard.call.remote(number, "take", part)])
                yield columns

    def _ask(self, method: str, keys: Keys) -> NDArray[Any]:
        """The shards' answers for each key, in the order of the keys."""
        results, places_by_shard = self._by_key(method, keys)
        answers = np.empty((len(keys), *results[0].shape[1:]), results[0].dtype)
        for result, places in zip(results, places_by_shard, strict=True):
            answers[places] = result
        return answers

    def _by_key(self, method: str, keys: Keys, *columns: NDArray[Any]) -> tuple[list[Any], list[NDArray[Any]]]:
        """Call each shard with its keys and their rows of `columns`. Returns the results, and each shard's places."""
        keys = as_keys(keys)
        places_by_shard = group_by(shards_of(keys, len(self._shards)), len(self._shards))
        arguments = [[column[places] for column in (keys, *columns)] for places in places_by_shard]
        return self._on_each(method, arguments), places_by_shard

    def _on_all(self, method: str, **options: object) -> list[Any]:
        return self._on_each(method, [()] * len(self._shards), **options)

    def _on_each(self, method: str, arguments_by_shard: list[Any], **options: object) -> list[Any]:
        calls = []
        for shard, arguments in zip(self._shards, arguments_by_shard, strict=True):
            calls.append(shard.call.remote(self.number, method, *arguments, **options))
        results = from_shards(calls)
        self._lengths = [length for _, length in results]
        return [result for result, _ in results]


def group_by(shards: NDArray[Any], n_shards: int) -> list[NDArray[np.intp]]:
    """For each shard, the places that name it, in order."""
    order = np.argsort(shards.astype(np.uint16, copy=False), kind="stable")  # NumPy sorts 16 bits in linear time.
    return np.split(order, np.bincount(shards, minlength=n_shards).cumsum()[:-1])
