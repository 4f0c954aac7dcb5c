"""The step score: the figures that the report shows and the gate checks."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from pglite.evaluation import drift
from pglite.evaluation.evaluate import DEFAULT_K
from pglite.evaluation.links import LinkScores, held_out_sources, score_links
from pglite.model.node_vectors import TRAINED, NodeVectors
from pglite.model.store import SplitEdges
from pglite.pipeline.export import Export
from pglite.pipeline.plan import Plan
from pglite.pipeline.progress import Progress, log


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
    links = score_links(nodes, is_trained, edges.held_out, [edges.trained], DEFAULT_K, plan.n_threads, max_sources)
    if links is None:
        plan.warn("no held-out edge lies between two trained nodes, so there is no score")
    else:
        log.info("held-out edges: AUC %.4f, MRR %.4f, Recall@%d %.4f", links.auc, links.mrr, links.k, links.recall)
    return links
