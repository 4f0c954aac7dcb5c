"""The backend of --workers: tables in shard actors, trained by worker actors."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import pglite
from pglite._support.arrays import Floats, filed_matrix, zero_matrix
from pglite.backends.backend import Backend, MemoryParts, Result
from pglite.backends.ray.runner import RayRunner
from pglite.backends.ray.session import ShardLost, connected, from_shards, losses, machines, ray, started
from pglite.backends.ray.shard import Shard
from pglite.backends.ray.table import ShardedTable
from pglite.backends.ray.worker import pass_positions
from pglite.backends.ray.worker_pool import WorkerPool
from pglite.errors import ConfigError, printable
from pglite.options.run import RunOptions
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.task import Runner, SkipGramTask
from pglite.training.tables import Table

_START_RETRIES = 2
_MAX_LOST_SHARDS = 3
# The driver keeps each node's shard and place, and sorts them.
_LAYOUT_BYTES = 32
# A worker holds each number of a pass's rows as a float, and five packed copies of it are on their way.
_TRANSFER_BYTES = 14

log = logging.getLogger("pglite")


class RayBackend(Backend):
    """Smoothing stays on the driver's threads."""

    has_local_tables = False
    has_plain_tables = False
    _options: SkipGramOptions

    def __init__(self, options: SkipGramOptions, staging: Path | None) -> None:
        super().__init__(options)
        self._staging = staging
        self._n_workers = options.workers or 1
        self._n_shards = max(options.shards, self._n_workers)
        self._shards: list[Any] = []
        self._pool: WorkerPool | None = None

    @property
    def kernel(self) -> str:
        """Workers train either on their threads or on a GPU each."""
        return "cuda" if self._options.device == "cuda" else super().kernel

    def memory_needed(self, parts: MemoryParts) -> int:
        options = self._options
        tables = parts.node_tables + parts.slot_tables
        exporting = parts.export_scratch
        if options.ray_address is None and options.smooth:
            exporting = max(exporting, parts.vectors)  # Smoothing in rounds needs all the vectors in memory.
        needed = max(2 * parts.merged_edges, exporting) + parts.merged_edges
        needed += parts.bookkeeping + parts.last_edges + parts.n_nodes * _LAYOUT_BYTES
        if parts.keeps_tables:
            needed += tables + parts.vectors
        if options.ray_address is None:  # The actors then run on this machine too.
            pass_rows = min(3 * pass_positions(parts.n_nodes, options), len(options.node_roles) * parts.n_nodes)
            needed += tables + parts.walked_edges + self._n_workers * pass_rows * options.dim * _TRANSFER_BYTES
        return needed

    @contextmanager
    def open(self) -> Iterator[None]:
        with connected(self._options):
            try:
                self._start_actors()
                yield
            finally:
                self._stop_actors()

    def run(self, work: Callable[[], Result], on_lost_tables: Callable[[str], None]) -> Result:
        for _ in range(_MAX_LOST_SHARDS):
            try:
                return work()
            except ShardLost as error:
                on_lost_tables(str(error))
            self._start_actors()
        return work()

    def make_table(self, options: RunOptions, space: str, role: str, run: int) -> Table:
        return ShardedTable(self._shards, options, space, role, run)

    def make_matrix(self, n_rows: int, dim: int) -> Floats:
        """Tables that need several machines give vectors that may not fit the driver, so these lie in a file."""
        if self._staging is None:
            return zero_matrix(n_rows, dim)
        return filed_matrix(self._staging.parent, n_rows, dim)

    def make_runner(self, task: SkipGramTask) -> Runner:
        assert self._pool is not None
        return RayRunner(task, self._shards, self._pool)

    def _start_actors(self) -> None:
        """Start workers and empty shards in place of any earlier ones, on the machines that there are now."""
        for _ in range(_START_RETRIES):
            # Ray lists a machine that has crashed as alive for a while, so an actor may be sent to one.
            with suppress(ShardLost, *losses()):
                return self._try_to_start()
        return self._try_to_start()

    def _try_to_start(self) -> None:
        self._stop_actors()
        self._pool = WorkerPool(self._options)
        shard_class = ray().remote(Shard)
        options = replace(self._options, shards=1, threads=1)
        for machine in islice(cycle(machines()), self._n_shards):
            self._shards.append(shard_class.options(num_cpus=0, scheduling_strategy=machine).remote(options))
        self._check_machines(self._pool)
        log.info("workers: %d, threads in each: %d, shards: %d", self._n_workers, self._pool.n_threads, self._n_shards)

    def _check_machines(self, pool: WorkerPool) -> None:
        """Every machine needs this version of pglite, and those with shards need the folders of the run."""
        paths = (self._staging, self._options.warm_start)
        folders = [Path(path).absolute() for path in paths if path is not None]
        answers = from_shards(started([shard.describe.remote(folders) for shard in self._shards]))
        for version in pool.versions() + [version for version, _ in answers]:
            if version != pglite.__version__:
                raise ConfigError(f"expected pglite {pglite.__version__} all over the cluster, found {version}")
        for _, missing in answers:
            if missing:
                raise ConfigError(
                    f"a machine of the cluster has no folder {printable(missing[0])}; shards read and write their own "
                    "files, so the output and --warm-start must be on a file system that all machines share"
                )

    def _stop_actors(self) -> None:
        if self._pool is not None:
            self._pool.stop()
        for shard in self._shards:
            ray().kill(shard)
        self._pool = None
        self._shards = []
