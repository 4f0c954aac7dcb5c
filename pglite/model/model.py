"""A trained model, as train and load return it."""

import os
from collections.abc import Callable, Collection
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._arrays import Floats, named, to_arrow
from pglite._machine import slices
from pglite.errors import ConfigError, quoted
from pglite.graph.node_type import NodeType
from pglite.model import store
from pglite.model.vectors import STATUSES
from pglite.tables.sparse_table import SparseTable


class Model:
    """Node embeddings and the tables behind them. Get one from pglite.train or pglite.load."""

    def __init__(self, embeddings: pa.Table, spaces: Collection[str], open_table: Callable[[str], SparseTable]) -> None:
        self._embeddings = embeddings
        self._spaces = spaces
        self._open_table = cache(open_table)

    def __repr__(self) -> str:
        return f"<Model of {len(self._embeddings):,} nodes, dim {self._embeddings['embedding'].type.list_size}>"

    def embeddings(self) -> pa.Table:
        """One row a node, with the columns id, type, embedding and status, as in embeddings.parquet."""
        return self._embeddings

    def table(self, space: str) -> SparseTable:
        """The raw centre rows of a node type, which is "node" in an untyped graph. Read from disk on first use.

        An integer id is its own key. A string id's key is its place in the model's dictionary (docs/format.md).
        """
        if space not in self._spaces:
            raise ConfigError(f"expected one of the spaces {', '.join(map(quoted, self._spaces))}, found {space!r}")
        return self._open_table(space)


def load(output: str | os.PathLike[str]) -> Model:
    """Open the output folder of a run, or a copy of it. A missing, cut or altered file is a DataError."""
    folder = Path(output).absolute()
    manifest = store.read_manifest(folder)
    return stored_model(folder, manifest, store.read_embeddings(folder, manifest))


def stored_model(folder: Path, manifest: store.Manifest, embeddings: pa.Table) -> Model:
    names = [space.name for space in manifest.spaces]
    return Model(embeddings, names, partial(store.read_table, folder, manifest, role="center"))


def embeddings_table(node_types: list[NodeType], vectors: Floats, statuses: NDArray[np.uint8]) -> pa.Table:
    # Parquet's name for a list's values, so that this table equals the one read back.
    vector_type = pa.list_(pa.field("element", pa.float32()), vectors.shape[1])
    id_type = pa.string() if any(node_type.id_type == "string" for node_type in node_types) else pa.uint64()
    batches = []
    for node_type in node_types:
        own_vectors, own_statuses = vectors[node_type.nodes], statuses[node_type.nodes]
        for part in slices(len(node_type.ids), 1 << 18):  # few enough for the longest ids to fit 32-bit offsets
            columns = {
                "id": pa.concat_arrays([node_type.ids[part]]).cast(id_type),
                "type": named(np.zeros_like(own_statuses[part]), [node_type.name]),
                "embedding": to_arrow(own_vectors[part]).view(vector_type),
                "status": named(own_statuses[part], STATUSES),
            }
            batches.append(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
    return pa.Table.from_batches(batches)
