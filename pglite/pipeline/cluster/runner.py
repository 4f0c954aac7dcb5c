"""A run's actors, and the dealing of passes to its workers."""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

import pglite
from pglite._core.index import shards_of
from pglite._machine import thread_count
from pglite.config import TrainOptions
from pglite.errors import ConfigError, PgliteError, printable
from pglite.graph.walks import MIN_PASSES, WalkPlan
from pglite.pipeline.cluster.cargo import Homes
from pglite.pipeline.cluster.session import from_shards, ray, worker_resources
from pglite.pipeline.cluster.shard import Shard
from pglite.pipeline.cluster.table import ShardedTable, group_by
from pglite.pipeline.cluster.worker import CALLS_AT_ONCE, Done, Shared, Worker, pass_positions
from pglite.pipeline.progress import log
from pglite.training.families import Family
from pglite.training.passes import PassPlan
from pglite.training.task import Task
from pglite.training.trainer import Outcome

_RETRIES = 3  # of one pass
_START_SECONDS = 300
_POLL_SECONDS = 1


class Cluster:
    """`folders` are those that shards will read or write."""

    def __init__(self, options: TrainOptions, folders: list[Path]) -> None:
        self._n_workers, self._folders = options.workers or 1, [folder.absolute() for folder in folders]
        self._resources = worker_resources(options)
        self._options = msgspec.structs.replace(options, shards=1, threads=1)
        self._n_shards = max(options.shards, self._n_workers)
        self.shards: list[Any] = []
        self.workers: list[Any] = []
        self.processes: list[int] = []  # the workers'
        self.shared: list[Any] = []

    def start(self) -> None:
        """With empty shards, in place of any earlier ones."""
        self.stop()
        shard = ray().remote(Shard).options(num_cpus=0, scheduling_strategy="SPREAD")
        self.shards = [shard.remote(self._options) for _ in range(self._n_shards)]
        retrying = {"max_restarts": -1, "max_task_retries": _RETRIES, "max_concurrency": CALLS_AT_ONCE}
        worker = ray().remote(Worker).options(**self._resources, **retrying, scheduling_strategy="SPREAD")
        self.workers = [worker.remote(n_threads := self._resources["num_cpus"]) for _ in range(self._n_workers)]
        shards = from_shards(_started([each.describe.remote(self._folders) for each in self.shards]))
        workers = list(map(_result, _started([each.describe.remote(self._options.device) for each in self.workers])))
        self.processes = [process for _, process in workers]
        for version in {version for version, _ in shards + workers} - {pglite.__version__}:
            raise ConfigError(f"expected pglite {pglite.__version__} all over the cluster, found {version}")
        for folder in (folder for _, missing in shards for folder in missing):
            raise ConfigError(
                f"a machine of the cluster has no folder {printable(folder)}; shards read and write their own "
                "files, so the output and --warm-start must be on a file system that all machines share"
            )
        log.info("workers: %d, threads in each: %d, shards: %d", self._n_workers, n_threads, self._n_shards)

    def stop(self) -> None:
        for actor in (*self.workers, *self.shards):
            ray().kill(actor)
        self.workers, self.shards, self.shared = [], [], []

    def make_table(self, options: TrainOptions, space: str, role: str, run: int) -> ShardedTable:
        return ShardedTable(self.shards, options, space, role, run)

    def make_runner(self, task: Task) -> "ClusterRunner":
        options, strengths = task.options, task.graph._undirected.strengths()
        walks = WalkPlan(task.routes, options, thread_count(options.threads), max_positions=task.max_positions)
        shared = Shared(
            self.shards,
            PassPlan(task.graph, walks, options, has_slots=task.slots is not None),
            task.slots,
            {role: self._bind(role, family) for role, family in task.families.items()},
            (strengths / strengths.sum()).astype(np.float32),
            task.method,
            options,
        )
        self.shared = [ray().put(shared)]
        n_walks = pass_positions(int(np.count_nonzero(strengths)), options) // options.walk_length
        return ClusterRunner(self, task, walks, max(1, n_walks))

    def _bind(self, role: str, family: Family) -> Homes:
        owned = group_by(shards_of(family.keys, self._n_shards), self._n_shards)
        homes = Homes(np.empty(len(family.keys), np.int32), np.cumsum([0, *map(len, owned)]))
        tables, calls = [cast(ShardedTable, table).number for table in family.tables], []
        for shard, own, first in zip(self.shards, owned, homes.firsts, strict=False):
            homes.ranks[own] = first + np.arange(len(own))
            keys = np.split(family.keys[own], own.searchsorted(family.firsts[1:-1]))
            calls.append(shard.bind.remote(role, tables, keys))
        from_shards(calls)
        return homes


class ClusterRunner:
    """A worker that has finished a pass gets the next, so none waits for another before the epoch ends.

    A worker's pass has up to `n_walks`: several of the schedule's, or a piece of one. Its number is its first walk's.
    """

    def __init__(self, cluster: Cluster, task: Task, plan: WalkPlan, n_walks: int) -> None:
        self._cluster, self._coverage, self._plan, self._n_walks = cluster, task.coverage, plan, n_walks

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        workers, first = self._cluster.workers, self._plan.walks_of(epoch, passes.start).start
        from_shards([shard.open_from.remote(first) for shard in self._cluster.shards])
        pieces, pending = self._pieces(epoch, passes, is_due), {}

        def deal(worker: int) -> None:
            if (piece := next(pieces, None)) is not None:
                pending[workers[worker].train.remote(self._cluster.shared, piece[0])] = worker, piece[1]

        for worker in [*range(len(workers))] * CALLS_AT_ONCE:
            deal(worker)
        try:
            while pending:
                for call in ray().wait(list(pending), timeout=_POLL_SECONDS)[0]:
                    worker, n_passes = pending.pop(call)
                    done: Done = _result(call)
                    deal(worker)
                    yield self._note(done, worker)._replace(n_passes=n_passes)
        finally:
            for call in pending:
                ray().cancel(call)  # or Ray would announce a retry when its worker is stopped

    def sync(self) -> None:
        """A pass is done only once every shard has its changes."""

    def _note(self, done: Done, worker: int) -> Outcome:
        if done.process != self._cluster.processes[worker]:
            log.warning("worker %d was lost and has been replaced; its passes run again", worker)
            self._cluster.processes[worker] = done.process
        self._coverage.paired[done.paired] = self._coverage.centers[done.centers] = True
        return done.outcome._replace(worker=worker)

    def _pieces(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Iterator[tuple[range, int]]:
        """Walks, and how many of the schedule's passes they complete."""
        n_joined = max(1, min(self._n_walks // self._plan.walks_per_pass, self._plan.n_passes // MIN_PASSES))
        for number in passes[::n_joined]:
            if number > passes.start and is_due():
                return
            walks = self._plan.walks_of(epoch, number, n_joined)
            n_pieces = -(-len(walks) // self._n_walks)
            for piece in range(n_pieces):
                own = walks[len(walks) * piece // n_pieces : len(walks) * (piece + 1) // n_pieces]
                yield own, min(n_joined, passes.stop - number) * (piece + 1 == n_pieces)


def _started(calls: list[Any]) -> list[Any]:
    if late := ray().wait(calls, num_returns=len(calls), timeout=_START_SECONDS)[1]:
        raise PgliteError(f"Ray found no room for {len(late)} actors in {_START_SECONDS} s; is the cluster busy?")
    return calls


def _result(call: Any) -> Any:
    try:
        return ray().get(call)
    except ray().exceptions.RayTaskError as error:
        raise error.cause from None
