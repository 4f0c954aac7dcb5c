"""Vectors for nodes that training never saw, from their neighbours."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import average_known
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import slices
from pglite.graph.adjacency import Adjacency
from pglite.graph.entries import Entries, entries_of

_MAX_HOPS = 8  # Vectors from further away say nothing about a node.
_SLOT_EDGES = 2  # A node's features weigh as much as this many neighbours.
_PART_NODES = 1 << 12
_MOST_READ_NEIGHBORS = 16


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
        changes = []
        for part in slices(len(pending), _PART_NODES):
            nodes, values = _blend(vectors, known, guessed, adjacency, pending[part], own_share)
            blended[nodes] = True
            is_read = known[nodes]  # Only these rows must wait for the end of the hop.
            vectors[nodes[~is_read]] = values[~is_read]
            changes.append((nodes[is_read], values[is_read]))
        for nodes, values in changes:
            vectors[nodes] = values
        known |= blended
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
    if adjacency.scratch is None:
        lists = (adjacency.offsets, adjacency.neighbors, adjacency.weights)
        means, counts = average_known(*lists, vectors, known.view(np.uint8), nodes)
    else:
        means, counts = _sampled_means(vectors, known, adjacency, nodes)
    is_reached = counts > 0
    nodes = nodes[is_reached]
    means = means[is_reached]
    return nodes, means + feature_shares(guessed[nodes], counts[is_reached], own_share) * (vectors[nodes] - means)


def _sampled_means(
    vectors: Floats, known: NDArray[np.bool_], adjacency: Adjacency, nodes: Rows
) -> tuple[Floats, NDArray[np.int64]]:
    """As `average_known`, from a few of the heaviest edges. On disk, each neighbour may take a read of its own."""
    offsets, places = entries_of(adjacency.offsets, nodes)
    lists = Adjacency(
        offsets, adjacency.neighbors[places], None if adjacency.weights is None else adjacency.weights[places]
    )
    lists = lists.filter(known[lists.neighbors])
    ranks = (
        np.random.default_rng(0).random(len(lists.neighbors), np.float32) if lists.weights is None else lists.weights
    )
    kept = Entries(lists.offsets, lists.neighbors, ranks[:, None]).largest(_MOST_READ_NEIGHBORS)
    sampled = Adjacency(kept.offsets, kept.nodes, None if lists.weights is None else kept.values.ravel())
    neighbors, rows = np.unique(sampled.neighbors, return_inverse=True)
    return average_known(
        sampled.offsets,
        rows.astype(np.int32),
        sampled.weights,
        vectors[neighbors],
        None,
        np.arange(len(nodes), dtype=np.int32),
    )


def feature_shares(is_guessed: NDArray[np.bool_], n_neighbors: NDArray[np.number], own_share: float) -> Floats:
    """The say of each node's features beside that of its neighbours, as a column."""
    shares = is_guessed * (own_share + (1 - own_share) * _SLOT_EDGES / (_SLOT_EDGES + n_neighbors))
    return np.asarray(shares[:, None], np.float32)
