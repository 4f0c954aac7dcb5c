"""What a model holds beside its embeddings, whether in memory or on disk."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from pglite._support.arrays import Floats
from pglite.graph.adjacency import Adjacency
from pglite.loaders.reading.schema import Schema
from pglite.model.edge_ends import EdgeEnds
from pglite.model.node_vectors import NodeVectors
from pglite.tables.sparse_table import SparseTable
from pglite.training.encoder import Recipe
from pglite.training.features.basis import FeatureBasis
from pglite.training.features.mix import Mix
from pglite.training.gnn.layers import Weights
from pglite.training.gnn.network import LayerInputs


@dataclass(frozen=True)
class Contents:
    """Each large piece is a function, so that a stored model reads it on first use."""

    recipe: Recipe
    node_types: list[str]
    slots: list[str]
    table: Callable[[str, str], SparseTable]  # It takes a space's name, and the role "center" or "slot".
    dictionary: Callable[[str], pa.Array | None]  # It takes a slot's name. Only a slot of strings has one.
    slot_map: Callable[[str], Floats | None]  # It takes a node type.
    basis: Callable[[], FeatureBasis | None]
    mix: Mix | None
    nodes: Callable[[], NodeVectors]  # These include the nodes that were not exported.
    edge_ends: list[EdgeEnds]
    schema: Schema
    seen: Callable[[], Adjacency | None]  # It gives the pairs that must not be recommended, if the model keeps them.
    unhidden_types: list[str]
    dense: Callable[[], Weights]
    layer_inputs: Callable[[], LayerInputs | None]
