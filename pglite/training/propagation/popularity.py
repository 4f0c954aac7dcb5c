"""Turns the vectors of active sources towards what is popular.

A pair counts once however much it is liked, so the edges of a source that has seen most hits look as if it cared as
much for rarities. Left like that, its list fills with the rarities of other heavy sources.
"""

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats
from pglite.graph.node_type import NodeType
from pglite.graph.ranking import BAND_LIMITS

_SAMPLE_TARGETS = 1 << 14
_RIDGE = 1e-3
# A band's leaning holds at about the middle of the band, and goes over into the next band's from there.
_BAND_MIDDLES = np.sqrt(np.r_[1, BAND_LIMITS] * np.r_[BAND_LIMITS, 3 * BAND_LIMITS[-1]])


def popular_direction(vectors: Floats, degrees: NDArray[np.number], target_type: NodeType) -> Floats:
    """The vector whose dot product with a target's comes closest to the logarithm of its degree, up to a constant.

    `degrees` is 0 for a node that must not count. A target counts by its degree, since lists hold few of the rare ones.
    """
    targets = target_type.start + np.flatnonzero(degrees[target_type.nodes])
    weights = degrees[targets].astype(np.float64)
    if len(targets) > _SAMPLE_TARGETS:
        points = (np.arange(_SAMPLE_TARGETS) + 0.5) * weights.sum() / _SAMPLE_TARGETS
        targets = targets[weights.cumsum().searchsorted(points)]
        weights = np.ones(len(targets))
    rows = np.column_stack([vectors[targets], np.log(degrees[targets])])
    scatter = np.cov(rows, rowvar=False, aweights=weights, bias=True)
    among_vectors = scatter[:-1, :-1]
    ridge = _RIDGE * among_vectors.trace() / len(among_vectors) + 1e-12
    direction = np.linalg.solve(among_vectors + ridge * np.eye(len(among_vectors)), scatter[:-1, -1])
    return np.asarray(direction, np.float32)


def leanings_at(n_edges: NDArray[np.integer], by_band: tuple[float, ...]) -> Floats:
    return np.asarray(np.interp(np.log(np.maximum(n_edges, 1)), np.log(_BAND_MIDDLES), by_band), np.float32)


def leaned(vectors: Floats, direction: Floats, leanings: Floats | float) -> Floats:
    """Add its leaning times the direction to each vector's unit form. The vectors keep their lengths."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    turned = vectors + lengths * np.reshape(np.float32(leanings), (-1, 1)) * direction
    new_lengths = np.linalg.norm(turned, axis=1, keepdims=True)
    return np.asarray(turned * (lengths / np.where(new_lengths > 0, new_lengths, 1)), np.float32)
