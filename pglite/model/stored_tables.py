"""A run's tables and dictionaries on disk. A model and a checkpoint hold them alike."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support import disk
from pglite._support.arrays import Floats, MakeMatrix, to_arrow, to_numpy
from pglite._support.machine import slices
from pglite._support.pinned import PinnedFiles
from pglite.model.manifest import MODEL, StoredSpace, file_of
from pglite.tables import snapshot
from pglite.training.table_group import KeySpace, TableGroup
from pglite.vectors.layers import DENSE_WEIGHTS

_BATCH_ROWS = 1 << 14


def space_folder(number: int) -> str:
    """Spaces are numbered, since a name from a user's file is no safe path."""
    return f"{MODEL}/space-{number}"


def write_tables(
    folder: Path,
    tables: Iterable[KeySpace],
    dense: Mapping[str, Floats],
    files: dict[str, disk.Stamp],
    n_threads: int = 1,
) -> list[StoredSpace]:
    """Write every space and the dense weights, and add the stamps of their files to `files`."""
    stored = []
    writers = []
    for number, space in enumerate(tables):
        paths = {role: f"{space_folder(number)}/{role}" for role in space.tables}
        writers += [partial(table.write, folder / paths[role]) for role, table in space.tables.items()]
        dictionary = None
        if space.dictionary is not None:
            dictionary = f"{space_folder(number)}/ids.arrow"
            files[dictionary] = write_arrow(folder / dictionary, {"id": space.dictionary})
        stored.append(StoredSpace(space.name, space.kind, space.id_type, len(space.table), paths, dictionary))
    for stamps in disk.write_together(writers, n_threads):
        files |= {path.relative_to(folder).as_posix(): stamp for path, stamp in stamps.items()}
    if dense:
        name = file_of(DENSE_WEIGHTS)
        files[name] = write_arrow(folder / name, DENSE_WEIGHTS.to_columns(dense))
    return stored


def read_tables(files: PinnedFiles, stored_spaces: Sequence[StoredSpace], tables: TableGroup) -> None:
    for stored in stored_spaces:
        space = tables.space(stored.name, stored.kind, stored.tables)
        for role, table in space.tables.items():
            table.read(snapshot.open_pinned(files.below(stored.tables[role])))
        if stored.dictionary is not None:
            space.dictionary = read_arrow(files, stored.dictionary)["id"]
    if file_of(DENSE_WEIGHTS) in files:
        tables.dense = DENSE_WEIGHTS.from_columns(read_arrow(files, file_of(DENSE_WEIGHTS)))


class Sliced:
    """An array that becomes Arrow's a slice at a time, since it may lie on disk."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: slice) -> pa.Array:
        return to_arrow(self._array[rows])


def read_arrays(files: PinnedFiles, name: str, make_matrix: MakeMatrix) -> dict[str, NDArray[Any]]:
    """The columns of a file, a batch at a time. Those with rows of floats go into matrices from `make_matrix`."""
    reader = pa.ipc.open_file(files.open(name))
    n_rows = sum(len(reader.get_batch(number)) for number in range(reader.num_record_batches))
    arrays: dict[str, NDArray[Any]] = {}
    start = 0
    for number in range(reader.num_record_batches):
        batch = reader.get_batch(number)
        for column, rows in zip(batch.schema.names, map(to_numpy, batch.columns), strict=True):
            if column not in arrays:
                is_matrix = rows.ndim == 2 and rows.dtype == np.float32
                shape = (n_rows, *rows.shape[1:])
                arrays[column] = make_matrix(*shape) if is_matrix else np.empty(shape, rows.dtype)
            arrays[column][start : start + len(rows)] = rows
        start += len(batch)
    return arrays


def write_arrow(path: Path, columns: Mapping[str, pa.Array]) -> disk.Stamp:
    """The columns need only give slices of themselves."""

    def batch_of(rows: slice) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([column[rows] for column in columns.values()], list(columns))

    with disk.StampedFile(path) as file, pa.ipc.new_file(file, batch_of(slice(0, 0)).schema) as writer:
        for part in slices(max(map(len, columns.values()), default=0), _BATCH_ROWS):
            writer.write_batch(batch_of(part))
    return file.stamp


def read_arrow(files: PinnedFiles, name: str) -> dict[str, pa.Array]:
    table = pa.ipc.open_file(files.open(name)).read_all()
    return {column: table[column].combine_chunks() for column in table.column_names}
