"""Rows for slot values without training: a truncated SVD of the nodes' tf-idf vectors."""

import numpy as np

from pglite._core.kernels.factors import add_gram_product
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import ceil_div, run_parts, slices
from pglite.graph.slots import Slot
from pglite.graph.typed_graph import TypedGraph
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.vectors.features.linear import best_rotation, orthonormal

# Subspace iteration needs few steps here, since only the span counts and not the order of its axes.
_STEPS = 6
_MIN_BAG_VALUES = 2
_MAX_BLOCK_WIDTH = 64
_PART_NODES = 1 << 16


def suits_factoring(slot: Slot, dim: int) -> bool:
    """An SVD learns from values that occur together. Of single values such as brands, it could keep only `dim`."""
    return len(slot.values) >= _MIN_BAG_VALUES * slot.n_covered() or slot.n_distinct <= dim


def factor_slots(graph: TypedGraph, tables: TableGroup, names: list[str], n_threads: int) -> None:
    """Set the rows of those slots' values, from the nodes with edges. The rows that are there are the first guess."""
    spaces = [tables.slots[name] for name in names]
    index = tables.add_slot_rows(names, graph.n_nodes, "sqrt")
    is_linked = graph.degrees() > 0
    n_holders = np.zeros(index.n_items, np.int64)
    for part in slices(len(is_linked), _PART_NODES):
        offsets = index.offsets[part.start : part.stop + 1]
        np.add.at(n_holders, index.items[offsets[0] : offsets[-1]][is_linked[part].repeat(np.diff(offsets))], 1)
    nodes = np.flatnonzero(is_linked & (np.diff(index.offsets) > 0)).astype(np.int32)
    if not len(nodes):
        return
    idf = (1 + np.log(np.maximum(1, (1 + len(nodes)) / (1 + n_holders)))).astype(np.float32)[:, None]
    is_inherited = np.concatenate([space.table.counts(space.keys) > 0 for space in spaces])
    rows = np.vstack([space.table.get(space.keys) for space in spaces])
    inherited_rows = rows[is_inherited]
    for _ in range(_STEPS):
        _multiply_by_gram(index, nodes, rows, n_threads)
        rows *= idf
        rows = orthonormal(rows)
        rows *= idf
    # Values that a warm start carries keep their rows, so the others must not turn away from them.
    if len(inherited_rows):
        rows = rows @ best_rotation(rows[is_inherited].T @ inherited_rows)
    first = 0
    for space in spaces:
        held = np.flatnonzero(n_holders[first : first + len(space.keys)])
        space.table.set(space.keys[held], rows[first + held])
        space.table.increment_counts(space.keys[held])
        first += len(space.keys)


def _multiply_by_gram(index: SlotIndex, nodes: Rows, rows: Floats, n_threads: int) -> None:
    """Columns do not mix, so each thread takes its own and the result does not depend on their number."""

    def multiply(columns: slice) -> None:
        before = np.ascontiguousarray(rows[:, columns])
        after = np.zeros_like(before)
        for part in slices(len(nodes), _PART_NODES):
            add_gram_product(index.offsets, index.items, nodes[part], before, after)
        rows[:, columns] = after

    width = min(_MAX_BLOCK_WIDTH, 16 * ceil_div(rows.shape[1], 16 * n_threads))
    run_parts(multiply, slices(rows.shape[1], width), n_threads)
