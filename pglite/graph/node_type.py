"""The nodes of one type, and their ids."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core.edge_hashes import mixed
from pglite._support.arrays import Keys, Rows, named, string_array, to_arrow, to_numpy
from pglite._support.machine import slices
from pglite.errors import ConfigError, quoted
from pglite.graph.lookup import IdIndex, string_hashes

NODE_TYPE = "node"  # A node has this type unless the input gives it another.
CHUNK_NODES = 1 << 18  # This many of the longest ids or type names still fit Arrow's 32-bit offsets.
_FEW_NODES = 256


@dataclass(frozen=True)
class NodeType:
    """A range of the graph's nodes, in order of id, so that nothing depends on the order of lines or files."""

    name: str
    ids: pa.Array  # Their type is uint64 or large_string.
    start: int

    @property
    def nodes(self) -> slice:
        return slice(self.start, self.start + len(self.ids))

    @property
    def id_type(self) -> str:
        return "int" if self.ids.type == pa.uint64() else "string"

    def has(self, nodes: Rows) -> NDArray[np.bool_]:
        """Whether each of these nodes of the graph is of this type."""
        return np.asarray((nodes >= self.start) & (nodes < self.nodes.stop))

    def keys(self) -> Keys:
        """Each node's key in this graph: its id, or for a string its place among the type's."""
        if self.id_type == "int":
            return to_numpy(self.ids)
        return np.arange(len(self.ids), dtype=np.uint64)

    def identities(self) -> Keys:
        """The number that seeds each node's initial vector. Unlike a key, it depends on the id alone."""
        if self.id_type == "int":
            return self.keys()
        return string_hashes(self.ids)

    @cached_property
    def index(self) -> IdIndex:
        return IdIndex(self.ids)


def type_codes(node_types: Sequence[NodeType]) -> NDArray[np.int16]:
    """Each node's type, as a place in `node_types`."""
    sizes = [len(node_type.ids) for node_type in node_types]
    return np.repeat(np.arange(len(node_types), dtype=np.int16), sizes)


def node_hashes(node_types: Sequence[NodeType], seed: int) -> Keys:
    """A hash of each node's type and id. Held-out edges are chosen by it, so it can never change."""
    hashes = []
    for node_type in node_types:
        type_hash = zlib.crc32(node_type.name.encode())
        hashes.append(mixed(mixed(node_type.identities(), type_hash), seed))
    return np.concatenate(hashes)


def all_ids(node_types: Sequence[NodeType]) -> pa.Array:
    """Each node's id. They are all strings if any is."""
    has_strings = any(node_type.id_type == "string" for node_type in node_types)
    if len(node_types) == 1:
        return node_types[0].ids
    id_type = pa.large_string() if has_strings else pa.uint64()
    return pa.concat_arrays([node_type.ids.cast(id_type) for node_type in node_types])


class NodeLabels:
    """Turns node numbers into columns of ids and of type names."""

    def __init__(self, node_types: Sequence[NodeType]) -> None:
        self._types = node_types
        self._ids = all_ids(node_types)
        self._numbers = to_numpy(self._ids) if self._ids.type == pa.uint64() else None

    def ids(self, nodes: NDArray[np.integer]) -> pa.Array | pa.ChunkedArray:
        if self._numbers is not None:
            return to_arrow(self._numbers[nodes])
        chunks = [self._ids.take(to_arrow(nodes[part])).cast(pa.string()) for part in slices(len(nodes), CHUNK_NODES)]
        return pa.chunked_array(chunks, pa.string())

    def types(self, nodes: NDArray[np.integer]) -> pa.Array | pa.ChunkedArray:
        codes = self._codes[nodes]
        if len(nodes) <= _FEW_NODES and len(distinct := set(codes.tolist())) == 1:
            return _repeated(self._types[distinct.pop()].name)[: len(nodes)]
        names = [node_type.name for node_type in self._types]
        return pa.chunked_array([named(codes[part], names) for part in slices(len(nodes), CHUNK_NODES)], pa.string())

    @cached_property
    def _codes(self) -> NDArray[np.int16]:
        return type_codes(self._types)


@lru_cache
def _repeated(name: str) -> pa.Array:
    """A short list's column of types is a slice of this, which is much quicker than making one."""
    return string_array([name] * _FEW_NODES)


def matching(node_types: Sequence[NodeType], others: Sequence[NodeType]) -> Rows:
    """For each node of `others`, the node of `node_types` that has the same type and id, or -1."""
    by_name = {node_type.name: node_type for node_type in node_types}
    found = []
    for other in others:
        if other.name in by_name:
            found.append(find_nodes([by_name[other.name]], other.ids))
        else:
            found.append(np.full(len(other.ids), -1, np.int32))
    return np.concatenate(found)


def find_nodes(node_types: Sequence[NodeType], ids: pa.Array) -> Rows:
    """The node of each id, or -1. An id that several of the types have is an error."""
    first_type = node_types[0]
    nodes = first_type.index.find(ids)
    if first_type.start:
        nodes[nodes >= 0] += first_type.start
    for node_type in node_types[1:]:
        places = node_type.index.find(ids)
        found = places >= 0
        is_ambiguous = found & (nodes >= 0)
        if is_ambiguous.any():
            at = int(is_ambiguous.argmax())
            node_id = quoted(str(ids[at].as_py()))
            other = next(earlier for earlier in node_types if nodes[at] < earlier.nodes.stop)
            raise ConfigError(
                f"the id {node_id} is both a {quoted(other.name)} and a {quoted(node_type.name)}",
                advice="give its type",
            )
        np.add(places, node_type.start, out=nodes, where=found)
    return nodes
