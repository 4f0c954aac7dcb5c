"""The backend of --workers: the partitioned one, with its scratch in the memory of Ray's workers."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pglite
from pglite._support.arrays import Floats, filed_matrix, zero_matrix
from pglite._support.machine import size
from pglite.backends.backend import Backend, MemoryParts, Result
from pglite.backends.partitioned.backend import PartitionedBackend
from pglite.backends.partitioned.columns import LEAST_BLOCK_BYTES
from pglite.backends.ray.cluster import Cluster
from pglite.backends.ray.session import WorkerLost, connected, n_that_fit, ray, results_of, started, worker_resources
from pglite.backends.ray.trainer import SWEEP_FACTOR, ClusterTrainer
from pglite.backends.ray.worker import CALLS_AT_ONCE, Worker, own_machine
from pglite.errors import ConfigError, PgliteError, printable
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes
from pglite.options.run import RunOptions
from pglite.scratch.arrays import Scratch
from pglite.training.skipgram.effort import PAIRS_IN_A_SWEEP
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.tables import Table
from pglite.training.trainer import Trainer

_START_RETRIES = 2
_BORROWED_SHARE = 0.125  # A worker holds two partitions of contexts, and their messages, beside its own rows.
_WORKER_NODE_BYTES = 20  # Each machine has the offsets, the starts and the weights of negatives.
_PAIR_BYTES = 16  # A pair is held twice while the runs are joined.
_MARK_BYTES = 2
_WORKING_BYTES = 200_000_000  # A worker takes this much for its tasks and messages.
# With an arena for each thread, glibc would keep a third more memory than a worker uses.
_ENVIRONMENT = {"env_vars": {"MALLOC_ARENA_MAX": "1"}}

log = logging.getLogger("pglite")


class RayBackend(PartitionedBackend):
    """With options that need the graph in memory, only the tables are divided, and the driver makes the vectors."""

    has_plain_tables = False
    _options: SkipGramOptions
    _scratch: Cluster

    def __init__(self, options: SkipGramOptions, staging: Path | None, *, divides_graph: bool) -> None:
        super().__init__(options)
        self._staging = staging
        self._divides_graph = divides_graph
        self.files_vectors = not divides_graph
        self._workers: list[Any] = []

    @property
    def kernel(self) -> str:
        """Workers train either on their threads or on a GPU each."""
        return "cuda" if self._options.device == "cuda" else super().kernel

    def scratch(self, folder: Path) -> Scratch:
        return self._scratch

    def suited(self, scratch: Scratch | None) -> Backend:
        return self

    def memory_needed(self, parts: MemoryParts) -> int:
        options = self._options
        # In a round, each worker's copy of the slots' rows comes back.
        needed = parts.from_disk + (2 + (options.workers or 1)) * parts.slot_tables
        if not self._divides_graph:
            exporting = parts.export_scratch
            if options.ray_address is None and options.smooth:
                exporting = max(exporting, parts.vectors)  # Smoothing in rounds needs all the vectors in memory.
            needed += max(2 * parts.merged_edges, exporting) + parts.merged_edges + parts.last_edges
            needed += parts.node_tables + parts.vectors if parts.keeps_tables else 0
        if options.ray_address is None:  # The workers then run on this machine too.
            needed += self._machine_bytes(parts, options.workers or 1, 1)
        return needed

    def check_workers(self, parts: MemoryParts) -> None:
        machines = self._scratch.on_all(own_machine)
        counts = Counter(machine.node_id for machine in machines)
        for node_id, address, free_memory in machines:
            needed = self._machine_bytes(parts, counts[node_id], counts[node_id] / len(machines))
            if needed > free_memory:
                raise PgliteError(
                    f"the workers on {printable(address)} need about {size(needed)}, and {size(free_memory)} is free",
                    advice="use more machines, or lower --dim or --precision",
                )

    def report(self) -> dict[str, Any]:
        return {"cluster": {"workers": self._scratch.n_workers, "bytes_moved": self._scratch.total_moved()}}

    @contextmanager
    def open(self) -> Iterator[None]:
        with connected(self._options):
            try:
                self._start_workers(is_after_loss=False)
                yield
            finally:
                self._stop_workers()

    def run(self, work: Callable[[], Result], on_loss: Callable[[str], None]) -> Result:
        while True:
            try:
                return work()
            except WorkerLost as error:
                on_loss(str(error))
            self._start_workers(is_after_loss=True)

    def make_table(self, options: RunOptions, space: str, role: str, run: int) -> Table:
        """Each worker writes at least one shard."""
        return super().make_table(replace(options, shards=max(options.shards, len(self._workers))), space, role, run)

    def make_matrix(self, n_rows: int, dim: int) -> Floats:
        """Tables that need several machines give vectors that may not fit the driver, so those lie in a file."""
        if self._divides_graph:
            return super().make_matrix(n_rows, dim)
        return zero_matrix(n_rows, dim) if self._staging is None else filed_matrix(self._staging.parent, n_rows, dim)

    def make_trainer(
        self, graph: TypedGraph, routes: Routes, options: SkipGramOptions, warn: Callable[[str], None]
    ) -> Trainer:
        return ClusterTrainer(graph, routes, options, warn, self._scratch)

    def _worker_threads(self, n_threads: int) -> int:
        return self._scratch.n_threads

    def _machine_bytes(self, parts: MemoryParts, n_workers: int, share: float) -> int:
        """What so many workers on one machine take beyond their edges, if they have that share of all."""
        pairs = SWEEP_FACTOR * PAIRS_IN_A_SWEEP * _PAIR_BYTES * parts.n_nodes
        divided = parts.node_tables + max(_BORROWED_SHARE * parts.node_tables + pairs, parts.vectors)
        whole = parts.n_nodes * _WORKER_NODE_BYTES + (0 if self._divides_graph else parts.walked_edges)
        own = parts.n_nodes * _MARK_BYTES + parts.slot_tables + _WORKING_BYTES
        # However many workers there are, one that smooths holds a block of columns twice.
        smoothing = share * parts.vectors + n_workers * parts.n_nodes * 2 * LEAST_BLOCK_BYTES
        return int(max(share * divided, smoothing)) + whole + n_workers * own

    def _start_workers(self, *, is_after_loss: bool) -> None:
        """Start empty workers in place of any earlier ones, on the machines that there are now."""
        for _ in range(_START_RETRIES):
            # Ray lists a machine that has crashed as alive for a while, so a worker may be sent to one.
            with suppress(WorkerLost):
                return self._try_to_start(is_after_loss)
        return self._try_to_start(is_after_loss)

    def _try_to_start(self, is_after_loss: bool) -> None:
        self._stop_workers()
        options = replace(self._options, workers=n_that_fit(self._options)) if is_after_loss else self._options
        resources = worker_resources(options)
        n_threads = int(resources["num_cpus"])
        actor = (
            ray()
            .remote(Worker)
            .options(**resources, max_concurrency=CALLS_AT_ONCE, runtime_env=_ENVIRONMENT, scheduling_strategy="SPREAD")
        )
        self._workers = [actor.remote() for _ in range(options.workers or 1)]
        self._check_machines()
        name = secrets.token_hex(16)
        results_of([each.join.remote(name, self._workers, n_threads, n) for n, each in enumerate(self._workers)])
        self._scratch = Cluster(name, self._workers, n_threads)
        log.info("workers: %d, threads in each: %d", len(self._workers), n_threads)

    def _check_machines(self) -> None:
        """Every machine needs this version of pglite, and the folder of the run."""
        folders = [] if self._staging is None else [self._staging.absolute()]
        calls = started([worker.check.remote(folders, self._options.device) for worker in self._workers])
        for version, missing in results_of(calls):
            if version != pglite.__version__:
                raise ConfigError(f"expected pglite {pglite.__version__} all over the cluster, found {version}")
            if missing:
                raise ConfigError(
                    f"a machine of the cluster has no folder {printable(missing[0])}; workers write their own files, "
                    "so the output must be on a file system that all machines share"
                )

    def _stop_workers(self) -> None:
        for worker in self._workers:
            ray().kill(worker)
        self._workers = []
