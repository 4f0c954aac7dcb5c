"""The Encoder seam: how rows and features become a node's vector, in training, export and infer alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite.config import TrainOptions
from pglite.graph.slots import FloatSlot, Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.tables.sparse_table import SparseTable
from pglite.training.features.basis import FeatureBasis
from pglite.training.features.factors import factor_slots
from pglite.training.features.node_features import NodeFeatures
from pglite.training.gnn.layers import Weights
from pglite.training.gnn.network import LayerInputs, Network, layers_for
from pglite.training.gnn.recipe import GnnRecipe, Relation, gnn_recipe_of
from pglite.training.gnn.relations import relation_lists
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
    slots: list[str]  # These are the slots that the last run trained together with the ids.
    slot_pool: str
    slot_weight: float
    float_features: str | None
    max_slot_values: int | None
    node_id_column: str | None
    task: str = "similarity"
    factored_slots: list[str] = []  # These are the slots whose rows come from an SVD.
    floats: dict[str, int] = {}  # These are the float features that were used, with their widths.
    split_slots: str | None = None
    gnn: GnnRecipe | None = None
    features_by_type: dict[str, list[str]] | None = None  # Models before format version 3 did not record these.

    @property
    def feature_names(self) -> list[str]:
        return [*self.floats, *self.factored_slots, *self.slots]


class UsedSlots(NamedTuple):
    """The slots of a graph that a run uses, by the way in which it does."""

    trained: dict[str, Slot]
    factored: dict[str, Slot]
    floats: dict[str, FloatSlot]
    by_type: dict[str, list[str]] | None = None  # It names those that any node of the type has.

    @property
    def by_name(self) -> dict[str, Slot]:
        return {**self.floats, **self.factored, **self.trained}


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

    def finish(self, graph: TypedGraph, tables: TableGroup, n_threads: int) -> None:
        """Add the rows that no trainer fits. The tables must have admitted the factored slots."""

    def features(
        self, sources: Iterable[SlotSource], floats: Mapping[str, FloatSlot], basis: FeatureBasis | None = None
    ) -> NodeFeatures:
        """The features of a graph, which may be another than the one that was trained on."""

    def encode(
        self, nodes: Rows, id_rows: Sequence[Floats], features: NodeFeatures, baseline: Floats | float = 0
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Each node's vector, and whether its features gave it a direction.

        `id_rows` holds the nodes' rows in each role, with zeros for untrained ones, and may be overwritten.
        The features' extra weight applies to their difference from `baseline`.
        """

    def aggregate(
        self, graph: TypedGraph, vectors: Floats, has_vector: NDArray[np.bool_], weights: Weights, n_threads: int
    ) -> LayerInputs | None:
        """Mix each encoded node with its neighbours, in place. Returns what it takes to do that for new nodes."""


class IdSlotEncoder:
    """A node's vector is the sum of its id's rows and its slot part. Its other features give it a second one."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def prepare(self, graph: TypedGraph, tables: TableGroup) -> SlotIndex | None:
        for node_type in graph.node_types:
            tables.add_rows(tables.types[node_type.name], node_type.identities())
        if not tables.slot_values:
            return None
        return _add_slot_rows(graph, tables, list(tables.slot_values), self.recipe.slot_pool)

    def finish(self, graph: TypedGraph, tables: TableGroup, n_threads: int) -> None:
        names = self.recipe.factored_slots
        if names:
            index = _add_slot_rows(graph, tables, names, "sqrt")
            factor_slots([tables.slots[name] for name in names], index, graph.degrees() > 0, n_threads)

    def features(
        self, sources: Iterable[SlotSource], floats: Mapping[str, FloatSlot], basis: FeatureBasis | None = None
    ) -> NodeFeatures:
        recipe = self.recipe
        trained = TrainedSlots(recipe.dim, recipe.slot_pool)
        factored = TrainedSlots(recipe.dim, "sqrt")
        for source in sources:
            slots = factored if source.name in recipe.factored_slots else trained
            slots.add(source.name, source.slot, source.table, source.dictionary)
        features = NodeFeatures(
            dim=recipe.dim,
            widths=recipe.floats,
            floats=floats,
            factored=factored if recipe.factored_slots else None,
            trained=trained if recipe.slots else None,
            basis=basis,
        )
        return features if basis is None else features.without_fillers(basis.scales)

    def encode(
        self, nodes: Rows, id_rows: Sequence[Floats], features: NodeFeatures, baseline: Floats | float = 0
    ) -> tuple[Floats, NDArray[np.bool_]]:
        if not features.trained:
            return self._sum(id_rows), np.zeros(len(nodes), np.bool_)
        parts, has_slots = features.trained.parts(nodes)
        centers = id_rows[0]
        centers += parts
        vectors = self._sum(id_rows)
        vectors += (self.recipe.slot_weight - 1) * (parts - baseline) * has_slots[:, None]
        return vectors, has_slots & vectors.any(axis=1)

    def aggregate(
        self, graph: TypedGraph, vectors: Floats, has_vector: NDArray[np.bool_], weights: Weights, n_threads: int
    ) -> LayerInputs | None:
        return None

    def _sum(self, rows_by_role: Sequence[Floats]) -> Floats:
        if self.recipe.softsign:
            rows_by_role = [softsign(rows) for rows in rows_by_role]
        total = rows_by_role[0]
        for rows in rows_by_role[1:]:
            total += rows
        return total


class GnnEncoder(IdSlotEncoder):
    """The sum of a node's row and its slot part is only the input of layers over its neighbourhood."""

    def aggregate(
        self, graph: TypedGraph, vectors: Floats, has_vector: NDArray[np.bool_], weights: Weights, n_threads: int
    ) -> LayerInputs:
        gnn = self.recipe.gnn
        assert gnn is not None
        layers = layers_for(gnn, self.recipe.dim, weights)
        network = Network(gnn, layers, relation_lists(graph, gnn.relations), graph.walkable.degrees())
        return network.encode_all(vectors, has_vector, n_threads)


def encoder_for(recipe: Recipe) -> Encoder:
    return IdSlotEncoder(recipe) if recipe.gnn is None else GnnEncoder(recipe)


def recipe_of(options: TrainOptions, slots: UsedSlots, relations: Sequence[Relation] = ()) -> Recipe:
    slot_weight = options.slot_weight
    if slot_weight is None:
        slot_weight = _SMOOTHED_SLOT_WEIGHT if options.smooth and options.gnn is None else 1.0
    return Recipe(
        dim=options.dim,
        smooth=options.smooth,
        softsign=options.softsign,
        slots=list(slots.trained),
        slot_pool=options.slot_pool,
        slot_weight=slot_weight,
        float_features=options.float_features,
        max_slot_values=options.max_slot_values,
        node_id_column=options.node_id_column,
        task=options.task,
        factored_slots=list(slots.factored),
        floats={name: slot.width for name, slot in slots.floats.items()},
        split_slots=options.split_slots,
        gnn=gnn_recipe_of(options, relations),
        features_by_type=slots.by_type,
    )


def _add_slot_rows(graph: TypedGraph, tables: TableGroup, names: list[str], pool: str) -> SlotIndex:
    slots = [tables.slot_values[name] for name in names]
    index, distinct_keys = index_slots(slots, graph.n_nodes, pool)
    for name, slot, keys in zip(names, slots, distinct_keys, strict=True):
        tables.slots[name].keys = keys
        tables.add_rows(tables.slots[name], slot.identities(keys))
    return index
