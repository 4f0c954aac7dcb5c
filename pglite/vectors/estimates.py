"""Vectors for nodes that training never saw, from their neighbours."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import average_known
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import slices
from pglite.graph.adjacency import Adjacency

_MAX_HOPS = 8  # Vectors from further away say nothing about a node.
_SLOT_EDGES = 2  # A node's features weigh as much as this many neighbours.
_PART_NODES = 1 << 13


def spread(
    vectors: Floats, fixed: NDArray[np.bool_], guessed: NDArray[np.bool_], adjacency: Adjacency, own_share: float = 0
) -> NDArray[np.bool_]:
    """Blend the mean of its neighbours into each node that is not `fixed`. Returns which nodes have a vector now.

    A `guessed` node holds an estimate from its features, and the others zeros. However many neighbours it has, it
    keeps `own_share` of that. Each hop reads only what the last one left, so the order of nodes does not matter.
    """
    known = fixed | guessed
    has_edges = adjacency.degrees() > 0
    pending = np.flatnonzero(has_edges & ~fixed).astype(np.int32)
    blended = np.zeros_like(known)
    for _ in range(_MAX_HOPS):
        parts = slices(len(pending), _PART_NODES)
        changes = [_blend(vectors, known, guessed, adjacency, pending[part], own_share) for part in parts]
        for nodes, values in changes:
            vectors[nodes] = values
            known[nodes] = True
            blended[nodes] = True
        pending = pending[~blended[pending]]
    return known


def _blend(
    vectors: Floats,
    known: NDArray[np.bool_],
    guessed: NDArray[np.bool_],
    adjacency: Adjacency,
    nodes: Rows,
    own_share: float,
) -> tuple[Rows, Floats]:
    """Those of `nodes` that have a `known` neighbour, and their new vectors."""
    means, counts = average_known(
        adjacency.offsets, adjacency.neighbors, adjacency.weights, vectors, known.view(np.uint8), nodes
    )
    is_reached = counts > 0
    nodes = nodes[is_reached]
    means = means[is_reached]
    return nodes, means + feature_shares(guessed[nodes], counts[is_reached], own_share) * (vectors[nodes] - means)


def feature_shares(is_guessed: NDArray[np.bool_], n_neighbors: NDArray[np.number], own_share: float) -> Floats:
    """The say of each node's features beside that of its neighbours, as a column."""
    shares = is_guessed * (own_share + (1 - own_share) * _SLOT_EDGES / (_SLOT_EDGES + n_neighbors))
    return np.asarray(shares[:, None], np.float32)
