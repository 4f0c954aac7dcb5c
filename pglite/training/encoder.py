"""The Encoder seam: how rows and features become a node's vector, in training, export and infer alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._arrays import Floats, Rows
from pglite.config import TrainOptions
from pglite.graph.slots import Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.tables.sparse_table import SparseTable
from pglite.training.slot_index import SlotIndex, index_slots
from pglite.training.slot_pooling import TrainedSlots, softsign
from pglite.training.table_group import TableGroup
from pglite.training.tables import Table

# Slot rows are short, so they need a large weight. Smoothing brings the graph's structure back in.
_SMOOTHED_SLOT_WEIGHT = 30.0


class Recipe(msgspec.Struct, frozen=True):
    """How a model's vectors are made, as far as a new node needs to know. It is stored with the model."""

    dim: int
    smooth: int
    softsign: bool
    slots: list[str]  # These are the slots that the last run trained.
    slot_pool: str
    slot_weight: float
    float_features: str | None
    max_slot_values: int | None
    node_id_column: str | None
    task: str = "similarity"


class SlotSource(NamedTuple):
    """A slot of a graph, and the trained table for its values."""

    name: str
    slot: Slot
    table: Table | SparseTable
    dictionary: pa.Array | None  # It spells the table's keys, if they stand for strings.


class Encoder(Protocol):
    recipe: Recipe

    def prepare(self, graph: TypedGraph, tables: TableGroup) -> SlotIndex | None:
        """Add every row that the graph's vectors are made of. Returns each node's features, for a trainer."""

    def features(self, sources: Iterable[SlotSource]) -> TrainedSlots:
        """The features of a graph, which may be another than the one that was trained on."""

    def encode(
        self, nodes: Rows, id_rows: Sequence[Floats], features: TrainedSlots, baseline: Floats | float = 0
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Each node's vector, and whether its features gave it a direction.

        `id_rows` holds the nodes' rows in each role, with zeros for untrained ones, and may be overwritten.
        The features' extra weight applies to their difference from `baseline`.
        """


class IdSlotEncoder:
    """A node's vector is the sum of its id's rows and its slot part."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def prepare(self, graph: TypedGraph, tables: TableGroup) -> SlotIndex | None:
        for node_type in graph.node_types:
            tables.add_rows(tables.types[node_type.name], node_type.identities())
        if not tables.slot_values:
            return None
        slots = list(tables.slot_values.values())
        index, distinct_keys = index_slots(slots, graph.n_nodes, self.recipe.slot_pool)
        for space, slot, keys in zip(tables.spaces_of("slot"), slots, distinct_keys, strict=True):
            space.keys = keys
            tables.add_rows(space, slot.identities(keys))
        return index

    def features(self, sources: Iterable[SlotSource]) -> TrainedSlots:
        slots = TrainedSlots(self.recipe.dim, self.recipe.slot_pool)
        for source in sources:
            slots.add(source.name, source.slot, source.table, source.dictionary)
        return slots

    def encode(
        self, nodes: Rows, id_rows: Sequence[Floats], features: TrainedSlots, baseline: Floats | float = 0
    ) -> tuple[Floats, NDArray[np.bool_]]:
        if not features:
            return self._sum(id_rows), np.zeros(len(nodes), np.bool_)
        parts, has_slots = features.parts(nodes)
        centers = id_rows[0]
        centers += parts
        vectors = self._sum(id_rows)
        vectors += (self.recipe.slot_weight - 1) * (parts - baseline) * has_slots[:, None]
        return vectors, has_slots & vectors.any(axis=1)

    def _sum(self, rows_by_role: Sequence[Floats]) -> Floats:
        if self.recipe.softsign:
            rows_by_role = [softsign(rows) for rows in rows_by_role]
        total = rows_by_role[0]
        for rows in rows_by_role[1:]:
            total += rows
        return total


def encoder_for(recipe: Recipe) -> Encoder:
    return IdSlotEncoder(recipe)


def recipe_of(options: TrainOptions, slots: Iterable[str]) -> Recipe:
    slot_weight = options.slot_weight
    if slot_weight is None:
        slot_weight = _SMOOTHED_SLOT_WEIGHT if options.smooth else 1.0
    return Recipe(
        dim=options.dim,
        smooth=options.smooth,
        softsign=options.softsign,
        slots=list(slots),
        slot_pool=options.slot_pool,
        slot_weight=slot_weight,
        float_features=options.float_features,
        max_slot_values=options.max_slot_values,
        node_id_column=options.node_id_column,
        task=options.task,
    )
