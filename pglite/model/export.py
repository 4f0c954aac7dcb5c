"""From trained tables to every node's exported vector and status."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats
from pglite._machine import slices
from pglite.backends.backend import Backend
from pglite.graph.node_type import NodeType
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates
from pglite.model.node_vectors import INFERRED, TRAINED, UNTRAINED, NodeVectors
from pglite.model.smoothing import whiten_and_smooth
from pglite.training.encoder import Encoder, SlotSource
from pglite.training.features.node_features import NodeFeatures
from pglite.training.table_group import TableGroup

# Trained values stay near 1. The loss is only sampled, so it can miss a late blow-up that this limit catches.
_LARGEST_VALUE = 1e6
_PART_FLOATS = 1 << 20
_SAMPLE_NODES = 1 << 15


def trained_features(tables: TableGroup, floats: Mapping[str, FloatSlot], encoder: Encoder) -> NodeFeatures:
    """The features of the graph that `tables` were trained on. They have no basis yet."""
    slots = tables.slot_values.items()
    sources = [SlotSource(name, slot, tables.slots[name].table, slot.dictionary) for name, slot in slots]
    return encoder.features(sources, floats)


def compose(
    graph: TypedGraph,
    tables: TableGroup,
    encoder: Encoder,
    features: NodeFeatures,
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
    n_steps: int,
    backend: Backend,
    n_threads: int,
    advance: Callable[[float], None],
) -> None:
    """Smooth the vectors in place. That cannot place a node without edges, which is left untrained."""
    has_edges = graph.undirected.degrees() > 0
    nodes.vectors[~has_edges] = 0
    nodes.statuses[~has_edges] = UNTRAINED
    averager = backend.make_averager(graph.undirected, n_threads)
    whiten_and_smooth(nodes.vectors, nodes.has_vector, averager, n_steps, n_threads, advance)
    nodes.vectors[~nodes.has_vector] = 0


def _move_centers(graph: TypedGraph, tables: TableGroup, vectors: Floats) -> None:
    for node_type in graph.node_types:
        space = tables.types[node_type.name]
        table = space.tables.pop("center")
        for part in _parts(len(space.keys), vectors.shape[1]):
            vectors[node_type.nodes][part] = table.get(space.keys[part])


def _baseline(node_type: NodeType, features: NodeFeatures, is_trained: NDArray[np.bool_]) -> Floats | float:
    """The type's mean slot part, which must not get the slots' extra weight.

    If it did, the nodes without slots would all look alike once smoothing has taken off the mean.
    """
    if not features.trained:
        return 0
    nodes = (node_type.start + np.flatnonzero(is_trained[node_type.nodes])).astype(np.int32)
    nodes = nodes[features.trained.count(nodes) > 0]
    parts, _ = features.trained.parts(nodes[:: 1 + len(nodes) // _SAMPLE_NODES].copy())
    return parts.mean(axis=0) if len(parts) else 0


def _parts(n_rows: int, dim: int) -> list[slice]:
    return list(slices(n_rows, _PART_FLOATS // dim))
