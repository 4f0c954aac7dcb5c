"""Every node's slot values under one numbering, so that training costs the same for one slot or many."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.index import KeyIndex, Renumberer
from pglite._support.arrays import Keys, Offsets, Rows
from pglite._support.machine import slices
from pglite.graph.slots import Slot
from pglite.lod.tensor import take_spans

_PART_NODES = 1 << 16


class Bags(NamedTuple):
    """Some nodes' slot values. A bag holds those that are summed together: a node's, or with softsign one slot's."""

    items: Rows  # These are the distinct values, by their numbers in the SlotIndex.
    numbers: Rows  # These are places in `items`, bag by bag.
    offsets: Offsets
    node_offsets: Offsets | None  # With softsign, node i has the bags from node_offsets[i] to node_offsets[i + 1].


class SlotIndex(NamedTuple):
    """Node i has the values items[offsets[i]:offsets[i + 1]]."""

    offsets: Offsets
    items: Rows
    opens_bag: NDArray[np.bool_] | None  # With softsign, it marks a node's first value in each slot.
    n_items: int

    def bags(self, nodes: Rows) -> Bags:
        numbers, offsets = take_spans(self.items, self.offsets, nodes)
        distinct = Renumberer(min(len(numbers), self.n_items))
        distinct.renumber(numbers)
        if self.opens_bag is None:
            return Bags(distinct.originals(), numbers, offsets, None)
        opens_bag, _ = take_spans(self.opens_bag, self.offsets, nodes)
        bag_starts = np.flatnonzero(opens_bag)
        return Bags(distinct.originals(), numbers, np.r_[bag_starts, len(numbers)], bag_starts.searchsorted(offsets))

    def used_by(self, nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each value, whether one of the marked nodes has it."""
        used = np.zeros(self.n_items, np.bool_)
        used[self.items[nodes.repeat(np.diff(self.offsets))]] = True
        return used


def index_slots(slots: Sequence[Slot], n_nodes: int, pool: str) -> tuple[SlotIndex, list[Keys]]:
    """The index, and each slot's distinct keys in the order of their numbers."""
    offsets = np.zeros(n_nodes + 1, np.int64)
    for slot in slots:
        offsets[1:][slot.nodes] += np.diff(slot.offsets)
    offsets.cumsum(out=offsets)

    items = np.empty(offsets[-1], np.int32)
    opens_bag = np.zeros(len(items), np.bool_) if pool == "softsign" else None
    next_places = offsets[:-1].copy()
    n_items = 0
    keys = []
    for slot in slots:
        distinct = KeyIndex()
        slot_starts = next_places[slot.nodes]
        for part in slices(len(slot.offsets) - 1, _PART_NODES):
            spans = slot.offsets[part.start : part.stop + 1]
            starts = slot_starts[part]
            lengths = np.diff(spans)
            numbers = np.empty(spans[-1] - spans[0], np.int32)
            distinct.add(slot.values[spans[0] : spans[-1]], numbers)
            places = np.repeat(starts - spans[:-1], lengths) + np.arange(spans[0], spans[-1])
            items[places] = n_items + numbers
            if opens_bag is not None:
                opens_bag[starts[lengths > 0]] = True
        next_places[slot.nodes] += np.diff(slot.offsets)
        keys.append(distinct.keys().copy())
        n_items += len(distinct)
    return SlotIndex(offsets, items, opens_bag, n_items), keys
