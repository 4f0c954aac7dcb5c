"""The first stage, which adds up a node's rows."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite.graph.node_type import NodeType
from pglite.scratch.arrays import map_rows
from pglite.training.slot_pooling import TrainedSlots, softsign
from pglite.training.trainer import Diverged
from pglite.vectors import estimates
from pglite.vectors.features.node_features import NodeFeatures, SlotSource, features_of
from pglite.vectors.node_vectors import INFERRED, TRAINED, UNTRAINED, NodeVectors
from pglite.vectors.stage import NewNodes, Stage, Work

# Trained values stay near 1. The loss is only sampled, so it can miss a late blow-up that this limit catches.
_LARGEST_VALUE = 1e6
_PART_FLOATS = 1 << 20
_SAMPLE_NODES = 1 << 15


class Compose(Stage):
    """A vector is the sum of its id's rows and its slot part. An untrained node gets what slots and neighbours say."""

    softsign: bool = False
    slot_weight: float = 1.0
    # The type's mean slot part then gets no extra weight. If it did, the nodes without slots would all look alike once
    # a later stage has taken off the mean.
    is_centred: bool = False

    def apply(self, work: Work) -> None:
        graph = work.job.graph
        tables = work.tables
        dim = work.options.dim
        slots = tables.slot_values.items()
        sources = [SlotSource(name, slot, tables.slots[name].table, slot.dictionary) for name, slot in slots]
        work.features = features_of(work.job.recipe, sources, work.job.slots.floats)
        trained = work.features.trained
        is_trained = tables.ever_trained() & (graph.undirected.degrees() > 0)
        vectors = work.backend.make_matrix(graph.n_nodes, dim)
        from_slots = np.zeros(graph.n_nodes, np.bool_)
        for node_type in graph.node_types:
            space = tables.types[node_type.name]
            baseline = _mean_slot_part(node_type, work.features, is_trained) if self.is_centred else 0
            readers = [space.tables[role].reader(space.keys, frees=work.frees_tables) for role in tables.node_roles]
            compose = partial(self._compose_part, vectors, readers, node_type.start, is_trained, trained, baseline)
            # Tables in memory free their rows in order, so that the vectors grow only as they shrink.
            marks = list(map_rows(vectors, compose, _PART_FLOATS // dim, 1, node_type.nodes))
            if any(each is None for each in marks):
                raise Diverged(work.options, "some vectors are NaN or huge")
            from_slots[node_type.nodes] = np.concatenate([np.empty(0, np.bool_), *marks])
            del readers, compose

        has_vector = is_trained
        if not is_trained.all():
            has_vector = estimates.spread(vectors, is_trained, from_slots, graph.undirected)
        statuses = np.select([is_trained, has_vector], [TRAINED, INFERRED], UNTRAINED).astype(np.uint8)
        work.nodes = NodeVectors(graph.node_types, vectors, statuses, np.ones(graph.n_nodes, np.bool_))

    def extend(self, new: NewNodes) -> None:
        for _, nodes in new.listed():
            zeros = np.zeros((len(nodes), new.recipe.dim), np.float32)
            new.vectors[nodes], new.has_estimate[nodes] = self._compose(nodes, [zeros], new.features.trained, 0)

    def _compose_part(
        self,
        vectors: Floats,
        readers: Sequence[Callable[[slice], Floats]],
        first_node: int,
        is_trained: NDArray[np.bool_],
        slots: TrainedSlots | None,
        baseline: Floats | float,
        part: slice,
    ) -> NDArray[np.bool_] | None:
        """Set the vectors of some nodes of one type. Returns whether slots gave each a direction, or None for NaN."""
        id_rows = [read(slice(part.start - first_node, part.stop - first_node)) for read in readers]
        for rows in id_rows:
            rows[~is_trained[part]] = 0
        nodes = np.arange(part.start, part.stop, dtype=np.int32)
        with np.errstate(all="ignore"):
            composed, from_slots = self._compose(nodes, id_rows, slots, baseline)
        vectors[part] = composed
        return from_slots if np.abs(composed).max() < _LARGEST_VALUE else None

    def _compose(
        self, nodes: Rows, id_rows: Sequence[Floats], slots: TrainedSlots | None, baseline: Floats | float
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Each node's vector, and whether its slots gave it a direction. It overwrites the `id_rows` of each role."""
        if not slots:
            return self._sum(id_rows), np.zeros(len(nodes), np.bool_)
        parts, has_slots = slots.parts(nodes)
        centers = id_rows[0]
        centers += parts
        vectors = self._sum(id_rows)
        vectors += (self.slot_weight - 1) * (parts - baseline) * has_slots[:, None]
        return vectors, has_slots & vectors.any(axis=1)

    def _sum(self, rows_by_role: Sequence[Floats]) -> Floats:
        if self.softsign:
            rows_by_role = [softsign(rows) for rows in rows_by_role]
        total = rows_by_role[0]
        for rows in rows_by_role[1:]:
            total += rows
        return total


def _mean_slot_part(node_type: NodeType, features: NodeFeatures, is_trained: NDArray[np.bool_]) -> Floats | float:
    if not features.trained:
        return 0
    nodes = (node_type.start + np.flatnonzero(is_trained[node_type.nodes])).astype(np.int32)
    nodes = nodes[features.trained.count(nodes) > 0]
    parts, _ = features.trained.parts(nodes[:: 1 + len(nodes) // _SAMPLE_NODES].copy())
    return parts.mean(axis=0) if len(parts) else 0
