"""A table on disk: one Arrow IPC file a shard, and a manifest that holds their checksums."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa
from numpy.typing import NDArray

from pglite import _files
from pglite._arrays import to_arrow, to_numpy
from pglite._core.index import shards_of
from pglite.errors import DataError, printable

FORMAT = "pglite table"
VERSION = 1
MANIFEST = "manifest.json"
KEY_MIX = "splitmix64"  # shard = (mix(key) >> 32) * count >> 32

Batch: TypeAlias = tuple[NDArray[Any], ...]  # keys, values and any optimizer state
Stamps: TypeAlias = dict[Path, _files.Stamp]


class Settings(msgspec.Struct, frozen=True):
    dim: int
    optimizer: str
    lr: float
    seed: int


class Manifest(_files.Versioned, frozen=True):
    settings: Settings
    key_mix: str
    shards: list[_files.Stamp]


def publishing(target: Path) -> AbstractContextManager[Path]:
    return _files.publishing(target, _replaceable)


def write(folder: Path, settings: Settings, widths: Sequence[int], shards: Sequence[Iterable[Batch]]) -> Stamps:
    schema = _schema(widths)
    stamps = {}
    for shard, batches in enumerate(shards):
        path = folder / _shard_name(shard)
        with _files.StampedFile(path) as file, pa.ipc.new_file(file, schema) as writer:
            for batch in batches:
                writer.write_batch(pa.RecordBatch.from_arrays(list(map(to_arrow, batch)), schema=schema))
        stamps[path] = file.stamp
    manifest = Manifest(FORMAT, VERSION, settings, KEY_MIX, list(stamps.values()))
    return stamps | {folder / MANIFEST: _files.write_json(folder / MANIFEST, manifest)}


def read_manifest(folder: Path) -> Manifest:
    return _files.read_manifest(folder / MANIFEST, Manifest, FORMAT, VERSION)


def read_batches(folder: Path, manifest: Manifest, widths: Sequence[int], index: int, count: int) -> Iterator[Batch]:
    """The rows of part `index` of `count`. Shards and parts are ranges of one mix, so most shards need no reading."""
    n_shards = len(manifest.shards)
    for shard in range(index * n_shards // count, -(-(index + 1) * n_shards // count)):
        path = _files.check_content(folder / _shard_name(shard), manifest.shards[shard])
        with path.open("rb") as file:
            reader = pa.ipc.open_file(file)
            if reader.schema != _schema(widths):
                raise DataError(f"{printable(path)}: its columns do not match the manifest's dim and optimizer")
            for number in range(reader.num_record_batches):
                batch = tuple(map(to_numpy, reader.get_batch(number).columns))
                if count > 1:
                    wanted = shards_of(batch[0], count) == index
                    batch = tuple(column[wanted] for column in batch)
                yield batch


def _schema(widths: Sequence[int]) -> pa.Schema:
    lists = [(name, pa.list_(pa.float32(), width)) for name, width in zip(("value", "state"), widths, strict=False)]
    return pa.schema([("key", pa.uint64()), *lists])


def _shard_name(shard: int) -> str:
    return f"shard-{shard:05}.arrow"


def _replaceable(target: Path) -> list[str]:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return []
    try:
        return [MANIFEST, *map(_shard_name, range(len(read_manifest(target).shards)))]
    except DataError:
        raise FileExistsError(f"{printable(target)} exists and is not a table snapshot") from None
