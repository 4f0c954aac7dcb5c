"""A run's tables and dictionaries on disk. A model and a checkpoint hold them alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import pyarrow as pa

from pglite import _files
from pglite._pinned import PinnedFiles
from pglite.tables import snapshot
from pglite.training.table_group import Kind, Spaces

MODEL = "model"


class StoredSpace(msgspec.Struct, frozen=True):
    """Paths start at the output folder, or at the checkpoint's."""

    name: str
    kind: Kind
    id_type: str
    n_keys: int
    tables: dict[str, str]  # by role
    dictionary: str | None  # for strings: row k holds the string of key k


def write_spaces(folder: Path, spaces: Spaces, files: dict[str, _files.Stamp]) -> list[StoredSpace]:
    """Adds what it writes to `files`."""
    stored = []
    for number, space in enumerate(spaces):
        home = f"{MODEL}/space-{number}"  # numbered, since a name from a user's file is no safe path
        paths, dictionary = {role: f"{home}/{role}" for role in space.tables}, None
        for role, table in space.tables.items():
            stamps = table._write(folder / paths[role])
            files |= {path.relative_to(folder).as_posix(): stamp for path, stamp in stamps.items()}
        if space.dictionary is not None:
            dictionary = write_arrow(folder, f"{home}/ids.arrow", {"id": space.dictionary}, files)
        id_type = "int" if dictionary is None else "string"
        stored.append(StoredSpace(space.name, space.kind, id_type, len(space.table), paths, dictionary))
    return stored


def read_spaces(files: PinnedFiles, stored: Sequence[StoredSpace], into: Spaces) -> None:
    for each in stored:
        space = into.space(each.name, each.kind)
        for role, table in space.tables.items():
            table._read(snapshot.open_pinned(files.below(each.tables[role])))
        if each.dictionary is not None:
            (space.dictionary,) = read_arrow(files, each.dictionary)


def write_arrow(folder: Path, name: str, columns: Mapping[str, pa.Array], files: dict[str, _files.Stamp]) -> str:
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    with _files.StampedFile(folder / name) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, 1 << 16)
    files[name] = file.stamp
    return name


def read_arrow(files: PinnedFiles, name: str) -> list[pa.Array]:
    return [column.combine_chunks() for column in pa.ipc.open_file(files.open(name)).read_all().columns]
