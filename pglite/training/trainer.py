"""Trains passes on the CPU, in place in the tables."""

import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats
from pglite._core import skipgram
from pglite._machine import StopFlag, slices
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted
from pglite.graph.graph import Graph
from pglite.graph.slots import Slot
from pglite.tables.sparse_table import SparseTable
from pglite.training.coverage import Coverage
from pglite.training.passes import N_USES, Pass, padded
from pglite.training.slots import SlotTrainer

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


@dataclass
class Trained:
    tables: dict[str, dict[str, SparseTable]]  # by node type and role
    slot_tables: dict[str, SparseTable]
    visited: NDArray[np.bool_]  # the nodes that were in a trained pair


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
        slots: Mapping[str, Slot],
        allowed: NDArray[np.uint8] | None,
        options: TrainOptions,
        n_threads: int,
        stop: StopFlag | None = None,
    ) -> None:
        self._options = options
        self._n_threads = n_threads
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
        self._coverage = Coverage(graph.n_nodes, allowed)
        self._tables: dict[str, dict[str, SparseTable]] = {name: {} for name in graph.node_types}
        self._centers = self._make_side(graph, "center")
        self._contexts = self._centers if options.shared_table else self._make_side(graph, "context")
        self._slot_tables = {name: self._new_table(name, "slot") for name in slots}
        self._slots = SlotTrainer(slots, self._slot_tables, graph.n_nodes, options) if slots else None

    def _make_side(self, graph: Graph, role: str) -> Side:
        """Every node gets its row now, so the tables keep their shape and no pass has a key to look up."""
        addresses = np.empty(graph.n_nodes, np.uintp)
        states = None if self._options.optimizer == "sgd" else np.empty_like(addresses)
        for node_type in graph._node_types:
            table = self._tables[node_type.name][role] = self._new_table(node_type.name, role)
            storage, keys, identities = table._storage, node_type.keys(), node_type.identities()
            for part in slices(len(keys), (1 << 24) // max(self._options.dim, 16)):
                rows = storage.ensure(keys[part], identities[part])
                addresses[node_type.nodes][part] = storage.values.addresses(rows)
                if states is not None and storage.state is not None:
                    states[node_type.nodes][part] = storage.state.addresses(rows)
        return Side(addresses, states)

    def _new_table(self, space: str, role: str) -> SparseTable:
        options = self._options
        seed = np.random.SeedSequence([options.seed, zlib.crc32(f"{space}/{role}".encode())]).generate_state(
            1, np.uint64
        )
        optimizer, lr = (options.slot_optimizer, options.slot_lr) if role == "slot" else (options.optimizer, options.lr)
        table = SparseTable(
            *(options.dim, optimizer, lr, options.shards, int(seed[0]), self._n_threads),
            init_range={"center": options.init_range, "context": 0, "slot": None}[role],  # contexts as in word2vec
            clip=options.clip,
        )
        table._storage.pad_rows(padded(options.dim))
        return table

    def train(self, work: Pass) -> Outcome:
        options, nodes = self._options, work.nodes.astype(np.intp)
        self._coverage.add(work)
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

    def finish(self) -> Trained:
        paired, centers = self._coverage.paired, self._coverage.centers
        if self._slots is not None:
            self._slots.keep_used(paired if self._options.shared_table else centers)
        return Trained(self._tables, self._slot_tables, paired)


def _own(side: Side, nodes: NDArray[np.intp]) -> Side:
    return Side(side.rows.take(nodes), None if side.states is None else side.states.take(nodes))
