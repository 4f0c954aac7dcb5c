"""Cuts a graph's edges into relations."""

from collections.abc import Callable, Sequence

import numpy as np

from pglite._core.kernels.neighbor_draws import NeighborLists
from pglite.errors import ConfigError, quoted_all
from pglite.graph.adjacency import Adjacency
from pglite.graph.neighbor_sampler import edges_named, lists_of
from pglite.graph.node_type import type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.training.gnn.options import NATIVE_LAYERS, GnnOptions
from pglite.training.gnn.recipe import Relation

# Every node passes through every relation's part of a layer, so time and weights grow with their number.
MAX_RELATIONS = 64


def choose_relations(
    graph: TypedGraph, options: GnnOptions, inherited: Sequence[Relation], warn: Callable[[str], None]
) -> list[Relation]:
    """A warm start's relations, even those that the graph lacks today, and then the graph's new ones."""
    todays = {_identity(relation): relation for relation in _relations_in(graph)}
    kept = [todays.pop(_identity(relation), relation) for relation in inherited]
    new = list(todays.values())
    if new and not options.epochs and options.gnn not in NATIVE_LAYERS:
        names = quoted_all(dict.fromkeys(relation.name for relation in new))
        warn(f"the model has no weights for some edges of {names}, so its layers leave those out")
        new = []
    relations = kept + new
    if len(relations) > MAX_RELATIONS:
        raise ConfigError(
            f"expected at most {MAX_RELATIONS} relations (an edge type, from one node type to another), "
            f"found {len(relations):,}",
            subject="--gnn",
        )
    return relations


def relation_lists(graph: TypedGraph, relations: Sequence[Relation]) -> list[NeighborLists]:
    """The neighbours of the graph's nodes in each relation."""
    ranges = {node_type.name: node_type.nodes for node_type in graph.node_types}
    lists = [lists_of(Adjacency(np.zeros(1, np.int64), np.empty(0, np.int32), None), slice(0, 0))] * len(relations)
    for name in graph.edge_counts():
        edges = edges_named(graph, name)
        for number, relation in enumerate(relations):
            if relation.name == name and relation.source in ranges and relation.target in ranges:
                sources = ranges[relation.source]
                own = edges if len(ranges) == 1 else edges.between(sources, ranges[relation.target])
                lists[number] = lists_of(own, sources)
    return lists


def _identity(relation: Relation) -> tuple[str, str, str]:
    """A relation stays the same one if its edges change from directed to undirected."""
    return relation.name, relation.source, relation.target


def _relations_in(graph: TypedGraph) -> list[Relation]:
    codes = type_codes(graph.node_types)
    relations = []
    for name in graph.edge_counts():
        edges = edges_named(graph, name)
        directed = all(edge_type.directed for edge_type in graph.edge_types if edge_type.name == name)
        for source in graph.node_types:
            entries = slice(edges.offsets[source.nodes.start], edges.offsets[source.nodes.stop])
            for code in np.unique(codes[edges.neighbors[entries]]):
                relations.append(Relation(name, source.name, graph.type_names[code], directed))
    return relations
