"""Trains passes on the CPU, in place in the tables."""

import math
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats
from pglite._core import skipgram
from pglite._machine import StopFlag, slices
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted
from pglite.graph.graph import Graph
from pglite.training.coverage import Coverage
from pglite.training.newcomers import start_from_neighbors
from pglite.training.passes import N_USES, Pass, padded
from pglite.training.slots import SlotTrainer
from pglite.training.spaces import Spaces

_SHIFT_PER_RATE = 40  # the default rate may shift a centre's scores by 1 in a step; a higher rate loosens the bound


class Outcome(NamedTuple):
    n_tokens: int
    loss: float  # summed over n_measured pairs
    n_measured: float
    n_pairs: float


class Side(NamedTuple):
    """For the kernel: the centres or the targets of a pass, by pass-local number."""

    rows: NDArray[np.uintp]
    states: NDArray[np.uintp] | None = None
    slot_parts: Floats | None = None
    slot_grads: Floats | None = None
    has_slots: NDArray[np.uint8] | None = None


class Method(NamedTuple):
    """For the kernel: what is the same in every pass."""

    kernel: str
    dim: int
    negatives: int
    loss: str
    margin: float
    temperature: float
    softsign: bool
    optimizer: str
    clip: float  # 0 for none
    weight_decay: float
    max_shift: float
    n_types: int
    allowed: NDArray[np.uint8] | None
    n_uses: int = N_USES
    loss_every: int = 61  # tiles. A prime, so that the sample does not keep to one place in the walks.


def chosen_kernel() -> str:
    """The fastest kernel that this CPU runs, unless PGLITE_KERNEL names another."""
    name = os.environ.get("PGLITE_KERNEL") or skipgram.KERNELS[0]
    if name not in skipgram.KERNELS:
        raise ConfigError(f"PGLITE_KERNEL: expected {' or '.join(skipgram.KERNELS)} on this CPU, found {quoted(name)}")
    return name


def untrained_loss(options: TrainOptions) -> float:
    """The loss of a pair and its negatives while all scores are zero."""
    k = options.negatives
    losses = {"sigmoid": (1 + k) * math.log(2), "nce": math.log(1 + k), "hinge": k * options.margin}
    return losses[options.loss] + options.simgcl * math.log(2 + 2 * k)


class Trainer:
    """Threads train different passes at once, without locks, so a run repeats exactly on one thread only."""

    def __init__(
        self,
        graph: Graph,
        spaces: Spaces,
        allowed: NDArray[np.uint8] | None,
        options: TrainOptions,
        stop: StopFlag | None = None,
    ) -> None:
        self._options = options
        self._graph = graph
        self._spaces = spaces
        self._stop = (stop or StopFlag()).array
        self._method = Method(
            *(chosen_kernel(), options.dim, options.negatives, options.loss, options.margin, options.temperature),
            softsign=options.softsign,
            optimizer=options.optimizer,
            clip=options.clip or 0,
            weight_decay=options.weight_decay,
            max_shift=_SHIFT_PER_RATE
            * options.lr
            * (min(1, options.temperature) if options.loss == "nce" or options.simgcl else 1),
            n_types=len(graph._node_types),
            allowed=allowed,
        )
        self.coverage = Coverage(graph.n_nodes, allowed)
        self._centers = self._make_side(graph, "center")
        self._contexts = self._centers if options.shared_table else self._make_side(graph, "context")
        slots, tables = spaces.slot_values, {name: spaces.slots[name].table for name in spaces.slot_values}
        self._slots = SlotTrainer(slots, tables, graph.n_nodes, options) if slots else None

    def start_newcomers(self) -> None:
        sides = [self._centers.rows, self._contexts.rows][: 2 - self._options.shared_table]
        trained = self._spaces.ever_trained(self._graph)
        start_from_neighbors(sides, padded(self._options.dim), trained, self._graph._undirected)

    def _make_side(self, graph: Graph, role: str) -> Side:
        """Every node gets its row now, so the tables keep their shape and no pass has a key to look up."""
        addresses = np.empty(graph.n_nodes, np.uintp)
        states = None if self._options.optimizer == "sgd" else np.empty_like(addresses)
        for node_type in graph._node_types:
            space = self._spaces.types[node_type.name]
            storage, keys, identities = space.tables[role]._storage, space.keys, node_type.identities()
            for part in slices(len(keys), (1 << 24) // max(self._options.dim, 16)):
                rows = storage.ensure(keys[part], identities[part])
                addresses[node_type.nodes][part] = storage.values.addresses(rows)
                if states is not None and storage.state is not None:
                    states[node_type.nodes][part] = storage.state.addresses(rows)
        return Side(addresses, states)

    def train(self, work: Pass) -> Outcome:
        options, nodes = self._options, work.nodes.astype(np.intp)
        self.coverage.add(work)
        n_centers = len(nodes) if options.shared_table else work.n_walked
        centers = _own(self._centers, nodes[:n_centers])
        if self._slots is not None:
            pooled = self._slots.pull(work.nodes[:n_centers])
            centers = centers._replace(slot_parts=pooled.parts, slot_grads=pooled.grads, has_slots=pooled.has_slots)
        targets = centers if options.shared_table else _own(self._contexts, nodes)
        sums = skipgram.train(work, centers, targets, self._method, self._stop)
        if self._slots is not None:
            self._slots.push(pooled, options.slot_lr * work.lr / options.lr)
        return Outcome(int(work.lengths.sum()), *sums)

    def finish(self) -> None:
        """Count this run for the keys that it trained. Training cannot go on after."""
        paired, centers = self.coverage.paired, self.coverage.centers
        for node_type in self._graph._node_types:
            space = self._spaces.types[node_type.name]
            for table in space.tables.values():
                table._storage.index.counters()[table._storage.find(space.keys), 0] += paired[node_type.nodes]
        if self._slots is not None:
            self._slots.keep_used(paired if self._options.shared_table else centers)


def _own(side: Side, nodes: NDArray[np.intp]) -> Side:
    return Side(side.rows.take(nodes), None if side.states is None else side.states.take(nodes))
