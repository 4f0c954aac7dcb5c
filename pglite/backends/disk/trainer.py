"""Skip-gram with only some of the rows in memory. docs/reference/disk.md tells how, and why."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.kernels import skipgram
from pglite._support.arrays import Rows
from pglite._support.machine import ceil_div, free_memory, ordered_map, release_memory
from pglite._support.scratch import FiledArray, Scratch
from pglite.backends.disk.pairs import Buckets, SweepingWalker
from pglite.backends.disk.partitions import HeldPartition, Partitions
from pglite.backends.disk.table import DiskTable
from pglite.graph.routes import Routes
from pglite.graph.sampling import negative_table, negative_weights
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import Schedule
from pglite.training.pairs.trainer import PairTrainer
from pglite.training.skipgram.kernel import Outcome, kernel_settings, train_pass
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import N_USES, Pass, decay
from pglite.training.skipgram.trainer import positions_in_a_pass
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.tables import Side
from pglite.training.trainer import Arrays

POSITIONS_IN_A_SWEEP = 8  # A sweep's walks have this many positions for each node.
_WALK_POSITIONS = 24  # A walk counts for at least this many, since it takes memory of its own.
_FEWEST_SWEEPS = 3
# The pairs of a walk say much the same, so one is drawn for about this many, and takes a step as large as theirs.
_PAIRS_FOR_A_DRAW = 4
# These shares of the free memory go to the centres, and to each of two partitions of contexts.
_CENTER_SHARE = 0.78
_CONTEXT_SHARE = 0.05
_BATCH_PAIRS = 1 << 15
_PARTITION_NODE_BYTES = 12  # This covers the number of a node in memory, and its entry for negatives.
_SPARE_BYTES = 48 << 20
_THREAD_BYTES = 8 << 20
_FEWEST_FRESH_NEGATIVES = 4
_LAG = 4


def draws_for_a_position(window: int) -> int:
    return ceil_div(window + 1, _PAIRS_FOR_A_DRAW)


def partition_counts(table_bytes: int, n_threads: int) -> tuple[int, int]:
    """How many partitions the centres get, and how many the contexts."""
    room = max(free_memory() - _SPARE_BYTES - n_threads * _THREAD_BYTES, free_memory() // 2, 1 << 20)
    return ceil_div(table_bytes, int(_CENTER_SHARE * room)), ceil_div(table_bytes, int(_CONTEXT_SHARE * room))


@dataclass
class _Sweep:
    """Some passes' walks, whose pairs are trained bucket by bucket."""

    passes: range
    n_tokens: int
    lr: float
    buckets: Buckets
    pending: list[int]  # These partitions of centres are still to come.
    random: np.random.Generator


class BucketTrainer(PairTrainer[SkipGramOptions]):
    """A checkpoint may come after any partition of centres. A run that goes on from it takes that sweep again."""

    def __init__(
        self, graph: TypedGraph, routes: Routes, options: SkipGramOptions, warn: Callable[[str], None], scratch: Scratch
    ) -> None:
        super().__init__(graph, routes, options, warn)
        self._scratch = scratch
        self._sweep: _Sweep | None = None

    def finish(self) -> None:
        for role in self._tables.node_roles:
            self._tables.mark_trained(role, self._paired)
        if self._slots is not None:
            self._tables.mark_trained("slot", self._slots.used_by(self._paired))
        del self._files, self._walker, self._weights

    def snapshot(self) -> Arrays:
        return {"paired": self._paired, "centers": self._paired}

    def _start_newcomers(self, tables: TableGroup) -> None:
        """Their neighbours' rows lie all over the disk, so they start at random."""

    def _prepare(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> tuple[int, int]:
        graph = self._graph
        options = self._options
        self._tables = tables
        self._slots = slots
        if slots is not None:
            self._slot_rows = tables.addresses("slot")
        self._files = {role: self._files_of(role) for role in tables.node_roles}
        self._paired = np.zeros(graph.n_nodes, np.bool_) if saved is None else saved["paired"].copy()
        self._weights = negative_weights(graph.undirected, graph.type_offsets, options.negative_power, self._n_threads)
        self._walker = SweepingWalker(graph.walkable, self._routes.starts, self._scratch)
        self._schedule = Schedule(len(self._routes.starts), options, positions_in_a_pass(graph, slots))
        self._settings = kernel_settings(options, len(graph.node_types), None)
        self._n_draws = draws_for_a_position(options.window)
        self._weighed_options = replace(options, lr=options.lr * (options.window + 1) / self._n_draws)
        return self._schedule.n_passes, 1

    def _files_of(self, role: str) -> list[tuple[slice, FiledArray]]:
        both = zip(self._graph.node_types, self._tables.spaces_of(role), strict=True)
        return [(each.nodes, cast(DiskTable, space.tables[role]).led_by(space.keys)) for each, space in both]

    def _train_passes(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        while passes:
            sweep = self._sweep = self._sweep or self._start_sweep(epoch, passes)
            yield from self._train_partition(sweep, sweep.pending.pop())
            if not sweep.pending:
                yield Outcome(sweep.n_tokens, 0, 0, 0, len(sweep.passes), progress=0)
                passes = passes[len(sweep.passes) :]
                self._sweep = None
            del sweep  # The next one needs its room on the disk.
            if is_due():
                return

    def _start_sweep(self, epoch: int, passes: range) -> _Sweep:
        options = self._options
        schedule = self._schedule
        n_nodes = self._graph.n_nodes
        n_walks = len(schedule.walks_of(epoch, 0, schedule.n_passes))
        n_positions = n_walks * max(options.walk_length, _WALK_POSITIONS)
        n_sweeps = max(_FEWEST_SWEEPS, ceil_div(n_positions, POSITIONS_IN_A_SWEEP * n_nodes))
        passes = passes[: ceil_div(schedule.n_passes, n_sweeps)]
        walks = schedule.walks_of(epoch, passes.start, len(passes))
        random = np.random.default_rng([options.seed, epoch, passes.start])

        _, file = self._files["center"][0]
        row_bytes = file.shape[1] * file.dtype.itemsize
        counts = partition_counts(n_nodes * (row_bytes + _PARTITION_NODE_BYTES), self._n_threads)
        centers, contexts = (Partitions(n_nodes, count, row_bytes) for count in counts)
        buckets = Buckets(centers, contexts, self._scratch)
        steps = self._walker.walk(walks, options.walk_length, random)
        buckets.fill(steps, options.window, self._n_draws, int(random.integers(2**62)), self._paired)
        # The rate is the same for a whole sweep, or the last partitions would learn less than the first.
        lr = self._weighed_options.lr * decay(schedule.done_before((walks.start + walks.stop) // 2))
        n_tokens = sum(int(np.count_nonzero(nodes >= 0)) for nodes in steps)
        return _Sweep(passes, n_tokens, lr, buckets, random.permutation(buckets.centers.count).tolist(), random)

    def _train_partition(self, sweep: _Sweep, partition: int) -> Generator[Outcome, None, None]:
        """While one partition of contexts is trained, another thread writes the last and reads the next."""
        buckets = sweep.buckets
        release_memory()
        centers = HeldPartition(buckets.centers, self._files["center"])
        centers.swap_for(partition)
        nodes = None if self._slots is None else buckets.centers.nodes(partition)
        trained, moved = (HeldPartition(buckets.contexts, self._files["context"]) for _ in range(2))
        order = sweep.random.permutation(buckets.contexts.count).tolist()
        moved.swap_for(order[0])
        with ThreadPoolExecutor(1) as mover:
            for context, following in zip(order, [*order[1:], None], strict=True):
                trained, moved = moved, trained
                moving = mover.submit(moved.swap_for, following)
                yield from self._train_bucket(sweep, (partition, context), (centers, trained), nodes)
                moving.result()
        trained.swap_for(None)
        centers.swap_for(None)

    def _train_bucket(
        self,
        sweep: _Sweep,
        bucket: tuple[int, int],
        rows: tuple[HeldPartition, HeldPartition],
        center_nodes: Rows | None,
    ) -> Generator[Outcome, None, None]:
        context_nodes = sweep.buckets.contexts.nodes(bucket[1])
        type_offsets = context_nodes.searchsorted(self._graph.type_offsets)
        negatives = negative_table(np.maximum(self._weights[context_nodes], np.float32(1e-30)), type_offsets)
        centers, contexts = rows

        def train_batch(batch: tuple[Rows, int]) -> Outcome:
            pairs, seed = batch
            work = self._pass_of(pairs, negatives, type_offsets, sweep.lr, np.random.default_rng(seed))
            center_rows = np.resize(pairs[:, 0], work.n_walked)
            sides = {"center": Side(centers.addresses(center_rows)), "context": Side(contexts.addresses(work.nodes))}
            bags = None
            if self._slots is not None and center_nodes is not None:
                bags = self._slots.bags(center_nodes[center_rows])
                sides["slot"] = self._slot_rows.take(bags.items)
            outcome = train_pass(skipgram.train, work, sides, bags, self._settings, self._weighed_options, self._stop)
            progress = len(sweep.passes) * len(pairs) / sweep.buckets.n_pairs
            return outcome._replace(n_tokens=0, n_passes=0, progress=progress)

        size = _BATCH_PAIRS if self._slots is None else _BATCH_PAIRS // 8
        batches = ((pairs, int(sweep.random.integers(2**62))) for pairs in sweep.buckets.batches(*bucket, size))
        with closing(ordered_map(train_batch, batches, self._n_threads, self._stop.set)) as outcomes:
            yield from outcomes

    def _pass_of(
        self, pairs: Rows, negatives: NDArray[Any], type_offsets: NDArray[Any], lr: float, random: np.random.Generator
    ) -> Pass:
        """One long walk with a radius of 0, in which position i has the centre and the context of pair i."""
        options = self._options
        n_pairs = max(2, len(pairs))  # The kernel passes over a walk of one position.
        context_rows = np.resize(pairs[:, 1], n_pairs)
        walks = np.arange(n_pairs, dtype=np.int32)[None]
        lengths = np.array([n_pairs], np.int32)
        radii = np.zeros(ceil_div(n_pairs, skipgram.TILE_SIZE), np.int32)
        n_fresh = max(_FEWEST_FRESH_NEGATIVES, ceil_div(4 * options.negatives, 5))
        n_extra_rows = (N_USES - 1) * _LAG
        n_draws = (len(radii) + n_extra_rows) * n_fresh
        seed, rounding_seed = random.bit_generator.random_raw(2).tolist()
        n_types = len(type_offsets) - 1
        types = None
        if n_types == 1:
            drawn = alias.draw(negatives, seed, n_draws)
        else:
            types = (type_offsets.searchsorted(context_rows, "right") - 1).astype(np.int16)
            wanted = skipgram.negative_types(walks, lengths, radii, types, n_types, n_fresh, n_extra_rows).reshape(-1)
            drawn = alias.draw(negatives, seed, n_draws, type_offsets, wanted)
            types = np.r_[types, wanted]
        pool = np.arange(n_pairs, n_pairs + n_draws, dtype=np.int32).reshape(-1, n_fresh)
        hidden_ids = None
        if self._slots is not None and options.id_dropout:
            hidden_ids = np.packbits(random.random(len(radii) * skipgram.TILE_SIZE) < options.id_dropout)
        rows = np.r_[context_rows, drawn]
        return Pass(rows, n_pairs, walks, lengths, radii, pool, _LAG, lr, types, hidden_ids, None, rounding_seed)
