"""The slot store: for each slot, one flat array of values and offsets into it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Keys, Rows, string_buffers, to_arrow
from pglite._core.text import read_ids
from pglite.lod.tensor import LoDTensor, take_spans, unchecked


@dataclass(frozen=True)
class Slot:
    """The i-th of `nodes` has values[offsets[i]:offsets[i + 1]], in file order. Other nodes have none.

    Values are uint64 keys, or float32 for a float feature. A slot of strings holds places in `dictionary`.
    """

    nodes: slice | Rows  # a run of nodes or, for a slot that few of a run have, those few in ascending order
    offsets: NDArray[np.int64]
    values: NDArray[Any]
    dictionary: pa.Array | None = None

    @property
    def kind(self) -> str:
        return "float" if self.values.dtype == np.float32 else "int" if self.dictionary is None else "string"

    @property
    def nbytes(self) -> int:
        parts = (self.nodes, self.offsets, self.values, self.dictionary)
        return sum(getattr(part, "nbytes", 0) for part in parts)

    @cached_property
    def n_distinct(self) -> int:
        return (
            int(pc.count_distinct(to_arrow(self.values)).as_py()) if self.dictionary is None else len(self.dictionary)
        )

    def identities(self, keys: Keys) -> Keys:
        """What seeds the keys' first values. For a string it depends on the string alone."""
        return keys if self.dictionary is None else read_ids(*string_buffers(self.dictionary), True)[0][keys]

    def pull(self, nodes: Rows) -> LoDTensor:
        """A span for each node. That of node -1 is empty."""
        values, offsets = take_spans(self.values, self.offsets, *self._spans_of(nodes))
        return unchecked(values, [offsets])

    def lengths(self, nodes: Rows) -> NDArray[np.int64]:
        """How many values each node has."""
        spans, first = self._spans_of(nodes)
        return self.offsets.take(spans - first + 1, mode="clip") - self.offsets.take(spans - first, mode="clip")

    def n_covered(self) -> int:
        """Nodes with at least one value."""
        return int(np.count_nonzero(np.diff(self.offsets)))

    def _spans_of(self, nodes: Rows) -> tuple[Rows, int]:
        """A number for each node, and the number of the first span. A node without a span gets one outside them."""
        if isinstance(self.nodes, slice):
            return nodes, self.nodes.start
        places = self.nodes.searchsorted(nodes).astype(np.int32)
        places[self.nodes.take(places, mode="clip") != nodes] = -1
        return places, 0
