"""Pools the rows of a node's slot values into its slot part, which is added to the row of its id.

With the pool "sqrt", the part is the sum of all those rows over the root of their count. With "softsign", it is the sum
over slots of the softsign of each slot's sum. Training finds the rows by address and needs the gradient. Export and
infer find them by key, since they may lie in other processes or be missing.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._core import optimizers
from pglite._core.row_store import write_rows
from pglite._support.arrays import Floats, Keys, Offsets, Rows, addresses_of, to_arrow
from pglite._support.machine import slices
from pglite.graph.lookup import IdIndex
from pglite.graph.slots import Slot
from pglite.options.run import RunOptions
from pglite.tables.sparse_table import SparseTable
from pglite.training.slot_index import Bags, SlotIndex
from pglite.training.tables import Side, Table, padded, scale_rows

_PART_ROWS = 1 << 13


class TrainableSlots:
    """The slot parts of a batch of nodes, and the way back from their gradients to the rows of the values."""

    def __init__(self, bags: Bags, rows: Side, options: RunOptions) -> None:
        """`rows` says where the rows of bags.items lie."""
        self._bags = bags
        self._rows = rows
        self._options = options
        width = padded(options.dim)
        addresses = rows.rows.take(bags.numbers)
        # The slopes are the derivatives of a node's part with respect to the sum of each of its bags.
        if bags.node_offsets is None:
            lengths = np.diff(bags.offsets)
            scales = (np.maximum(lengths, 1) ** -0.5).astype(np.float32)
            self.parts = sum_rows(addresses, bags.offsets, width, scales)
            self._slopes = scales[:, None]
        else:
            lengths = np.diff(bags.node_offsets)
            sums = sum_rows(addresses, bags.offsets, width)
            shrinkage = 1 / (1 + np.abs(sums))
            sums *= shrinkage
            self.parts = sum_rows(addresses_of(sums), bags.node_offsets, width)
            self._slopes = np.square(shrinkage, out=shrinkage)
        self.grads = np.zeros_like(self.parts)  # The trainer adds the gradients of the parts here.
        self.has_slots = (lengths > 0).view(np.uint8)

    def step(self, lr: float) -> None:
        """Take one step for each value, on the mean gradient of the nodes that have it."""
        bags = self._bags
        grads = self.grads
        if bags.node_offsets is not None:
            grads = grads.repeat(np.diff(bags.node_offsets), axis=0)
        grads *= self._slopes
        groups = optimizers.Groups(bags.numbers, len(bags.items), grads, bags.offsets)
        groups.update(
            0,
            self._rows.rows,
            self._rows.states,
            dim=self._options.dim,
            mean=True,
            optimizer=self._options.slot_optimizer,
            lr=lr,
            clip=self._options.table_settings("slot").clip or 0,
        )


class SlotRows(NamedTuple):
    """The rows of all slot values of a run, for a trainer in this process."""

    values: SlotIndex
    side: Side
    options: RunOptions

    def of(self, nodes: Rows) -> TrainableSlots:
        bags = self.values.bags(nodes)
        return TrainableSlots(bags, self.side.take(bags.items), self.options)

    def restart(self, factor: float) -> None:
        """Scale the rows, and forget their optimizer's state."""
        scale_rows(self.side.rows, self.options.dim, factor)
        if self.side.states is not None:
            state = optimizers.first_state(self.options.slot_optimizer, self.options.dim)
            for part in slices(len(self.side.states), _PART_ROWS):
                write_rows(self.side.states[part], np.tile(state, (part.stop - part.start, 1)))


class TrainedSlots:
    """The slot parts of any nodes of a graph, from finished tables. A value that a table lacks counts as absent."""

    def __init__(self, dim: int, pool: str) -> None:
        self.n_unknown: dict[str, int] = {}  # It counts the absent values, by slot.
        self._dim = dim
        self._pool = pool
        self._slots: list[tuple[Slot, Table | SparseTable]] = []

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, name: str, slot: Slot, table: Table | SparseTable, dictionary: pa.Array | None) -> None:
        """`dictionary` is that of the table's keys, if they stand for strings."""
        if slot.dictionary is dictionary:
            keys = slot.values
            is_known = table.has(keys)
        else:
            keys, is_known = _keys_by_spelling(slot, table.keys(), dictionary)
        offsets = slot.offsets
        if not is_known.all():
            self.n_unknown[name] = len(is_known) - int(is_known.sum())
            offsets = np.flatnonzero(is_known).searchsorted(offsets)
            keys = keys[is_known]
        self._slots.append((Slot(slot.nodes, offsets, keys), table))

    def count(self, nodes: Rows) -> NDArray[np.int64]:
        """The number of each node's known values."""
        counts = np.zeros(len(nodes), np.int64)
        for slot, _ in self._slots:
            counts += slot.lengths(nodes)
        return counts

    def parts(self, nodes: Rows) -> tuple[Floats, NDArray[np.bool_]]:
        """Each node's part, and whether it has any known value."""
        parts = np.zeros((len(nodes), self._dim), np.float32)
        for slot, table in self._slots:
            keys = slot.pull(nodes)
            if len(keys.values):
                sums = table.pull_pooled(keys, grow=False)
                parts += softsign(sums) if self._pool == "softsign" else sums
        counts = self.count(nodes)
        if self._pool == "sqrt":
            parts /= np.sqrt(np.maximum(counts, 1), dtype=np.float32)[:, None]
        return parts, counts > 0


def sum_rows(addresses: NDArray[np.uintp], offsets: Offsets, width: int, scales: Floats | None = None) -> Floats:
    """The sum of each span of rows, times its scale."""
    sums = np.empty((len(offsets) - 1, width), np.float32)
    if scales is None:
        scales = np.ones(len(sums), np.float32)
    optimizers.pool(addresses, offsets, scales, sums)
    return sums


def softsign(values: Floats) -> Floats:
    return np.asarray(values / (1 + np.abs(values)), np.float32)


def _keys_by_spelling(slot: Slot, keys: Keys, dictionary: pa.Array | None) -> tuple[Keys, NDArray[np.bool_]]:
    """For each value of the slot, the table's key that is spelled alike, and whether there is one."""
    spellings = to_arrow(keys) if dictionary is None else dictionary.take(to_arrow(keys))
    index = IdIndex(spellings)
    places = index.find(to_arrow(slot.values) if slot.dictionary is None else slot.dictionary)
    if slot.dictionary is not None:
        places = places[slot.values]
    # The spare key at the end is the one that the place -1 takes.
    return np.r_[keys, np.uint64(0)][places], places >= 0
