"""A model's files: how they are written, checked and read. docs/reference/format.md describes them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pglite._support import disk
from pglite._support.arrays import Floats, Rows, named, to_arrow, to_numpy, widened
from pglite._support.pinned import PinnedFiles, open_one_version
from pglite.errors import DataError, printable
from pglite.graph.adjacency import Adjacency, merge
from pglite.loaders.reading.node_schema import schema_of_widths
from pglite.loaders.reading.schema import Schema
from pglite.model.contents import Contents
from pglite.model.edge_ends import EdgeEnds, ends_in_names
from pglite.model.input_profile import InputProfile
from pglite.model.node_vectors import NodeVectors
from pglite.model.stored_tables import MODEL, StoredSpace, read_arrow, read_dense, space_folder, write_arrow
from pglite.tables import snapshot
from pglite.tables.sparse_table import SparseTable
from pglite.training.encoder import Recipe
from pglite.training.features.basis import ColumnScales, FeatureBasis
from pglite.training.features.mix import Mix
from pglite.training.gnn.network import LayerInputs
from pglite.training.propagation.settings import ChosenSettings

FORMAT = "pglite model"
VERSION = 3
EMBEDDINGS = "embeddings.parquet"
REPORT = "report.json"
MANIFEST = f"{MODEL}/manifest.json"
OTHERS = f"{MODEL}/other_embeddings.parquet"
EDGES = f"{MODEL}/edges.arrow"
SEEN = f"{MODEL}/seen.arrow"
IDLE = f"{MODEL}/idle.arrow"
BASIS = f"{MODEL}/feature_basis.arrow"
LAYER_INPUTS = f"{MODEL}/layer_inputs.arrow"
A_PATH = "given"  # A fingerprint has this for the value of an option whose path it does not keep.
LABELS = ["id", "type", "status"]

# A Parquet row group holds about this many floats.
_GROUP_FLOATS = 1 << 22


class InputDigest(msgspec.Struct, frozen=True):
    name: str  # It is for messages only, since a file may move.
    digest: int


class Fingerprint(msgspec.Struct, frozen=True):
    """What a run was given."""

    run: int  # It is 1, or one more than the model that the run started from.
    options: dict[str, Any]
    inputs: dict[str, InputDigest]
    counts: dict[str, dict[str, int]]  # It counts nodes and edges by type, the node files' rows, and slot values.
    unseen: float  # This is the share of linked pairs that this run and all before it have held out.
    chosen: list[str] = []  # These options were not given, and pglite chose their values from the graph.
    given: dict[str, Any] | None = None  # A warm start takes these options over. It is None before format version 3.

    def __post_init__(self) -> None:
        # Before format version 3, smoothing went in rounds exactly where its steps were chosen.
        if "smoothing" not in self.options and "smooth" in self.chosen:
            self.options["smoothing"] = "rounds"
            self.chosen.append("smoothing")


class ModelManifest(disk.Versioned, frozen=True, rename={"fingerprint": "origin"}):
    recipe: Recipe
    fingerprint: Fingerprint
    statuses: dict[str, int]
    spaces: list[StoredSpace]
    transform: str | None  # It is unused, and stays because format version 1 requires the key.
    slot_maps: dict[str, str]  # It maps a node type to its file.
    files: dict[str, disk.Stamp]
    extras: list[str]  # The run wrote these entries of the output folder, but they are no part of the model.
    edge_ends: list[EdgeEnds] | None = None
    settings: ChosenSettings | None = None  # The trainer of --task recommend chose these, and a warm start keeps them.
    mix: Mix | None = None
    follows_fused: bool = False  # An earlier model of the chain had a mix, and these vectors were turned onto its.
    unhidden_types: list[str] = msgspec.field(default_factory=list)  # These edge types hide no target.
    # For each edge type, an earlier model of the chain did so well on the latest new edges.
    new_edge_aucs: dict[str, float] = msgspec.field(default_factory=dict)
    reading: Schema | None = None  # Models of releases before 0.3 lack it.
    profile: InputProfile | None = None  # They lack this too.

    @property
    def schema(self) -> Schema:
        """How its input was read. Of an older model only the node types and the float features are known."""
        id_types = {each.name: each.id_type for each in self.spaces if each.kind == "type"}
        has_exact_ids = self.fingerprint.options.get("id_type") == "string"
        return self.reading or Schema(id_types, [], schema_of_widths(self.recipe.floats), has_exact_ids)

    def space(self, name: str, role: str) -> StoredSpace:
        return next(space for space in self.spaces if space.name == name and role in space.tables)


class SplitEdges(NamedTuple):
    """The pairs of a model's nodes that the runs of its chain had edges between. Each is in one part, both ways."""

    trained: Adjacency  # The last run trained on these.
    held_out: Adjacency  # The tables have never been trained on these, though the exported vectors use them.
    earlier: Adjacency  # Only runs before the last trained on these.

    @property
    def ever_trained(self) -> Adjacency:
        return self.trained.union(self.earlier)

    @property
    def known(self) -> Adjacency:
        return self.ever_trained.union(self.held_out)


def write_edges(folder: Path, edges: SplitEdges, files: dict[str, disk.Stamp]) -> None:
    """This and the next six functions add the stamps of what they write to `files`."""
    columns = {name: _as_column(lists) for name, lists in edges._asdict().items()}
    files[EDGES] = write_arrow(folder / EDGES, columns)


def write_seen(folder: Path, seen: Adjacency, files: dict[str, disk.Stamp]) -> None:
    files[SEEN] = write_arrow(folder / SEEN, {"seen": _as_column(seen)})


def write_idle(folder: Path, idle: Rows, files: dict[str, disk.Stamp]) -> None:
    files[IDLE] = write_arrow(folder / IDLE, {"node": to_arrow(idle)})


def write_layer_inputs(folder: Path, inputs: LayerInputs, files: dict[str, disk.Stamp]) -> None:
    columns = {f"layer-{layer}": to_arrow(rows) for layer, rows in enumerate(inputs.hidden)}
    files[LAYER_INPUTS] = write_arrow(folder / LAYER_INPUTS, {"degree": to_arrow(inputs.degrees), **columns})


def write_vectors(folder: Path, name: str, table: pa.Table, files: dict[str, disk.Stamp]) -> None:
    with disk.StampedFile(folder / name) as file:
        write_embeddings(file, table.schema, [table])
    files[name] = file.stamp


def write_basis(folder: Path, basis: FeatureBasis, files: dict[str, disk.Stamp]) -> None:
    columns = basis.scales._asdict() | {"axes": basis.axes}
    files[BASIS] = write_arrow(folder / BASIS, {name: to_arrow(values) for name, values in columns.items()})


def write_slot_maps(
    folder: Path, spaces: Sequence[StoredSpace], slot_maps: Mapping[str, Floats], files: dict[str, disk.Stamp]
) -> dict[str, str]:
    """Returns the file of each node type that has a map."""
    names = {}
    for number, space in enumerate(spaces):
        if space.kind == "type" and space.name in slot_maps:
            name = f"{space_folder(number)}/slot_map.arrow"
            files[name] = write_arrow(folder / name, {"row": to_arrow(slot_maps[space.name])})
            names[space.name] = name
    return names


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


@dataclass(frozen=True)
class StoredModel:
    """One version of an output folder. It stays whole when a later run replaces the folder."""

    manifest: ModelManifest
    files: PinnedFiles
    report: bytes | None

    @property
    def embedding_files(self) -> list[str]:
        return [name for name in (EMBEDDINGS, OTHERS) if name in self.files]

    @property
    def edge_ends(self) -> list[EdgeEnds]:
        if self.manifest.edge_ends is not None:
            return self.manifest.edge_ends
        return ends_in_names(self.manifest.fingerprint.counts["edges"], self.names("type"))

    @property
    def edge_bytes(self) -> int:
        return sum(stamp.size for name, stamp in self.manifest.files.items() if name in (EDGES, SEEN))

    def names(self, kind: str) -> list[str]:
        return [space.name for space in self.manifest.spaces if space.kind == kind]

    def parquet(self, name: str = EMBEDDINGS) -> pq.ParquetFile:
        return pq.ParquetFile(self.files.open(name))

    def read_nodes(self, names: Sequence[str]) -> NodeVectors:
        """The nodes of those files, in the order that their run had. Only a row group is held beside the result."""
        files = [self.parquet(name) for name in names]
        labels = pa.concat_tables(group for file in files for group in row_groups(file, LABELS))
        order = None if len(files) == 1 else self._run_order(labels)
        places = None if order is None else order.argsort()
        vectors = np.empty((len(labels), self.manifest.recipe.dim), np.float32)
        start = 0
        for file in files:
            for group in row_groups(file, ["embedding"]):
                rows = slice(start, start + len(group))
                vectors[rows if places is None else places[rows]] = vectors_of(group)
                start = rows.stop
        nodes = NodeVectors.from_labels(labels, vectors, order)
        if order is not None:
            nodes = replace(nodes, exported=order < files[0].metadata.num_rows)
        if IDLE in self.files and list(names) == self.embedding_files:
            nodes = replace(nodes, idle=to_numpy(read_arrow(self.files, IDLE)["node"]))
        return nodes

    def read_labels(self, names: Sequence[str]) -> NodeVectors:
        """As read_nodes, but with vectors of no numbers."""
        labels = pa.concat_tables(group for name in names for group in row_groups(self.parquet(name), LABELS))
        order = None if len(names) == 1 else self._run_order(labels)
        return NodeVectors.from_labels(labels, np.empty((len(labels), 0), np.float32), order)

    def read_edges(self) -> SplitEdges | None:
        """Before format version 3, only a model that held edges out or recommends has kept any."""
        fingerprint = self.manifest.fingerprint
        if EDGES in self.files:
            parts = {name: _as_lists(column) for name, column in read_arrow(self.files, EDGES).items()}
            if "earlier" in parts:
                return SplitEdges(**parts)
            nothing = Adjacency.empty(parts["trained"].n_nodes)
            if fingerprint.unseen >= fingerprint.options["holdout"]:
                return SplitEdges(**parts, earlier=nothing)
            # Such a run held out edges that one before it had trained on.
            return SplitEdges(parts["trained"], nothing, parts["held_out"])
        seen = self.read_seen()
        if seen is None:
            return None
        nothing = Adjacency.empty(seen.n_nodes)
        return SplitEdges(merge([seen], both_ways=True), nothing, nothing)

    def read_seen(self) -> Adjacency | None:
        """The nodes that are left out of each node's list, if the model was trained to recommend."""
        return _as_lists(read_arrow(self.files, SEEN)["seen"]) if SEEN in self.files else None

    def read_layer_inputs(self) -> LayerInputs | None:
        if LAYER_INPUTS not in self.files:
            return None
        degrees, *hidden = map(to_numpy, read_arrow(self.files, LAYER_INPUTS).values())
        return LayerInputs(degrees, hidden)

    def read_basis(self) -> FeatureBasis | None:
        if BASIS not in self.files:
            return None
        columns = {name: to_numpy(column) for name, column in read_arrow(self.files, BASIS).items()}
        axes = columns.pop("axes")
        return FeatureBasis(ColumnScales(**columns), axes)

    def read_table(self, space: str, role: str) -> SparseTable:
        folder = self.manifest.space(space, role).tables[role]
        return SparseTable._from_snapshot(snapshot.open_pinned(self.files.below(folder)))

    def contents(self, exported: NodeVectors | None) -> Contents:
        """`exported` are the nodes of embeddings.parquet, if they are in memory."""
        manifest = self.manifest

        def dictionary(slot: str) -> pa.Array | None:
            name = manifest.space(slot, "slot").dictionary
            return None if name is None else read_arrow(self.files, name)["id"]

        def slot_map(node_type: str) -> Floats | None:
            name = manifest.slot_maps.get(node_type)
            return None if name is None else to_numpy(read_arrow(self.files, name)["row"])

        def nodes() -> NodeVectors:
            if exported is None or OTHERS in self.files:
                return self.read_nodes(self.embedding_files)
            return exported

        return Contents(
            manifest.recipe,
            self.names("type"),
            self.names("slot"),
            table=cache(self.read_table),
            dictionary=cache(dictionary),
            slot_map=cache(slot_map),
            basis=cache(self.read_basis),
            mix=manifest.mix,
            nodes=nodes,
            edge_ends=self.edge_ends,
            schema=manifest.schema,
            seen=self.read_seen,
            unhidden_types=manifest.unhidden_types,
            dense=cache(lambda: read_dense(self.files)),
            layer_inputs=cache(self.read_layer_inputs),
        )

    def _run_order(self, labels: pa.Table) -> NDArray[np.uint64]:
        """The order that sorts rows by type and id.

        Beside a type of strings, integers are stored as text, and there the shorter one is the smaller.
        """
        keys = {"type": widened(labels["type"])}
        if labels["id"].type != pa.uint64():
            names = [each.name for each in self.manifest.spaces if each.kind == "type" and each.id_type == "int"]
            is_integer = pc.is_in(labels["type"], named(np.arange(len(names)), names))
            keys["digits"] = pc.multiply(pc.binary_length(labels["id"]), is_integer.cast(pa.int32()))
        keys["id"] = widened(labels["id"])
        table = pa.Table.from_arrays(list(keys.values()), list(keys))
        return to_numpy(pc.sort_indices(table, [(name, "ascending") for name in keys]))


def open_model(output: Path) -> StoredModel:
    """A model whose files are all there, at their full size."""
    if output.is_file():
        raise DataError(f"expected the output folder of a run, found the file {printable(output)}")
    return open_one_version(output, MANIFEST, _pin)


def row_groups(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.Table]:
    return (file.read_row_group(number, columns, use_threads=False) for number in range(file.num_row_groups))


def vectors_of(group: pa.Table) -> NDArray[np.float32]:
    column = group["embedding"]
    return to_numpy(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())


def _as_column(lists: Adjacency) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(lists.offsets), to_arrow(lists.neighbors))


def _as_lists(column: pa.Array) -> Adjacency:
    return Adjacency(to_numpy(column.offsets), to_numpy(column.values), None)


def _pin(output: Path) -> StoredModel:
    manifest = disk.read_manifest(output / MANIFEST, ModelManifest, FORMAT, VERSION)
    if EMBEDDINGS not in manifest.files:
        raise DataError(f"{printable(output / MANIFEST)}: the manifest is damaged: it does not list {EMBEDDINGS}")
    report = None
    with suppress(OSError):  # A model works without its report.
        report = (output / REPORT).read_bytes()
    return StoredModel(manifest, PinnedFiles(output, manifest.files), report)
