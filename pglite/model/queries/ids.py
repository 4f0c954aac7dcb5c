"""The one reader of the ids that a query is about."""

from collections.abc import Sized
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from pglite._support.arrays import Rows
from pglite.errors import DataError, quoted
from pglite.graph.lookup import GivenIds, as_ids, is_one_id
from pglite.graph.node_type import NODE_TYPE, find_nodes
from pglite.loaders.lists import Listed, read_list
from pglite.vectors.node_vectors import NodeVectors

_FEW_IDS = 1000
_FEW_ID_BYTES = 8 << 10


class IdFile(NamedTuple):
    """A file with an id on each line, or a table with an id column."""

    path: str | pa.Table
    encoding: str


class FoundIds(NamedTuple):
    ids: pa.Array  # These are as they were given.
    nodes: Rows  # An id that the model lacks has the node -1.
    listed: Listed | None

    def require_known(self, node_type: str | None, advice: str = "") -> Rows:
        is_unknown = self.nodes < 0
        if not is_unknown.any():
            return self.nodes
        row = int(is_unknown.argmax())
        if self.listed is None:
            raise DataError(unknown_id(str(self.ids[row].as_py()), node_type), advice=advice)
        message = unknown_id(self.listed.ids[row], self.listed.types[row] or node_type)
        raise DataError(f"{self.listed.where(row)}: {message} (unknown ids: {is_unknown.sum():,})", advice=advice)


def look_up(
    nodes: NodeVectors, ids: GivenIds | IdFile, node_type: str | None, *, may_be_empty: bool = False
) -> FoundIds:
    """The node of each id, in their order. `node_type` is for those that name none."""
    candidates = nodes.of_type(node_type)
    if not isinstance(ids, IdFile):
        wanted = as_ids(ids)
        return FoundIds(wanted, find_nodes(candidates, wanted), None)
    listed = read_list(ids.path, ids.encoding, nodes.has_id, with_labels=False, may_be_empty=may_be_empty)
    return FoundIds(as_ids(listed.ids), nodes.find_listed(listed, node_type), listed)


def are_few(ids: GivenIds | IdFile | None) -> bool:
    """Whether that can be seen without reading them."""
    if isinstance(ids, IdFile):
        path = Path(ids.path) if isinstance(ids.path, str) else None
        return path is not None and path.is_file() and path.stat().st_size <= _FEW_ID_BYTES
    return is_one_id(ids) or (isinstance(ids, Sized) and len(ids) <= _FEW_IDS)


def find_ids(nodes: NodeVectors, ids: GivenIds | IdFile, node_type: str | None) -> Rows:
    """As `look_up`, but an unknown id is a DataError."""
    return look_up(nodes, ids, node_type).require_known(node_type)


def unknown_id(node_id: str, node_type: str | None) -> str:
    of_type = "" if node_type in (None, NODE_TYPE) else f" of the type {quoted(str(node_type))}"
    return f"expected the id of a node{of_type} in the model, found {quoted(node_id)}"
