"""A run's actors, and the cutting of its epochs into passes for them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

import pglite
from pglite._core.index import shards_of
from pglite._machine import thread_count
from pglite.backends.ray.row_transfer import ShardLayout
from pglite.backends.ray.session import ShardLost, from_shards, losses, machines, ray, require_store, started
from pglite.backends.ray.shard import Shard
from pglite.backends.ray.table import ShardedTable, group_by
from pglite.backends.ray.worker import Shared, pass_positions
from pglite.backends.ray.worker_pool import WorkerPool
from pglite.config import TrainOptions
from pglite.errors import ConfigError, printable
from pglite.graph.walks import MIN_PASSES, WalkPlan
from pglite.pipeline.progress import log
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import Outcome
from pglite.training.skipgram.passes import PassPlan
from pglite.training.skipgram.task import Task
from pglite.training.skipgram.visits import expected_visits
from pglite.training.tables import Family

_START_RETRIES = 2


class Cluster:
    """`folders` are those that shards will read or write."""

    def __init__(self, options: TrainOptions, folders: list[Path]) -> None:
        self._options, self._folders = options, [folder.absolute() for folder in folders]
        self._n_shards = max(options.shards, options.workers or 1)
        self._shards: list[Any] = []
        self._pool: WorkerPool | None = None

    def start(self) -> None:
        """With empty shards in place of any earlier ones, on the machines that there are now."""
        for _ in range(_START_RETRIES):
            # Ray lists a machine that has crashed as alive for a while, so an actor may be sent to one.
            with suppress(ShardLost, *losses()):
                return self._start()
        return self._start()

    def _start(self) -> None:
        self.stop()
        self._pool = pool = WorkerPool(self._options)
        shard, places = ray().remote(Shard), islice(cycle(machines()), self._n_shards)
        options = msgspec.structs.replace(self._options, shards=1, threads=1)
        self._shards = [shard.options(num_cpus=0, scheduling_strategy=each).remote(options) for each in places]
        shards = from_shards(started([each.describe.remote(self._folders) for each in self._shards]))
        for version in {*pool.versions(), *(version for version, _ in shards)} - {pglite.__version__}:
            raise ConfigError(f"expected pglite {pglite.__version__} all over the cluster, found {version}")
        for folder in (folder for _, missing in shards for folder in missing):
            raise ConfigError(
                f"a machine of the cluster has no folder {printable(folder)}; shards read and write their own "
                "files, so the output and --warm-start must be on a file system that all machines share"
            )
        log.info("workers: %d, threads in each: %d, shards: %d", options.workers, pool.n_threads, self._n_shards)

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.stop()
        for shard in self._shards:
            ray().kill(shard)
        self._pool, self._shards = None, []

    def make_table(self, options: TrainOptions, space: str, role: str, run: int) -> ShardedTable:
        return ShardedTable(self._shards, options, space, role, run)

    def make_runner(self, task: Task) -> "ClusterRunner":
        options = task.options
        walks = WalkPlan(task.routes, options, thread_count(options.threads), max_positions=task.max_positions)
        passes = PassPlan(task.graph, walks, options, has_slots=task.slots is not None)
        visits = expected_visits(task, walks, passes.type_offsets)
        shared = Shared(
            self._shards,
            passes,
            task.slots,
            {role: self._bind(role, family) for role, family in task.families.items()},
            visits.shares,
            task.method,
            options,
        )
        # An actor whose handle is pickled outside Ray is never freed, so the shards are not measured.
        require_store(replace(shared, shards=[]), options)
        n_walks = pass_positions(visits.n_nodes, options) // options.walk_length
        assert self._pool is not None
        return ClusterRunner(self._pool, shared, task.coverage, walks, max(1, n_walks))

    def _bind(self, role: str, family: Family) -> ShardLayout:
        owned = group_by(shards_of(family.keys, self._n_shards), self._n_shards)
        homes = ShardLayout(np.empty(len(family.keys), np.int32), np.cumsum([0, *map(len, owned)]))
        tables, calls = [cast(ShardedTable, table).number for table in family.tables], []
        for shard, own, first in zip(self._shards, owned, homes.firsts, strict=False):
            homes.ranks[own] = first + np.arange(len(own))
            keys = np.split(family.keys[own], own.searchsorted(family.firsts[1:-1]))
            calls.append(shard.bind.remote(role, tables, keys))
        from_shards(calls)
        return homes


class ClusterRunner:
    """A worker's pass has up to `n_walks`: several of the schedule's, or a piece of one. Its first walk names it."""

    def __init__(self, pool: WorkerPool, shared: Shared, coverage: Coverage, plan: WalkPlan, n_walks: int) -> None:
        self._pool, self._coverage, self._plan, self._n_walks = pool, coverage, plan, n_walks
        self._shards, self._shared = shared.shards, ray().put(shared)

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        first = self._plan.walks_of(epoch, passes.start).start
        from_shards([shard.open_from.remote(first) for shard in self._shards])
        n_done, size = 0, self._plan.walks_per_pass
        for walks, worker, done in self._pool.train(self._shared, self._pieces(epoch, passes, is_due)):
            self._coverage.paired[done.paired] = self._coverage.centers[done.centers] = True
            before, n_done = n_done, n_done + len(walks)
            n_passes = -before // size - -n_done // size  # rounded up, since an epoch's last can be short
            yield done.outcome._replace(n_passes=n_passes, worker=worker)

    def sync(self) -> None:
        """A pass is done only once every shard has its changes."""

    def _pieces(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Iterator[range]:
        n_joined = max(1, min(self._n_walks // self._plan.walks_per_pass, self._plan.n_passes // MIN_PASSES))
        for number in passes[::n_joined]:
            if number > passes.start and is_due():
                return
            walks = self._plan.walks_of(epoch, number, n_joined)
            n_pieces = -(-len(walks) // self._n_walks)
            for piece in range(n_pieces):
                yield walks[len(walks) * piece // n_pieces : len(walks) * (piece + 1) // n_pieces]
