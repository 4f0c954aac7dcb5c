"""First rows for the nodes that a warm start adds."""

from typing import Protocol

import numpy as np

from pglite._support.arrays import Floats, Rows, addresses_of
from pglite.graph.adjacency import Adjacency
from pglite.training.slot_pooling import sum_rows
from pglite.training.table_group import TableGroup

_MAX_HOPS = 3
_PART_EDGES = 1 << 15


class NodeAccess(Protocol):
    """The rows of ascending nodes, as a TableGroup gives them."""

    def get(self, role: str, numbers: Rows) -> Floats: ...

    def set(self, role: str, numbers: Rows, values: Floats) -> None: ...


def start_from_neighbors(tables: TableGroup, adjacency: Adjacency, access: NodeAccess | None = None) -> None:
    """To each untrained node's first values, add the mean of its trained neighbours' rows, hop by hop.

    Slots need nothing here, since their rows are added to a node's own anyway.
    """
    is_known = tables.ever_trained()
    is_waiting = ~is_known & (adjacency.degrees() > 0)
    for _ in range(_MAX_HOPS):
        is_reached = np.zeros_like(is_known)
        for nodes in filter(lambda nodes: is_waiting[nodes].any(), adjacency.small_parts()):
            piece = adjacency.piece(nodes)
            to_known = piece.filter(is_waiting[nodes].repeat(piece.degrees()) & is_known[piece.neighbors])
            for part in to_known.parts(_PART_EDGES):
                _add_neighbor_means(access or tables, tables.node_roles, to_known, part, nodes.start)
            is_reached[nodes] = to_known.degrees() > 0
        is_known |= is_reached
        is_waiting &= ~is_reached


def _add_neighbor_means(tables: NodeAccess, roles: list[str], edges: Adjacency, part: slice, first: int) -> None:
    """List 0 of the `edges` is that of the `first` node."""
    offsets = edges.offsets[part.start : part.stop + 1]
    degrees = np.diff(offsets)
    nodes = (first + part.start + np.flatnonzero(degrees)).astype(np.int32)
    if not len(nodes):
        return
    degrees = degrees[degrees > 0]
    spans = np.r_[0, degrees.cumsum()]
    scales = (1 / degrees).astype(np.float32)
    neighbors, places = np.unique(edges.neighbors[offsets[0] : offsets[-1]], return_inverse=True)
    for role in roles:
        rows = tables.get(role, neighbors)
        means = sum_rows(addresses_of(rows)[places], spans, rows.shape[1], scales)
        tables.set(role, nodes, tables.get(role, nodes) + means)
