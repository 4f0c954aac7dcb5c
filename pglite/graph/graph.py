"""A loaded graph: its nodes' ids and the edges between their indices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from pglite._arrays import Keys, string_buffers, to_numpy
from pglite._core.index import hash_strings
from pglite.graph.adjacency import Adjacency

NODE_TYPE = "node"  # the type of every node in an untyped graph


@dataclass(frozen=True)
class Graph:
    """Nodes are numbered in order of id, so that nothing depends on the order of lines or files."""

    ids: pa.Array  # uint64 or large_string
    adjacency: Adjacency
    directed: bool

    @property
    def n_nodes(self) -> int:
        return len(self.ids)

    @property
    def has_string_ids(self) -> bool:
        return bool(self.ids.type != pa.uint64())

    @cached_property
    def keys(self) -> Keys:
        """Each node's key in the tables: its id, or for a string its place in the model's dictionary."""
        return np.arange(self.n_nodes, dtype=np.uint64) if self.has_string_ids else to_numpy(self.ids)

    def identities(self) -> Keys:
        """What seeds each node's first values. It depends on the id alone."""
        return hash_strings(*string_buffers(self.ids)) if self.has_string_ids else self.keys

    @cached_property
    def undirected(self) -> Adjacency:
        return self.adjacency.symmetrized() if self.directed else self.adjacency
