"""The step export: from trained tables to the vectors that are published."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pglite._core.optimizers import largest
from pglite.backends.backend import Backend
from pglite.errors import quoted
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import type_codes
from pglite.graph.seen import Seen, seen_in
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates
from pglite.model.export import compose, smooth, trained_features
from pglite.model.node_vectors import INFERRED, STATUSES, NodeVectors
from pglite.model.store import SplitEdges
from pglite.pipeline.features import FeatureFit, add_features, needs_features
from pglite.pipeline.fit import trainer_for
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress, log
from pglite.training.gnn.network import LayerInputs
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Diverged, TrainState


class GraphVectors(NamedTuple):
    nodes: NodeVectors  # These are the graph's nodes only.
    features: FeatureFit
    layer_inputs: LayerInputs | None


@dataclass(frozen=True)
class Export:
    nodes: NodeVectors  # These are the graph's nodes, and those that a warm start carries.
    features: FeatureFit
    edges: SplitEdges
    seen: Adjacency | None  # A model that recommends keeps the pairs to leave out of its lists.
    unhidden_types: list[str]
    layer_inputs: LayerInputs | None  # A GNN keeps these for infer.

    @property
    def status_counts(self) -> dict[str, int]:
        counts = np.bincount(self.nodes.statuses, minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))


def export(
    plan: Plan, tables: TableGroup, state: TrainState, backend: Backend, progress: Progress, *, free_tables: bool
) -> Export:
    """The vectors use every edge, held out or not. With `free_tables`, the node types' tables may be used up."""
    graph = plan.whole_graph
    was_trained = tables.ever_trained()
    absent_ids = {name: space.ids_of(space.table.absent_keys()) for name, space in tables.types.items()}
    nodes, feature_fit, layer_inputs = graph_vectors(plan, graph, tables, state, backend, progress, free_tables)
    if plan.warm_start is not None:
        with progress.stage("carry"):
            is_idle = (was_trained & (graph.undirected.degrees() == 0)) | ~nodes.has_vector
            nodes = plan.warm_start.carry(nodes, is_idle, absent_ids, backend.make_matrix)
            if layer_inputs is not None:
                layer_inputs = plan.warm_start.carry_layer_inputs(layer_inputs, graph, nodes)
    nodes.exported[:] = plan.selection.exported.among(nodes.types)
    seen, unhidden_types = _seen_pairs(plan, nodes) if plan.options.task == "recommend" else (None, [])
    return Export(nodes, feature_fit, _split_edges(plan, nodes), seen, unhidden_types, layer_inputs)


def graph_vectors(
    plan: Plan,
    graph: TypedGraph,
    tables: TableGroup,
    state: TrainState,
    backend: Backend,
    progress: Progress,
    free_tables: bool = False,
) -> GraphVectors:
    """Make vectors from the trained rows and the edges of `graph`, with or without the held-out ones."""
    held_out = None if plan.held_out is None or graph is plan.graph else plan.held_out.edges
    plan = replace(plan, graph=graph)
    was_trained = tables.ever_trained()
    has_edges = graph.undirected.degrees() > 0
    with progress.stage("compose"):
        features = trained_features(tables, plan.selection.slots.floats, plan.encoder)
        free_tables = free_tables and backend.has_local_tables
        try:
            nodes = compose(
                graph, tables, plan.encoder, features, was_trained & has_edges, backend, free_tables=free_tables
            )
        except FloatingPointError:
            raise Diverged(plan.options, "some vectors are NaN or huge") from None
        trainer_for(plan, backend).refine(nodes.vectors, state, held_out)
        if held_out is not None and plan.options.has_raw_vectors:
            estimates.draw_together(nodes, held_out, graph.undirected)
        layer_inputs = plan.encoder.aggregate(graph, nodes.vectors, nodes.has_vector, tables.dense, plan.n_threads)
        if layer_inputs is not None and not np.isfinite(largest(nodes.vectors)):
            raise Diverged(plan.options, "some vectors are NaN or huge")
    if plan.options.smooth or plan.selection.slots.floats:
        # The steps below move the vectors out of the layers' space, so infer cannot use the layers.
        layer_inputs = None
    if plan.options.smooth:
        with progress.stage("smooth"):
            in_rounds = plan.options.smoothing == "rounds"
            smooth(nodes, graph, plan.options.smooth, backend, plan.n_threads, progress.advance, in_rounds=in_rounds)
    feature_fit = FeatureFit()
    if needs_features(plan):
        with progress.stage("features"):
            feature_fit = add_features(plan, nodes, features, backend)
    if not plan.options.smooth:
        _shorten_inferred(nodes, plan.options.task)
    return GraphVectors(nodes, feature_fit, layer_inputs)


def _shorten_inferred(nodes: NodeVectors, task: str) -> None:
    inferred = np.flatnonzero(nodes.statuses == INFERRED)
    limits = estimates.length_limits(nodes, task)[type_codes(nodes.types)[inferred]]
    estimates.shorten(nodes.vectors, inferred, limits)


def _split_edges(plan: Plan, nodes: NodeVectors) -> SplitEdges:
    """The trained and the held-out edges of this run and those before it, in the numbering of `nodes`."""
    trained = _among(nodes, plan, plan.graph.undirected)
    nothing = Adjacency.empty(trained.n_nodes)
    held_out = nothing if plan.held_out is None else _among(nodes, plan, plan.held_out.edges)
    # Online training never ends and keeps every period's model, so it carries old edges only to keep scores honest.
    remembers = not plan.is_period or plan.held_out is not None
    before = plan.warm_start.edges_among(nodes.types) if plan.warm_start is not None and remembers else None
    if before is None:
        return SplitEdges(trained, held_out, nothing)
    return SplitEdges(trained, held_out.union(before.held_out).without(trained), before.ever_trained.without(trained))


def _seen_pairs(plan: Plan, nodes: NodeVectors) -> Seen:
    """What this run and those before it have seen, held out or not, in the numbering of `nodes`."""
    today, unhidden_types = seen_in(plan.whole_graph)
    if unhidden_types:
        log.info("these edge types keep no target out of a list: %s", ", ".join(map(quoted, unhidden_types)))
    seen = _among(nodes, plan, today)
    earlier = None if plan.warm_start is None else plan.warm_start.seen_among(nodes.types)
    if plan.warm_start is None or earlier is None:
        return Seen(seen, unhidden_types)
    # The last run may have had its edge types in another order, or have been of a release in which all of them hid.
    last = plan.warm_start.manifest
    hid = {name for name, n_edges in last.fingerprint.counts["edges"].items() if n_edges} - set(last.unhidden_types)
    released = hid.intersection(unhidden_types)
    if released:
        edge_types = [edge_type.both_ways() for edge_type in plan.whole_graph.edge_types if edge_type.name in released]
        earlier = earlier.without(_among(nodes, plan, merge_types(edge_types, plan.graph.n_nodes)))
    return Seen(seen.union(earlier), unhidden_types)


def _among(nodes: NodeVectors, plan: Plan, lists: Adjacency) -> Adjacency:
    """Edges between the graph's nodes, in the numbering of `nodes`."""
    if len(nodes.statuses) == plan.graph.n_nodes:
        return lists
    return lists.renumbered(nodes.matching(plan.graph.node_types), len(nodes.statuses))
