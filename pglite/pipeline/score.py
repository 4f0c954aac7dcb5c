"""The step score: the figures that the report shows and the gate checks."""

from collections import defaultdict
from dataclasses import replace
from typing import TypedDict

import msgspec
import numpy as np

from pglite.evaluation import drift
from pglite.evaluation.evaluate import DEFAULT_K
from pglite.evaluation.links import EdgeGroup, LinkScores, held_out_sources, score_links
from pglite.evaluation.score_tables import group_name
from pglite.model.node_vectors import TRAINED, NodeVectors
from pglite.model.store import SplitEdges
from pglite.pipeline.export import Export
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress, log

_MAX_LOGGED_GROUPS = 6


class Scores(TypedDict, total=False):
    collapse: float
    held_out: LinkScores | None
    warm_start: drift.Drift | None


def score(plan: Plan, exported: Export, progress: Progress) -> Scores:
    # Scores cover every node of the model, whichever of them the options export.
    nodes = replace(exported.nodes, exported=np.ones_like(exported.nodes.exported))
    with progress.stage("score"):
        scores = Scores(collapse=drift.collapse(nodes))
        if exported.edges is not None:
            scores["held_out"] = _score_held_out(plan, nodes, exported.edges)
        if plan.warm_start is not None:
            moved = drift.drift(nodes, plan.warm_start.parts())
            if moved is not None:
                log.info("drift since the last run: %.4f", moved.drift)
            scores["warm_start"] = moved
    return scores


def _score_held_out(plan: Plan, nodes: NodeVectors, edges: SplitEdges) -> LinkScores | None:
    is_trained = nodes.statuses == TRAINED
    max_sources = held_out_sources(nodes)
    links = score_links(
        nodes,
        is_trained,
        edges.held_out,
        [edges.trained],
        DEFAULT_K,
        plan.n_threads,
        max_sources,
        trained=edges.trained,
        groups=_edge_groups(plan, nodes),
    )
    if links is None:
        plan.warn("no held-out edge lies between two trained nodes, so there is no score")
        return None
    for group in links.by_edge_type[:_MAX_LOGGED_GROUPS]:
        assert group.popularity is not None
        log.info(
            "held-out edges, %s: Recall@%d %.4f (popularity %.4f), NDCG %.4f (%.4f), AUC %.4f (%.4f)",
            group_name(msgspec.structs.asdict(group)),
            links.k,
            group.recall,
            group.popularity.recall,
            group.ndcg,
            group.popularity.ndcg,
            group.auc,
            group.popularity.auc,
        )
    return links


def _edge_groups(plan: Plan, nodes: NodeVectors) -> list[EdgeGroup]:
    """The held-out edges by the name of their type and their direction, in the order of the input."""
    assert plan.held_out is not None
    places = nodes.matching(plan.graph.node_types).astype(np.int64)
    pairs_by_group = defaultdict(list)
    for edge_input, edge_type in zip(plan.inputs.edges, plan.held_out.by_type, strict=True):
        sources, targets = (places[ends] for ends in edge_type.ends())
        source_name, target_name = edge_input.types
        if not edge_type.directed:
            if source_name == target_name or source_name not in nodes.names:
                pairs_by_group[edge_type.name, "both"].append(sources << 32 | targets)
                continue
            # Each edge is listed at both of its ends, and their types tell which way it was read.
            source_nodes = nodes.of_type(source_name)[0].nodes
            is_forward = (sources >= source_nodes.start) & (sources < source_nodes.stop)
            sources = sources[is_forward]
            targets = targets[is_forward]
        pairs_by_group[edge_type.name, "forward"].append(sources << 32 | targets)
        pairs_by_group[edge_type.name, "backward"].append(targets << 32 | sources)
    return [EdgeGroup(name, direction, np.concatenate(pairs)) for (name, direction), pairs in pairs_by_group.items()]
