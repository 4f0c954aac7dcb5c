"""The step export: from trained tables to the vectors that are published."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pglite._support.progress import Progress, log
from pglite.backends.backend import Backend
from pglite.errors import quoted_all
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.seen import disliked_in, seen_in
from pglite.graph.typed_graph import TypedGraph
from pglite.model.edge_parts import DISLIKED, EDGES, IDLE, SEEN, SplitEdges
from pglite.model.slot_values import SLOT_VALUES, slot_values
from pglite.pipeline.plan import Plan
from pglite.training.history.log import recommended_edges
from pglite.training.table_group import TableGroup
from pglite.training.trainer import TrainState
from pglite.vectors.node_vectors import STATUSES, NodeVectors
from pglite.vectors.parts import Part
from pglite.vectors.stage import Stage, Work


@dataclass(frozen=True)
class Export:
    nodes: NodeVectors  # These are the graph's nodes, and those that a warm start carries.
    stages: list[Stage]
    parts: dict[Part[Any], Any]
    report: dict[str, Any]
    unhidden_types: list[str]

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
    stages = plan.method.stages(state)
    work = apply_stages(plan, stages, graph, tables, backend, progress, frees_tables=free_tables)
    if plan.warm_start is not None:
        with progress.stage("carry"):
            is_idle = (was_trained & (graph.undirected.degrees() == 0)) | ~work.nodes.has_vector
            work.nodes = plan.warm_start.carry(work.nodes, is_idle, absent_ids, backend.make_matrix)
            for stage in stages:
                stage.carry(work)
    nodes = work.nodes
    nodes.exported[:] = plan.exported.among(nodes.types)
    seen, unhidden_types = _seen_pairs(plan, nodes) if plan.options.task == "recommend" else (None, [])
    work.parts |= {SEEN: seen, EDGES: _split_edges(plan, nodes), IDLE: nodes.idle if len(nodes.idle) else None}
    if seen is not None:
        work.parts[DISLIKED] = _disliked_pairs(plan, nodes)
    if plan.job.slots.by_name:
        places = nodes.matching(graph.node_types)
        work.parts[SLOT_VALUES] = (
            slot_values(plan.job.slots.by_name, np.where(nodes.exported[places], places, -1)) or None
        )
    parts = {part: value for part, value in work.parts.items() if value is not None}
    return Export(nodes, stages, parts, work.report, unhidden_types)


def apply_stages(
    plan: Plan,
    stages: Sequence[Stage],
    graph: TypedGraph,
    tables: TableGroup,
    backend: Backend,
    progress: Progress,
    *,
    frees_tables: bool = False,
) -> Work:
    """Make vectors from the trained rows and the edges of `graph`, with or without the held-out ones."""
    held_out = None if plan.held_out is None or graph is plan.job.graph else plan.held_out
    job = replace(plan.job, graph=graph)
    work = Work(job, plan.options, tables, backend, held_out, frees_tables, progress.advance)
    for stage in stages:
        with progress.stage(stage.title):
            stage.apply(work)
    return work


def _split_edges(plan: Plan, nodes: NodeVectors) -> SplitEdges:
    """The trained and the held-out edges of this run and those before it, in the numbering of `nodes`."""
    trained = _among(nodes, plan, plan.job.graph.undirected)
    nothing = Adjacency.empty(trained.n_nodes)
    held_out = nothing if plan.held_out is None else _among(nodes, plan, plan.held_out.edges)
    # Online training never ends and keeps every period's model, so it carries old edges only to keep scores honest.
    remembers = not plan.is_period or plan.held_out is not None
    if plan.held_out is not None and plan.fingerprint.by_time:
        held_out = held_out.without(trained)  # An edge of another type may link the same pair.
    before = plan.warm_start.edges_among(nodes.types) if plan.warm_start is not None and remembers else None
    if before is None:
        return SplitEdges(trained, held_out, nothing)
    return SplitEdges(trained, held_out.union(before.held_out).without(trained), before.ever_trained.without(trained))


def _seen_pairs(plan: Plan, nodes: NodeVectors) -> tuple[Adjacency, list[str]]:
    """What this run and those before it have seen, held out or not, in the numbering of `nodes`."""
    today, unhidden_types = seen_in(plan.whole_graph)
    if unhidden_types:
        log.info("these edge types keep no target out of a list: %s", quoted_all(unhidden_types))
    seen = _among(nodes, plan, today)
    earlier = None if plan.warm_start is None else plan.warm_start.pairs_among(SEEN, nodes.types)
    if plan.warm_start is None or earlier is None:
        return seen, unhidden_types
    # The last run may have had its edge types in another order, so that others hid.
    last = plan.warm_start.manifest
    hid = {name for name, n_edges in last.fingerprint.counts["edges"].items() if n_edges} - set(last.unhidden_types)
    released = hid.intersection(unhidden_types)
    if released:
        edge_types = [edge_type.both_ways() for edge_type in plan.whole_graph.edge_types if edge_type.name in released]
        earlier = earlier.without(_among(nodes, plan, merge_types(edge_types, plan.job.graph.n_nodes)))
    return seen.union(earlier), unhidden_types


def _disliked_pairs(plan: Plan, nodes: NodeVectors) -> Adjacency | None:
    """An earlier run's dislike holds, unless today's input has an edge for that pair and no dislike."""
    today = disliked_in(plan.whole_graph)
    today = None if today is None else _among(nodes, plan, today)
    earlier = None if plan.warm_start is None else plan.warm_start.pairs_among(DISLIKED, nodes.types)
    if earlier is None:
        return today
    liked = merge_types(recommended_edges(plan.whole_graph.edge_types), plan.job.graph.n_nodes)
    earlier = earlier.without(_among(nodes, plan, liked))
    return earlier if today is None else today.union(earlier)


def _among(nodes: NodeVectors, plan: Plan, lists: Adjacency) -> Adjacency:
    """Edges between the graph's nodes, in the numbering of `nodes`."""
    if len(nodes.statuses) == plan.job.graph.n_nodes:
        return lists
    return lists.renumbered(nodes.matching(plan.job.graph.node_types), len(nodes.statuses))
