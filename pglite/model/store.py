"""A model's files: how they are written, checked and read. docs/format.md describes them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from pglite import _files
from pglite._arrays import to_arrow, to_numpy
from pglite.errors import DataError, printable
from pglite.model.contents import Contents, Recipe
from pglite.model.export import Export
from pglite.model.stored_spaces import MODEL, StoredSpace, checked_table, read_arrow, write_arrow
from pglite.tables.sparse_table import SparseTable

FORMAT = "pglite model"
VERSION = 1
EMBEDDINGS = "embeddings.parquet"
REPORT = "report.json"
MANIFEST = f"{MODEL}/manifest.json"
OTHERS = f"{MODEL}/other_embeddings.parquet"

_GROUP_FLOATS = 1 << 22  # in a Parquet row group


class Input(msgspec.Struct, frozen=True):
    name: str  # for messages only: a file may move
    digest: int


class Origin(msgspec.Struct, frozen=True):
    """What a run was given."""

    run: int  # 1, or one more than the model that it started from
    options: dict[str, Any]
    inputs: dict[str, Input]
    counts: dict[str, dict[str, int]]  # of nodes and of edges by type, of the node files' rows and of slot values
    unseen: float  # the share of linked pairs that this run and all before it have held out


class Manifest(_files.Versioned, frozen=True):
    recipe: Recipe
    origin: Origin
    statuses: dict[str, int]
    spaces: list[StoredSpace]
    transform: str | None
    slot_maps: dict[str, str]  # by node type
    files: dict[str, _files.Stamp]
    extras: list[str]  # entries of the output folder that the run wrote, and that are no part of the model

    def space(self, name: str, role: str) -> StoredSpace:
        return next(space for space in self.spaces if space.name == name and role in space.tables)


def write_vectors(folder: Path, tables: Sequence[pa.Table | None], export: Export, manifest: Manifest) -> Manifest:
    """Complete a folder that has the tables of `manifest`. `tables` are the exported nodes, and any others."""
    files, transform = dict(manifest.files), None
    for name, table in zip((EMBEDDINGS, OTHERS), tables, strict=True):
        if table is not None:
            with _files.StampedFile(folder / name) as file:
                write_embeddings(file, table.schema, [table])
            files[name] = file.stamp
    if export.transform is not None:
        columns = {name: to_arrow(values) for name, values in vars(export.transform).items()}
        transform = write_arrow(folder, f"{MODEL}/transform.arrow", columns, files)
    slot_maps = {
        space.name: write_arrow(
            folder, f"{MODEL}/space-{number}/slot_map.arrow", {"row": to_arrow(export.slot_maps[space.name])}, files
        )
        for number, space in enumerate(manifest.spaces)
        if space.kind == "type" and space.name in export.slot_maps
    }
    manifest = msgspec.structs.replace(manifest, transform=transform, slot_maps=slot_maps, files=files)
    _files.write_manifest(folder / MANIFEST, manifest)
    return manifest


def write_embeddings(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    labels = ["type", "status"]
    with pq.ParquetWriter(  # floats neither repeat nor compress
        file, schema, compression="none", use_dictionary=labels, write_statistics=["id", *labels]
    ) as writer:
        for table in tables:
            for batch in table.to_batches(_GROUP_FLOATS // max(table["embedding"].type.list_size, 4)):
                writer.write_batch(batch)


def read_manifest(output: Path) -> Manifest:
    """The manifest of a model whose files are all there, at their full size."""
    manifest = _files.read_manifest(output / MANIFEST, Manifest, FORMAT, VERSION)
    if EMBEDDINGS not in manifest.files:
        raise DataError(f"{printable(output / MANIFEST)}: the manifest is damaged: it does not list {EMBEDDINGS}")
    for name, stamp in manifest.files.items():
        _files.check_size(output / name, stamp)
    return manifest


def verify(output: Path, manifest: Manifest) -> None:
    for name, stamp in manifest.files.items():
        _files.check_content(output / name, stamp)


def open_embeddings(output: Path, manifest: Manifest, name: str = EMBEDDINGS) -> pq.ParquetFile:
    """Checked, and good even if a later run replaces the model."""
    return pq.ParquetFile(pa.OSFile(bytes(_files.check_content(output / name, manifest.files[name]))))


def row_groups(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.Table]:
    return (file.read_row_group(number, columns) for number in range(file.num_row_groups))


def read_embeddings(output: Path, manifest: Manifest, name: str) -> pa.Table:
    with open_embeddings(output, manifest, name) as file:
        return file.read()


def contents(output: Path, manifest: Manifest) -> Contents:
    def column(name: str | None) -> pa.Array | None:
        return None if name is None else read_arrow(output, name, manifest.files)[0]

    return Contents(
        manifest.recipe,
        [space.name for space in manifest.spaces if space.kind == "type"],
        [space.name for space in manifest.spaces if space.kind == "slot"],
        table=cache(partial(read_table, output, manifest)),
        dictionary=cache(lambda slot: column(manifest.space(slot, "slot").dictionary)),
        slot_map=cache(
            lambda node_type: to_numpy(column(name)) if (name := manifest.slot_maps.get(node_type)) else None
        ),
        others=lambda: read_embeddings(output, manifest, OTHERS) if OTHERS in manifest.files else None,
    )


def read_table(output: Path, manifest: Manifest, space: str, role: str) -> SparseTable:
    return SparseTable.load(checked_table(output, manifest.space(space, role).tables[role], manifest.files))
