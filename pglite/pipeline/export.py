"""The step export: from trained tables to the vectors that are published."""

from dataclasses import dataclass

import numpy as np

from pglite._arrays import Floats
from pglite.backends.backend import Backend
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import type_codes
from pglite.model import estimates
from pglite.model.export import compose, smooth, trained_features
from pglite.model.node_vectors import INFERRED, STATUSES, NodeVectors
from pglite.model.store import SplitEdges
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Diverged


@dataclass(frozen=True)
class Export:
    nodes: NodeVectors  # These are the graph's nodes, and those that a warm start carries.
    slot_maps: dict[str, Floats]
    edges: SplitEdges | None  # Only a run with --holdout keeps its edges.

    @property
    def status_counts(self) -> dict[str, int]:
        counts = np.bincount(self.nodes.statuses, minlength=len(STATUSES))
        return dict(zip(STATUSES, counts.tolist(), strict=True))


def export(plan: Plan, tables: TableGroup, backend: Backend, progress: Progress, *, free_tables: bool) -> Export:
    """With `free_tables`, the node types' tables may be used up to make room."""
    graph = plan.graph
    was_trained = tables.ever_trained()
    has_edges = graph.undirected.degrees() > 0
    absent_ids = {name: space.ids_of(space.table.absent_keys()) for name, space in tables.types.items()}

    with progress.stage("compose"):
        features = trained_features(tables, plan.encoder)
        free_tables = free_tables and backend.holds_tables_here
        try:
            nodes = compose(
                graph, tables, plan.encoder, features, was_trained & has_edges, backend, free_tables=free_tables
            )
        except FloatingPointError:
            raise Diverged(plan.options, "some vectors are NaN or huge") from None
    slot_maps = {}
    if plan.options.smooth:
        with progress.stage("smooth"):
            slot_maps = smooth(nodes, graph, features, plan.options.smooth, backend, plan.n_threads, progress.advance)
    if plan.held_out is not None:
        _infer_from_held_out(plan, nodes, plan.held_out)
    if not plan.options.smooth:
        _shorten_inferred(nodes)
    if plan.warm_start is not None:
        with progress.stage("carry"):
            is_idle = (was_trained & ~has_edges) | ~nodes.has_vector
            nodes = plan.warm_start.carry(nodes, is_idle, absent_ids, backend.make_matrix)
    nodes.exported[:] = plan.selection.exported.among(nodes.types)
    return Export(nodes, slot_maps, _split_edges(plan, nodes))


def _infer_from_held_out(plan: Plan, nodes: NodeVectors, held_out: Adjacency) -> None:
    """A node whose every edge is held out would never get a vector. So it uses them, and they are not scored."""
    is_fixed = nodes.has_vector & (plan.graph.undirected.degrees() > 0)
    has_vector = estimates.spread(nodes.vectors, is_fixed, nodes.has_vector & ~is_fixed, held_out)
    is_inferred = has_vector & ~is_fixed
    nodes.statuses[is_inferred] = INFERRED
    if plan.options.smooth:
        nodes.vectors[is_inferred] = estimates.unit(nodes.vectors[is_inferred])
    n_left = int((~nodes.has_vector & (held_out.degrees() > 0)).sum())
    if n_left:
        plan.warn(f"{n_left:,} nodes have no edges but held-out ones among themselves, and are not trained")


def _shorten_inferred(nodes: NodeVectors) -> None:
    inferred = np.flatnonzero(nodes.statuses == INFERRED)
    limits = estimates.length_limits(nodes)[type_codes(nodes.types)[inferred]]
    estimates.shorten(nodes.vectors, inferred, limits)


def _split_edges(plan: Plan, nodes: NodeVectors) -> SplitEdges | None:
    """The trained and the held-out edges, in the numbering of `nodes`."""
    if plan.held_out is None:
        return None
    trained = plan.graph.undirected
    n_nodes = len(nodes.statuses)
    if n_nodes == plan.graph.n_nodes:
        return SplitEdges(trained, plan.held_out)
    places = nodes.matching(plan.graph.node_types)
    return SplitEdges(trained.renumbered(places, n_nodes), plan.held_out.renumbered(places, n_nodes))
