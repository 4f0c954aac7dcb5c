"""Slots in training: a pass pools its nodes' slot rows once, and steps them when it ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Keys, Offsets, Rows, addresses_of
from pglite._core import optimizers
from pglite._core.index import KeyIndex, Renumberer
from pglite._machine import slices
from pglite.config import TrainOptions
from pglite.graph.slots import Slot
from pglite.lod.tensor import take_spans
from pglite.training.skipgram.passes import padded
from pglite.training.tables import Side


class Bags(NamedTuple):
    """A pass's slot values. A bag is those that are summed together: a node's, or with softsign one slot's."""

    items: Rows  # the distinct ones
    numbers: Rows  # places in `items`, bag by bag
    offsets: Offsets
    node_offsets: Offsets | None  # into the bags, with softsign


class SlotIndex(NamedTuple):
    """Every node's values. All slots share one numbering, so that a pass costs the same for one slot or many."""

    offsets: Offsets
    items: Rows
    opens_bag: NDArray[np.bool_] | None  # with softsign: whether a value is its slot's first
    n_items: int

    def bags(self, nodes: Rows) -> Bags:
        numbers, offsets = take_spans(self.items, self.offsets, nodes)
        (distinct := Renumberer(min(len(numbers), self.n_items))).renumber(numbers)
        if self.opens_bag is None:
            return Bags(distinct.originals(), numbers, offsets, None)
        opens = np.flatnonzero(take_spans(self.opens_bag, self.offsets, nodes)[0])
        return Bags(distinct.originals(), numbers, np.r_[opens, len(numbers)], opens.searchsorted(offsets))

    def used_by(self, nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        used = np.zeros(self.n_items, np.bool_)
        used[self.items[nodes.repeat(np.diff(self.offsets))]] = True
        return used


def index_slots(slots: Sequence[Slot], n_nodes: int, pool: str) -> tuple[SlotIndex, list[Keys]]:
    """Also each slot's distinct keys, in the order of their numbers."""
    offsets = np.zeros(n_nodes + 1, np.int64)
    for slot in slots:
        offsets[1:][slot.nodes] += np.diff(slot.offsets)
    offsets.cumsum(out=offsets)
    items, cursors, first, keys = np.empty(offsets[-1], np.int32), offsets[:-1].copy(), 0, []
    opens_bag = np.zeros(len(items), np.bool_) if pool == "softsign" else None
    for slot in slots:
        distinct = KeyIndex()
        slot_starts = cursors[slot.nodes]
        for part in slices(len(slot.offsets) - 1, 1 << 16):
            own, starts = slot.offsets[part.start : part.stop + 1], slot_starts[part]
            numbers, lengths = np.empty(own[-1] - own[0], np.int32), np.diff(own)
            distinct.add(slot.values[own[0] : own[-1]], numbers)
            items[np.repeat(starts - own[:-1], lengths) + np.arange(own[0], own[-1])] = first + numbers
            if opens_bag is not None:
                opens_bag[starts[lengths > 0]] = True
        cursors[slot.nodes] += np.diff(slot.offsets)
        keys.append(distinct.keys().copy())
        first += len(distinct)
    return SlotIndex(offsets, items, opens_bag, first), keys


class Pooled:
    """Each node's slot part, from the rows of a pass's values. `side` says where those of bags.items lie."""

    def __init__(self, bags: Bags, side: Side, options: TrainOptions) -> None:
        self._bags, self._side, self._options = bags, side, options
        lengths = np.diff(bags.offsets if bags.node_offsets is None else bags.node_offsets)
        if bags.node_offsets is None:
            scales = (np.maximum(lengths, 1) ** -0.5).astype(np.float32)
            self.parts, self._slopes = self._pool(side.rows.take(bags.numbers), bags.offsets, scales), scales[:, None]
        else:
            sums = self._pool(side.rows.take(bags.numbers), bags.offsets)
            self._slopes = 1 / (1 + np.abs(sums))  # in the end, of a node's part with respect to each bag's sum
            sums *= self._slopes
            self._slopes *= self._slopes
            self.parts = self._pool(addresses_of(sums), bags.node_offsets)
        self.grads = np.zeros_like(self.parts)  # for the kernel to add to
        self.has_slots = (lengths > 0).view(np.uint8)

    def step(self, lr: float) -> None:
        """One step for each value, on the mean gradient of the nodes that have it."""
        bags, options = self._bags, self._options
        grads = self.grads if bags.node_offsets is None else self.grads.repeat(np.diff(bags.node_offsets), axis=0)
        grads *= self._slopes
        optimizers.Groups(bags.numbers, len(bags.items), grads, bags.offsets).update(
            *(0, self._side.rows, self._side.states),
            dim=options.dim,
            mean=True,
            optimizer=options.slot_optimizer,
            lr=lr,
            clip=options.clip or 0,
        )

    def _pool(self, addresses: NDArray[np.uintp], offsets: Offsets, scales: Floats | None = None) -> Floats:
        sums = np.empty((len(offsets) - 1, padded(self._options.dim)), np.float32)
        optimizers.pool(addresses, offsets, np.ones(len(sums), np.float32) if scales is None else scales, sums)
        return sums
