"""The nodes and edges that are given to a trained model."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.graph.adjacency import Adjacency
from pglite.graph.typed_graph import TypedGraph


@dataclass(frozen=True)
class GivenNodes:
    """Nodes of the input, matched with the model's."""

    ids: pa.Array
    codes: NDArray[np.int16]  # These are places in the model's types, or one past them for an unknown type.
    in_model: Rows  # This is the model's node, or -1 for a new one.


@dataclass(frozen=True)
class GivenGraph:
    """The listed nodes come first, and then the edges' other ends."""

    listed: TypedGraph
    nodes: GivenNodes
    edges: Adjacency | None  # Each leads both ways.
    is_source: NDArray[np.bool_]
    order: Rows  # These are all nodes, as the node files and then the edge files first name them.
    linked: TypedGraph  # It has the edges as they were given, with their types.
    places: Rows  # This is the place of each of its nodes among `nodes`.
