"""Buckets on a cluster. Each worker keeps one partition of centres, and borrows the contexts from the others."""

from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from pglite._core.row_store import read_rows, write_rows
from pglite._support.arrays import Floats, addresses_of
from pglite._support.machine import StopFlag, ceil_div, slices
from pglite.backends.partitioned.pairs import Buckets, Drawn, PairRun, PairSource, join_runs
from pglite.backends.partitioned.table import RowsByNode
from pglite.backends.partitioned.trainer import BucketTrainer
from pglite.backends.partitioned.turns import Assignment, TurnTrainer
from pglite.backends.partitioned.walkers import PlannedWalker, SweepingWalker
from pglite.backends.ray.cluster import Cluster
from pglite.backends.ray.session import require_store
from pglite.graph.walking.walks import WalkPlan
from pglite.scratch.partitions import Partitions
from pglite.training.newcomers import start_from_neighbors
from pglite.training.skipgram.effort import draws_for_a_position
from pglite.training.skipgram.kernel import Outcome
from pglite.training.table_group import TableGroup
from pglite.training.tables import Side, padded, widths_of

# Every worker borrows all contexts in a sweep, so sweeps are this much longer than from disk.
SWEEP_FACTOR = 2
_LEAST_SWEEP_POSITIONS = 1 << 20  # A sweep of a small graph would otherwise be nothing but messages.
_FEWEST_RUN_PAIRS = 1 << 21
_RUNS_IN_A_SHARE = 4
_CONTEXT_BYTES = 32 << 20
_MOST_CONTEXTS_IN_A_TURN = 8
_FEWEST_CENTER_STRIPES = 4


class ClusterTrainer(BucketTrainer):
    _scratch: Cluster
    _n_moved: int | None = None

    def _start_newcomers(self, tables: TableGroup) -> None:
        start_from_neighbors(tables, self._graph.undirected, RowsByNode(self._graph, tables))

    def _walker(self) -> SweepingWalker | PlannedWalker:
        if self._graph.scratch is not None:
            return super()._walker()
        plan = WalkPlan(self._routes, self._options, self._n_threads)
        require_store(plan, self._options)
        return PlannedWalker(plan)

    def _worker_threads(self) -> int:
        return self._scratch.n_threads

    def _positions_in_a_sweep(self) -> int:
        return max(_LEAST_SWEEP_POSITIONS, SWEEP_FACTOR * super()._positions_in_a_sweep())

    def _partitions(self, row_bytes: int) -> tuple[Partitions, Partitions]:
        n_nodes = self._graph.n_nodes
        n_workers = self._scratch.n_workers
        if self._options.shared_table:
            both = Partitions(n_nodes, 2 * n_workers, row_bytes)
            return both, both
        n_in_a_turn = min(ceil_div(n_nodes * row_bytes, n_workers * _CONTEXT_BYTES), _MOST_CONTEXTS_IN_A_TURN)
        # Unless the graph is small, a partition of centres is then just what its worker holds.
        centers = Partitions(n_nodes, n_workers, row_bytes, _FEWEST_CENTER_STRIPES)
        return centers, Partitions(n_nodes, n_workers * n_in_a_turn, row_bytes)

    def _draw(self, buckets: Buckets, seed: int, walks: range) -> Iterator[Drawn]:
        cluster = self._scratch
        if self._n_moved is None:
            self._n_moved = cluster.total_moved()
        n_each = ceil_div(len(walks), cluster.n_workers * cluster.n_threads)
        shares = (walks[part] for part in slices(len(walks), n_each))
        # Each run goes to all workers in pieces, so there must be few of them however large the graph is.
        n_pairs = n_each * self._options.walk_length * draws_for_a_position(self._options)
        run_pairs = max(_FEWEST_RUN_PAIRS, ceil_div(n_pairs, _RUNS_IN_A_SHARE))
        return cluster.map(partial(PairSource.draw, self._source, buckets, run_pairs, 1, seed), shares, 1)

    def _arranged(self, runs: list[list[PairRun]]) -> list[list[PairRun]]:
        """Every round's assignments name their runs, so each worker joins its own into one."""
        cluster = self._scratch
        joined = []
        for center, own in enumerate(runs):
            offsets = np.sum([run.offsets for run in own], axis=0)
            pairs = cluster.zeros((int(offsets[-1]), 2), np.int32, worker=center % cluster.n_workers)
            joined.append(PairRun(pairs.as_array(), offsets))
        list(cluster.each(join_runs, zip(runs, joined, strict=True)))
        return [[run] for run in joined]

    def _train_round(self, assignments: list[Assignment]) -> Generator[Outcome, None, None]:
        """Each worker trains a copy of the slots' rows. A row then takes the mean of the changes that it got."""
        side = self._slot_rows
        addresses = [] if side is None else [each for each in (side.rows, side.states) if each is not None]
        widths = [padded(self._options.dim), *widths_of(self._options, "slot")[1:]]
        before = [np.empty((len(own), width), np.float32) for own, width in zip(addresses, widths, strict=False)]
        for own, matrix in zip(addresses, before, strict=True):
            read_rows(own, matrix)
        sums = [np.zeros_like(matrix) for matrix in before]
        counts = np.zeros((len(before[0]) if before else 0, 1), np.float32)
        totals = np.zeros(3)
        for outcome, after in self._scratch.each(partial(_take_turn, self._turns, before), assignments):
            totals += outcome
            for total, old, new in zip(sums, before, after, strict=True):
                total += new - old
            if after:
                counts += (after[0] != before[0]).any(axis=1, keepdims=True)
        for own, total, old in zip(addresses, sums, before, strict=True):
            write_rows(own, old + total / counts.clip(min=1))

        n_before, self._n_moved = self._n_moved or 0, self._scratch.total_moved()
        slot_bytes = 2 * len(assignments) * sum(matrix.nbytes for matrix in before)
        loss, n_measured, n_pairs = totals.tolist()
        yield Outcome(0, loss, n_measured, n_pairs, 0, n_bytes=self._n_moved - n_before + slot_bytes, progress=n_pairs)


def _take_turn(turns: TurnTrainer, slot_rows: list[Floats], assignment: Assignment) -> tuple[list[float], list[Floats]]:
    """Returns the sums of the loss, the measured pairs and all pairs, and the slots' rows afterwards."""
    own = [matrix.copy() for matrix in slot_rows]
    side = Side(addresses_of(own[0]), addresses_of(own[1]) if own[1:] else None) if own else None
    sums = np.zeros(3)
    for outcome in turns.train(assignment, side, StopFlag()):
        sums += (outcome.loss, outcome.n_measured, outcome.n_pairs)
    return sums.tolist(), own
