"""The one reader of the ids that a query is about."""

from typing import NamedTuple

import numpy as np

from pglite._support.arrays import Rows
from pglite.errors import DataError, quoted
from pglite.graph.lookup import GivenIds, as_ids
from pglite.graph.node_type import NODE_TYPE, find_nodes
from pglite.loaders.lists import read_list
from pglite.vectors.node_vectors import NodeVectors


class IdFile(NamedTuple):
    """A file with an id on each line, or a table with an id column."""

    path: str
    encoding: str


def find_ids(nodes: NodeVectors, ids: GivenIds | IdFile, node_type: str | None) -> Rows:
    """The node of each id, in their order. `node_type` is for those that name none. An unknown id is a DataError."""
    candidates = nodes.of_type(node_type)
    if not isinstance(ids, IdFile):
        wanted = as_ids(ids)
        found = find_nodes(candidates, wanted)
        if (found < 0).any():
            raise DataError(unknown_id(str(wanted[int(found.argmin())].as_py()), node_type))
        return found
    listed = read_list(ids.path, ids.encoding, nodes.has_id, with_labels=False)
    found = nodes.find_listed(listed, node_type)
    unknown = np.flatnonzero(found < 0)
    if len(unknown):
        row = unknown[0]
        message = unknown_id(listed.ids[row], listed.types[row] or node_type)
        raise DataError(f"{listed.where(row)}: {message} (unknown ids: {len(unknown):,})")
    return found


def unknown_id(node_id: str, node_type: str | None) -> str:
    of_type = "" if node_type in (None, NODE_TYPE) else f" of the type {quoted(str(node_type))}"
    return f"expected the id of a node{of_type} in the model, found {quoted(node_id)}"
