"""A slot is a named feature of which a node has any number of values, such as an item's tags."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.row_store import read_rows
from pglite._support.arrays import Floats, Keys, Rows, to_arrow
from pglite._support.machine import slices
from pglite.graph.lookup import string_hashes
from pglite.lod.tensor import LoDTensor, take_spans, unchecked

_PART_FLOATS = 1 << 19


@dataclass(frozen=True)
class Slot:
    """The i-th of `nodes` has values[offsets[i]:offsets[i + 1]], in file order. Other nodes have none.

    Values are uint64 keys. A slot of strings holds places in `dictionary`.
    """

    nodes: slice | Rows  # This is a range of nodes or, if few of the range have values, those few in ascending order.
    offsets: NDArray[np.int64]
    values: NDArray[Any]
    dictionary: pa.Array | None = None

    @property
    def kind(self) -> str:
        return "int" if self.dictionary is None else "string"

    @property
    def nbytes(self) -> int:
        parts = (self.nodes, self.offsets, self.values, self.dictionary)
        return sum(getattr(part, "nbytes", 0) for part in parts)

    @property
    def n_values(self) -> int:
        return len(self.values)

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

    def covers_any(self, nodes: slice) -> bool:
        """Whether any node of a range has a value."""
        if isinstance(self.nodes, slice):
            spans = np.array([nodes.start, nodes.stop]) - self.nodes.start
        else:
            spans = self.nodes.searchsorted([nodes.start, nodes.stop])
        first, last = self.offsets.take(spans, mode="clip")
        return bool(last > first)

    def _spans_of(self, nodes: Rows) -> tuple[Rows, int]:
        """Return (spans, first), where node i has span spans[i] - first. That is out of range if it has no span."""
        if isinstance(self.nodes, slice):
            return nodes, self.nodes.start
        places = self.nodes.searchsorted(nodes).astype(np.int32)
        places[self.nodes.take(places, mode="clip") != nodes] = -1
        return places, 0


@dataclass(frozen=True)
class FloatSlot(Slot):
    """A float feature. A node that has it holds one value: the number of its row, counted through all `blocks`.

    The blocks are the batches in which the numbers were read, so that a large feature is never in memory twice.
    """

    blocks: list[Floats] = field(default_factory=list)
    n_gaps: int = 0  # This many numbers were NaN in the input.

    @property
    def kind(self) -> str:
        return "float"

    @property
    def width(self) -> int:
        return int(self.blocks[0].shape[1])

    @property
    def n_values(self) -> int:
        return len(self.values) * self.width

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(block.nbytes for block in self.blocks)

    def pull(self, nodes: Rows) -> LoDTensor:
        rows = super().pull(nodes)
        return unchecked(self._gather(rows.values).ravel(), [rows.lod[0] * self.width])

    def matrix(self, nodes: Rows) -> Floats:
        """A row for each node, which is all NaN if the node lacks the feature."""
        rows = super().pull(nodes)
        numbers = self._gather(rows.values)
        if len(numbers) == len(nodes):
            return numbers
        matrix = np.full((len(nodes), self.width), np.nan, np.float32)
        matrix[np.diff(rows.lod[0]) > 0] = numbers
        return matrix

    def in_node_order(self) -> Iterator[Floats]:
        """The rows of all nodes that have one, a few at a time."""
        for part in slices(len(self.values), 1 + _PART_FLOATS // self.width):
            yield self._gather(self.values[part])

    def without(self, marks_of: Callable[[Floats], NDArray[np.bool_]]) -> "FloatSlot":
        """The same feature, less the rows that `marks_of` marks in a block. Their nodes then lack it."""
        is_kept = ~np.concatenate([marks_of(block) for block in self.blocks])[self.values]
        if is_kept.all():
            return self
        return replace(self, offsets=np.flatnonzero(is_kept).searchsorted(self.offsets), values=self.values[is_kept])

    def _gather(self, rows: NDArray[np.int64]) -> Floats:
        first_rows = np.cumsum([0, *map(len, self.blocks)])
        starts = np.array([block.ctypes.data for block in self.blocks])
        numbers = first_rows.searchsorted(rows, "right") - 1
        addresses = starts[numbers] + (rows - first_rows[numbers]) * (4 * self.width)
        gathered = np.empty((len(rows), self.width), np.float32)
        read_rows(addresses.astype(np.uintp), gathered)
        return gathered
