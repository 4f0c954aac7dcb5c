"""The stages that bring the nodes' features into their vectors: one for smoothed vectors, and one for raw ones."""

import logging
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Floats, Rows, unit
from pglite._support.machine import run_parts
from pglite.errors import quoted
from pglite.graph.slots import Slot
from pglite.vectors.features.basis import ColumnScales, FeatureBasis
from pglite.vectors.features.fusion import fuse, in_parts
from pglite.vectors.features.mix import Mix
from pglite.vectors.features.node_features import NodeFeatures
from pglite.vectors.features.sampling import NodeSampler
from pglite.vectors.features.slot_map import blend_with_features, from_features, place_by_features
from pglite.vectors.features.used_columns import USED_COLUMNS, sample_columns
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import Part, as_arrays, as_columns
from pglite.vectors.stage import Job, LastRun, NewNodes, Stage, Work

# Below this agreement, the user should know that the run had to choose between features and edges.
_UNRELATED = 0.1
_OWN_LEADS = 0.75

log = logging.getLogger("pglite")


def _basis_of(columns: dict[str, pa.Array]) -> FeatureBasis:
    arrays = as_arrays(columns)
    axes = arrays.pop("axes")
    return FeatureBasis(ColumnScales(**arrays), axes)


BASIS = Part[FeatureBasis](
    "feature_basis", lambda basis: as_columns(basis.scales._asdict() | {"axes": basis.axes}), _basis_of
)
SLOT_MAPS = Part[dict[str, Floats]]("slot_maps", as_columns, as_arrays)  # It has a column for each node type.


class Blend(Stage):
    """Moves each raw vector towards what its features predict, the more so the fewer edges it has."""

    title: ClassVar[str] = "features"

    def apply(self, work: Work) -> None:
        features, sampler = _with_basis(work)
        if features.basis is None:
            return
        degrees = work.job.graph.degrees()
        slot_maps, worths = blend_with_features(work.nodes, degrees, features, sampler, work.job.n_threads)
        for name, worth in worths.items():
            log.info("the features of the type %s weigh as much as %g edges", quoted(name), worth)
        work.parts[SLOT_MAPS] = slot_maps or None
        work.report["features_as_edges"] = worths

    def extend(self, new: NewNodes) -> None:
        _predict(new, lambda vectors: vectors)


class Fuse(Stage):
    """Joins features and smoothed vectors, and gives a vector to the nodes that have only features."""

    title: ClassVar[str] = "features"

    mix: Mix | None = None  # It is set once the stage has found features to fuse.
    is_turned: bool = False  # This run or an earlier one has fused, so the vectors no longer lie as the rows do.

    def apply(self, work: Work) -> None:
        features, sampler = _with_basis(work)
        if features.basis is not None:
            self.mix = fuse(work.nodes, work.job.graph, features, sampler, work.options, work.backend)
        if self.mix is not None:
            _log_mix(work, self.mix)
            self.is_turned = True
        if self.is_turned and work.job.last is not None:
            _turn_back(work.nodes, work.job.last, work.job.n_threads)
        work.parts[SLOT_MAPS] = place_by_features(work.nodes, features, sampler, work.job.n_threads) or None
        work.report["mix"] = self.mix

    def extend(self, new: NewNodes) -> None:
        _predict(new, unit)
        new.own_share = 0 if self.mix is None else self.mix.own

    def facts(self) -> dict[str, object]:
        mix = self.mix
        return {} if mix is None else {"feature mix": f"{mix.own:g},{mix.neighbors:g},{mix.edges:g}"}


def blending(job: Job) -> list[Stage]:
    """The stage for raw vectors, if it has anything to do."""
    return [Blend()] if _columns_in_vectors(job) else []


def fusing(job: Job) -> list[Stage]:
    """The stage for smoothed vectors, if it has anything to do."""
    last = None if job.last is None else job.last.stage(Fuse)
    is_turned = last is not None and last.is_turned
    return [Fuse(is_turned=is_turned)] if is_turned or _columns_in_vectors(job) else []


def _columns_in_vectors(job: Job) -> dict[str, Slot]:
    """The used columns. A slot that an earlier run trained has shaped the rows of the ids, so it counts too."""
    last_trained = [] if job.last is None else job.last.trained_slots
    return {name: slot for name, slot in job.graph.slots.items() if name in last_trained} | job.slots.by_name


def _with_basis(work: Work) -> tuple[NodeFeatures, NodeSampler]:
    graph = work.job.graph
    sampler = NodeSampler(graph.node_types)
    features = work.features.with_basis(sampler, np.arange(graph.n_nodes, dtype=np.int32))
    for words in features.filler_warnings():
        work.job.warn(words)
    if features.width and features.basis is None:
        work.job.warn("the features are the same on all nodes that have any, so they are not used")
    work.parts[BASIS] = features.basis
    work.parts[USED_COLUMNS] = sample_columns(graph.node_types, _columns_in_vectors(work.job), sampler)
    return features, sampler


def _predict(new: NewNodes, scaled: Callable[[Floats], Floats]) -> None:
    """A type has no map if none of its trained nodes had features."""
    slot_maps = new.part(SLOT_MAPS) or {}
    for type_name, nodes in new.listed():
        if type_name in slot_maps:
            has_inputs = new.features.have_inputs(nodes)
            vectors = scaled(from_features(new.features.inputs(nodes), slot_maps[type_name]) * has_inputs[:, None])
            new.vectors[nodes] = vectors
            new.has_estimate[nodes] = has_inputs & vectors.any(axis=1)


def _turn_back(nodes: NodeVectors, last: LastRun, n_threads: int) -> None:
    """Principal components may come out in any order and direction, so a warm start turns them back into place."""
    rotation = last.rotation_from(nodes)

    def rotate(part: Rows) -> None:
        nodes.vectors[part] = nodes.vectors[part] @ rotation

    run_parts(rotate, in_parts(np.flatnonzero(nodes.has_vector), len(rotation)), n_threads)


def _log_mix(work: Work, mix: Mix) -> None:
    shares = f"{mix.own:.2f} own features, {mix.neighbors:.2f} neighbours' features, {mix.edges:.2f} edges"
    log.info("mix: %s (neighbours agree by %.2f)", shares, mix.agreement)
    if mix.agreement < _UNRELATED and mix.own > _OWN_LEADS and work.options.mix_weights() is None:
        work.job.warn(
            "neighbours' features are unrelated, so the vectors follow each node's own features; "
            "if the edges matter more to you, pass --feature-mix 1,0,3 or off"
        )
