"""The input vectors of a batch's nodes, and the way back from their gradients to the tables."""

import numpy as np

from pglite._core import optimizers
from pglite._core.row_store import read_rows
from pglite._support.arrays import Floats, Rows
from pglite.training.gnn.options import GnnOptions
from pglite.training.slot_index import SlotIndex
from pglite.training.slot_pooling import TrainableSlots
from pglite.training.table_group import TableGroup
from pglite.training.tables import padded


class InputRows:
    """Where the rows of a graph's ids and slot values lie."""

    def __init__(self, tables: TableGroup, slots: SlotIndex | None) -> None:
        self.sides = {role: tables.addresses(role) for role in tables.roles}
        self.slots = slots


class BatchInputs:
    """A node is read once, so its id's row takes one step, on the sum of the gradients of all its uses."""

    def __init__(self, rows: InputRows, nodes: Rows, options: GnnOptions, generator: np.random.Generator) -> None:
        self._options = options
        self._ids = rows.sides["center"].take(nodes)
        self._slots = None
        self._with_id = np.arange(len(nodes), dtype=np.int32)
        self.values = np.empty((len(nodes), options.dim), np.float32)
        read_rows(self._ids.rows, self.values)
        if rows.slots is not None:
            bags = rows.slots.bags(nodes)
            self._slots = TrainableSlots(bags, rows.sides["slot"].take(bags.items), options)
            drops_id = (generator.random(len(nodes)) < options.id_dropout) & (self._slots.has_slots > 0)
            self._with_id = self._with_id[~drops_id]
            self.values[drops_id] = 0
            self.values += self._slots.parts[:, : options.dim]
        if options.softsign:
            self._shrinkage = 1 / (1 + np.abs(self.values))
            self.values *= self._shrinkage

    def step(self, grads: Floats, decay: float) -> None:
        """`decay` is the share of the learning rates that is left."""
        options = self._options
        if options.softsign:
            grads = grads * np.square(self._shrinkage)
        if options.dim < padded(options.dim):
            grads = np.pad(grads, [(0, 0), (0, padded(options.dim) - options.dim)])
        n_stepped = len(self._with_id)
        groups = np.full(len(grads), -1, np.int32)
        groups[self._with_id] = np.arange(n_stepped)
        ids = self._ids.take(self._with_id)
        optimizers.Groups(groups, n_stepped, grads).update(
            0,
            ids.rows,
            ids.states,
            dim=options.dim,
            mean=False,
            optimizer=options.optimizer,
            lr=options.lr * decay,
            clip=options.clip or 0,
        )
        if self._slots is not None:
            self._slots.grads = grads
            self._slots.step(options.slot_lr * decay)
