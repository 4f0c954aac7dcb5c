"""Trains passes on the CPU, in place in the tables."""

import math
import os
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core import skipgram
from pglite._machine import StopFlag, slices
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted
from pglite.graph.graph import Graph
from pglite.graph.node_type import NodeType
from pglite.tables.sparse_table import SparseTable
from pglite.training.passes import N_USES, Pass

ROLES = ("center", "context")

_LOSS_EVERY = 61  # tiles. A prime, so that the sample does not keep to one place in the walks.
_SHIFT_PER_RATE = 40  # the default rate may shift a centre's scores by 1 in a step; a higher rate loosens the bound


class Outcome(NamedTuple):
    n_tokens: int
    loss: float  # summed over n_pairs sampled pairs
    n_pairs: float


@dataclass
class Trained:
    tables: dict[str, dict[str, SparseTable]]  # by node type and role
    visited: NDArray[np.bool_]  # the nodes that some walk passed through


def chosen_kernel() -> str:
    """The fastest kernel that this CPU runs, unless PGLITE_KERNEL names another."""
    name = os.environ.get("PGLITE_KERNEL") or skipgram.KERNELS[0]
    if name not in skipgram.KERNELS:
        raise ConfigError(f"PGLITE_KERNEL: expected {' or '.join(skipgram.KERNELS)} on this CPU, found {quoted(name)}")
    return name


def untrained_loss(options: TrainOptions) -> float:
    """The loss of a pair and its negatives while all scores are zero."""
    return (1 + options.negatives) * math.log(2)


class Trainer:
    """Threads train different passes at once, without locks, so a run repeats exactly on one thread only."""

    def __init__(self, graph: Graph, options: TrainOptions, n_threads: int, stop: StopFlag | None = None) -> None:
        self._options = options
        self._kernel = chosen_kernel()
        self._stop = (stop or StopFlag()).array
        self._visited = np.zeros(graph.n_nodes, np.bool_)
        self._center_rows, self._context_rows = np.empty((2, graph.n_nodes), np.uintp)
        self._tables = {each.name: self._make_tables(each, n_threads) for each in graph._node_types}

    def _make_tables(self, node_type: NodeType, n_threads: int) -> dict[str, SparseTable]:
        """Every node gets its rows now, so the tables keep their shape and no pass has a key to look up."""
        tables = {role: _new_table(node_type.name, role, self._options, n_threads) for role in ROLES}
        centers, contexts = (table._storage for table in tables.values())
        center_rows, context_rows = self._center_rows[node_type.nodes], self._context_rows[node_type.nodes]
        keys, identities = node_type.keys(), node_type.identities()
        for part in slices(len(keys), (1 << 24) // max(self._options.dim, 16)):
            center_rows[part] = centers.values.addresses(centers.ensure(keys[part], identities[part]))
            context_rows[part] = contexts.values.addresses(contexts.ensure(keys[part]))
        return tables

    def train(self, work: Pass) -> Outcome:
        nodes = work.nodes.astype(np.intp)
        walked = nodes[: work.n_walked]
        self._visited[walked] = True
        loss, n_pairs = skipgram.train(
            work.walks,
            work.lengths,
            work.radii,
            work.pool,
            self._center_rows.take(walked),
            self._context_rows.take(nodes),
            dim=self._options.dim,
            negatives=self._options.negatives,
            n_uses=N_USES,
            lag=work.lag,
            lr=work.lr,
            max_shift=_SHIFT_PER_RATE * self._options.lr,
            loss_every=_LOSS_EVERY,
            kernel=self._kernel,
            stop=self._stop,
        )
        return Outcome(int(work.lengths.sum()), loss, n_pairs)

    def result(self) -> Trained:
        return Trained(self._tables, self._visited)


def _new_table(space: str, role: str, options: TrainOptions, n_threads: int) -> SparseTable:
    seed = np.random.SeedSequence([options.seed, zlib.crc32(f"{space}/{role}".encode())]).generate_state(1, np.uint64)
    init_range = 0 if role == "context" else None  # as in word2vec
    return SparseTable(options.dim, "sgd", options.lr, options.shards, int(seed[0]), n_threads, init_range=init_range)
