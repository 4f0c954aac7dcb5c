"""Cuts an epoch's passes into pieces for the workers, and collects what they report."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pglite._core.index import shards_of
from pglite.backends.ray.row_transfer import ShardLayout
from pglite.backends.ray.session import from_shards, ray, require_store
from pglite.backends.ray.table import ShardedTable, group_by
from pglite.backends.ray.worker import WorkerTask, pass_positions
from pglite.backends.ray.worker_pool import WorkerPool
from pglite.training.skipgram.kernel import Outcome
from pglite.training.skipgram.task import SkipGramTask
from pglite.training.skipgram.visits import expected_visits


class RayRunner:
    """A worker's pass is several of the schedule's, or a piece of one. The number of its first walk names it."""

    def __init__(self, task: SkipGramTask, shards: list[Any], pool: WorkerPool) -> None:
        options = task.options
        self.n_workers = options.workers or 1
        self._task = task
        self._shards = shards
        self._pool = pool
        visits = expected_visits(task)
        self._max_walks = max(1, pass_positions(visits.n_nodes, options) // options.walk_length)
        layouts = {role: self._bind(role) for role in task.tables.roles}
        worker_task = WorkerTask(shards, task.passes, task.slots, layouts, visits.shares, task.settings, options)
        # An actor whose handle is pickled outside Ray is never freed, so the shards are not measured.
        require_store(replace(worker_task, shards=[]), options)
        self._worker_task = ray().put(worker_task)

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        schedule = self._task.walks
        coverage = self._task.coverage
        first_walk = schedule.walks_of(epoch, passes.start).start
        from_shards([shard.open_from.remote(first_walk) for shard in self._shards])
        n_walks = 0
        n_reported = 0
        for walks, worker, result in self._pool.train(self._worker_task, self._pieces(epoch, passes, is_due)):
            coverage.paired[result.paired] = True
            coverage.centers[result.centers] = True
            n_walks += len(walks)
            n_passes = -(-n_walks // schedule.walks_per_pass)  # It is rounded up, since an epoch's last can be short.
            yield result.outcome._replace(n_passes=n_passes - n_reported, worker=worker)
            n_reported = n_passes

    def sync(self) -> None:
        """There is nothing to do, since a pass is done only once every shard has its changes."""

    def _pieces(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Iterator[range]:
        schedule = self._task.walks
        for group in schedule.groups(passes, self._max_walks, is_due):
            walks = schedule.walks_of(epoch, group.start, len(group))
            n_pieces = -(-len(walks) // self._max_walks)
            for piece in range(n_pieces):
                yield walks[len(walks) * piece // n_pieces : len(walks) * (piece + 1) // n_pieces]

    def _bind(self, role: str) -> ShardLayout:
        """Have each shard look up its rows of the role once, so that passes can name them by place."""
        spaces = self._task.tables.spaces_of(role)
        keys = np.concatenate([space.keys for space in spaces])
        space_ends = np.cumsum([len(space.keys) for space in spaces])
        tables = [cast(ShardedTable, space.tables[role]).number for space in spaces]
        by_shard = group_by(shards_of(keys, len(self._shards)), len(self._shards))
        firsts = np.cumsum([0, *map(len, by_shard)])
        ranks = np.empty(len(keys), np.int32)
        calls = []
        for shard, numbers, first in zip(self._shards, by_shard, firsts, strict=False):
            ranks[numbers] = first + np.arange(len(numbers))
            keys_by_table = np.split(keys[numbers], numbers.searchsorted(space_ends[:-1]))
            calls.append(shard.bind.remote(role, tables, keys_by_table))
        from_shards(calls)
        return ShardLayout(ranks, firsts)
