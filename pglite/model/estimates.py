"""Vectors for nodes that training never saw, from their features and their neighbours."""

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import average_known
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import slices
from pglite.graph.adjacency import Adjacency
from pglite.model.node_vectors import TRAINED, NodeVectors

_MAX_HOPS = 8  # Vectors from further away say nothing about a node.
_SLOT_EDGES = 2  # A node's features weigh as much as this many neighbours.
_RECOMMEND_LENGTH_SHARE = 0.7
_PART_NODES = 1 << 13


def unit(rows: Floats) -> Floats:
    """The rows scaled to length 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1), np.float32)


def length_limits(nodes: NodeVectors, task: str) -> Floats:
    """The greatest length of an inferred raw vector, for each type and lastly for a node of no known type.

    A dot product rewards length, which a trained vector has earned by its popularity. The mean of a few neighbours has
    earned none, and the neighbours may be of a type whose vectors are several times as long.
    """
    limits = np.full(len(nodes.types) + 1, np.inf, np.float32)
    for code, node_type in enumerate(nodes.types):
        trained = node_type.start + np.flatnonzero(nodes.statuses[node_type.nodes] == TRAINED)
        sample = trained[:: 1 + len(trained) // _PART_NODES]
        if len(sample):
            lengths = np.linalg.norm(nodes.vectors[sample], axis=1)
            if task == "recommend":
                # An item's estimate lies closer to its few users than any trained item does, so it must be shorter.
                limits[code] = _RECOMMEND_LENGTH_SHARE * np.quantile(lengths, 0.1)
            else:
                limits[code] = np.median(lengths)
    limits[np.isinf(limits)] = limits.min()
    return limits


def shorten(vectors: Floats, nodes: NDArray[np.intp], limits: Floats) -> None:
    """Scale the vector of each of `nodes` down to its limit, if it is longer."""
    for part in slices(len(nodes), _PART_NODES):
        lengths = np.linalg.norm(vectors[nodes[part]], axis=1)
        is_long = lengths > limits[part]
        factors = limits[part][is_long] / lengths[is_long]
        vectors[nodes[part][is_long]] *= factors[:, None]


def from_features(inputs: Floats, slot_map: Floats) -> Floats:
    """Estimate vectors from their nodes' features. `slot_map` is a matrix with a bias as its last row."""
    return np.asarray(inputs @ slot_map[:-1] + slot_map[-1], np.float32)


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


def draw_together(nodes: NodeVectors, untrained_edges: Adjacency, all_edges: Adjacency) -> None:
    """Turn each trained vector towards its neighbours along `untrained_edges`, by their share of its edges."""
    is_trained = nodes.statuses == TRAINED
    shares = (untrained_edges.degrees() / np.maximum(all_edges.degrees(), 1)).astype(np.float32)
    drawn = np.flatnonzero(is_trained & (shares > 0)).astype(np.int32)
    lists = (untrained_edges.offsets, untrained_edges.neighbors, untrained_edges.weights)
    means, _ = average_known(*lists, nodes.vectors, is_trained.view(np.uint8), drawn)
    for part in slices(len(drawn), _PART_NODES):
        own = nodes.vectors[drawn[part]]
        share = shares[drawn[part], None]
        turned = unit((1 - share) * unit(own) + share * unit(means[part]))
        nodes.vectors[drawn[part]] = turned * np.linalg.norm(own, axis=1, keepdims=True)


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
    slot_shares = guessed[nodes] * (own_share + (1 - own_share) * _SLOT_EDGES / (_SLOT_EDGES + counts[is_reached]))
    return nodes, means + slot_shares.astype(np.float32)[:, None] * (vectors[nodes] - means)
