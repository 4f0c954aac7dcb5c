"""Gives each node two roles, as the head of its edges and as their tail, each with one half of its row.

Among n nodes, node i is a head and node n + i the same node as a tail.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pglite._support.arrays import Floats
from pglite.graph.adjacency import EdgeBlock
from pglite.graph.building import adjacency_of
from pglite.graph.edge_type import EdgeType
from pglite.graph.node_type import NodeType
from pglite.graph.relations.catalog import facts_in
from pglite.graph.relations.triples import Facts
from pglite.graph.typed_graph import TypedGraph
from pglite.training.propagation.graph import LinkGraph, distinct_links

_IDLE_SHARE = 0.25


def role_graph(node_types: Sequence[NodeType], facts: Facts) -> LinkGraph:
    n_nodes = node_types[-1].nodes.stop
    as_heads = [replace(each, name=f"{each.name} as head") for each in node_types]
    as_tails = [replace(each, name=f"{each.name} as tail", start=n_nodes + each.start) for each in node_types]
    blocks = [EdgeBlock(np.column_stack([facts.heads, facts.tails + np.int32(n_nodes)]), facts.weights)]
    links = distinct_links(adjacency_of(blocks, 2 * n_nodes, directed=False, weighted=facts.weights is not None))
    return LinkGraph(links, as_heads + as_tails, [each.name for each in as_heads], n_roles=2)


def roles_in(graph: TypedGraph, edge_types: Sequence[EdgeType]) -> LinkGraph:
    """The role graph of some edges between the graph's nodes."""
    return role_graph(graph.node_types, facts_in(edge_types, graph.node_types, {}))


def parted_roles(vectors: Floats) -> Floats:
    return np.vstack(np.hsplit(vectors, 2))


def joined_roles(halves: Floats, graph: LinkGraph) -> Floats:
    """A role without edges has learned nothing. It gets a share of the mean, which ranks by popularity."""
    vectors = np.hstack(np.vsplit(halves, 2))
    for half, degrees in zip(np.hsplit(vectors, 2), np.split(graph.links.degrees(), 2), strict=True):
        half[degrees == 0] = _IDLE_SHARE * half.mean(axis=0, where=degrees[:, None] > 0)
    return vectors
