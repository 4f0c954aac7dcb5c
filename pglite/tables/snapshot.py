"""A table on disk: one Arrow IPC file a shard, and a manifest that holds their checksums."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite import _files, _staging
from pglite._arrays import Rows, to_arrow, to_numpy
from pglite._core.index import KeyIndex, shards_of
from pglite._core.row_store import RowStore
from pglite._machine import slices
from pglite._pinned import PinnedFiles, open_one_version
from pglite.errors import DataError, printable
from pglite.tables.storage import Settings, Storage

FORMAT = "pglite table"
VERSION = 1
MANIFEST = "manifest.json"
KEY_MIX = "splitmix64"  # shard = (mix(key) >> 32) * count >> 32

_KEY_COLUMNS = [("key", pa.uint64()), ("order", pa.int32()), ("count", pa.uint32()), ("last_seen", pa.uint32())]
_BATCH_KEYS = 1 << 16

Stamps: TypeAlias = dict[Path, _files.Stamp]


class TableManifest(_files.Versioned, frozen=True):
    settings: Settings
    clock: int
    key_mix: str
    shards: list[_files.Stamp]
    waiting: list[_files.Stamp]  # as many again, or none


class Snapshot(NamedTuple):
    """One version of a table on disk."""

    manifest: TableManifest
    files: PinnedFiles


def publishing(target: Path) -> AbstractContextManager[Path]:
    return _staging.publishing(target, _replaceable)


def write(folder: Path, storage: Storage) -> Stamps:
    shards = _write_shards(folder, "shard", storage, storage.index, storage.stores)
    waiting = _write_shards(folder, "waiting", storage, storage.waiting, []) if len(storage.waiting) else {}
    return finish(folder, storage, shards, waiting)


def write_shard(folder: Path, storage: Storage, shard: int, first: int) -> Stamps:
    """All of `storage` as one shard of a larger table, in which `first` rows come before it."""
    rows = np.arange(len(storage.index), dtype=np.int32)
    return _write_file(folder / _file_name("shard", shard), storage, storage.index, storage.stores, rows, first)


def finish(folder: Path, storage: Storage, shards: Stamps, waiting: Stamps) -> Stamps:
    """Write the manifest, with the settings and clock of `storage`."""
    manifest = TableManifest(
        FORMAT, VERSION, storage.settings, storage.clock, KEY_MIX, list(shards.values()), list(waiting.values())
    )
    return shards | waiting | {folder / MANIFEST: _files.write_manifest(folder / MANIFEST, manifest)}


def read_manifest(folder: Path) -> TableManifest:
    return _files.read_manifest(folder / MANIFEST, TableManifest, FORMAT, VERSION)


def open_folder(folder: Path, index: int = 0, count: int = 1) -> Snapshot:
    """A snapshot of its own, with the files that part `index` of `count` needs."""

    def pin(source: Path) -> Snapshot:
        manifest = read_manifest(source)
        stamps = _part_stamps("shard", manifest.shards, index, count)
        stamps |= _part_stamps("waiting", manifest.waiting, index, count)
        return Snapshot(manifest, PinnedFiles(source, stamps))

    return open_one_version(folder, MANIFEST, pin)


def open_pinned(files: PinnedFiles) -> Snapshot:
    """A snapshot inside a model or a checkpoint."""
    text = files.read_bytes(MANIFEST)
    return Snapshot(_files.parse_manifest(text, files.folder / MANIFEST, TableManifest, FORMAT, VERSION), files)


def read(snapshot: Snapshot, storage: Storage, index: int, count: int) -> None:
    """Fill an empty `storage` with part `index` of `count`."""
    manifest, files = snapshot
    storage.clock = manifest.clock
    waiting = _Part(files, "waiting", manifest.waiting, [], index, count)
    for keys, counters in waiting.keys_in_order():
        storage.waiting.add(keys, np.empty(len(keys), np.int32), counters)
    shards = _Part(files, "shard", manifest.shards, storage.stores, index, count)
    for keys, counters in shards.keys_in_order():
        storage.append(keys, counters)
    for keys, _, _, _, *columns in shards.batches(len(_KEY_COLUMNS) + len(storage.stores)):
        rows = storage.find(keys)
        for store, column in zip(storage.stores, columns, strict=True):
            store.scatter(rows, column)


def _part_stamps(kind: str, stamps: list[_files.Stamp], index: int, count: int) -> dict[str, _files.Stamp]:
    """Shards and parts are ranges of one mix, so a part needs only the shards that it overlaps."""
    shards = range(index * len(stamps) // count, -(-(index + 1) * len(stamps) // count))
    return {_file_name(kind, shard): stamps[shard] for shard in shards}


class _Part:
    def __init__(
        self,
        files: PinnedFiles,
        kind: str,
        stamps: list[_files.Stamp],
        stores: Sequence[RowStore],
        index: int,
        count: int,
    ) -> None:
        self._files = files
        self._names = list(_part_stamps(kind, stamps, index, count))
        self._schema, self._index, self._count = _schema(stores), index, count

    def keys_in_order(self) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.uint32]]]:
        """(keys, counters) as the saved table had them, so that no result shows how it was sharded."""
        columns = zip(*self.batches(len(_KEY_COLUMNS)), strict=True)
        if whole := list(map(np.concatenate, columns)):
            keys, order, counts, stamps = whole
            places = np.argsort(order, kind="stable")
            for part in slices(len(places), _BATCH_KEYS):
                yield keys[places[part]], np.column_stack([counts[places[part]], stamps[places[part]]])

    def batches(self, n_columns: int) -> Iterator[list[NDArray[Any]]]:
        """The leading columns of the part's rows."""
        options = pa.ipc.IpcReadOptions(included_fields=list(range(n_columns)))
        for name in self._names:
            file = self._files.open(name)
            if pa.ipc.open_file(file).schema != self._schema:
                shown = printable(self._files.folder / name)
                raise DataError(f"{shown}: its columns do not match the manifest's dim and optimizer")
            reader = pa.ipc.open_file(file, options=options)
            for number in range(reader.num_record_batches):
                columns = list(map(to_numpy, reader.get_batch(number).columns))
                wanted = shards_of(columns[0], self._count) == self._index
                # A copy of the keys' columns, or they would keep the whole batch alive.
                keep_all = n_columns > len(_KEY_COLUMNS) and self._count == 1
                yield columns if keep_all else [column[wanted] for column in columns]


def _write_shards(folder: Path, kind: str, storage: Storage, index: KeyIndex, stores: Sequence[RowStore]) -> Stamps:
    n_shards, keys, stamps = storage.index.n_shards, index.keys(), Stamps()
    shards = np.empty(len(keys), np.uint16)  # which NumPy sorts in linear time
    for part in slices(len(keys), _BATCH_KEYS):
        shards[part] = shards_of(keys[part].copy(), n_shards)
    order = np.argsort(shards, kind="stable").astype(np.int32)
    for shard, own in enumerate(np.split(order, np.bincount(shards, minlength=n_shards).cumsum()[:-1])):
        stamps |= _write_file(folder / _file_name(kind, shard), storage, index, stores, own, 0)
    return stamps


def _write_file(
    path: Path, storage: Storage, index: KeyIndex, stores: Sequence[RowStore], own: Rows, first: int
) -> Stamps:
    schema, keys, counters = _schema(stores), index.keys(), index.counters()
    with _files.StampedFile(path) as file, pa.ipc.new_file(file, schema) as writer:
        for rows in (own[part] for part in storage.parts(len(own))):
            columns: list[NDArray[Any]] = [keys[rows], first + rows, *counters[rows].T]
            columns += [storage.gather(store, rows) for store in stores]
            writer.write_batch(pa.RecordBatch.from_arrays(list(map(to_arrow, columns)), schema=schema))
    return {path: file.stamp}


def _schema(stores: Sequence[RowStore]) -> pa.Schema:
    lists = [(name, pa.list_(pa.float32(), s.width)) for name, s in zip(("value", "state"), stores, strict=False)]
    return pa.schema([*_KEY_COLUMNS, *lists])


def _file_name(kind: str, shard: int) -> str:
    return f"{kind}-{shard:05}.arrow"


def _replaceable(target: Path) -> list[str]:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return []
    try:
        n_shards = len(read_manifest(target).shards)
    except DataError:
        raise FileExistsError(f"{printable(target)} exists and is not a table snapshot") from None
    return [MANIFEST, *(_file_name(kind, shard) for kind in ("shard", "waiting") for shard in range(n_shards))]
