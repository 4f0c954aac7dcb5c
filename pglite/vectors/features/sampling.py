"""Samples of nodes that change little from one run to the next, and give each node type its say."""

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite.graph.node_type import NodeType, node_hashes

_SAMPLE_NODES = 1 << 15
_SAMPLE_FLOATS = 1 << 24
_MIN_NODES = 1 << 10
_HASH_SEED = 0x5A17


class NodeSampler:
    """It takes the nodes with the lowest hashes of their ids, so most of them are taken again when the graph grows."""

    def __init__(self, node_types: list[NodeType]) -> None:
        self._node_types = node_types
        self._order = node_hashes(node_types, _HASH_SEED).argsort().astype(np.int32)

    def in_order(self, marks: NDArray[np.bool_]) -> Rows:
        """All marked nodes, in the order in which samples take them."""
        return self._order[marks[self._order]]

    def by_type(self, marks: NDArray[np.bool_], width: int = 1) -> list[tuple[NodeType, Rows]]:
        """Some marked nodes of each type that has any, and fewer if each is to become a row of great `width`."""
        nodes = self.in_order(marks)
        types = [node_type for node_type in self._node_types if marks[node_type.nodes].any()]
        n_each = max(_MIN_NODES, min(_SAMPLE_NODES, _SAMPLE_FLOATS // max(width, 1))) // max(len(types), 1)
        return [(each, nodes[(nodes >= each.start) & (nodes < each.nodes.stop)][:n_each]) for each in types]

    def take(self, marks: NDArray[np.bool_], width: int = 1) -> Rows:
        """The same nodes in one array, in which the types take turns."""
        samples = [sample for _, sample in self.by_type(marks, width)]
        turns = np.concatenate([np.arange(len(sample)) for sample in samples])
        return np.concatenate(samples)[turns.argsort(kind="stable")]
