"""The step export: from trained tables to the vectors that are published."""

from dataclasses import dataclass, replace

import numpy as np

from pglite._core.optimizers import largest
from pglite.backends.backend import Backend
from pglite.graph.adjacency import Adjacency, merge
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import type_codes
from pglite.model import estimates
from pglite.model.export import compose, smooth, trained_features
from pglite.model.node_vectors import INFERRED, STATUSES, NodeVectors
from pglite.model.store import SplitEdges
from pglite.pipeline.features import FeatureFit, add_features, needs_features
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress
from pglite.training.features.mix import Mix, own_share
from pglite.training.gnn.network import LayerInputs
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Diverged, Trainer, TrainState


@dataclass(frozen=True)
class Export:
    nodes: NodeVectors  # These are the graph's nodes, and those that a warm start carries.
    features: FeatureFit
    edges: SplitEdges | None  # Only a run with --holdout keeps its edges.
    seen: Adjacency | None  # A model that recommends keeps the pairs to leave out of its lists.
    layer_inputs: LayerInputs | None  # A GNN keeps these for infer.

    @property
    def status_counts(self) -> dict[str, int]:
        counts = np.bincount(self.nodes.statuses, minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))


def export(
    plan: Plan,
    trainer: Trainer,
    tables: TableGroup,
    state: TrainState,
    backend: Backend,
    progress: Progress,
    *,
    free_tables: bool,
) -> Export:
    """With `free_tables`, the node types' tables may be used up to make room."""
    graph = plan.graph
    was_trained = tables.ever_trained()
    has_edges = graph.undirected.degrees() > 0
    absent_ids = {name: space.ids_of(space.table.absent_keys()) for name, space in tables.types.items()}

    with progress.stage("compose"):
        features = trained_features(tables, plan.selection.slots.floats, plan.encoder)
        free_tables = free_tables and backend.has_local_tables
        try:
            nodes = compose(
                graph, tables, plan.encoder, features, was_trained & has_edges, backend, free_tables=free_tables
            )
        except FloatingPointError:
            raise Diverged(plan.options, "some vectors are NaN or huge") from None
        trainer.refine(nodes.vectors, state)
        layer_inputs = plan.encoder.aggregate(graph, nodes.vectors, nodes.has_vector, tables.dense, plan.n_threads)
        if layer_inputs is not None and not np.isfinite(largest(nodes.vectors)):
            raise Diverged(plan.options, "some vectors are NaN or huge")
    if plan.options.smooth or plan.selection.slots.floats:
        # The steps below move the vectors out of the layers' space, so infer cannot use the layers.
        layer_inputs = None
    if plan.options.smooth:
        with progress.stage("smooth"):
            in_rounds = plan.fingerprint.smooths_in_rounds
            smooth(nodes, graph, plan.options.smooth, backend, plan.n_threads, progress.advance, in_rounds=in_rounds)
    feature_fit = FeatureFit()
    if needs_features(plan):
        with progress.stage("features"):
            feature_fit = add_features(plan, nodes, features, backend)
    if plan.held_out is not None:
        for rows in [] if layer_inputs is None else layer_inputs.hidden:
            estimates.spread(rows, nodes.has_vector & has_edges, nodes.has_vector & ~has_edges, plan.held_out.edges)
        _infer_from_held_out(plan, nodes, plan.held_out.edges, feature_fit.mix)
    if not plan.options.smooth:
        _shorten_inferred(nodes, plan.options.task)
    if plan.warm_start is not None:
        with progress.stage("carry"):
            is_idle = (was_trained & ~has_edges) | ~nodes.has_vector
            nodes = plan.warm_start.carry(nodes, is_idle, absent_ids, backend.make_matrix)
            if layer_inputs is not None:
                layer_inputs = plan.warm_start.carry_layer_inputs(layer_inputs, graph, nodes)
    nodes.exported[:] = plan.selection.exported.among(nodes.types)
    seen = _seen_pairs(plan, nodes) if plan.options.task == "recommend" else None
    return Export(nodes, feature_fit, _split_edges(plan, nodes), seen, layer_inputs)


def _infer_from_held_out(plan: Plan, nodes: NodeVectors, held_out: Adjacency, mix: Mix | None) -> None:
    """A node whose every edge is held out would never get a vector. So it uses them, and they are not scored."""
    is_fixed = nodes.has_vector & (plan.graph.undirected.degrees() > 0)
    has_vector = estimates.spread(nodes.vectors, is_fixed, nodes.has_vector & ~is_fixed, held_out, own_share(mix))
    is_inferred = has_vector & ~is_fixed
    nodes.statuses[is_inferred] = INFERRED
    if plan.options.smooth:
        nodes.vectors[is_inferred] = estimates.unit(nodes.vectors[is_inferred])
    n_left = int((~nodes.has_vector & (held_out.degrees() > 0)).sum())
    if n_left:
        plan.warn(f"{n_left:,} nodes have no edges but held-out ones among themselves, and are not trained")


def _shorten_inferred(nodes: NodeVectors, task: str) -> None:
    inferred = np.flatnonzero(nodes.statuses == INFERRED)
    limits = estimates.length_limits(nodes, task)[type_codes(nodes.types)[inferred]]
    estimates.shorten(nodes.vectors, inferred, limits)


def _split_edges(plan: Plan, nodes: NodeVectors) -> SplitEdges | None:
    """The trained and the held-out edges, in the numbering of `nodes`."""
    if plan.held_out is None:
        return None
    trained = plan.graph.undirected
    n_nodes = len(nodes.statuses)
    if n_nodes == plan.graph.n_nodes:
        return SplitEdges(trained, plan.held_out.edges)
    places = nodes.matching(plan.graph.node_types)
    return SplitEdges(trained.renumbered(places, n_nodes), plan.held_out.edges.renumbered(places, n_nodes))


def _seen_pairs(plan: Plan, nodes: NodeVectors) -> Adjacency:
    """The edges that were read, held out or not, in the numbering of `nodes`."""
    graph = plan.graph
    edge_types = graph.edge_types if plan.held_out is None else graph.edge_types + plan.held_out.by_type
    codes = type_codes(graph.node_types)
    unweighted = []
    for edge_type in edge_types:
        edge_type = replace(edge_type, lists=replace(edge_type.lists, weights=None))
        if edge_type.directed:
            # A user who follows me is still worth recommending to me, but an item has no edges of its own to a user.
            sources, targets = edge_type.ends()
            between_types = replace(edge_type, lists=edge_type.lists.filter(codes[sources] != codes[targets]))
            unweighted.append(between_types.both_ways())
        unweighted.append(edge_type)
    seen = merge_types(unweighted, graph.n_nodes)
    if plan.warm_start is None:
        return seen
    seen = seen.renumbered(nodes.matching(graph.node_types), len(nodes.statuses))
    carried = plan.warm_start.seen_by_carried(nodes)
    return seen if carried is None else merge([seen, carried])
