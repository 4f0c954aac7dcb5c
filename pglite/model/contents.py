"""What a model holds beside its embeddings, whether in memory or on disk."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from pglite._arrays import Floats
from pglite.model.edge_ends import EdgeEnds
from pglite.model.node_vectors import NodeVectors
from pglite.tables.sparse_table import SparseTable


class Recipe(msgspec.Struct, frozen=True):
    """How the model's vectors were made, as far as a new node needs to know."""

    dim: int
    smooth: int
    softsign: bool
    slots: list[str]  # those that the last run trained
    slot_pool: str
    slot_weight: float
    float_features: str | None
    max_slot_values: int | None
    node_id_column: str | None


@dataclass(frozen=True)
class Contents:
    """Each large piece is a function, so that a stored model reads it on first use."""

    recipe: Recipe
    node_types: list[str]
    slots: list[str]
    table: Callable[[str, str], SparseTable]  # by space and role: "center" or "slot"
    dictionary: Callable[[str], pa.Array | None]  # of a slot of strings
    slot_map: Callable[[str], Floats | None]  # by node type
    nodes: Callable[[], NodeVectors]  # all of them, also those that were not exported
    edge_ends: list[EdgeEnds]
