"""First rows for the nodes that a warm start adds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import addresses_of
from pglite._core import optimizers
from pglite.graph.adjacency import Adjacency
from pglite.training.tables import Family

_MAX_HOPS = 3
_PART_EDGES = 1 << 15


def start_from_neighbors(families: Sequence[Family], trained: NDArray[np.bool_], adjacency: Adjacency) -> None:
    """To each untrained node's first values, add the mean of its trained neighbours' rows, hop by hop.

    Slots need nothing here: a centre is its row plus its slots' rows anyway.
    """
    known = trained.copy()
    for _ in range(_MAX_HOPS):
        inward = adjacency.filter((~known).repeat(adjacency.degrees()))
        inward = inward.filter(known[inward.neighbors])
        for part in inward.parts(_PART_EDGES):
            offsets = inward.offsets[part.start : part.stop + 1]
            own = np.flatnonzero(counts := np.diff(offsets))
            nodes, scales = (part.start + own).astype(np.int32), (1 / counts[own]).astype(np.float32)
            neighbors, places = np.unique(inward.neighbors[offsets[0] : offsets[-1]], return_inverse=True)
            for family in families if len(own) else ():
                rows, means = family.get(neighbors), np.empty((len(own), family.tables[0].dim), np.float32)
                optimizers.pool(addresses_of(rows)[places], np.r_[0, counts[own].cumsum()], scales, means)
                family.set(nodes, family.get(nodes) + means)
        known |= inward.degrees() > 0
