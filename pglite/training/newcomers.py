"""First rows for the nodes that a warm start adds."""

import numpy as np

from pglite._support.arrays import addresses_of
from pglite.graph.adjacency import Adjacency
from pglite.training.slot_pooling import sum_rows
from pglite.training.table_group import TableGroup

_MAX_HOPS = 3
_PART_EDGES = 1 << 15


def start_from_neighbors(tables: TableGroup, adjacency: Adjacency) -> None:
    """To each untrained node's first values, add the mean of its trained neighbours' rows, hop by hop.

    Slots need nothing here, since their rows are added to a node's own anyway.
    """
    is_known = tables.ever_trained()
    for _ in range(_MAX_HOPS):
        from_unknown = adjacency.filter((~is_known).repeat(adjacency.degrees()))
        to_known = from_unknown.filter(is_known[from_unknown.neighbors])
        for part in to_known.parts(_PART_EDGES):
            _add_neighbor_means(tables, to_known, part)
        is_known |= to_known.degrees() > 0


def _add_neighbor_means(tables: TableGroup, edges: Adjacency, part: slice) -> None:
    offsets = edges.offsets[part.start : part.stop + 1]
    degrees = np.diff(offsets)
    nodes = (part.start + np.flatnonzero(degrees)).astype(np.int32)
    if not len(nodes):
        return
    degrees = degrees[degrees > 0]
    spans = np.r_[0, degrees.cumsum()]
    scales = (1 / degrees).astype(np.float32)
    neighbors, places = np.unique(edges.neighbors[offsets[0] : offsets[-1]], return_inverse=True)
    for role in tables.node_roles:
        rows = tables.get(role, neighbors)
        means = sum_rows(addresses_of(rows)[places], spans, rows.shape[1], scales)
        tables.set(role, nodes, tables.get(role, nodes) + means)
