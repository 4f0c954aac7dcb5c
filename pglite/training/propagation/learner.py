"""One step of gradient descent for the whole graph."""

import math
from typing import Any

import numpy as np

from pglite._core.kernels.propagation import padded_width
from pglite._core.row_store import read_rows, write_rows
from pglite._support.arrays import Floats, addresses_of, zero_matrix
from pglite._support.machine import ordered_map, slices
from pglite.graph.adjacency import Adjacency
from pglite.options.run import RunOptions
from pglite.training.propagation.graph import LinkGraph, distinct_links
from pglite.training.propagation.negatives import Denominators
from pglite.training.propagation.propagator import Packed, Propagator
from pglite.training.propagation.settings import StepSettings
from pglite.training.slot_index import SlotIndex
from pglite.training.slot_pooling import SlotRows, TrainableSlots
from pglite.training.table_group import TableGroup
from pglite.training.tables import scale_rows

# Only directions count, so only the ratios of these three lengths of a row matter.
_FIRST_LENGTH = 0.3
_STEP_LENGTH = 0.3
# Rows grow as they are trained. A warm start shrinks them to this, or each night would learn less than the last.
_WARM_LENGTH = 1.2
# Rows that were trained before take this share of a step, and more for the share of all edges that has changed.
_LEAST_PACE = 0.02
_PACE_PER_CHANGE = 3
# A fit of more steps than this takes smaller ones, so that those rows move no further in all.
_PACED_STEPS = 30
_PART_ROWS = 1 << 13
_SLOT_PART_NODES = 1 << 16


class Learner:
    """The loss of an edge is a softmax of its target among all nodes of that type, over the cosines with its source."""

    def __init__(
        self,
        rows: TableGroup | Floats,
        slots: SlotIndex | None,
        options: RunOptions,
        n_negatives: int,
        n_threads: int,
        n_roles: int = 1,
    ) -> None:
        """It trains a run's tables in place, or else a matrix that has a row for each node and no slots.

        Each row is cut evenly among `n_roles` nodes of the graph.
        """
        self._options = options
        self._owner = rows  # The addresses below are good only while it lives.
        self._dim = options.dim // n_roles
        self._slots = None
        if isinstance(rows, TableGroup):
            self._seed = [options.seed, rows.run]
            self._rows = rows.addresses("center").rows
            self._slots = None if slots is None else SlotRows(slots, rows.addresses("slot"), options)
        else:
            self._seed = [options.seed, 0]  # Each night's matrix gets the same noise, so that its lists can stay.
            self._rows = addresses_of(rows)
        self._n_owners = len(self._rows)
        self._rows = np.concatenate([self._rows + np.uintp(4 * self._dim * role) for role in range(n_roles)])
        n_nodes = len(self._rows)
        # Steps collect the negatives' gradient here. Others may use it between steps, and must leave zeros.
        self.scratch: Floats = zero_matrix(n_nodes, padded_width(self._dim))
        self.propagator = Propagator(n_nodes, self._dim, n_threads, self.scratch)
        self._denominators = Denominators(self.propagator.kernels, n_negatives, n_nodes, n_threads)
        self._paces = np.ones(n_nodes, np.float32)  # Each node's row takes this share of a step.
        self._slot_pace = 1.0

    def reset(self) -> None:
        """Start again from random rows, which are the same each time."""
        dim = self._dim
        reach = np.float32(_FIRST_LENGTH * math.sqrt(12 / dim))

        def reset_part(part: slice) -> None:
            random = np.random.default_rng([*self._seed, 0, part.start])
            write_rows(self._rows[part], (random.random((part.stop - part.start, dim), np.float32) - 0.5) * reach)

        list(ordered_map(reset_part, slices(len(self._rows), _PART_ROWS), self.propagator.n_threads))
        if self._slots is not None:
            self._slots.restart(0)

    def shrink(self, graph: LinkGraph) -> None:
        """Start from an earlier run's rows, all scaled by one factor."""
        linked = np.flatnonzero(graph.links.degrees())
        sample = np.empty((min(len(linked), _PART_ROWS), self._dim), np.float32)
        read_rows(self._rows[linked[:: len(linked) // len(sample)][: len(sample)]], sample)
        factor = min(1.0, _WARM_LENGTH / float(np.median(np.linalg.norm(sample, axis=1))))
        scale_rows(self._rows[linked], self._dim, factor)
        if self._slots is not None:
            self._slots.restart(factor)

    def pace_by(self, graph: LinkGraph, learned: Adjacency, n_steps: int, new_slot_share: float = 0) -> None:
        """Let rows move by how much they have to learn, so that lists stay as they are where nothing has changed.

        The rows were last trained on the pairs in `learned`.
        """
        degrees = graph.links.degrees()
        n_shared = graph.links.filter(graph.links.among(learned)).degrees()
        n_pairs = np.maximum(degrees, distinct_links(learned).degrees())
        own_shares = (n_pairs - n_shared) / np.maximum(n_pairs, 1)
        common_pace = _LEAST_PACE + _PACE_PER_CHANGE * max(1 - n_shared.sum() / n_pairs.sum(), new_slot_share)
        common_pace *= min(1, _PACED_STEPS / n_steps)
        self._paces = np.minimum(common_pace + np.sqrt(own_shares), 1).astype(np.float32)
        self._slot_pace = float(self._paces[degrees > 0].mean())

    def units(self, graph: LinkGraph, n_hops: int) -> Packed:
        """Every node's vector at length 1, from its row and its slots."""
        propagator = self.propagator

        def pack_part(part: slice) -> None:
            found = self._slots_of(part)
            slot_parts = None if found is None else np.ascontiguousarray(found[0].parts[found[1]])
            propagator.kernels.pack_rows(self._rows[part], slot_parts, propagator.inputs[part])

        propagator.on_parts(graph, pack_part)
        return propagator.units(graph, n_hops)

    def step(self, graph: LinkGraph, settings: StepSettings, number: int, size: float = 1) -> float:
        """Take the step of that number, counted from 1, at that share of its size. Returns the mean loss before it."""
        propagator = self.propagator
        kernels = propagator.kernels
        units = self.units(graph, settings.hops)
        random = np.random.default_rng([*self._seed, number])
        loss = self._denominators.push_apart(graph, units, settings, random, self.scratch)
        source_scales = graph.source_scales(settings.source_power)
        edges = graph.edges(source_scales)

        def attract(part: slice) -> float:
            return kernels.attract(
                edges, units, propagator.lengths, self.scratch, propagator.inputs, part.start, part.stop
            )

        loss -= sum(ordered_map(attract, graph.parts, propagator.n_threads)) / settings.temperature
        grads = propagator.sums(graph, settings.hops)
        self._update_rows(graph, grads, size)
        self._update_slots(grads, size)
        masses = (ranking.strengths * source_scales[ranking.sources] for ranking in graph.rankings)
        return loss / sum(float(own.sum(dtype=np.float64)) for own in masses)

    def _update_rows(self, graph: LinkGraph, grads: Packed, size: float) -> None:
        """Only a gradient's direction counts. In a fit of tens of steps, any memory of earlier ones slows it down."""
        kernels = self.propagator.kernels
        distances = self._paces * np.float32(size * _STEP_LENGTH)
        self.propagator.on_parts(graph, lambda part: kernels.descend(grads[part], self._rows[part], distances[part]))

    def _update_slots(self, grads: Packed, size: float) -> None:
        """Nodes share slot rows, so their parts take turns."""
        kernels = self.propagator.kernels
        for part in slices(len(self._rows), _SLOT_PART_NODES):
            found = self._slots_of(part)
            if found is None:
                return
            slots, own = found
            unpacked = np.empty((part.stop - part.start, kernels.width), np.float32)
            kernels.gather(grads, np.arange(part.start, part.stop, dtype=np.int32), unpacked)
            slots.grads[own] = unpacked[:, : self._dim]
            slots.step(size * self._slot_pace * self._options.slot_lr)

    def _slots_of(self, part: slice) -> tuple[TrainableSlots, tuple[Any, ...]] | None:
        """The slots of these nodes, and which numbers of their parts each node has in its role."""
        if self._slots is None:
            return None
        roles, nodes = np.divmod(np.arange(part.start, part.stop, dtype=np.int32), self._n_owners)
        if self._n_owners == len(self._rows):
            return self._slots.of(nodes), np.s_[:, : self._dim]
        return self._slots.of(nodes), (
            np.arange(len(nodes))[:, None],
            roles[:, None] * self._dim + np.arange(self._dim),
        )
