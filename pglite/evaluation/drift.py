"""How far vectors have moved between two models, and whether one's have collapsed."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows, unit
from pglite._support.machine import slices
from pglite.vectors.node_vectors import TRAINED, NodeVectors

_PART_NODES = 1 << 13
_COLLAPSE_SAMPLE = 256


class Drift(msgspec.Struct, frozen=True):
    """How far the nodes that both models trained have moved. Carried nodes stand still, and would hide that."""

    nodes: int
    drift: float  # This is 1 minus their mean cosine.
    lowest_cosine: float
    median_cosine: float


def drift(new: NodeVectors, old: NodeVectors) -> Drift | None:
    """The drift from the old model, or None if no node is trained in both."""
    new_nodes, old_nodes = trained_in_both(new, old)
    if not len(new_nodes):
        return None
    cosines = np.empty(len(new_nodes), np.float32)
    for part in slices(len(new_nodes), _PART_NODES):
        cosines[part] = np.einsum("ij,ij->i", unit(new.vectors[new_nodes[part]]), unit(old.vectors[old_nodes[part]]))
    cosines.clip(-1, 1, out=cosines)
    return Drift(
        nodes=len(cosines),
        drift=1 - float(cosines.mean(dtype=np.float64)),
        lowest_cosine=float(cosines.min()),
        median_cosine=float(np.median(cosines, overwrite_input=True)),
    )


def trained_in_both(new: NodeVectors, old: NodeVectors) -> tuple[Rows, Rows]:
    """The nodes that both models trained, as their numbers in `new` and their numbers in `old`."""
    in_new = new.matching(old.types)
    old_nodes = np.flatnonzero((in_new >= 0) & (old.statuses == TRAINED) & (new.statuses[in_new] == TRAINED))
    return in_new[old_nodes], old_nodes.astype(np.int32)


def collapse(nodes: NodeVectors) -> float:
    """The mean absolute cosine between nodes: 1 if all lie on one line, and near 0 if they fill the space.

    It is the higher of that among the trained nodes and that among all with a vector, so neither kind hides the other.
    """
    return max(_collapse_among(nodes, nodes.statuses == TRAINED), _collapse_among(nodes, nodes.has_vector))


def _collapse_among(nodes: NodeVectors, among: NDArray[np.bool_]) -> float:
    chosen = sample(np.flatnonzero(among).astype(np.int32), _COLLAPSE_SAMPLE)
    rows = unit(nodes.vectors[chosen])
    cosines = np.abs(np.einsum("ik,jk->ij", rows, rows))  # A BLAS product would take longer to start its threads.
    cosines[~rows.any(axis=1)] = 1  # A vector of zeros counts as collapsed.
    n_pairs = len(rows) * (len(rows) - 1)
    mean = (cosines.sum() - cosines.trace()) / max(1, n_pairs)
    return min(1.0, float(mean))


def sample(nodes: Rows, size: int) -> Rows:
    return np.random.default_rng(0).choice(nodes, min(size, len(nodes)), replace=False)
