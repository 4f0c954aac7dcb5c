"""A table on disk: one Arrow IPC file a shard, and a manifest that holds their checksums."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.index import KeyIndex, shards_of
from pglite._core.row_store import RowStore
from pglite._support import atomic, disk
from pglite._support.arrays import Floats, Keys, Rows, to_arrow, to_numpy
from pglite._support.machine import ceil_div, run_parts, slices
from pglite._support.pinned import PinnedFiles, open_one_version
from pglite.errors import DataError, printable
from pglite.scratch.arrays import Scratch
from pglite.tables.storage import PART_FLOATS, Settings, Storage

FORMAT = "pglite table"
VERSION = 2
MANIFEST = "manifest.json"
KEY_MIX = "splitmix64"  # A key lies in the shard (mix(key) >> 32) * n_shards >> 32.

_KEY_COLUMNS = [("key", pa.uint64()), ("order", pa.int32()), ("count", pa.uint32()), ("last_seen", pa.uint32())]
_BATCH_KEYS = 1 << 16
_RUN_BATCHES = 32  # A thread reads this many batches at a time.

Stamps: TypeAlias = dict[Path, disk.Stamp]


class TableManifest(disk.Versioned, frozen=True, omit_defaults=True):
    settings: Settings
    clock: int
    key_mix: str
    shards: list[disk.Stamp]
    # The keys without rows have one file for each shard, or none if there are no such keys.
    waiting: list[disk.Stamp]
    precision: Literal[32, 16] = 32


class Snapshot(NamedTuple):
    """One version of a table on disk."""

    manifest: TableManifest
    files: PinnedFiles


class Content(NamedTuple):
    """What goes into one kind of a snapshot's files."""

    keys: Keys
    counters: NDArray[np.uint32]
    matrices: Callable[[Rows], list[NDArray[Any]]]  # It gives the values and any states of ascending rows, as stored.


def publishing(target: Path) -> AbstractContextManager[Path]:
    return atomic.publishing(target, _replaceable)


def write(folder: Path, storage: Storage) -> Stamps:
    """Write a whole table into `folder`, and return the checksum of each file."""
    return write_rows(folder, storage, Content(storage.index.keys(), storage.index.counters(), storage.reader()))


def write_rows(folder: Path, storage: Storage, content: Content, scratch: Scratch | None = None) -> Stamps:
    """The same, with other rows than the storage's own. If they lie in a scratch, its workers write them."""
    shards = _write_shards(folder, "shard", storage, content, storage.stores, scratch)
    waiting = {}
    if len(storage.waiting):
        waiting = _write_shards(folder, "waiting", storage, _content(storage.waiting, []), [], None)
    return _finish(folder, storage, shards, waiting)


def _content(index: KeyIndex, stores: Sequence[RowStore]) -> Content:
    return Content(index.keys(), index.counters(), lambda rows: [store.as_stored(rows) for store in stores])


def _finish(folder: Path, storage: Storage, shards: Stamps, waiting: Stamps) -> Stamps:
    """Write the manifest, with the settings and clock of `storage`."""
    is_narrow = storage.values.precision == 16
    manifest = TableManifest(
        format=FORMAT,
        version=VERSION,
        settings=storage.settings,
        clock=storage.clock,
        key_mix=KEY_MIX,
        shards=list(shards.values()),
        waiting=list(waiting.values()),
        precision=16 if is_narrow else 32,
    )
    manifest_stamp = disk.write_manifest(folder / MANIFEST, manifest)
    return shards | waiting | {folder / MANIFEST: manifest_stamp}


def read_manifest(folder: Path) -> TableManifest:
    return disk.read_manifest(folder / MANIFEST, TableManifest, FORMAT, VERSION)


def open_folder(folder: Path, index: int = 0, count: int = 1) -> Snapshot:
    """Open a snapshot that has a folder of its own, with the files that part `index` of `count` needs."""

    def pin(source: Path) -> Snapshot:
        manifest = read_manifest(source)
        stamps = _part_stamps("shard", manifest.shards, index, count)
        stamps |= _part_stamps("waiting", manifest.waiting, index, count)
        return Snapshot(manifest, PinnedFiles(source, stamps))

    return open_one_version(folder, MANIFEST, pin)


def open_pinned(files: PinnedFiles) -> Snapshot:
    """Open a snapshot that lies inside a model or a checkpoint."""
    text = files.read_bytes(MANIFEST)
    manifest = disk.parse_manifest(text, files.folder / MANIFEST, TableManifest, FORMAT, VERSION)
    return Snapshot(manifest, files)


def read(snapshot: Snapshot, storage: Storage, index: int, count: int) -> None:
    """Fill an empty `storage` with part `index` of `count`. Values are converted to the storage's precision."""
    manifest, files = snapshot
    storage.clock = manifest.clock
    waiting = _PartReader(files, "waiting", manifest.waiting, _schema([], 32), index, count)
    for keys, counters in waiting.keys_in_order():
        storage.waiting.add(keys, np.empty(len(keys), np.int32), counters)
    shards = _PartReader(files, "shard", manifest.shards, _schema(storage.stores, manifest.precision), index, count)
    for keys, counters in shards.keys_in_order():
        storage.append(keys, counters)

    def fill(keys: Keys, matrices: list[NDArray[Any]]) -> None:
        rows = np.empty(len(keys), np.int32)
        storage.index.find(keys, rows)
        storage.scatter(rows, [as_floats(matrix) for matrix in matrices])

    shards.for_each_batch(fill, storage.n_threads if storage.fills_on_threads else 1)


def batches(snapshot: Snapshot, storage: Storage) -> Iterator[tuple[Keys, NDArray[np.uint32], Floats, Floats | None]]:
    """The keys, counters, values and any states of a table with the storage's settings, as they lie in its files."""
    manifest, files = snapshot
    shards = _PartReader(files, "shard", manifest.shards, _schema(storage.stores, manifest.precision), 0, 1)
    for keys, _, counts, stamps, values, *states in shards.batches(with_matrices=True):
        yield keys, np.column_stack([counts, stamps]), as_floats(values), states[0] if states else None


def as_floats(matrix: NDArray[Any]) -> Floats:
    if matrix.dtype == np.float32:
        return matrix
    floats: Floats = np.left_shift(matrix, 16, dtype=np.uint32).view(np.float32)
    return floats


def _part_stamps(kind: str, stamps: list[disk.Stamp], index: int, count: int) -> dict[str, disk.Stamp]:
    """The files that part `index` of `count` needs. Shards and parts both cut one range of hashes, so few overlap."""
    first = index * len(stamps) // count
    stop = ceil_div((index + 1) * len(stamps), count)
    return {_file_name(kind, shard): stamps[shard] for shard in range(first, stop)}


class _PartReader:
    """Reads the rows of part `index` of `count` from one kind of a snapshot's files."""

    def __init__(
        self,
        files: PinnedFiles,
        kind: str,
        stamps: list[disk.Stamp],
        schema: pa.Schema,
        index: int,
        count: int,
    ) -> None:
        self._files = files
        self._names = list(_part_stamps(kind, stamps, index, count))
        self._schema = schema
        self._index = index
        self._count = count

    def keys_in_order(self) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.uint32]]]:
        """Yield keys and their counters in the saved table's order, so that no result shows how it was sharded."""
        batches = list(self.batches(with_matrices=False))
        if not batches:
            return
        keys, order, counts, stamps = (np.concatenate(pieces) for pieces in zip(*batches, strict=True))
        del batches
        places = np.argsort(order, kind="stable")
        for part in slices(len(places), _BATCH_KEYS):
            chosen = places[part]
            yield keys[chosen], np.column_stack([counts[chosen], stamps[chosen]])

    def for_each_batch(self, function: Callable[[Keys, list[NDArray[Any]]], None], n_threads: int) -> None:
        """Call `function` with the keys and the matrices of each batch of the part's rows, in any order."""

        def read_run(run: tuple[str, slice]) -> None:
            name, numbers = run
            reader = self._reader(name)
            for number in range(numbers.start, numbers.stop):
                columns = list(map(to_numpy, reader.get_batch(number).columns))
                if self._count > 1:
                    columns = self._wanted_rows(columns)
                function(columns[0], columns[len(_KEY_COLUMNS) :])

        n_batches = {name: self._reader(name).num_record_batches for name in self._names}
        runs = [(name, numbers) for name, count in n_batches.items() for numbers in slices(count, _RUN_BATCHES)]
        run_parts(read_run, runs, n_threads)

    def batches(self, *, with_matrices: bool) -> Iterator[list[NDArray[Any]]]:
        options = None if with_matrices else pa.ipc.IpcReadOptions(included_fields=list(range(len(_KEY_COLUMNS))))
        for name in self._names:
            if self._reader(name).schema != self._schema:
                shown = printable(self._files.folder / name)
                raise DataError(f"{shown}: its columns do not match the manifest's dim and optimizer")
            reader = self._reader(name, options)
            for number in range(reader.num_record_batches):
                # The columns are copied even if all rows are wanted, or they would keep the whole batch alive.
                yield self._wanted_rows(list(map(to_numpy, reader.get_batch(number).columns)))

    def _reader(self, name: str, options: pa.ipc.IpcReadOptions | None = None) -> pa.RecordBatchFileReader:
        return pa.ipc.open_file(self._files.open(name), options=options)

    def _wanted_rows(self, columns: list[NDArray[Any]]) -> list[NDArray[Any]]:
        wanted = shards_of(columns[0], self._count) == self._index
        return [column[wanted] for column in columns]


def _write_shards(
    folder: Path, kind: str, storage: Storage, content: Content, stores: Sequence[RowStore], scratch: Scratch | None
) -> Stamps:
    n_shards = storage.index.n_shards
    keys = content.keys
    shards = np.empty(len(keys), np.uint16)  # NumPy sorts 16-bit integers in linear time.
    for part in slices(len(keys), _BATCH_KEYS):
        shards[part] = shards_of(keys[part].copy(), n_shards)
    by_shard = np.argsort(shards, kind="stable").astype(np.int32)
    shard_ends = np.bincount(shards, minlength=n_shards).cumsum()
    paths = [folder / _file_name(kind, shard) for shard in range(n_shards)]
    schema = _schema(stores, storage.values.precision)
    batch_rows = max(1, PART_FLOATS // storage.settings.dim)
    n_together = 1 if scratch is None else ceil_div(scratch.piece_bytes, 2 * PART_FLOATS)
    write_file = partial(_write_file, schema, content, batch_rows, n_together)
    files = zip(paths, np.split(by_shard, shard_ends[:-1]), strict=True)
    return dict(zip(paths, (map if scratch is None else scratch.each)(write_file, files), strict=True))


def _write_file(
    schema: pa.Schema, content: Content, batch_rows: int, n_together: int, shard: tuple[Path, Rows]
) -> disk.Stamp:
    """It asks for the rows of `n_together` batches at a time."""
    path, all_rows = shard
    keys, counters, matrices = content
    with disk.StampedFile(path) as file, pa.ipc.new_file(file, schema) as writer:
        for part in slices(len(all_rows), n_together * batch_rows):
            rows = all_rows[part]
            counts, last_seen = counters[rows].T
            columns: list[NDArray[Any]] = [keys[rows], rows, counts, last_seen, *matrices(rows)]
            writer.write_table(pa.Table.from_arrays(list(map(to_arrow, columns)), schema=schema), batch_rows)
    return file.stamp


def _schema(stores: Sequence[RowStore], precision: int) -> pa.Schema:
    # Arrow has no bfloat16, so such a value is stored as its bits.
    number_types = {"value": pa.uint16() if precision == 16 else pa.float32(), "state": pa.float32()}
    columns = list(_KEY_COLUMNS)
    for (name, number_type), store in zip(number_types.items(), stores, strict=False):
        columns.append((name, pa.list_(number_type, store.width)))
    return pa.schema(columns)


def _file_name(kind: str, shard: int) -> str:
    return f"{kind}-{shard:05}.arrow"


def _replaceable(target: Path) -> list[str]:
    """The files in `target` that a new snapshot replaces. It raises if `target` holds something else."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return []
    try:
        n_shards = len(read_manifest(target).shards)
    except DataError:
        raise FileExistsError(f"{printable(target)} exists and is not a table snapshot") from None
    return [MANIFEST, *(_file_name(kind, shard) for kind in ("shard", "waiting") for shard in range(n_shards))]
