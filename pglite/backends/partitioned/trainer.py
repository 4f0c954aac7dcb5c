"""Skip-gram with only some of the rows in each process. docs/reference/disk.md tells how, and why."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from pglite._support.machine import ceil_div, free_memory
from pglite.backends.partitioned.bucket import Rules
from pglite.backends.partitioned.pairs import Buckets, Drawn, PairRun, PairSource
from pglite.backends.partitioned.table import FiledTable, files_of
from pglite.backends.partitioned.turns import Assignment, TurnTrainer
from pglite.backends.partitioned.walkers import PlannedWalker, SweepingWalker
from pglite.graph.node_type import type_codes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes
from pglite.graph.walking.sampling import negative_weights
from pglite.graph.walking.walks import Schedule
from pglite.scratch.arrays import Scratch
from pglite.scratch.partitions import Partitions, rounds_of
from pglite.training.pairs.trainer import PairTrainer
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.effort import draws_for_a_position, positions_in_a_sweep
from pglite.training.skipgram.kernel import Outcome, kernel_settings
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import decay
from pglite.training.skipgram.trainer import positions_in_a_pass
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Arrays

_WALK_POSITIONS = 24  # A walk counts for at least this many, since it takes memory of its own.
_FEWEST_SWEEPS = 3
# These shares of the free memory go to the centres, and to each of two partitions of contexts.
_CENTER_SHARE = 0.78
_CONTEXT_SHARE = 0.05
_PARTITION_NODE_BYTES = 24  # This covers the number of a node in memory, its address, and its entry for negatives.
_SPARE_BYTES = 48 << 20
_THREAD_BYTES = 8 << 20
_RUN_PAIR_BYTES = 64  # A pair is held twice while it is sorted, beside the walks and with room to spare.
_FEWEST_RUN_PAIRS = 1 << 18
_MOST_RUN_PAIRS = 1 << 24
_BATCH_PAIRS = 1 << 15
_BATCH_PAIRS_ON_A_GPU = 1 << 20


def partition_counts(table_bytes: int, n_threads: int) -> tuple[int, int]:
    """How many partitions the centres get, and how many the contexts."""
    room = max(free_memory() - _SPARE_BYTES - n_threads * _THREAD_BYTES, free_memory() // 2, 1 << 20)
    return ceil_div(table_bytes, int(_CENTER_SHARE * room)), ceil_div(table_bytes, int(_CONTEXT_SHARE * room))


@dataclass
class _Sweep:
    """Some passes' walks, whose pairs are trained bucket by bucket."""

    passes: range
    tokens: list[int]  # Each worker has walked so many positions.
    n_pairs: int
    plan: list[int]  # Two sweeps of the same passes that agree in this have the same rounds.
    n_rounds: int
    rounds: list[list[Assignment]]  # These are still to come, from the last to the first.


class BucketTrainer(PairTrainer[SkipGramOptions]):
    """This one works in one process. A checkpoint may come after any round.

    A run that goes on from it with other partitions takes the whole sweep again.
    """

    def __init__(
        self, graph: TypedGraph, routes: Routes, options: SkipGramOptions, warn: Callable[[str], None], scratch: Scratch
    ) -> None:
        super().__init__(graph, routes, options, warn)
        self._scratch = scratch
        self._sweep: _Sweep | None = None

    def finish(self) -> None:
        self.snapshot()
        self._coverage.mark_trained(self._tables, self._slots)
        del self._source, self._turns, self._files

    def snapshot(self) -> Arrays:
        coverage = self._coverage
        if hasattr(self, "_source"):
            for bits in self._scratch.each(partial(PairSource.covered, self._source), range(self._scratch.n_workers)):
                coverage.paired |= np.unpackbits(bits[0], count=self._graph.n_nodes).view(np.bool_)
                coverage.centers |= np.unpackbits(bits[1], count=self._graph.n_nodes).view(np.bool_)
        return {"paired": coverage.paired, "centers": coverage.centers}

    def _start_newcomers(self, tables: TableGroup) -> None:
        """Their neighbours' rows lie all over the disk, so they start at random."""

    def _prepare(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> tuple[int, int]:
        graph = self._graph
        options = self._options
        scratch = self._scratch
        allowed = self._routes.allowed
        self._tables = tables
        self._slots = slots
        self._slot_rows = None if slots is None else tables.addresses("slot")
        self._coverage = Coverage(graph.n_nodes, allowed, saved)
        self._schedule = Schedule(len(self._routes.starts), options, positions_in_a_pass(graph, slots))

        n_draws = draws_for_a_position(options)
        types = None if allowed is None else type_codes(graph.node_types)
        source = PairSource(self._walker(), graph.n_nodes, options.window, n_draws, types, allowed)
        self._source = scratch.share(source)

        # A walk's position pays the penalty once, and not for each of its pairs.
        n_pairs = options.window + 1
        settings = kernel_settings(options, len(graph.node_types), None)
        settings = settings._replace(pair_weight=n_pairs / n_draws, weight_decay=options.weight_decay / n_pairs)
        self._files = {role: files_of(graph, tables, role) for role in tables.node_roles}
        weights = negative_weights(graph.undirected, graph.type_offsets, options.negative_power, self._n_threads)
        state_offset = cast(FiledTable, tables.spaces_of("center")[0].table).state_offset
        rules = Rules(options, settings, weights, graph.type_offsets, slots, state_offset)
        self._turns = scratch.share(TurnTrainer(self._files, rules, self._worker_threads()))
        return self._schedule.n_passes, scratch.n_workers

    def _train_passes(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        while passes:
            sweep = self._sweep = self._sweep or self._start_sweep(epoch, passes)
            with closing(self._train_round(sweep.rounds.pop())) as outcomes:
                for outcome in outcomes:
                    yield outcome._replace(progress=len(sweep.passes) * (outcome.progress or 0) / max(1, sweep.n_pairs))
            self._state.rounds_done = (sweep.plan, sweep.n_rounds - len(sweep.rounds)) if sweep.rounds else None
            if not sweep.rounds:
                for worker, n_tokens in enumerate(sweep.tokens):
                    yield Outcome(n_tokens, 0, 0, 0, 0 if worker else len(sweep.passes), worker, progress=0)
                passes = passes[len(sweep.passes) :]
                self._sweep = None
            del sweep  # The next one needs its room in the scratch.
            if is_due():
                return

    def _start_sweep(self, epoch: int, passes: range) -> _Sweep:
        options = self._options
        schedule = self._schedule
        n_workers = self._scratch.n_workers
        n_walks = len(schedule.walks_of(epoch, 0, schedule.n_passes))
        n_positions = n_walks * max(options.walk_length, _WALK_POSITIONS)
        n_sweeps = max(_FEWEST_SWEEPS, ceil_div(n_positions, self._positions_in_a_sweep()))
        passes = passes[: ceil_div(schedule.n_passes, n_sweeps)]
        walks = schedule.walks_of(epoch, passes.start, len(passes))
        random = np.random.default_rng([options.seed, epoch, passes.start])

        _, file = self._files["center"][0]
        centers, contexts = self._partitions(file.row_bytes)
        drawn = list(self._draw(Buckets(centers, contexts, self._scratch.shelf()), int(random.integers(2**62)), walks))
        runs = [[own[center] for each in drawn for own in each.runs] for center in range(centers.count)]
        runs = self._arranged(runs)
        n_pairs = sum(len(run.pairs) for own in runs for run in own)
        tokens = [sum(each.n_tokens for each in drawn[worker::n_workers]) for worker in range(n_workers)]

        # The rate is the same for a whole sweep, or the last partitions would learn less than the first.
        lr = options.lr * decay(schedule.done_before((walks.start + walks.stop) // 2))
        most_pairs = _BATCH_PAIRS
        if self._slots is not None:  # Slots take a step for as many walks as in memory.
            most_pairs = schedule.walks_per_pass * options.walk_length * draws_for_a_position(options)
        size = _BATCH_PAIRS_ON_A_GPU if options.device == "cuda" and self._slots is None else most_pairs
        rounds = [
            [
                Assignment(turn, runs[turn.center], centers, contexts, lr, size, int(random.integers(2**62)))
                for turn in turns
            ]
            for turns in rounds_of(centers, contexts, n_workers, random)
        ]
        plan = [n_pairs, centers.count, contexts.count, n_workers]
        last_plan, n_done = self._state.rounds_done or ([], 0)
        to_come = rounds[: len(rounds) - n_done] if last_plan == plan else rounds
        return _Sweep(passes, tokens, n_pairs, plan, len(rounds), to_come)

    def _walker(self) -> SweepingWalker | PlannedWalker:
        return SweepingWalker(self._graph.walkable, self._routes.starts, self._options.walk_length, self._scratch)

    def _worker_threads(self) -> int:
        return self._n_threads

    def _positions_in_a_sweep(self) -> int:
        return positions_in_a_sweep(self._options, self._graph.n_nodes)

    def _partitions(self, row_bytes: int) -> tuple[Partitions, Partitions]:
        """Those of the centres and those of the contexts. With a shared table, they are the same."""
        n_nodes = self._graph.n_nodes
        n_centers, n_contexts = partition_counts(n_nodes * (row_bytes + _PARTITION_NODE_BYTES), self._n_threads)
        if self._options.shared_table:
            both = Partitions(n_nodes, 2 * n_centers, row_bytes)
            return both, both
        return Partitions(n_nodes, n_centers, row_bytes), Partitions(n_nodes, n_contexts, row_bytes)

    def _draw(self, buckets: Buckets, seed: int, walks: range) -> Iterator[Drawn]:
        """The shares go to the workers in turn."""
        n_threads = self._scratch.n_threads
        run_pairs = min(max(_FEWEST_RUN_PAIRS, free_memory() // (n_threads * _RUN_PAIR_BYTES)), _MOST_RUN_PAIRS)
        yield self._source.draw(buckets, run_pairs, n_threads, seed, walks)

    def _arranged(self, runs: list[list[PairRun]]) -> list[list[PairRun]]:
        """The runs of each partition of centres, as its turns will read them."""
        return runs

    def _train_round(self, assignments: list[Assignment]) -> Generator[Outcome, None, None]:
        """An outcome's progress counts pairs."""
        for assignment in assignments:
            yield from self._turns.train(assignment, self._slot_rows, self._stop)
