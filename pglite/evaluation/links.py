"""Link prediction: how well dot products rank tested edges, in all and by edge type, beside a ranking by popularity."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite.evaluation.ranks import Metrics, Ranker, Ranks, metrics_of
from pglite.graph.adjacency import Adjacency
from pglite.graph.node_type import NodeType, type_codes
from pglite.model.node_vectors import NodeVectors

_RANKED_PAIRS = 10**9  # A run scores about this many pairs of a source and a candidate.
_FEWEST_SOURCES = 1000


class EdgeGroup(NamedTuple):
    """Tested edges that get scores of their own."""

    edge_type: str
    direction: str  # It is "forward" as the edges were read, "backward", or "both" where the two cannot be told apart.
    pairs: NDArray[np.int64]  # Each is source << 32 | target.


class GroupScores(Metrics, frozen=True):
    edge_type: str | None  # A file of edges to predict has no names for its types.
    direction: str
    source_type: str
    target_type: str
    edges: int
    sources: int
    popularity: Metrics | None


class LinkScores(Metrics, frozen=True):
    """The scores of all tested edges together. The first of `by_edge_type` is that of the edges to recommend."""

    edges: int  # This counts only the edges that were ranked.
    sources: int
    k: int
    popularity: Metrics | None  # It is None if the training edges are not known.
    by_edge_type: list[GroupScores]


class _TypePair(NamedTuple):
    source_type: str
    target_type: str
    ranks: Ranks
    popularity: Ranks | None


def held_out_sources(nodes: NodeVectors) -> int:
    """How many sources of held-out edges are ranked, which bounds the time that a run spends on its score."""
    return max(_FEWEST_SOURCES, _RANKED_PAIRS // len(nodes.statuses))


def score_links(
    nodes: NodeVectors,
    testable: NDArray[np.bool_],
    tested: Adjacency,
    known: Sequence[Adjacency],
    k: int,
    n_threads: int,
    max_sources: int | None = None,
    *,
    trained: Adjacency | None = None,
    groups: Sequence[EdgeGroup] | None = None,
) -> LinkScores | None:
    """The scores of the edges between `testable` nodes, or None if there are none.

    Every node that has a vector is a rival, except a source's `known` neighbours and its other tested targets.
    Popularity is counted in the `trained` edges. Without `groups`, edges are grouped by the types of their ends.
    """
    sources, targets = _edges_to_rank(tested, testable, max_sources)
    if not len(sources):
        return None
    barred = [tested, *known]
    ranker = Ranker(nodes.vectors, nodes.vectors, nodes.has_vector, barred, k)
    codes = type_codes(nodes.types).astype(np.int32)
    pair_codes = codes[sources] * len(nodes.types) + codes[targets]
    type_pairs = []
    for pair_code in np.unique(pair_codes).tolist():
        source_code, target_code = divmod(pair_code, len(nodes.types))
        source_type = nodes.types[source_code]
        target_type = nodes.types[target_code]
        chosen = pair_codes == pair_code
        ranks = ranker.rank(sources[chosen], targets[chosen], target_type.nodes, n_threads)
        popularity = None
        if trained is not None:
            counts = _popularity(trained, source_type)
            by_counts = Ranker(np.ones_like(counts), counts, nodes.has_vector, barred, k)
            popularity = by_counts.rank(sources[chosen], targets[chosen], target_type.nodes, n_threads)
        type_pairs.append(_TypePair(source_type.name, target_type.name, ranks, popularity))

    baselines = [pair.popularity for pair in type_pairs if pair.popularity is not None]
    return LinkScores(
        **msgspec.structs.asdict(metrics_of([pair.ranks for pair in type_pairs], k)),
        edges=len(sources),
        sources=sum(len(pair.ranks.best_rivals) for pair in type_pairs),
        k=k,
        popularity=metrics_of(baselines, k) if baselines else None,
        by_edge_type=_by_edge_type(type_pairs, groups, k),
    )


def _edges_to_rank(tested: Adjacency, testable: NDArray[np.bool_], max_sources: int | None) -> tuple[Rows, Rows]:
    pairs = tested.pairs()
    sources = (pairs >> 32).astype(np.int32)
    targets = pairs.astype(np.int32)
    kept = testable[sources] & testable[targets] & (sources != targets)
    if max_sources is not None:
        distinct = np.unique(sources[kept])
        stride = 1 + len(distinct) // (max_sources + 1)
        kept &= np.isin(sources, distinct[::stride])
    return sources[kept], targets[kept]


def _popularity(trained: Adjacency, source_type: NodeType) -> Floats:
    """Each node's number of edges to nodes of that type, as a vector of one number."""
    entries = slice(trained.offsets[source_type.nodes.start], trained.offsets[source_type.nodes.stop])
    counts = np.bincount(trained.neighbors[entries], minlength=trained.n_nodes)
    return counts.astype(np.float32)[:, None]


def _by_edge_type(type_pairs: list[_TypePair], groups: Sequence[EdgeGroup] | None, k: int) -> list[GroupScores]:
    largest_first = sorted(type_pairs, key=lambda pair: -len(pair.ranks.sources))
    if groups is None:
        return [_group_scores(None, "forward", pair, k) for pair in largest_first]
    scores = []
    for group in groups:
        for pair in largest_first:
            chosen = np.isin(pair.ranks.sources.astype(np.int64) << 32 | pair.ranks.targets, group.pairs)
            if chosen.any():
                popularity = None if pair.popularity is None else pair.popularity.take(chosen)
                part = pair._replace(ranks=pair.ranks.take(chosen), popularity=popularity)
                scores.append(_group_scores(group.edge_type, group.direction, part, k))
    return scores


def _group_scores(edge_type: str | None, direction: str, pair: _TypePair, k: int) -> GroupScores:
    return GroupScores(
        **msgspec.structs.asdict(metrics_of([pair.ranks], k)),
        edge_type=edge_type,
        direction=direction,
        source_type=pair.source_type,
        target_type=pair.target_type,
        edges=len(pair.ranks.sources),
        sources=len(pair.ranks.best_rivals),
        popularity=None if pair.popularity is None else metrics_of([pair.popularity], k),
    )
