"""Sets edges aside before training, by a hash of their ids or by their times. A pair's edges go together."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.edge_hashes import mixed, pairs_below
from pglite._support.arrays import Keys, Rows
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeType, TimedEdges, merge_types
from pglite.graph.node_type import node_hashes
from pglite.graph.typed_graph import TypedGraph


class HeldOut(NamedTuple):
    edges: Adjacency  # These are of all types, and each leads both ways.
    by_type: list[EdgeType]
    n_spoiled: int  # This many more edges would be held out if no earlier run had trained on them.


def hold_out(
    graph: TypedGraph, share: float, seed: int, trained_before: Adjacency | None = None
) -> tuple[TypedGraph, HeldOut]:
    """Hold out about `share` of the linked pairs. Returns the rest of the graph too.

    If edges have times, those are each source's latest. Otherwise the choice depends on a pair's two ids alone, so it
    is the same every day. A pair that an earlier run has `trained_before` stays in training, since its score would
    be no prediction. So does one whose ends would both be left without an edge, since neither could get a vector.
    """
    chosen = _choose(graph, share, seed)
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

    kept_types = []
    held_types = []
    for edge_type, is_held in zip(graph.edge_types, chosen, strict=True):
        sources, targets = edge_type.ends()
        is_held[is_held] = n_left[sources[is_held]] + n_left[targets[is_held]] > 0
        n_held = _n_edges(edge_type, is_held)
        n_kept = edge_type.n_edges - n_held
        kept_types.append(replace(edge_type, n_edges=n_kept, lists=edge_type.lists.filter(~is_held), timed=None))
        held_types.append(replace(edge_type, n_edges=n_held, lists=edge_type.lists.filter(is_held), timed=None))
    held_edges = merge_types([edge_type.both_ways() for edge_type in held_types], graph.n_nodes)
    return TypedGraph(graph.node_types, kept_types, graph.slots), HeldOut(held_edges, held_types, n_spoiled)


def _choose(graph: TypedGraph, share: float, seed: int) -> list[NDArray[np.bool_]]:
    """For each entry of each edge type, whether its pair lies in the share."""
    hashes = node_hashes(graph.node_types, seed)
    timed = [edge_type.timed for edge_type in graph.edge_types if edge_type.timed is not None]
    if timed:
        latest_pairs = np.concatenate([_latest_pairs(edges, share, hashes) for edges in timed])
        return [np.isin(_unordered_pairs(*edge_type.ends()), latest_pairs) for edge_type in graph.edge_types]
    bound = int(share * 2**64)
    return [
        pairs_below(edge_type.lists.offsets, edge_type.lists.neighbors, hashes[edge_type.nodes], bound)
        for edge_type in graph.edge_types
    ]


def _n_edges(edge_type: EdgeType, marked_entries: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(marked_entries)) // (1 if edge_type.directed else 2)


def _latest_pairs(edges: TimedEdges, share: float, hashes: Keys) -> NDArray[np.int64]:
    """The latest `share` of each source's targets, as unordered pairs. A repeated one counts at its first time."""
    is_link = edges.sources != edges.targets
    sources = edges.sources[is_link]
    targets = edges.targets[is_link]
    # Equal times are put in order by a hash, so that neither the ids nor the order of the lines decide.
    order = np.lexsort((mixed(hashes[sources] ^ hashes[targets], 0), edges.times[is_link], sources))
    _, first_places = np.unique((sources.astype(np.int64) << 32 | targets)[order], return_index=True)
    order = order[np.sort(first_places)]
    sources = sources[order]
    targets = targets[order]

    # A source's share is rounded up by the chance of its fraction, so that the total is right. It keeps at least one.
    n_targets = np.bincount(sources, minlength=len(hashes))
    chances = (hashes >> np.uint64(40)) / 2**24
    n_held = np.minimum(np.floor(share * n_targets + chances), n_targets - 1)
    n_later = n_targets.cumsum()[sources] - 1 - np.arange(len(sources))
    is_held = n_later < n_held[sources]
    return _unordered_pairs(sources[is_held], targets[is_held])


def _unordered_pairs(sources: Rows, targets: Rows) -> NDArray[np.int64]:
    return np.asarray(np.minimum(sources, targets).astype(np.int64) << 32 | np.maximum(sources, targets))
