"""How far vectors have moved between two models, and whether one's have collapsed."""

from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite._machine import slices
from pglite.model.estimates import unit
from pglite.model.neighbors import inverse_lengths, nearest
from pglite.model.node_vectors import TRAINED, NodeVectors
from pglite.model.scoring import map_queries

_PART_NODES = 1 << 13
_COLLAPSE_SAMPLE = 256
_OVERLAP_SAMPLE = 1000


class Drift(msgspec.Struct, frozen=True):
    nodes: int  # trained in both. A carried node has not moved, and would hide those that have.
    drift: float  # 1 - their mean cosine
    lowest_cosine: float
    median_cosine: float


def drift(new: NodeVectors, old: Iterable[NodeVectors]) -> Drift | None:
    """`old` comes in parts. None if no node is trained in both."""
    cosines = []
    for other in old:
        ours, theirs = trained_in_both(new, other)
        for part in slices(len(ours), _PART_NODES):
            cosines.append(np.einsum("ij,ij->i", unit(new.vectors[ours[part]]), unit(other.vectors[theirs[part]])))
    if not cosines:
        return None
    each = np.concatenate(cosines).astype(np.float64).clip(-1, 1)
    return Drift(len(each), 1 - float(each.mean()), float(each.min()), float(np.median(each)))


def neighbor_overlap(new: NodeVectors, old: NodeVectors, k: int, n_threads: int) -> float:
    """The share of a node's k nearest that both models name. Turning the whole space does not change it."""
    ours, theirs = trained_in_both(new, old)
    queries, usable = _sample(np.arange(len(ours), dtype=np.int32), _OVERLAP_SAMPLE), np.ones(len(ours), np.bool_)

    def lists(vectors: Floats) -> Rows:
        scales = inverse_lengths(vectors)
        return np.vstack(
            [*map_queries(lambda part: nearest(vectors, usable, scales, queries[part], k)[0], len(queries), n_threads)]
        )

    both = np.sort(np.hstack([first := lists(new.vectors[ours]), lists(old.vectors[theirs])]))
    return float(((both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)).sum() / max(1, (first >= 0).sum()))


def trained_in_both(new: NodeVectors, old: NodeVectors) -> tuple[Rows, NDArray[np.intp]]:
    found = new.matching(old.types)
    theirs = np.flatnonzero((found >= 0) & (old.statuses == TRAINED) & (new.statuses[found] == TRAINED))
    return found[theirs], theirs


def collapse(nodes: NodeVectors) -> float:
    """The mean absolute cosine between nodes: 1 if all lie on one line, and near 0 if they fill the space.

    It is the higher of that among the trained nodes and that among all with a vector, so neither kind hides the other.
    """
    return max(_collapse_among(nodes, nodes.statuses == TRAINED), _collapse_among(nodes, nodes.has_vector))


def _collapse_among(nodes: NodeVectors, among: NDArray[np.bool_]) -> float:
    chosen = _sample(np.flatnonzero(among).astype(np.int32), _COLLAPSE_SAMPLE)
    rows = unit(nodes.vectors[chosen])
    cosines = np.abs(np.einsum("ik,jk->ij", rows, rows))  # BLAS would take longer to start its threads
    cosines[~rows.any(axis=1)] = 1
    return min(1.0, float((cosines.sum() - cosines.trace()) / max(1, len(rows) * (len(rows) - 1))))


def _sample(nodes: Rows, size: int) -> Rows:
    return np.random.default_rng(0).choice(nodes, min(size, len(nodes)), replace=False)
