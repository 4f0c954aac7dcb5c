"""The output folder: what it holds, and how it is written, checked and read. docs/format.md describes it."""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from pglite import _files, _machine
from pglite._arrays import to_arrow, to_numpy
from pglite.errors import ConfigError, DataError, PgliteError, printable
from pglite.model.contents import Contents, Recipe
from pglite.model.export import Export
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable

FORMAT = "pglite model"
VERSION = 1
EMBEDDINGS = "embeddings.parquet"
REPORT = "report.json"
BAD_ROWS = "bad_rows.tsv"
MODEL = "model"
MANIFEST = f"{MODEL}/manifest.json"
OTHERS = f"{MODEL}/other_embeddings.parquet"
WALKS = "walks.parquet"
PGLBOX_TEXT = "embedding"

_GROUP_FLOATS = 1 << 22  # in a Parquet row group


class Space(msgspec.Struct, frozen=True):
    """A key space. Paths start at the output folder."""

    name: str
    kind: Literal["type", "slot"]
    id_type: str
    n_keys: int
    tables: dict[str, str]  # by role
    dictionary: str | None  # for strings: row k holds the string of key k


class Manifest(_files.Versioned, frozen=True):
    recipe: Recipe
    statuses: dict[str, int]
    spaces: list[Space]
    transform: str | None
    slot_maps: dict[str, str]  # by node type
    files: dict[str, _files.Stamp]
    extras: list[str]  # entries of the output folder that the run wrote, and that are no part of the model

    def space(self, name: str, role: str) -> Space:
        return next(space for space in self.spaces if space.name == name and role in space.tables)


class Writer:
    """Fills a staging folder. The tables go first, so that their memory can be used for the vectors."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stamps: dict[Path, _files.Stamp] = {}
        self._spaces: list[Space] = []

    def add_space(
        self, name: str, kind: Literal["type", "slot"], tables: Mapping[str, SparseTable], strings: pa.Array | None
    ) -> None:
        home = f"{MODEL}/space-{len(self._spaces)}"  # numbered, since a name from a user's file is no safe path
        paths = {role: f"{home}/{role}" for role in tables}
        for role, table in tables.items():
            self._stamps |= snapshot.write(self.folder / paths[role], table._storage)
        dictionary = None if strings is None else self._add_arrow(f"{home}/ids.arrow", {"id": strings})
        self._spaces.append(Space(name, kind, "int" if strings is None else "string", len(table), paths, dictionary))

    def finish(
        self,
        embeddings: pa.Table,
        others: pa.Table | None,
        export: Export,
        recipe: Recipe,
        statuses: dict[str, int],
        extras: list[str],
    ) -> Manifest:
        for name, table in ((EMBEDDINGS, embeddings), (OTHERS, others)):
            if table is not None:
                with _files.StampedFile(self.folder / name) as file:
                    write_embeddings(file, table)
                self._stamps[self.folder / name] = file.stamp
        transform = None
        if export.transform is not None:
            columns = {name: to_arrow(values) for name, values in vars(export.transform).items()}
            transform = self._add_arrow(f"{MODEL}/transform.arrow", columns)
        slot_maps = {
            space.name: self._add_arrow(
                f"{MODEL}/space-{number}/slot_map.arrow", {"row": to_arrow(export.slot_maps[space.name])}
            )
            for number, space in enumerate(self._spaces)
            if space.kind == "type" and space.name in export.slot_maps
        }
        files = {path.relative_to(self.folder).as_posix(): stamp for path, stamp in self._stamps.items()}
        manifest = Manifest(FORMAT, VERSION, recipe, statuses, self._spaces, transform, slot_maps, files, extras)
        _files.write_manifest(self.folder / MANIFEST, manifest)
        return manifest

    def _add_arrow(self, name: str, columns: dict[str, pa.Array]) -> str:
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        with _files.StampedFile(self.folder / name) as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table, 1 << 16)
        self._stamps[self.folder / name] = file.stamp
        return name


def write_embeddings(file: BinaryIO, embeddings: pa.Table) -> None:
    labels = ["type", "status"]
    with pq.ParquetWriter(  # floats neither repeat nor compress
        file, embeddings.schema, compression="none", use_dictionary=labels, write_statistics=["id", *labels]
    ) as writer:
        for batch in embeddings.to_batches(_GROUP_FLOATS // max(embeddings["embedding"].type.list_size, 4)):
            writer.write_batch(batch)


def check_output(output: Path, overwrite: bool, extras: Collection[str]) -> list[str]:
    """Refuse an output folder that cannot or must not be replaced. Returns the entries that a run replaces."""
    output = _files.real(output)
    shown = printable(output)
    if os.path.lexists(output) and not output.is_dir():
        raise ConfigError(f"the output {shown} exists and is not a folder")
    if os.path.ismount(output) or Path.cwd().is_relative_to(output):
        raise ConfigError(
            f"the output {shown} is a mount point or holds the current folder, so it cannot be replaced in one step; "
            "name a new folder inside it"
        )
    if output.exists() and any(output.iterdir()):
        if not _holds_model(output):
            raise ConfigError(f"the output {shown} holds other files and no pglite model; name a new or empty folder")
        if not overwrite:
            raise ConfigError(f"the output {shown} already holds a model; pass --overwrite to replace it")
    home = _nearest_parent(output)
    if not home.is_dir() or not os.access(home, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot create the output {shown}: {printable(home)} is not a writable folder")
    old_extras: list[str] = []
    with suppress(DataError):
        old_extras = _files.read_manifest(output / MANIFEST, Manifest, FORMAT, VERSION).extras
    for name in extras:
        if os.path.lexists(output / name) and name not in old_extras:
            raise ConfigError(f"this run would replace {printable(output / name)}, which no run wrote; move it first")
    return [EMBEDDINGS, REPORT, MODEL, BAD_ROWS, *old_extras]


def require_disk(output: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(_nearest_parent(_files.real(output))).free
    if n_bytes > free:
        raise PgliteError(
            f"the output {printable(output)} needs about {_machine.size(n_bytes)}, "
            f"and {_machine.size(free)} is free on its disk"
        )


def publishing(output: Path, overwrite: bool, extras: Collection[str] = ()) -> AbstractContextManager[Path]:
    return _files.publishing(output, partial(check_output, overwrite=overwrite, extras=extras))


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


def read_embeddings(output: Path, manifest: Manifest, name: str) -> pa.Table:
    with pq.ParquetFile(pa.OSFile(bytes(_files.check_content(output / name, manifest.files[name])))) as file:
        return file.read()


def contents(output: Path, manifest: Manifest) -> Contents:
    def column(name: str) -> pa.Array:
        with _files.open_checked(output / name, manifest.files[name]) as file:
            return pa.ipc.open_file(file).read_all().column(0).combine_chunks()

    return Contents(
        manifest.recipe,
        [space.name for space in manifest.spaces if space.kind == "type"],
        [space.name for space in manifest.spaces if space.kind == "slot"],
        table=cache(partial(read_table, output, manifest)),
        dictionary=cache(lambda slot: column(name) if (name := manifest.space(slot, "slot").dictionary) else None),
        slot_map=cache(
            lambda node_type: to_numpy(column(name)) if (name := manifest.slot_maps.get(node_type)) else None
        ),
        others=lambda: read_embeddings(output, manifest, OTHERS) if OTHERS in manifest.files else None,
    )


def read_table(output: Path, manifest: Manifest, space: str, role: str) -> SparseTable:
    folder = manifest.space(space, role).tables[role]
    # The table's own manifest holds its shards' checksums, so this also notices an output replaced since it was opened.
    _files.check_content(output / folder / "manifest.json", manifest.files[f"{folder}/manifest.json"])
    return SparseTable.load(output / folder)


def _holds_model(output: Path) -> bool:
    try:
        return msgspec.json.decode((output / MANIFEST).read_bytes(), type=_files.Versioned).format == FORMAT
    except (OSError, ValueError, msgspec.DecodeError):
        return (output / MODEL / "space-0/center").is_dir()  # one whose manifest is damaged


def _nearest_parent(path: Path) -> Path:
    return next(parent for parent in path.parents if parent.exists())
