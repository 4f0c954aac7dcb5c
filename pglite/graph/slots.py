"""A slot is a named feature of which a node has any number of values, such as an item's tags."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Keys, Rows, to_arrow
from pglite.graph.lookup import string_hashes
from pglite.lod.tensor import LoDTensor, take_spans, unchecked


@dataclass(frozen=True)
class Slot:
    """The i-th of `nodes` has values[offsets[i]:offsets[i + 1]], in file order. Other nodes have none.

    Values are uint64 keys, or float32 for a float feature. A slot of strings holds places in `dictionary`.
    """

    nodes: slice | Rows  # This is a range of nodes or, if few of the range have values, those few in ascending order.
    offsets: NDArray[np.int64]
    values: NDArray[Any]
    dictionary: pa.Array | None = None

    @property
    def kind(self) -> str:
        if self.values.dtype == np.float32:
            return "float"
        return "int" if self.dictionary is None else "string"

    @property
    def nbytes(self) -> int:
        parts = (self.nodes, self.offsets, self.values, self.dictionary)
        return sum(getattr(part, "nbytes", 0) for part in parts)

    @cached_property
    def n_distinct(self) -> int:
        if self.dictionary is not None:
            return len(self.dictionary)
        return int(pc.count_distinct(to_arrow(self.values)).as_py())

    def identities(self, keys: Keys) -> Keys:
        """The number that seeds each key's initial vector. For a string it depends on the string alone."""
        if self.dictionary is None:
            return keys
        return string_hashes(self.dictionary)[keys]

    def pull(self, nodes: Rows) -> LoDTensor:
        """A span of values for each node. Node -1 gets an empty span."""
        spans, first = self._spans_of(nodes)
        values, offsets = take_spans(self.values, self.offsets, spans, first)
        return unchecked(values, [offsets])

    def lengths(self, nodes: Rows) -> NDArray[np.int64]:
        """How many values each node has."""
        spans, first = self._spans_of(nodes)
        # For a node without a span, clipping gives the same offset twice, and so a length of 0.
        return self.offsets.take(spans - first + 1, mode="clip") - self.offsets.take(spans - first, mode="clip")

    def n_covered(self) -> int:
        """How many nodes have at least one value."""
        return int(np.count_nonzero(np.diff(self.offsets)))

    def _spans_of(self, nodes: Rows) -> tuple[Rows, int]:
        """Return (spans, first), where node i has span spans[i] - first. That is out of range if it has no span."""
        if isinstance(self.nodes, slice):
            return nodes, self.nodes.start
        places = self.nodes.searchsorted(nodes).astype(np.int32)
        places[self.nodes.take(places, mode="clip") != nodes] = -1
        return places, 0
