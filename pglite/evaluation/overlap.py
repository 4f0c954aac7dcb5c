"""How much of their lists two models share. Turning a model's whole space does not change that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.evaluation.drift import sample, trained_in_both
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.ranking import Scorer, TopK
from pglite.vectors.node_vectors import NodeVectors

_MOST_QUERIES = 1000
_FEWEST_QUERIES = 100
_RANKED_PAIRS = 200_000_000  # Within the limits above, a run's own comparison ranks about this many in each model.
_LIST_LENGTH = 10


class Lister(NamedTuple):
    """A model as it makes lists."""

    nodes: NodeVectors
    scorer: Scorer
    barred: list[Adjacency]

    def top_k(self, usable: NDArray[np.bool_], k: int) -> TopK:
        return TopK(self.scorer, usable, slice(0, len(usable)), k)


def lister(nodes: NodeVectors, scorer: Scorer | None = None, seen: Adjacency | None = None) -> Lister:
    """It recommends if there are `seen` pairs, and else lists nearest neighbours."""
    if scorer is None or seen is None:
        return Lister(nodes, Scorer(nodes.vectors, nodes.vectors, is_cosine=True), [])
    return Lister(nodes, scorer, [seen])


def list_overlap(new: Lister, old: Lister, end_types: EdgeEnds, n_threads: int) -> float | None:
    """The share of the entries of the new top tens that the old ones had. A type of None stands for any."""
    source_type, target_type = end_types
    new_nodes, old_nodes = trained_in_both(new.nodes, old.nodes)
    n_queries = min(max(_FEWEST_QUERIES, _RANKED_PAIRS // len(new.nodes.statuses)), _MOST_QUERIES)
    chosen = sample(np.flatnonzero(_are_of(new.nodes, source_type)[new_nodes]).astype(np.int32), n_queries)
    usable = [each.nodes.listable & _are_of(each.nodes, target_type) for each in (new, old)]
    return _overlap((new, old), (new_nodes[chosen], old_nodes[chosen]), usable, _LIST_LENGTH, n_threads)


def neighbor_overlap(new: NodeVectors, old: NodeVectors, k: int, n_threads: int) -> float:
    """The share of a node's k nearest that both models name, among the nodes that both have trained."""
    new_nodes, old_nodes = trained_in_both(new, old)
    chosen = sample(np.arange(len(new_nodes), dtype=np.int32), _MOST_QUERIES)
    usable = [np.isin(np.arange(len(each.statuses)), own) for each, own in ((new, new_nodes), (old, old_nodes))]
    queries = (new_nodes[chosen], old_nodes[chosen])
    return _overlap((lister(new), lister(old)), queries, usable, min(k, len(new_nodes)), n_threads) or 0.0


def _overlap(
    listers: tuple[Lister, Lister], queries: tuple[Rows, Rows], usable: list[NDArray[np.bool_]], k: int, n_threads: int
) -> float | None:
    """Each pair has the new model first. The result is None if that lists nothing."""
    new, old = listers
    in_new = np.append(new.nodes.matching(old.nodes.types), -1)  # An empty place of a list holds -1, and stays so.

    new_search = new.top_k(usable[0], k)
    old_search = old.top_k(usable[1], k)

    def count(part: slice) -> tuple[int, int]:
        new_lists, _ = new_search.of_nodes(queries[0][part], new.barred)
        old_lists = in_new[old_search.of_nodes(queries[1][part], old.barred)[0]]
        # A node that both lists name stands twice in a row once they are sorted together.
        merged = np.sort(np.hstack([new_lists, old_lists]))
        is_shared = (merged[:, 1:] == merged[:, :-1]) & (merged[:, 1:] >= 0)
        return int(is_shared.sum()), int((new_lists >= 0).sum())

    counts = list(new_search.in_blocks(count, len(queries[0]), n_threads))
    n_listed = sum(n_listed for _, n_listed in counts)
    return sum(n_shared for n_shared, _ in counts) / n_listed if n_listed else None


def _are_of(nodes: NodeVectors, type_name: str | None) -> NDArray[np.bool_]:
    are_of_type = np.zeros(len(nodes.statuses), np.bool_)
    for node_type in nodes.types:
        are_of_type[node_type.nodes] = type_name in (None, node_type.name)
    return are_of_type
