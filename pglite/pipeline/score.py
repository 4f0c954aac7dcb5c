"""The step score: the figures that the report shows and the gate checks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypedDict

import msgspec
import numpy as np

from pglite._support.arrays import Rows
from pglite._support.machine import release_memory
from pglite._support.progress import Progress, log
from pglite.evaluation import drift, overlap
from pglite.evaluation.evaluate import DEFAULT_K
from pglite.evaluation.links import EdgeGroup, GroupScores, LinkScores, LinkTest, pooled_scores
from pglite.evaluation.new_edges import NewEdges, score_new_edges
from pglite.evaluation.ranks import Metrics
from pglite.evaluation.score_tables import band_name, group_name
from pglite.evaluation.triples import RankedTriples, TripleTest
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeType, merge_types
from pglite.graph.ranking import Scorer
from pglite.graph.relations.catalog import Catalog
from pglite.graph.relations.triples import Triples
from pglite.graph.seen import seen_in
from pglite.graph.times.events import Events, events_in
from pglite.model.edge_parts import SEEN
from pglite.model.warm_start import WarmStart
from pglite.pipeline.export import Export
from pglite.pipeline.plan import Plan
from pglite.vectors.node_vectors import TRAINED, NodeVectors
from pglite.vectors.relate import Relate
from pglite.vectors.stage import Stage, Work

_MAX_LOGGED_GROUPS = 6
# The first group of held-out edges ranks about this many pairs of a source and a candidate, and so do all the others
# together. That bounds the time that a run spends on its score.
_RANKED_PAIRS = 10**9
_FEWEST_SOURCES = 1000


class Change(drift.Drift, frozen=True):
    """How a warm start's model differs from the last one."""

    list_overlap: float | None  # It is the share of the entries of each top ten that have stayed.


class Scores(TypedDict, total=False):
    new_edges: NewEdges
    held_out: LinkScores | None
    collapse: float
    warm_start: Change | None


def score_input(plan: Plan, progress: Progress) -> Scores:
    """The scores that need no training."""
    if plan.warm_start is None:
        return Scores()
    with progress.stage("score"):
        return Scores(new_edges=score_new_edges(plan.whole_graph, plan.warm_start))


def score_held_out(plan: Plan, stages: Sequence[Stage], work: Work, progress: Progress) -> LinkScores | None:
    """The `work` has made vectors for the graph's nodes without the held-out edges."""
    nodes = work.nodes
    assert plan.held_out is not None
    with progress.stage("score"):
        scorer = plan.method.scorer(nodes, stages, work.parts.get)
        max_sources = max(_FEWEST_SOURCES, _RANKED_PAIRS // plan.job.graph.n_nodes)
        relate = next((stage for stage in stages if isinstance(stage, Relate)), None)
        ranked = None if relate is None else _rank_triples(plan, relate, work, scorer, max_sources)
        if relate is not None and relate.catalog.default is None and scorer.events is None:
            first = plan.job.inputs.edges[0].edge_type
            links = None if ranked is None else pooled_scores(ranked, first, relate.catalog.ends_of(0)[0], DEFAULT_K)
        else:
            links = _score_lists(plan, nodes, scorer, None if relate is None else relate.catalog, max_sources)
        if links is not None and ranked is not None:
            links = msgspec.structs.replace(links, relations=ranked.scores)
    if links is None:
        plan.job.warn("no held-out edge lies between two trained nodes, so there is no score")
    else:
        _log_links(links)
    return links


def _score_lists(
    plan: Plan, nodes: NodeVectors, scorer: Scorer, catalog: Catalog | None, max_sources: int
) -> LinkScores | None:
    test = LinkTest(nodes, scorer, nodes.statuses == TRAINED, [], DEFAULT_K, plan.job.n_threads)
    barred = _barred_by_edge_type(plan)
    n_other_types = max(1, len(plan.job.graph.edge_counts()) - 1)
    groups: list[GroupScores] = []
    with_repeats = None
    has_own_kind = catalog is not None and catalog.default is not None and len(catalog) > 1
    for number, group in enumerate(_edge_groups(plan, None if has_own_kind else scorer.events)):
        name = str(group.edge_type)
        own = test
        if catalog is not None and name in catalog.numbers:
            own = replace(test, scorer=scorer.about(2 * catalog.numbers[name] + (group.direction == "backward")))
        if not number:
            with_repeats = own.score_with_repeats(group, max_sources)
        n_sources = max(1, max_sources // n_other_types) if groups else max_sources
        groups += replace(own, barred=barred(name)).score(_without_repeats(group), n_sources)
    return test.summary(groups, with_repeats)


def _rank_triples(plan: Plan, relate: Relate, work: Work, scorer: Scorer, max_triples: int) -> RankedTriples | None:
    assert plan.held_out is not None
    nodes = work.nodes
    trained = relate.triples(len(nodes.statuses), work.parts.get)
    held_out = relate.catalog.triples_in(plan.held_out.by_type, nodes.types)
    facts = held_out.filter(~trained.has(held_out.keys)).facts()
    sample = facts.take(np.random.default_rng(0).permutation(len(facts.heads))[:max_triples])
    test = TripleTest(nodes, scorer, relate.catalog, trained, trained.union(held_out), DEFAULT_K, plan.job.n_threads)
    return test.rank(Triples.of(sample, trained.n_nodes, len(relate.catalog)), nodes.statuses == TRAINED)


def _barred_by_edge_type(plan: Plan) -> Callable[[str], list[Adjacency]]:
    """For the name of an edge type, the pairs that are no rivals of its held-out edges."""
    assert plan.held_out is not None
    graph = plan.job.graph
    held_out = plan.held_out
    last = plan.warm_start
    if not plan.fingerprint.by_time:
        earlier = None if last is None else last.edges_among(graph.node_types)
        return lambda _: [held_out.edges, graph.undirected, *(earlier or ())]
    # A purchase from the cart and an answer to a message are tested, so those that never come must be their rivals.
    seen, unhidden_types = seen_in(graph)
    seen_before = None if last is None else last.pairs_among(SEEN, graph.node_types)

    def barred(name: str) -> list[Adjacency]:
        own = [each for each in (*held_out.by_type, *graph.edge_types) if each.name == name]
        hidden = [] if name in unhidden_types else [lists for lists in (seen, seen_before) if lists is not None]
        return [*(merge_types([each], graph.n_nodes) for each in own), *hidden]

    return barred


def _without_repeats(group: EdgeGroup) -> EdgeGroup:
    """Only a cut by time can leave a pair on both sides."""
    if group.events is None:
        return group
    is_repeat = group.events.has((group.pairs >> 32).astype(np.int32), group.pairs.astype(np.int32))
    return group._replace(pairs=group.pairs[~is_repeat])


def score_model(plan: Plan, exported: Export, progress: Progress) -> Scores:
    """Scores cover every node of the model, whichever of them the options export."""
    with progress.stage("score"):
        scores = Scores(collapse=drift.collapse(exported.nodes))
        if plan.warm_start is not None:
            scores["warm_start"] = _change(plan, plan.warm_start, exported)
    return scores


def _change(plan: Plan, last: WarmStart, exported: Export) -> Change | None:
    release_memory()
    old_nodes = last.stored.read_nodes()
    moved = drift.drift(exported.nodes, old_nodes)
    if moved is None:
        return None
    release_memory()
    seen = exported.parts.get(SEEN)
    new = overlap.lister(exported.nodes, plan.method.scorer(exported.nodes, exported.stages, exported.parts.get), seen)
    old = overlap.lister(old_nodes, plan.method.scorer(old_nodes, last.manifest.stages, last.read), last.read(SEEN))
    end_types = plan.job.inputs.edges[0].types if seen is not None else (None, None)
    share = overlap.list_overlap(new, old, end_types, plan.job.n_threads)
    stayed = "" if share is None else f"; {share:.1%} of the entries of each top ten have stayed"
    log.info("drift since the last run: %.4f%s", moved.drift, stayed)
    return Change(**msgspec.structs.asdict(moved), list_overlap=share)


def _log_links(links: LinkScores) -> None:
    for group in links.by_edge_type[:_MAX_LOGGED_GROUPS]:
        _log_group(group_name(msgspec.structs.asdict(group)), group, *group.strongest_baseline, links.k)
    if links.vectors_alone is not None:
        alone = links.vectors_alone
        log.info("by the vectors' dot product alone: Recall@%d %.4f, NDCG %.4f", links.k, alone.recall, alone.ndcg)
    if (repeats := links.with_repeats) is not None:
        _log_group(
            f"with the {repeats.repeat_share:.0%} that repeat", repeats, "own recent", repeats.own_recent, links.k
        )
    if (triples := links.relations) is not None:
        log.info(
            "held-out triples: MRR %.4f (counts of answers %.4f), Hits@1 %.4f, Hits@3 %.4f, Hits@10 %.4f",
            *(triples.mrr, triples.counts.mrr, triples.hits_1, triples.hits_3, triples.hits_10),
        )
    bands = [
        f"{band_name(band.min_edges, band.max_edges)} edges: {band.ndcg:.3f} ({band.popularity.ndcg:.3f})"
        for band in links.by_activity
    ]
    if bands:
        log.info("NDCG for sources with %s", "; ".join(bands))


def _log_group(title: str, own: Metrics, name: str, baseline: Metrics, k: int) -> None:
    log.info(
        "held-out edges, %s: Recall@%d %.4f (%s %.4f), NDCG %.4f (%.4f), AUC %.4f (%.4f)",
        *(title, k, own.recall, name, baseline.recall, own.ndcg, baseline.ndcg, own.auc, baseline.auc),
    )


def _edge_groups(plan: Plan, first_events: Events | None) -> Iterator[EdgeGroup]:
    """The held-out edges by the name of their type and their direction, in the order of the input.

    `first_events` are those of the first type, if the model has them. They include those of earlier runs.
    """
    assert plan.held_out is not None
    names = [edge_type.name for edge_type in plan.job.graph.edge_types]
    for name in dict.fromkeys(names):
        numbers = [number for number, own_name in enumerate(names) if own_name == name]
        sources, targets = _as_read(plan, plan.held_out.by_type, numbers)
        trained = _as_read(plan, plan.job.graph.edge_types, numbers)
        is_directed = any(plan.job.graph.edge_types[number].directed for number in numbers)
        has_two_types = all(_has_two_types(plan, number) for number in numbers)
        direction = "forward" if is_directed or has_two_types else "both"
        events = first_events if name == names[0] else None
        if plan.fingerprint.by_time and events is None:
            events = events_in([plan.job.graph.edge_types[number] for number in numbers], plan.job.graph.n_nodes)
            is_source = np.bincount(trained[0], minlength=events.n_sources) > 0
            events = events.filter(is_source.repeat(events.lengths()))
        yield EdgeGroup(name, direction, sources.astype(np.int64) << 32 | targets, trained, events)
        if has_two_types and not is_directed:
            yield EdgeGroup(
                name, "backward", targets.astype(np.int64) << 32 | sources, trained[::-1], events and events.reversed()
            )


def _as_read(plan: Plan, edge_types: Sequence[EdgeType], numbers: list[int]) -> tuple[Rows, Rows]:
    """The sources and targets of those inputs' edges. An edge whose direction cannot be told leads both ways."""
    node_types = {node_type.name: node_type for node_type in plan.job.graph.node_types}
    pieces = []
    for number in numbers:
        sources, targets = edge_types[number].ends()
        if _has_two_types(plan, number):
            is_forward = node_types[str(plan.job.inputs.edges[number].types[0])].has(sources)
            sources = sources[is_forward]
            targets = targets[is_forward]
        pieces.append((sources, targets))
    sources, targets = map(np.concatenate, zip(*pieces, strict=True))
    return sources, targets


def _has_two_types(plan: Plan, number: int) -> bool:
    """Whether the types of an edge's ends tell which way that input has it."""
    source_name, target_name = plan.job.inputs.edges[number].types
    return source_name != target_name and source_name in plan.job.graph.type_names
