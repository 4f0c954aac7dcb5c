"""Sets edges aside before training, by a hash of their ids or by their times."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import pairs_below
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeRows, EdgeType, merge_types
from pglite.graph.node_type import node_hashes
from pglite.graph.relations.triples import Facts, Triples
from pglite.graph.times.cut import cut_by_time, whole_baskets
from pglite.graph.times.events import Events
from pglite.graph.typed_graph import TypedGraph


class HeldOut(NamedTuple):
    edges: Adjacency  # These are the pairs that no kept edge links. They are of all types, and each leads both ways.
    by_type: list[EdgeType]  # After a cut by time, these may repeat pairs that are kept.
    n_spoiled: int  # This many more edges would be held out if no earlier run had trained on them.
    moment: float | None = None  # It is set if the held-out edges are those from one time on.


def hold_out(
    graph: TypedGraph, share: float, seed: int, trained_before: Adjacency | None = None
) -> tuple[TypedGraph, HeldOut]:
    """Hold out about `share` of the linked pairs, each with all its edges. Returns the rest of the graph too.

    The choice depends on a pair's two ids alone, so it is the same every day. A pair that an earlier run has
    `trained_before` stays in training, since its score would be no prediction. So does one whose ends would both be
    left without an edge, since neither could get a vector.
    """
    hashes = node_hashes(graph.node_types, seed)
    chosen = [
        pairs_below(edge_type.lists.offsets, edge_type.lists.neighbors, hashes[edge_type.nodes], int(share * 2**64))
        for edge_type in graph.edge_types
    ]
    n_spoiled = 0
    n_left = np.zeros(graph.n_nodes, np.int64)
    for edge_type, is_held in zip(graph.edge_types, chosen, strict=True):
        sources, targets = edge_type.ends()
        if trained_before is not None:
            is_spoiled = trained_before.has(sources[is_held], targets[is_held])
            is_held[is_held] = ~is_spoiled
            n_spoiled += _n_edges(edge_type, is_spoiled)
        for ends in (sources, targets):
            n_left += np.bincount(ends[~is_held], minlength=graph.n_nodes)

    parted = []
    for edge_type, is_held in zip(graph.edge_types, chosen, strict=True):
        sources, targets = edge_type.ends()
        is_held[is_held] = n_left[sources[is_held]] + n_left[targets[is_held]] > 0
        parted.append(_parted(edge_type, is_held, graph.n_nodes))
    kept_types, held_types = map(list, zip(*parted, strict=True))
    return replace(graph, edge_types=kept_types), HeldOut(_both_ways(held_types, graph), held_types, n_spoiled)


def hold_out_latest(
    graph: TypedGraph, share: float, seed: int, trained_before: Adjacency | None = None, learned: Events | None = None
) -> tuple[TypedGraph, HeldOut]:
    """Hold out about the latest `share` of the edges that have times. The same edges stay as in `hold_out`.

    An edge without a time goes with its pair, if that is new among the held-out edges. If it is known which
    events an earlier run has `learned`, only those very ones are spoiled, and not their repeats.
    """
    timed = {number: each.timed for number, each in enumerate(graph.edge_types) if each.timed is not None}
    cut = cut_by_time(list(timed.values()), share, node_hashes(graph.node_types, seed))
    are_later = dict(zip(timed, cut.are_later, strict=True))
    kept_types = _with_edges(graph, timed, {number: ~is_later for number, is_later in are_later.items()})
    n_spoiled = 0
    has_edges = replace(graph, edge_types=kept_types).degrees() > 0
    for number, edges in timed.items():
        later = edges.take(are_later[number])
        stays = ~has_edges[later.sources] & ~has_edges[later.targets]
        is_spoiled = np.zeros_like(stays)
        if trained_before is not None:
            # A repeat is not scored as a new pair, so it does no harm.
            is_repeat = merge_types([kept_types[number]], graph.n_nodes).has(later.sources, later.targets)
            if later.relations is not None:
                is_repeat &= _repeats_relation(edges.take(~are_later[number]), later, graph.n_nodes)
            is_spoiled = trained_before.has(later.sources, later.targets) & ~is_repeat
        if learned is not None:
            is_event = learned.has(later.sources, later.targets)
            is_spoiled[is_event] = learned.has_at(later.sources, later.targets, later.times)[is_event]
        n_spoiled += int(is_spoiled.sum())
        stays |= is_spoiled
        if stays.any():
            are_later[number][are_later[number]] = ~whole_baskets(later, stays)
            kept_types[number] = graph.edge_types[number].with_edges(edges.take(~are_later[number]))
    held_types = _with_edges(graph, timed, are_later)
    kept = _both_ways([kept_types[number] for number in timed], graph)
    new_pairs = _both_ways([held_types[number] for number in timed], graph).without(kept)
    for number, edge_type in enumerate(graph.edge_types):
        if number not in timed:
            kept_types[number], held_types[number] = _parted(edge_type, new_pairs.has(*edge_type.ends()), graph.n_nodes)
    return replace(graph, edge_types=kept_types), HeldOut(new_pairs, held_types, n_spoiled, cut.moment)


def _repeats_relation(kept: EdgeRows, later: EdgeRows, n_nodes: int) -> NDArray[np.bool_]:
    """Whether a kept edge has the same triple as each later one. A pair's other relations are scored as new."""
    assert kept.relations is not None
    assert later.relations is not None
    n_relations = 1 + int(max(kept.relations.max(initial=0), later.relations.max(initial=0)))
    triples = Triples.of(Facts(kept.sources, kept.relations, kept.targets), n_nodes, n_relations)
    return triples.has(triples.keys_of(later.sources, 2 * later.relations, later.targets))


def _with_edges(graph: TypedGraph, timed: dict[int, EdgeRows], kept: dict[int, NDArray[np.bool_]]) -> list[EdgeType]:
    """The graph's edge types, of which those with times have only the `kept` edges."""
    return [
        edge_type.with_edges(timed[number].take(kept[number])) if number in timed else edge_type
        for number, edge_type in enumerate(graph.edge_types)
    ]


def _parted(edge_type: EdgeType, is_held: NDArray[np.bool_], n_nodes: int) -> tuple[EdgeType, EdgeType]:
    n_held = _n_edges(edge_type, is_held)
    kept = replace(edge_type, n_edges=edge_type.n_edges - n_held, lists=edge_type.lists.filter(~is_held), rows=None)
    held = replace(edge_type, n_edges=n_held, lists=edge_type.lists.filter(is_held), rows=None)
    rows = edge_type.rows
    if rows is None or rows.relations is None:
        return kept, held
    rows = rows._replace(has_times=False)
    goes = merge_types([held], n_nodes).has(rows.sources, rows.targets)
    return replace(kept, rows=rows.take(~goes)), replace(held, rows=rows.take(goes))


def _both_ways(edge_types: list[EdgeType], graph: TypedGraph) -> Adjacency:
    return merge_types([edge_type.both_ways() for edge_type in edge_types], graph.n_nodes)


def _n_edges(edge_type: EdgeType, marked_entries: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(marked_entries)) // (1 if edge_type.directed else 2)
