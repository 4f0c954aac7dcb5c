"""The parts in which a model keeps its graph."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Offsets, Rows, to_arrow, to_numpy
from pglite.graph.adjacency import Adjacency
from pglite.scratch.arrays import Scratch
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


class _ListColumn:
    """Lists that become Arrow's a slice at a time, since they may lie on disk."""

    def __init__(self, lists: Adjacency) -> None:
        self._lists = Adjacency(lists.offsets, lists.neighbors, None)

    def __len__(self) -> int:
        return self._lists.n_nodes

    def __getitem__(self, nodes: slice) -> pa.Array:
        piece = self._lists.piece(nodes)
        return pa.LargeListArray.from_arrays(to_arrow(piece.offsets), to_arrow(piece.neighbors))


def filed_edges(file: pa.RecordBatchFileReader, scratch: Scratch) -> SplitEdges:
    """The part EDGES, copied from its file in pieces."""
    neighbors = {name: scratch.zeros((0,), np.int32) for name in SplitEdges._fields}
    ends: dict[str, list[Offsets]] = {name: [np.zeros(1, np.int64)] for name in SplitEdges._fields}
    n_nodes = 0
    for number in range(file.num_record_batches):
        batch = file.get_batch(number)
        for name, own in neighbors.items():
            offsets = to_numpy(batch[name].offsets)
            if len(own) or offsets[-1] > offsets[0]:  # The zeros of lists that are all empty take no memory.
                ends[name] += [np.zeros(0 if len(own) else n_nodes, np.int64), offsets[1:] - offsets[0] + len(own)]
                own.append(to_numpy(batch[name].flatten()))
        n_nodes += len(batch)
    return SplitEdges(
        *(
            Adjacency(np.concatenate(ends.pop(name)), own.as_array(), None) if len(own) else Adjacency.empty(n_nodes)
            for name, own in neighbors.items()
        )
    )


def as_lists(column: pa.Array) -> Adjacency:
    return Adjacency(to_numpy(column.offsets), to_numpy(column.values), None)


EDGES = Part[SplitEdges](
    "edges",
    lambda edges: {name: _ListColumn(lists) for name, lists in edges._asdict().items()},
    lambda columns: SplitEdges(**{name: as_lists(column) for name, column in columns.items()}),
)
# A model that recommends keeps the nodes to leave out of each node's list.
SEEN = Part[Adjacency]("seen", lambda seen: {"seen": _ListColumn(seen)}, lambda columns: as_lists(columns["seen"]))
DISLIKED = Part[Adjacency](  # These of them stay out even of a list that may hold what was seen.
    "disliked", lambda pairs: {"disliked": _ListColumn(pairs)}, lambda columns: as_lists(columns["disliked"])
)
IDLE = Part[Rows]("idle", lambda nodes: {"node": to_arrow(nodes)}, lambda columns: to_numpy(columns["node"]))
