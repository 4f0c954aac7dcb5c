"""The linear map from a node's features to its vector, for nodes that have few edges or none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows, unit
from pglite._support.machine import run_parts
from pglite.vectors.features.fusion import in_parts
from pglite.vectors.features.node_features import NodeFeatures
from pglite.vectors.features.sampling import NodeSampler
from pglite.vectors.node_vectors import INFERRED, TRAINED, NodeVectors

# The ridge penalty is this share of the mean variance.
_RIDGE = 0.01
# Features that explain all of the vectors' variance weigh as much as this many edges.
_FEATURE_EDGES = 8
_MIN_EXPLAINED = 0.02
_N_FOLDS = 4


def fit_slot_map(inputs: Floats, vectors: Floats, widths: Sequence[int]) -> Floats:
    """The ridge regression of `vectors` on `inputs`, as a matrix whose last row is the intercept.

    The inputs are blocks of these `widths`, each in its own units and so with its own penalty.
    """
    mean_input = inputs.mean(axis=0, dtype=np.float64)
    mean_vector = vectors.mean(axis=0, dtype=np.float64)
    centered = inputs - mean_input
    scatter = centered.T @ centered
    blocks = np.split(scatter.diagonal(), np.cumsum(widths)[:-1])
    scatter += np.diag(np.repeat([_RIDGE * block.mean() + 1e-12 for block in blocks], widths))
    slopes = np.linalg.solve(scatter, centered.T @ (vectors - mean_vector))
    return np.vstack([slopes, mean_vector - mean_input @ slopes]).astype(np.float32)


def from_features(inputs: Floats, slot_map: Floats) -> Floats:
    """Estimate vectors from their nodes' features. `slot_map` is a matrix with a bias as its last row."""
    return np.asarray(inputs @ slot_map[:-1] + slot_map[-1], np.float32)


def place_by_features(
    nodes: NodeVectors, features: NodeFeatures, sampler: NodeSampler, n_threads: int
) -> dict[str, Floats]:
    """Give smoothed vectors to the nodes that have only features. Returns the map of each type that has one."""
    has_inputs = features.have_inputs(np.arange(len(nodes.statuses), dtype=np.int32))
    is_lone = has_inputs & ~nodes.has_vector
    slot_maps = {}
    for node_type, sample in sampler.by_type(has_inputs & nodes.has_vector, features.width):
        slot_map = fit_slot_map(features.inputs(sample), nodes.vectors[sample], features.input_widths)
        slot_maps[node_type.name] = slot_map
        lone = node_type.start + np.flatnonzero(is_lone[node_type.nodes])
        nodes.vectors[lone] = 0
        _blend_in(nodes.vectors, lone, features, slot_map, np.ones(len(is_lone), np.float32), n_threads)
        for part in in_parts(lone, slot_map.shape[1]):
            nodes.vectors[part] = unit(nodes.vectors[part])
        nodes.statuses[lone] = INFERRED
    return slot_maps


def blend_with_features(
    nodes: NodeVectors, degrees: NDArray[np.int64], features: NodeFeatures, sampler: NodeSampler, n_threads: int
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Move each raw vector towards what its features predict, the more so the fewer edges it has.

    Returns each type's map, and the number of edges that its features weigh as much as.
    """
    has_inputs = features.have_inputs(np.arange(len(nodes.statuses), dtype=np.int32))
    slot_maps = {}
    worths = {}
    for node_type, sample in sampler.by_type(has_inputs & (nodes.statuses == TRAINED), features.width):
        inputs = features.inputs(sample)
        slot_map = fit_slot_map(inputs, nodes.vectors[sample], features.input_widths)
        # Trained slots are already part of the vectors, so only the others say anything new.
        explained = _explained_share(inputs[:, : features.input_widths[0]], nodes.vectors[sample])
        worth = round(_FEATURE_EDGES * explained, 2) if explained > _MIN_EXPLAINED else 0
        shares = np.where(nodes.has_vector & (degrees > 0), worth / (worth + np.maximum(degrees, 1)), 1)
        moved = node_type.start + np.flatnonzero((has_inputs & (shares > 0))[node_type.nodes])
        _blend_in(nodes.vectors, moved, features, slot_map, shares.astype(np.float32), n_threads)
        nodes.statuses[moved[shares[moved] == 1]] = INFERRED
        slot_maps[node_type.name] = slot_map
        worths[node_type.name] = worth
    return slot_maps, worths


def _blend_in(
    vectors: Floats, nodes: NDArray[np.intp], features: NodeFeatures, slot_map: Floats, shares: Floats, n_threads: int
) -> None:
    def blend(part: Rows) -> None:
        predicted = from_features(features.inputs(part), slot_map)
        vectors[part] += shares[part, None] * (predicted - vectors[part])

    run_parts(blend, in_parts(nodes, max(features.width, vectors.shape[1])), n_threads)


def _explained_share(inputs: Floats, vectors: Floats) -> float:
    """The share of the vectors' variance that a regression predicts, for rows that it was not fitted to."""
    is_held = np.arange(len(inputs)) % _N_FOLDS == 0
    if is_held.all():
        return 0
    slot_map = fit_slot_map(inputs[~is_held], vectors[~is_held], [inputs.shape[1]])
    errors = vectors[is_held] - from_features(inputs[is_held], slot_map)
    deviations = vectors[is_held] - vectors[~is_held].mean(axis=0)
    return 1 - float(np.square(errors).sum() + 1e-12) / float(np.square(deviations).sum() + 1e-12)
