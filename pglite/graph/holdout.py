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
    """The graph without about `share` of its linked pairs, and the edges between those, each leading both ways."""
    hashes, rest, held = node_hashes(graph.node_types, seed), [], []
    for edge_type in graph.edge_types:
        lists = edge_type.lists
        chosen = pairs_below(lists.offsets, lists.neighbors, hashes[edge_type.nodes], int(share * 2**64))
        n_held = int(np.count_nonzero(chosen)) // (1 if edge_type.directed else 2)
        rest.append(replace(edge_type, n_edges=edge_type.n_edges - n_held, lists=lists.filter(~chosen)))
        held.append(replace(edge_type, lists=lists.filter(chosen)).both_ways())
    if not any(each.n_edges for each in rest):
        raise ConfigError(f"--holdout {share:g} leaves no edge to train on")
    return TypedGraph(graph.node_types, rest, graph.slots), merge_types(held, graph.n_nodes)
