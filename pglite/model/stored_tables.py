"""A run's tables and dictionaries on disk. A model and a checkpoint hold them alike."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from pglite._support import disk
from pglite._support.arrays import Floats, named, to_arrow, to_numpy
from pglite._support.pinned import PinnedFiles
from pglite.tables import snapshot
from pglite.training.table_group import KeySpace, Kind, TableGroup

MODEL = "model"
DENSE_WEIGHTS = f"{MODEL}/dense_weights.arrow"

_BATCH_ROWS = 1 << 16


class StoredSpace(msgspec.Struct, frozen=True):
    """Where a KeySpace is stored. Paths start at the output folder, or at the checkpoint's."""

    name: str
    kind: Kind
    id_type: str
    n_keys: int
    tables: dict[str, str]  # It maps each role to a table's folder.
    dictionary: str | None  # For strings, row k of this file holds the string of key k.


def space_folder(number: int) -> str:
    """Spaces are numbered, since a name from a user's file is no safe path."""
    return f"{MODEL}/space-{number}"


def write_tables(
    folder: Path, tables: Iterable[KeySpace], dense: Mapping[str, Floats], files: dict[str, disk.Stamp]
) -> list[StoredSpace]:
    """Write every space and the dense weights, and add the stamps of their files to `files`."""
    stored = []
    for number, space in enumerate(tables):
        paths = {role: f"{space_folder(number)}/{role}" for role in space.tables}
        for role, table in space.tables.items():
            for path, stamp in table.write(folder / paths[role]).items():
                files[path.relative_to(folder).as_posix()] = stamp
        dictionary = None
        if space.dictionary is not None:
            dictionary = f"{space_folder(number)}/ids.arrow"
            files[dictionary] = write_arrow(folder / dictionary, {"id": space.dictionary})
        stored.append(StoredSpace(space.name, space.kind, space.id_type, len(space.table), paths, dictionary))
    if dense:
        offsets = np.cumsum([0, *map(len, dense.values())])
        values = pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(np.concatenate(list(dense.values()))))
        columns = {"name": named(np.arange(len(dense)), list(dense)), "values": values}
        files[DENSE_WEIGHTS] = write_arrow(folder / DENSE_WEIGHTS, columns)
    return stored


def read_tables(files: PinnedFiles, stored_spaces: Sequence[StoredSpace], tables: TableGroup) -> None:
    for stored in stored_spaces:
        space = tables.space(stored.name, stored.kind)
        for role, table in space.tables.items():
            table.read(snapshot.open_pinned(files.below(stored.tables[role])))
        if stored.dictionary is not None:
            space.dictionary = read_arrow(files, stored.dictionary)["id"]
    tables.dense = read_dense(files)


def read_dense(files: PinnedFiles) -> dict[str, Floats]:
    if DENSE_WEIGHTS not in files:
        return {}
    columns = read_arrow(files, DENSE_WEIGHTS)
    arrays = np.split(to_numpy(columns["values"].values), to_numpy(columns["values"].offsets)[1:-1])
    return dict(zip(columns["name"].to_pylist(), arrays, strict=True))


def write_arrow(path: Path, columns: Mapping[str, pa.Array]) -> disk.Stamp:
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    with disk.StampedFile(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, _BATCH_ROWS)
    return file.stamp


def read_arrow(files: PinnedFiles, name: str) -> dict[str, pa.Array]:
    table = pa.ipc.open_file(files.open(name)).read_all()
    return {column: table[column].combine_chunks() for column in table.column_names}
