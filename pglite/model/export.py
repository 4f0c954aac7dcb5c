"""From trained tables to every node's exported vector and status."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats, Rows
from pglite._machine import slices
from pglite.backends.backend import Backend
from pglite.graph.node_type import NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates
from pglite.model.node_vectors import INFERRED, TRAINED, UNTRAINED, NodeVectors
from pglite.model.slot_map import fit_slot_map
from pglite.model.smoothing import whiten_and_smooth
from pglite.training.encoder import Encoder, SlotSource
from pglite.training.slot_pooling import TrainedSlots
from pglite.training.table_group import TableGroup

# Trained values stay near 1. The loss is only sampled, so it can miss a late blow-up that this limit catches.
_LARGEST_VALUE = 1e6
_PART_FLOATS = 1 << 20
_SAMPLE_NODES = 1 << 15


def trained_features(tables: TableGroup, encoder: Encoder) -> TrainedSlots:
    """The features of the graph that `tables` were trained on."""
    return encoder.features(
        SlotSource(name, slot, tables.slots[name].table, slot.dictionary) for name, slot in tables.slot_values.items()
    )


def compose(
    graph: TypedGraph,
    tables: TableGroup,
    encoder: Encoder,
    features: TrainedSlots,
    is_trained: NDArray[np.bool_],
    backend: Backend,
    *,
    free_tables: bool,
) -> NodeVectors:
    """Encode every node. An untrained one gets what its features and neighbours say.

    With `free_tables` the node types' tables are used up, so that the rows never exist three times at once.
    It raises FloatingPointError if a value is NaN or huge.
    """
    dim = encoder.recipe.dim
    vectors = backend.make_matrix(graph.n_nodes, dim)
    from_features = np.zeros(graph.n_nodes, np.bool_)
    for node_type in graph.node_types:
        space = tables.types[node_type.name]
        baseline = _baseline(node_type, features, is_trained) if encoder.recipe.smooth else 0
        for part in _parts(len(space.keys), dim):
            nodes = node_type.start + np.arange(part.start, part.stop, dtype=np.int32)
            id_rows = [table.get(space.keys[part]) for table in space.tables.values()]
            for rows in id_rows:
                rows[~is_trained[nodes]] = 0
            with np.errstate(all="ignore"):
                encoded, from_features[nodes] = encoder.encode(nodes, id_rows, features, baseline)
            if not np.abs(encoded).max() < _LARGEST_VALUE:
                raise FloatingPointError
            if free_tables:
                # The results replace the centres' rows, and move to the matrix only once the contexts are freed.
                space.tables["center"].set(space.keys[part], encoded)
            else:
                vectors[node_type.nodes][part] = encoded
        if free_tables:
            space.tables.pop("context", None)
    if free_tables:
        _move_centers(graph, tables, vectors)

    has_vector = is_trained
    if not is_trained.all():
        has_vector = estimates.spread(vectors, is_trained, from_features, graph.undirected)
    statuses = np.select([is_trained, has_vector], [TRAINED, INFERRED], UNTRAINED).astype(np.uint8)
    return NodeVectors(graph.node_types, vectors, statuses, np.ones(graph.n_nodes, np.bool_))


def smooth(
    nodes: NodeVectors,
    graph: TypedGraph,
    features: TrainedSlots,
    n_steps: int,
    backend: Backend,
    n_threads: int,
    advance: Callable[[float], None],
) -> dict[str, Floats]:
    """Smooth the vectors in place. Returns the slot map of each node type whose trained nodes have slots."""
    has_edges = graph.undirected.degrees() > 0
    # Smoothing cannot place a node that has slots and no edges, so the slot map does that afterwards.
    is_lone = (nodes.statuses == INFERRED) & ~has_edges
    nodes.vectors[is_lone] = 0
    nodes.statuses[is_lone] = UNTRAINED
    averager = backend.make_averager(graph.undirected, n_threads)
    whiten_and_smooth(nodes.vectors, has_edges & nodes.has_vector, averager, n_steps, n_threads, advance)
    del averager  # This frees its two blocks of columns.
    nodes.vectors[~nodes.has_vector] = 0
    if not features:
        return {}
    with threadpool_limits(1, "blas"):
        return _map_slots(nodes, features, is_lone)


def _move_centers(graph: TypedGraph, tables: TableGroup, vectors: Floats) -> None:
    for node_type in graph.node_types:
        space = tables.types[node_type.name]
        table = space.tables.pop("center")
        for part in _parts(len(space.keys), vectors.shape[1]):
            vectors[node_type.nodes][part] = table.get(space.keys[part])


def _baseline(node_type: NodeType, features: TrainedSlots, is_trained: NDArray[np.bool_]) -> Floats | float:
    """The type's mean slot part, which must not get the slots' extra weight.

    If it did, the nodes without slots would all look alike once smoothing has taken off the mean.
    """
    if not features:
        return 0
    _, parts = _sample(node_type, features, is_trained)
    return parts.mean(axis=0) if len(parts) else 0


def _map_slots(nodes: NodeVectors, features: TrainedSlots, is_lone: NDArray[np.bool_]) -> dict[str, Floats]:
    slot_maps = {}
    for node_type in nodes.types:
        sample, parts = _sample(node_type, features, nodes.statuses == TRAINED)
        if not len(sample):
            continue
        slot_map = fit_slot_map(parts, nodes.vectors[sample])
        slot_maps[node_type.name] = slot_map
        lone = _marked_nodes(node_type, is_lone)
        for part in _parts(len(lone), nodes.vectors.shape[1]):
            parts, _ = features.parts(lone[part])
            nodes.vectors[lone[part]] = estimates.from_slots(parts, slot_map)
        nodes.statuses[lone] = INFERRED
    return slot_maps


def _sample(node_type: NodeType, features: TrainedSlots, marks: NDArray[np.bool_]) -> tuple[Rows, Floats]:
    """Some of the type's marked nodes that have slots, and their slot parts."""
    nodes = _marked_nodes(node_type, marks)
    nodes = nodes[features.count(nodes) > 0]
    nodes = nodes[:: 1 + len(nodes) // _SAMPLE_NODES].copy()
    parts, _ = features.parts(nodes)
    return nodes, parts


def _marked_nodes(node_type: NodeType, marks: NDArray[np.bool_]) -> Rows:
    return (node_type.start + np.flatnonzero(marks[node_type.nodes])).astype(np.int32)


def _parts(n_rows: int, dim: int) -> list[slice]:
    return list(slices(n_rows, _PART_FLOATS // dim))
