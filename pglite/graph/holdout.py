"""Sets edges aside before training. The choice depends on an edge's two ids alone, so it is the same every day."""

from dataclasses import replace

import numpy as np

from pglite._core.edge_hashes import pairs_below
from pglite.errors import ConfigError
from pglite.graph.adjacency import Adjacency
from pglite.graph.edge_type import merge_types
from pglite.graph.graph import Graph
from pglite.graph.node_type import node_hashes


def hold_out(graph: Graph, share: float, seed: int) -> tuple[Graph, Adjacency]:
    """The graph without about `share` of its linked pairs, and the edges between those, each leading both ways."""
    hashes, rest, held = node_hashes(graph._node_types, seed), [], []
    for edge_type in graph._edge_types:
        lists = edge_type.lists
        chosen = pairs_below(lists.offsets, lists.neighbors, hashes[edge_type.nodes], int(share * 2**64))
        n_held = int(np.count_nonzero(chosen)) // (1 if edge_type.directed else 2)
        rest.append(replace(edge_type, n_edges=edge_type.n_edges - n_held, lists=lists.filter(~chosen)))
        held.append(replace(edge_type, lists=lists.filter(chosen)).both_ways())
    if not any(each.n_edges for each in rest):
        raise ConfigError(f"--holdout {share:g} leaves no edge to train on")
    return Graph(graph._node_types, rest, graph._slots, graph._n_threads), merge_types(held, graph.n_nodes)
