"""Slots in training: a pass pools its nodes' slot rows once, and pushes their gradients when it ends."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Offsets, Rows
from pglite._core import optimizers
from pglite._core.index import Renumberer
from pglite._machine import slices
from pglite.config import TrainOptions
from pglite.graph.slots import Slot
from pglite.lod.tensor import take_spans
from pglite.tables.sparse_table import SparseTable
from pglite.training.passes import padded


class Pooled(NamedTuple):
    """What a pass has pulled. A bag is the values that are summed together: a node's, or with softsign one slot's."""

    parts: Floats  # each node's slot part
    grads: Floats  # zeros, for the kernel to add to
    has_slots: NDArray[np.uint8]
    rows: Rows  # of the values, bag by bag
    offsets: Offsets
    n_bags: Offsets  # of each node
    slopes: Floats  # of a node's part with respect to each bag's sum


class SlotTrainer:
    """The rows of all slots' tables have one numbering, so that a pass costs the same for one slot or many."""

    def __init__(
        self, slots: Mapping[str, Slot], tables: Mapping[str, SparseTable], n_nodes: int, options: TrainOptions
    ) -> None:
        self._options = options
        self._width = padded(options.dim)
        self._offsets = np.zeros(n_nodes + 1, np.int64)
        for slot in slots.values():
            self._offsets[1:][slot.nodes] += np.diff(slot.offsets)
        self._offsets.cumsum(out=self._offsets)
        self._rows = np.empty(self._offsets[-1], np.int32)  # of every node's values, slot after slot
        self._opens_bag = np.zeros(len(self._rows), np.bool_) if options.slot_pool == "softsign" else None

        cursors, addresses, states, firsts = self._offsets[:-1].copy(), [], [], [0]
        for name, slot in slots.items():
            storage = tables[name]._storage
            self._add(slot, tables[name], firsts[-1], cursors[slot.nodes])
            rows = np.arange(len(storage.index), dtype=np.int32)
            firsts.append(firsts[-1] + len(rows))
            addresses.append(storage.values.addresses(rows))
            states += [] if storage.state is None else [storage.state.addresses(rows)]
        self._addresses, self._states = np.concatenate(addresses), np.concatenate(states) if states else None
        self._firsts = firsts
        self._tables = tables

    def _add(self, slot: Slot, table: SparseTable, first: int, cursors: Offsets) -> None:
        identities = slot.identities()
        for part in slices(len(cursors), 1 << 16):
            offsets = slot.offsets[part.start : part.stop + 1]
            keys, lengths = slot.values[offsets[0] : offsets[-1]], np.diff(offsets)
            places = np.repeat(cursors[part] - offsets[:-1], lengths) + np.arange(offsets[0], offsets[-1])
            self._rows[places] = first + table._storage.ensure(keys, None if identities is None else identities[keys])
            if self._opens_bag is not None:
                self._opens_bag[cursors[part][lengths > 0]] = True
            cursors[part] += lengths

    def pull(self, nodes: Rows) -> Pooled:
        rows, offsets = take_spans(self._rows, self._offsets, nodes)
        lengths = np.diff(offsets)
        if self._opens_bag is None:
            n_bags, scales = lengths[:0], (np.maximum(lengths, 1) ** -0.5).astype(np.float32)
            parts, slopes = self._pool(self._addresses.take(rows), offsets, scales), scales[:, None]
        else:
            opens = np.flatnonzero(take_spans(self._opens_bag, self._offsets, nodes)[0])
            node_offsets, offsets = opens.searchsorted(offsets), np.r_[opens, len(rows)]
            bags = self._pool(self._addresses.take(rows), offsets, np.ones(len(opens), np.float32))
            slopes = 1 / (1 + np.abs(bags))
            bags *= slopes
            slopes *= slopes
            addresses = (bags.ctypes.data + np.arange(len(bags)) * bags.strides[0]).astype(np.uintp)
            parts, n_bags = self._pool(addresses, node_offsets, np.ones(len(nodes), np.float32)), np.diff(node_offsets)
        return Pooled(parts, np.zeros_like(parts), (lengths > 0).view(np.uint8), rows, offsets, n_bags, slopes)

    def push(self, pooled: Pooled, lr: float) -> None:
        """One step for each value, on the mean gradient of the nodes that have it."""
        grads = pooled.grads if self._opens_bag is None else pooled.grads.repeat(pooled.n_bags, axis=0)
        grads *= pooled.slopes
        numbers = Renumberer(min(len(pooled.rows), len(self._addresses)))
        numbers.renumber(pooled.rows)
        rows = numbers.originals()
        optimizers.Groups(pooled.rows, len(rows), grads, pooled.offsets).update(
            0,
            self._addresses.take(rows),
            None if self._states is None else self._states.take(rows),
            dim=self._options.dim,
            mean=True,
            optimizer=self._options.slot_optimizer,
            lr=lr,
            clip=self._options.clip or 0,
        )

    def keep_used(self, visited: NDArray[np.bool_]) -> None:
        """Count this run for the values of visited nodes. Those that no run has trained go, and are unknown."""
        used = np.zeros(len(self._addresses), np.bool_)
        used[self._rows[visited.repeat(np.diff(self._offsets))]] = True
        for table, own in zip(self._tables.values(), np.split(used, self._firsts[1:-1]), strict=True):
            table._storage.index.counters()[:, 0] += own
            table.evict(min_count=1)

    def _pool(self, addresses: NDArray[np.uintp], offsets: Offsets, scales: Floats) -> Floats:
        sums = np.empty((len(scales), self._width), np.float32)
        optimizers.pool(addresses, offsets, scales, sums)
        return sums
