"""Runs a GNN's layers for new nodes. Known nodes keep what the layers made of them in the last run."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.neighbor_draws import NeighborLists
from pglite._support.arrays import Floats
from pglite._support.machine import thread_count
from pglite.errors import DataError, quoted
from pglite.graph.adjacency import EdgeBlock, build_adjacency
from pglite.graph.edge_type import EdgeType
from pglite.graph.neighbor_sampler import lists_of
from pglite.model import estimates
from pglite.model.contents import Contents
from pglite.model.new_nodes import GivenGraph
from pglite.training.gnn.network import LayerInputs, Network, layers_for
from pglite.training.gnn.recipe import Relation


def encode_new_nodes(
    contents: Contents,
    stored: LayerInputs,
    given: GivenGraph,
    type_names: list[str],
    inputs: Floats,
    is_fixed: NDArray[np.bool_],
    from_features: NDArray[np.bool_],
    vectors: Floats,
) -> None:
    """Set the `vectors` of the new nodes of the model's `type_names`. `inputs` has their slot parts, and is used up."""
    gnn = contents.recipe.gnn
    assert gnn is not None
    known = given.nodes.in_model[is_fixed]
    hidden = [inputs, *(np.zeros_like(inputs) for _ in stored.hidden[1:])]
    for rows, stored_rows in zip(hidden, stored.hidden, strict=True):
        rows[is_fixed] = stored_rows[known]
    has_input = from_features
    if given.edges is not None:
        has_input = estimates.spread(inputs, is_fixed, from_features, given.edges)

    lists, degrees = _lists(given, gnn.relations, type_names)
    degrees[is_fixed] = stored.degrees[known]
    new = np.flatnonzero(has_input & ~is_fixed & (given.nodes.codes < len(type_names))).astype(np.int32)
    network = Network(gnn, layers_for(gnn, contents.recipe.dim, contents.dense()), lists, degrees)
    network.encode(new, hidden, vectors, thread_count(None))


def _lists(
    given: GivenGraph, relations: Sequence[Relation], type_names: list[str]
) -> tuple[list[NeighborLists], NDArray[np.int64]]:
    """The given edges of each relation, and each node's number of them."""
    n_nodes = len(given.nodes.codes)
    weighted = any(edge_type.lists.weights is not None for edge_type in given.linked.edge_types)
    degrees = np.zeros(n_nodes, np.int64)
    lists = []
    for relation in relations:
        blocks: list[EdgeBlock] = []
        for edge_type in given.linked.edge_types:
            blocks += _edges_in(relation, edge_type, given, relations, type_names, weighted)
        edges = build_adjacency(blocks, (given.places, given.places), n_nodes, directed=True, weighted=weighted)
        degrees += edges.degrees()
        lists.append(lists_of(edges, slice(0, n_nodes)))
    return lists, degrees


def _edges_in(
    relation: Relation,
    edge_type: EdgeType,
    given: GivenGraph,
    relations: Sequence[Relation],
    type_names: list[str],
    weighted: bool,
) -> Iterator[EdgeBlock]:
    """The edges that join the relation's node types. They need its name only if several relations join those."""
    names = [other.name for other in relations if (other.source, other.target) == (relation.source, relation.target)]
    if edge_type.name != relation.name and any(edge_type.name == other.name for other in relations):
        return
    if relation.source not in type_names or relation.target not in type_names:
        return
    wanted = [type_names.index(relation.source), type_names.index(relation.target)]
    codes = given.nodes.codes[given.places]
    for block in (edge_type if relation.directed else edge_type.both_ways()).blocks(weighted):
        own = block.take((codes[block.ends] == wanted).all(axis=1))
        if len(own.ends) and len(names) > 1 and edge_type.name not in names:
            raise DataError(
                f"expected edges from a {quoted(relation.source)} to a {quoted(relation.target)} to have one of the "
                f"model's names ({', '.join(map(quoted, names))}), found {quoted(edge_type.name)}; "
                "name them in a config"
            )
        yield own
