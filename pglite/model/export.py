"""From trained tables to every node's exported vector and status."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Keys
from pglite._support.machine import slices
from pglite.backends.backend import Backend
from pglite.graph.node_type import NodeType
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.model import estimates
from pglite.model.node_vectors import INFERRED, TRAINED, UNTRAINED, NodeVectors
from pglite.model.rounds import smooth_in_rounds
from pglite.model.smoothing import whiten_and_smooth
from pglite.training.encoder import Encoder, SlotSource
from pglite.training.features.node_features import NodeFeatures
from pglite.training.table_group import TableGroup
from pglite.training.tables import Table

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

    With `free_tables` the node types' tables are used up, so that the vectors grow only as the rows are freed.
    It raises FloatingPointError if a value is NaN or huge.
    """
    dim = encoder.recipe.dim
    vectors = backend.make_matrix(graph.n_nodes, dim)
    from_features = np.zeros(graph.n_nodes, np.bool_)
    for node_type in graph.node_types:
        space = tables.types[node_type.name]
        baseline = _baseline(node_type, features, is_trained) if encoder.recipe.smooth else 0
        part_size = _PART_FLOATS // dim
        readers = [_rows_in_parts(table, space.keys, part_size, free_tables) for table in space.tables.values()]
        for part, *id_rows in zip(slices(len(space.keys), part_size), *readers, strict=True):
            nodes = node_type.start + np.arange(part.start, part.stop, dtype=np.int32)
            for rows in id_rows:
                rows[~is_trained[nodes]] = 0
            with np.errstate(all="ignore"):
                encoded, from_features[nodes] = encoder.encode(nodes, id_rows, features, baseline)
            if not np.abs(encoded).max() < _LARGEST_VALUE:
                raise FloatingPointError
            vectors[node_type.nodes][part] = encoded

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
    *,
    in_rounds: bool,
) -> None:
    """Smooth the vectors in place. That cannot place a node without edges, which is left untrained."""
    has_edges = graph.undirected.degrees() > 0
    nodes.vectors[~has_edges] = 0
    nodes.statuses[~has_edges] = UNTRAINED
    if in_rounds:
        row_averager = backend.make_row_averager(graph.undirected, nodes.vectors.shape[1], n_threads)
        smooth_in_rounds(nodes.vectors, nodes.has_vector, row_averager, n_steps, n_threads, advance)
    else:
        averager = backend.make_averager(graph.undirected, n_threads)
        whiten_and_smooth(nodes.vectors, nodes.has_vector, averager, n_steps, n_threads, advance)


def _rows_in_parts(table: Table, keys: Keys, part_size: int, frees: bool) -> Iterator[Floats]:
    if frees:
        return table.drain(keys, part_size)
    return (table.get(keys[part]) for part in slices(len(keys), part_size))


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
