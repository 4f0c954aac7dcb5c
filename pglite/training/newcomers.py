"""First rows for the nodes that a warm start adds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._core import optimizers
from pglite._core.row_store import add_rows
from pglite._machine import slices
from pglite.graph.adjacency import Adjacency
from pglite.lod.tensor import take_spans

_MAX_HOPS = 3
_PART_NODES = 1 << 12


def start_from_neighbors(
    sides: Sequence[NDArray[np.uintp]], width: int, trained: NDArray[np.bool_], adjacency: Adjacency
) -> None:
    """To each untrained node's first values, add the mean of its trained neighbours' rows, hop by hop.

    `sides` are row addresses by node. Slots need nothing here: a centre is its row plus its slots' rows anyway.
    """
    known, linked = trained.copy(), adjacency.degrees() > 0
    for _ in range(_MAX_HOPS):
        pending, reached = np.flatnonzero(linked & ~known).astype(np.int32), known.copy()
        for part in slices(len(pending), _PART_NODES):
            neighbors, offsets = take_spans(adjacency.neighbors, adjacency.offsets, pending[part])
            usable = np.flatnonzero(known[neighbors])
            neighbors, offsets = neighbors[usable], usable.searchsorted(offsets)
            counts = np.diff(offsets)
            means = np.empty((len(counts), width), np.float32)
            for addresses in sides:
                optimizers.pool(addresses[neighbors], offsets, (1 / np.maximum(counts, 1)).astype(np.float32), means)
                add_rows(addresses[pending[part]], means)
            reached[pending[part]] = counts > 0
        known = reached
