"""Sets edges aside before training. The choice depends on an edge's two ids alone, so it is the same every day."""

from dataclasses import replace

import numpy as np

from pglite._core.edge_hashes import pairs_below
from pglite.errors import ConfigError
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.node_type import node_hashes
from pglite.graph.typed_graph import TypedGraph


def hold_out(graph: TypedGraph, share: float, seed: int) -> tuple[TypedGraph, Adjacency]:
    """Hold out about `share` of the linked pairs. Return the rest of the graph, and the held-out edges both ways."""
    hashes = node_hashes(graph.node_types, seed)
    threshold = int(share * 2**64)
    kept_types = []
    held_types = []
    for edge_type in graph.edge_types:
        lists = edge_type.lists
        is_held = pairs_below(lists.offsets, lists.neighbors, hashes[edge_type.nodes], threshold)
        entries_per_edge = 1 if edge_type.directed else 2
        n_held = int(np.count_nonzero(is_held)) // entries_per_edge
        kept_types.append(replace(edge_type, n_edges=edge_type.n_edges - n_held, lists=lists.filter(~is_held)))
        held_types.append(replace(edge_type, lists=lists.filter(is_held)).both_ways())
    if not any(edge_type.n_edges for edge_type in kept_types):
        raise ConfigError(f"--holdout {share:g} leaves no edge to train on")
    return TypedGraph(graph.node_types, kept_types, graph.slots), merge_types(held_types, graph.n_nodes)
