"""Nodes with their exported vectors, as one matrix."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows, named, string_array, to_arrow, to_numpy, widened
from pglite._support.machine import slices
from pglite.errors import require_among
from pglite.graph.lookup import as_ids
from pglite.graph.node_type import CHUNK_NODES, NodeType, all_ids, find_nodes, matching, type_codes
from pglite.loaders.lists import Listed

STATUSES = ("trained", "carried", "inferred", "untrained")
TRAINED, CARRIED, INFERRED, UNTRAINED = range(4)


@dataclass(frozen=True)
class NodeVectors:
    """A model's nodes with their vectors and statuses. They are numbered type by type, as a graph's nodes are."""

    types: list[NodeType]
    vectors: Floats
    statuses: NDArray[np.uint8]
    exported: NDArray[np.bool_]  # This tells whether each node is in embeddings.parquet.
    # These nodes are carried although the input has them, since it gives them no edge.
    idle: Rows = field(default_factory=lambda: np.empty(0, np.int32))

    @classmethod
    def from_labels(cls, labels: pa.Table, vectors: Floats, order: NDArray[np.uint64] | None = None) -> Self:
        """Build from a table of id, type and status. Its rows are sorted by type and id, or `order` sorts them so."""
        counts = pc.value_counts(labels["type"])
        ids = widened(labels["id"]).combine_chunks()
        status_names = string_array(STATUSES)
        codes = pc.index_in(labels["status"], status_names).combine_chunks()
        statuses = to_numpy(codes).astype(np.uint8)
        if order is not None:
            ids = ids.take(to_arrow(order))
            statuses = statuses[order]
        types = []
        start = 0
        sizes = zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True)
        for name, count in sorted(sizes):
            types.append(NodeType(name, ids[start : start + count], start))
            start += count
        return cls(types, vectors, statuses, np.ones(len(labels), np.bool_))

    @classmethod
    def joined(cls, pieces: Iterable["NodeVectors"]) -> Self:
        """The nodes of consecutive pieces, without their vectors."""
        ids: dict[str, list[pa.Array]] = {}
        statuses = []
        for piece in pieces:
            statuses.append(piece.statuses)
            for each in piece.types:
                ids.setdefault(each.name, []).append(each.ids)
        types = []
        n_nodes = 0
        for name in list(ids):
            types.append(NodeType(name, pa.concat_arrays(ids.pop(name)), n_nodes))
            n_nodes = types[-1].nodes.stop
        return cls(types, np.empty((n_nodes, 0), np.float32), np.concatenate(statuses), np.ones(n_nodes, np.bool_))

    @property
    def id_type(self) -> str:
        return "string" if any(each.id_type == "string" for each in self.types) else "int"

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.types]

    @property
    def has_vector(self) -> NDArray[np.bool_]:
        return np.asarray(self.statuses != UNTRAINED)

    @property
    def listable(self) -> NDArray[np.bool_]:
        """Whether each node may stand in a list. One that has left the input keeps its vector, but may not."""
        listable: NDArray[np.bool_] = self.has_vector & (self.statuses != CARRIED)
        listable[self.idle] = True
        return listable

    def of_type(self, name: str | None, prefix: str = "--type: ") -> list[NodeType]:
        """A list of the one type of that name, or all types for None. `prefix` starts the error for an unknown name."""
        if name is None:
            return self.types
        require_among("node types", name, self.names, prefix)
        return [self.types[self.names.index(name)]]

    def matching(self, others: Sequence[NodeType]) -> Rows:
        """For each node of `others`, the node here of the same type and id, or -1."""
        return matching(self.types, others)

    def has_id(self, text: str) -> bool:
        return any(each.index.find(as_ids([text]))[0] >= 0 for each in self.types)

    def find_listed(self, listed: Listed, node_type: str | None) -> Rows:
        """Each row's node, or -1. `node_type` is for the rows that give none."""
        found = np.full(len(listed.ids), -1, np.int32)
        ids = as_ids(listed.ids)
        for name in set(listed.types):
            if not name or name in self.names:
                has_type = np.array([row_type == name for row_type in listed.types])
                found[has_type] = find_nodes(self.of_type(name or node_type), ids.filter(to_arrow(has_type)))
        return found

    def embeddings(self) -> pa.Table:
        """Those of the exported nodes."""
        return pa.concat_tables(self.pieces(self.exported, len(self.statuses)))

    def pieces(self, is_wanted: NDArray[np.bool_], n_nodes: int) -> Iterator[pa.Table]:
        """The embeddings of the wanted among each `n_nodes` nodes."""
        ids = all_ids(self.types)
        codes = type_codes(self.types)
        for part in slices(len(ids), n_nodes):
            table = embeddings_table(ids[part], codes[part], self.names, self.vectors[part], self.statuses[part])
            yield table if is_wanted[part].all() else table.filter(to_arrow(is_wanted[part]))


def embeddings_table(
    ids: pa.Array, codes: NDArray[np.int16], names: list[str], vectors: Floats, statuses: NDArray[np.uint8]
) -> pa.Table:
    """The table that embeddings.parquet holds. `codes` are the nodes' types, as places in `names`."""
    # Parquet calls a list's values "element". With that name, this table equals the one that is read back.
    vector_type = pa.list_(pa.field("element", pa.float32()), vectors.shape[1])
    id_type = pa.uint64() if ids.type == pa.uint64() else pa.string()
    schema = pa.schema([("id", id_type), ("type", pa.string()), ("embedding", vector_type), ("status", pa.string())])
    batches = []
    for part in slices(len(ids), CHUNK_NODES):
        columns = [
            pa.concat_arrays([ids[part]]).cast(id_type),
            named(codes[part], names),
            to_arrow(vectors[part]).view(vector_type),
            named(statuses[part], STATUSES),
        ]
        batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)
