"""A model's files: how they are written, checked and read."""

import copy
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pglite._support import disk
from pglite._support.arrays import Floats, string_array, to_numpy, widened
from pglite._support.machine import free_memory, memory_budget, require_memory
from pglite._support.pinned import PinnedFiles, open_one_version
from pglite.errors import DataError, printable
from pglite.model import upgrade
from pglite.model.contents import Contents
from pglite.model.edge_parts import EDGES, IDLE, SEEN, filed_edges
from pglite.model.manifest import EMBEDDINGS, FORMAT, MANIFEST, OTHERS, REPORT, VERSION, ModelManifest, file_of
from pglite.model.stored_tables import read_arrow, write_arrow
from pglite.model.stored_vectors import StoredVectors
from pglite.scratch.arrays import Scratch
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import Part, T

LABELS = ["id", "type", "status"]

# A Parquet row group holds about this many floats. Reading one takes several times its size.
_GROUP_FLOATS = 1 << 20
_COPY_BYTES = 1 << 24
_LARGE_BYTES = 1 << 28


class StoredModel(Contents):
    """One version of an output folder. It stays whole when a later run replaces the folder."""

    def __init__(self, folder: Path) -> None:
        self._written: dict[str, Any] = {}

        def upgraded(written: dict[str, Any]) -> dict[str, Any]:
            self._written = written
            return upgrade.manifest(written)

        manifest = disk.read_manifest(folder / MANIFEST, ModelManifest, FORMAT, VERSION, upgraded)
        if EMBEDDINGS not in manifest.files:
            raise DataError(f"{printable(folder / MANIFEST)}: the manifest is damaged: it does not list {EMBEDDINGS}")
        super().__init__(manifest, str(folder), folder)
        self._report = None
        with suppress(OSError):  # A model works without its report.
            self._report = (folder / REPORT).read_bytes()
        self.files = PinnedFiles(folder, manifest.files)
        self._has_swept = False
        self.scratch: Scratch | None = None  # A run from disk sets it, and then gets the edges and vectors in pieces.
        self.budget: float | None = None  # Vectors that would take much of so many GB are read in pieces too.

    @property
    def is_large(self) -> bool:
        return self.manifest.files[EMBEDDINGS].size > _LARGE_BYTES or self._is_too_large()

    def for_few_queries(self) -> Contents:
        """Only the first query sweeps the file. A caller that asks again is better served from memory."""
        if self._has_swept or not self.is_large or OTHERS in self.files or "nodes" in vars(self):
            return self
        self._has_swept = True
        view = copy.copy(self)
        view._kept = {}
        view.nodes = self._nodes_on_disk()
        return view

    def in_memory(self) -> Contents:
        if isinstance(self.nodes.vectors, np.ndarray):
            return self
        require_memory(2 * self.manifest.files[EMBEDDINGS].size, "an approximate search", "leave --approximate out")
        view = copy.copy(self)
        view._kept = {}
        view.nodes = self._with_idle(self._read_vectors(self.embedding_files))
        return view

    def _nodes_on_disk(self) -> NodeVectors:
        vectors = cast(Floats, StoredVectors(self.files.open(EMBEDDINGS), self.manifest.recipe.dim))
        return self._with_idle(replace(self.read_labels(), vectors=vectors))

    def _is_too_large(self) -> bool:
        if OTHERS in self.files or not self.manifest.scores_in_pieces:
            return False
        with memory_budget(self.budget):
            return self.scratch is not None or self.manifest.files[EMBEDDINGS].size > free_memory() / 2

    @property
    def embedding_files(self) -> list[str]:
        return [name for name in (EMBEDDINGS, OTHERS) if name in self.files]

    @property
    def edge_bytes(self) -> int:
        return sum(stamp.size for name, stamp in self.manifest.files.items() if name in (file_of(EDGES), file_of(SEEN)))

    def parquet(self, name: str = EMBEDDINGS) -> pq.ParquetFile:
        return pq.ParquetFile(self.files.open(name))

    def exported_types(self) -> pa.ChunkedArray:
        return self.parquet().read(["type"], use_threads=False)["type"]

    def embeddings(self) -> pa.Table:
        is_whole = OTHERS not in self.files and isinstance(self.nodes.vectors, np.ndarray)
        exported = self.nodes if is_whole else self._read_vectors([EMBEDDINGS])
        return exported.embeddings()

    def read(self, part: Part[T]) -> T | None:
        if part is EDGES and self.scratch is not None and self._written["version"] >= 3:
            return cast(T, filed_edges(pa.ipc.open_file(self.files.open(file_of(EDGES))), self.scratch))
        value: T | None = upgrade.read_part(part, self._written, self._columns)
        return value

    def read_nodes(self) -> NodeVectors:
        if self._is_too_large():
            return self._nodes_on_disk()
        return self._with_idle(self._read_vectors(self.embedding_files))

    def _with_idle(self, nodes: NodeVectors) -> NodeVectors:
        idle = self.read(IDLE)
        return nodes if idle is None else replace(nodes, idle=idle)

    def read_labels(self) -> NodeVectors:
        """As read_nodes, but with vectors of no numbers."""
        return self._labels

    @cached_property
    def _labels(self) -> NodeVectors:
        if OTHERS in self.files:
            labels, order = self._labels_in(self.embedding_files)
            return NodeVectors.from_labels(labels, np.empty((len(labels), 0), np.float32), order)
        # As strings, the types and statuses of all nodes would take more memory than their ids.
        groups = row_groups(self.parquet(), LABELS)
        return NodeVectors.joined(
            NodeVectors.from_labels(each, np.empty((len(each), 0), np.float32)) for each in groups
        )

    def read_table(self, space: str, role: str) -> SparseTable:
        folder = self.manifest.space(space, role).tables[role]
        return SparseTable._from_snapshot(snapshot.open_pinned(self.files.below(folder)))

    def read_dictionary(self, slot: str) -> pa.Array | None:
        name = self.manifest.space(slot, "slot").dictionary
        return None if name is None else read_arrow(self.files, name)["id"]

    def report(self) -> dict[str, Any]:
        path = self.files.folder / REPORT
        if self._report is None:
            raise DataError(f"{printable(path)}: expected a run's report, found no readable file")
        try:
            return upgrade.report(msgspec.convert(json.loads(self._report), dict[str, Any]))
        except (ValueError, msgspec.ValidationError) as error:
            raise DataError(f"{printable(path)}: expected a run's report: {error}") from None

    def extras(self) -> list[str]:
        """Extras are not pinned, so they are known to be this model's only while the folder still holds it."""
        folder = self.files.folder
        try:
            is_current = open_model(folder).manifest == self.manifest
        except DataError:
            return []
        return [name for name in self.manifest.extras if is_current and (folder / name).exists()]

    def write(self, folder: Path) -> None:
        """It is a copy, in the format version of the original."""
        for name, stamp in self.manifest.files.items():
            source = self.files.open(name)
            with disk.StampedFile(folder / name) as file:
                for start in range(0, stamp.size, _COPY_BYTES):
                    file.write(source.read_at(_COPY_BYTES, start))
        extras = self.extras()
        for name in extras:
            extra = self.files.folder / name
            copy = shutil.copytree if extra.is_dir() else shutil.copy
            copy(extra, folder / name)
        disk.write_manifest(folder / MANIFEST, self._written | {"extras": extras})
        if self._report is not None:
            with disk.StampedFile(folder / REPORT) as file:
                file.write(self._report)

    def _columns(self, name: str) -> dict[str, pa.Array] | None:
        return read_arrow(self.files, name) if name in self.files else None

    def _labels_in(self, names: Sequence[str]) -> tuple[pa.Table, NDArray[np.uint64] | None]:
        labels = pa.concat_tables(group for name in names for group in row_groups(self.parquet(name), LABELS))
        return labels, None if len(names) == 1 else self._run_order(labels)

    def _read_vectors(self, names: Sequence[str]) -> NodeVectors:
        """The nodes of those files, in their run's order. Only a few row groups are held beside the result."""
        files = [StoredVectors(self.files.open(name), self.manifest.recipe.dim) for name in names]
        labels, order = self._labels_in(names)
        places = None if order is None else order.argsort()
        vectors = np.empty((len(labels), self.manifest.recipe.dim), np.float32)
        start = 0
        for file in files:
            for group in file.groups():
                rows = slice(start, start + len(group))
                vectors[rows if places is None else places[rows]] = group
                start = rows.stop
        nodes = NodeVectors.from_labels(labels, vectors, order)
        return nodes if order is None else replace(nodes, exported=order < len(files[0]))

    def _run_order(self, labels: pa.Table) -> NDArray[np.uint64]:
        """The order that sorts rows by type and id.

        Beside a type of strings, integers are stored as text, and there the shorter one is the smaller.
        """
        keys = {"type": widened(labels["type"])}
        if labels["id"].type != pa.uint64():
            names = [each.name for each in self.manifest.spaces if each.kind == "type" and each.id_type == "int"]
            is_integer = pc.is_in(labels["type"], string_array(names))
            keys["digits"] = pc.multiply(pc.binary_length(labels["id"]), is_integer.cast(pa.int32()))
        keys["id"] = widened(labels["id"])
        table = pa.Table.from_arrays(list(keys.values()), list(keys))
        return to_numpy(pc.sort_indices(table, [(name, "ascending") for name in keys]))


def open_model(output: Path) -> StoredModel:
    """A model whose files are all there, at their full size."""
    if output.is_file():
        raise DataError(f"expected the output folder of a run, found the file {printable(output)}")
    return open_one_version(output, MANIFEST, StoredModel)


def open_within_its_budget(output: Path) -> StoredModel:
    """For a command, whose process holds nothing else."""
    stored = open_model(output)
    stored.budget = stored.manifest.fingerprint.given.get("memory")
    return stored


def row_groups(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.Table]:
    return (file.read_row_group(number, columns, use_threads=False) for number in range(file.num_row_groups))


def write_model(
    folder: Path, manifest: ModelManifest, nodes: NodeVectors, parts: Mapping[Part[Any], Any], n_threads: int = 1
) -> None:
    """Complete a folder that holds the tables, which the manifest lists."""

    def write_vectors(name: str, is_wanted: NDArray[np.bool_]) -> disk.Stamp:
        tables = nodes.pieces(is_wanted, _GROUP_FLOATS // max(manifest.recipe.dim, 4))
        first = next(tables)
        with disk.StampedFile(folder / name) as file:
            write_embeddings(file, first.schema, chain([first], tables))
        return file.stamp

    wanted = {EMBEDDINGS: nodes.exported} | ({} if nodes.exported.all() else {OTHERS: ~nodes.exported})
    writers = {name: partial(write_vectors, name, is_wanted) for name, is_wanted in wanted.items()}
    for part, value in parts.items():
        writers[file_of(part)] = partial(write_arrow, folder / file_of(part), part.to_columns(value))
    files = manifest.files | dict(zip(writers, disk.write_together(list(writers.values()), n_threads), strict=True))
    disk.write_manifest(folder / MANIFEST, msgspec.structs.replace(manifest, files=files))


def write_embeddings(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    # The floats neither repeat nor compress, so only the labels get a dictionary and statistics.
    writer = pq.ParquetWriter(
        file, schema, compression="none", use_dictionary=["type", "status"], write_statistics=LABELS
    )
    with writer:
        for table in tables:
            dim = table["embedding"].type.list_size
            for batch in table.to_batches(_GROUP_FLOATS // max(dim, 4)):
                writer.write_batch(batch)
