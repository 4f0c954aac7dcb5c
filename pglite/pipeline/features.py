"""The part of the step export that brings the nodes' features into their vectors."""

from dataclasses import dataclass, field, replace

import numpy as np

from pglite._support.arrays import Floats, Rows
from pglite._support.machine import run_parts
from pglite.backends.backend import Backend
from pglite.errors import quoted
from pglite.graph.slots import Slot
from pglite.model.fusion import fuse, in_parts
from pglite.model.node_vectors import NodeVectors
from pglite.model.slot_map import blend_with_features, place_by_features
from pglite.model.used_columns import UsedColumn, sample_columns
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import log
from pglite.training.features.basis import FeatureBasis
from pglite.training.features.mix import Mix
from pglite.training.features.node_features import NodeFeatures
from pglite.training.features.sampling import NodeSampler

# Below this agreement, the user should know that the run had to choose between features and edges.
_UNRELATED = 0.1
_OWN_LEADS = 0.75


@dataclass(frozen=True)
class FeatureFit:
    """What a run has learned about features, beside the rows of slots."""

    basis: FeatureBasis | None = None
    slot_maps: dict[str, Floats] = field(default_factory=dict)
    mix: Mix | None = None  # Smoothed vectors were fused by this.
    edges_worth: dict[str, float] = field(default_factory=dict)  # In raw vectors, a type's features weigh this much.
    columns: list[UsedColumn] | None = None  # By these, eval tells whether labels were a feature.


def needs_features(plan: Plan) -> bool:
    """Whether `add_features` has anything to do."""
    return bool(_columns_in_vectors(plan)) or _was_fused(plan)


def add_features(plan: Plan, nodes: NodeVectors, features: NodeFeatures, backend: Backend) -> FeatureFit:
    """Change the vectors of the graph's `nodes` in place, and give one to those that have only features."""
    sampler = NodeSampler(plan.graph.node_types)
    fit = _fit(plan, nodes, features, sampler, backend)
    return replace(fit, columns=sample_columns(plan.graph.node_types, _columns_in_vectors(plan), sampler))


def _columns_in_vectors(plan: Plan) -> dict[str, Slot]:
    """The used columns. A slot that an earlier run trained has shaped the rows of the ids, so it counts too."""
    last_trained = [] if plan.warm_start is None else plan.warm_start.trained_slots
    once_trained = {name: slot for name, slot in plan.graph.slots.items() if name in last_trained}
    return once_trained | plan.selection.slots.by_name


def _fit(plan: Plan, nodes: NodeVectors, features: NodeFeatures, sampler: NodeSampler, backend: Backend) -> FeatureFit:
    graph = plan.graph
    options = plan.options
    features = features.with_basis(sampler, np.arange(graph.n_nodes, dtype=np.int32))
    for words in features.filler_warnings():
        plan.warn(words)
    if features.width and features.basis is None:
        plan.warn("the features are the same on all nodes that have any, so they are not used")
    if not options.smooth:
        if features.basis is None:
            return FeatureFit()
        slot_maps, worths = blend_with_features(nodes, graph.degrees(), features, sampler, plan.n_threads)
        for name, worth in worths.items():
            log.info("the features of a %s weigh as much as %g edges", quoted(name), worth)
        return FeatureFit(features.basis, slot_maps, edges_worth=worths)
    mix = None
    if features.basis is not None:
        mix = fuse(nodes, graph, features, sampler, options, backend)
    if mix is not None:
        _log_mix(plan, mix)
    if mix is not None or _was_fused(plan):
        _align(plan, nodes)
    return FeatureFit(features.basis, place_by_features(nodes, features, sampler, plan.n_threads), mix)


def _was_fused(plan: Plan) -> bool:
    return plan.warm_start is not None and plan.warm_start.was_ever_fused


def _align(plan: Plan, nodes: NodeVectors) -> None:
    """Principal components may come out in any order and direction, so a warm start turns them back into place."""
    if plan.warm_start is None:
        return
    rotation = plan.warm_start.rotation_from(nodes)

    def rotate(part: Rows) -> None:
        nodes.vectors[part] = nodes.vectors[part] @ rotation

    run_parts(rotate, in_parts(np.flatnonzero(nodes.has_vector), len(rotation)), plan.n_threads)


def _log_mix(plan: Plan, mix: Mix) -> None:
    shares = f"{mix.own:.2f} own features, {mix.neighbors:.2f} neighbours' features, {mix.edges:.2f} edges"
    log.info("mix: %s (neighbours agree by %.2f)", shares, mix.agreement)
    if mix.agreement < _UNRELATED and mix.own > _OWN_LEADS and plan.options.mix_weights() is None:
        plan.warn(
            "neighbours' features are unrelated, so the vectors follow each node's own features; "
            "if the edges matter more to you, pass --feature-mix 1,0,3 or off"
        )
