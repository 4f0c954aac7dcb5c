"""The parts in which a model keeps its graph."""

from typing import NamedTuple

import pyarrow as pa

from pglite._support.arrays import Rows, to_arrow, to_numpy
from pglite.graph.adjacency import Adjacency
from pglite.vectors.parts import Part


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


def _as_column(lists: Adjacency) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(lists.offsets), to_arrow(lists.neighbors))


def as_lists(column: pa.Array) -> Adjacency:
    return Adjacency(to_numpy(column.offsets), to_numpy(column.values), None)


EDGES = Part[SplitEdges](
    "edges",
    lambda edges: {name: _as_column(lists) for name, lists in edges._asdict().items()},
    lambda columns: SplitEdges(**{name: as_lists(column) for name, column in columns.items()}),
)
# A model that recommends keeps the nodes to leave out of each node's list.
SEEN = Part[Adjacency]("seen", lambda seen: {"seen": _as_column(seen)}, lambda columns: as_lists(columns["seen"]))
DISLIKED = Part[Adjacency](  # These of them stay out even of a list that may hold what was seen.
    "disliked", lambda pairs: {"disliked": _as_column(pairs)}, lambda columns: as_lists(columns["disliked"])
)
IDLE = Part[Rows]("idle", lambda nodes: {"node": to_arrow(nodes)}, lambda columns: to_numpy(columns["node"]))
