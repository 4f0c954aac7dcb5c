"""Which of a graph's edges keep a target out of its source's list."""

from dataclasses import replace

import numpy as np

from pglite.graph.adjacency import Adjacency
from pglite.graph.building import adjacency_of
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import type_codes
from pglite.graph.typed_graph import TypedGraph


def seen_in(graph: TypedGraph) -> tuple[Adjacency, list[str]]:
    """Between two node types, the first edge type is the one to recommend, and only its rows hide a target.

    An item in a user's cart has an edge, and is still the best one to recommend for buying. Returns the pairs,
    and the edge types that hide nothing.
    """
    codes = type_codes(graph.node_types).astype(np.int32)
    first_names: dict[int, str] = {}
    hiding = []
    for edge_type in (each.with_disliked(graph.n_nodes) for each in graph.edge_types):
        source_codes, target_codes = (codes[ends] for ends in edge_type.ends())
        type_pairs = np.minimum(source_codes, target_codes) << 16 | np.maximum(source_codes, target_codes)
        distinct = np.unique(type_pairs).tolist()
        own = [pair for pair in distinct if first_names.setdefault(pair, edge_type.name) == edge_type.name]
        hides = np.isin(type_pairs, own)
        lists = edge_type.lists
        if own:
            hiding.append(replace(edge_type, lists=lists if hides.all() else lists.filter(hides)))
        if own and edge_type.directed:
            # A user who follows me is still worth recommending to me, but an item has no edges of its own to a user.
            between_types = lists.filter(hides & (source_codes != target_codes))
            hiding.append(replace(edge_type, lists=between_types).both_ways())
    names = dict.fromkeys(edge_type.name for edge_type in graph.edge_types if edge_type.n_edges)
    return merge_types(hiding, graph.n_nodes), [name for name in names if name not in first_names.values()]


def disliked_in(graph: TypedGraph) -> Adjacency | None:
    """The pairs of any type that a row has said no to, or None if there are none."""
    blocks = [block for edge_type in graph.edge_types for block in edge_type.disliked_blocks()]
    return adjacency_of(blocks, graph.n_nodes, directed=True, weighted=False) if blocks else None
