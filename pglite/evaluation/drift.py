"""How far vectors have moved between two models, and whether one's have collapsed."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite._machine import slices
from pglite.graph.ranking import map_queries
from pglite.model.estimates import unit
from pglite.model.neighbors import inverse_lengths, nearest
from pglite.model.node_vectors import TRAINED, NodeVectors

_PART_NODES = 1 << 13
_COLLAPSE_SAMPLE = 256
_OVERLAP_SAMPLE = 1000


class Drift(msgspec.Struct, frozen=True):
    """How far the nodes that both models trained have moved. Carried nodes stand still, and would hide that."""

    nodes: int
    drift: float  # This is 1 minus their mean cosine.
    lowest_cosine: float
    median_cosine: float


def drift(new: NodeVectors, old: Iterable[NodeVectors]) -> Drift | None:
    """The drift from the old model, which is given in parts, or None if no node is trained in both."""
    pieces = []
    for old_part in old:
        new_nodes, old_nodes = trained_in_both(new, old_part)
        for part in slices(len(new_nodes), _PART_NODES):
            new_rows = unit(new.vectors[new_nodes[part]])
            old_rows = unit(old_part.vectors[old_nodes[part]])
            pieces.append(np.einsum("ij,ij->i", new_rows, old_rows))
    if not pieces:
        return None
    cosines = np.concatenate(pieces).astype(np.float64).clip(-1, 1)
    return Drift(
        nodes=len(cosines),
        drift=1 - float(cosines.mean()),
        lowest_cosine=float(cosines.min()),
        median_cosine=float(np.median(cosines)),
    )


def neighbor_overlap(new: NodeVectors, old: NodeVectors, k: int, n_threads: int) -> float:
    """The share of a node's k nearest that both models name. Turning the whole space does not change it."""
    new_nodes, old_nodes = trained_in_both(new, old)
    queries = _sample(np.arange(len(new_nodes), dtype=np.int32), _OVERLAP_SAMPLE)
    new_lists = _neighbor_lists(new.vectors[new_nodes], queries, k, n_threads)
    old_lists = _neighbor_lists(old.vectors[old_nodes], queries, k, n_threads)
    # A neighbour that both lists name stands twice in a row once they are sorted together.
    merged = np.sort(np.hstack([new_lists, old_lists]))
    is_shared = (merged[:, 1:] == merged[:, :-1]) & (merged[:, 1:] >= 0)
    n_named = (new_lists >= 0).sum()
    return float(is_shared.sum() / max(1, n_named))


def _neighbor_lists(vectors: Floats, queries: Rows, k: int, n_threads: int) -> Rows:
    usable = np.ones(len(vectors), np.bool_)
    scales = inverse_lengths(vectors)

    def search(part: slice) -> Rows:
        neighbors, _ = nearest(vectors, usable, scales, queries[part], k)
        return neighbors

    return np.vstack(list(map_queries(search, len(queries), n_threads)))


def trained_in_both(new: NodeVectors, old: NodeVectors) -> tuple[Rows, NDArray[np.intp]]:
    """The nodes that both models trained, as their numbers in `new` and their numbers in `old`."""
    in_new = new.matching(old.types)
    old_nodes = np.flatnonzero((in_new >= 0) & (old.statuses == TRAINED) & (new.statuses[in_new] == TRAINED))
    return in_new[old_nodes], old_nodes


def collapse(nodes: NodeVectors) -> float:
    """The mean absolute cosine between nodes: 1 if all lie on one line, and near 0 if they fill the space.

    It is the higher of that among the trained nodes and that among all with a vector, so neither kind hides the other.
    """
    return max(_collapse_among(nodes, nodes.statuses == TRAINED), _collapse_among(nodes, nodes.has_vector))


def _collapse_among(nodes: NodeVectors, among: NDArray[np.bool_]) -> float:
    chosen = _sample(np.flatnonzero(among).astype(np.int32), _COLLAPSE_SAMPLE)
    rows = unit(nodes.vectors[chosen])
    cosines = np.abs(np.einsum("ik,jk->ij", rows, rows))  # A BLAS product would take longer to start its threads.
    cosines[~rows.any(axis=1)] = 1  # A vector of zeros counts as collapsed.
    n_pairs = len(rows) * (len(rows) - 1)
    mean = (cosines.sum() - cosines.trace()) / max(1, n_pairs)
    return min(1.0, float(mean))


def _sample(nodes: Rows, size: int) -> Rows:
    return np.random.default_rng(0).choice(nodes, min(size, len(nodes)), replace=False)
