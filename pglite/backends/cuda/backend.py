"""The backend of --device cuda: tables in this process, trained and smoothed on one GPU."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pglite._support.machine import size
from pglite.backends.backend import Averager, Backend, MemoryParts, RowAverager
from pglite.backends.cuda.runner import GpuRunner
from pglite.backends.cuda.wave_sizes import pinned_bytes
from pglite.cuda import runtime
from pglite.cuda.smoothing import GpuAverager, GpuRowAverager, bytes_needed
from pglite.graph.adjacency import Adjacency
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.task import Runner, SkipGramTask

log = logging.getLogger("pglite")


class CudaBackend(Backend):
    has_plain_tables = False
    _options: SkipGramOptions

    @property
    def kernel(self) -> str:
        return "cuda"

    def memory_needed(self, parts: MemoryParts) -> int:
        return super().memory_needed(parts) + pinned_bytes(self._options, parts.n_nodes)

    @contextmanager
    def open(self) -> Iterator[None]:
        runtime.require_gpu()
        with runtime.memory(self._options.gpu_memory):
            yield

    def make_runner(self, task: SkipGramTask) -> Runner:
        return GpuRunner(task)

    def make_averager(self, adjacency: Adjacency, n_threads: int) -> Averager:
        if _has_room(bytes_needed(adjacency, GpuAverager.BYTES_PER_VALUE)):
            return GpuAverager(adjacency)
        return super().make_averager(adjacency, n_threads)

    def make_row_averager(self, adjacency: Adjacency, dim: int, n_threads: int) -> RowAverager:
        if _has_room(bytes_needed(adjacency, dim * GpuRowAverager.BYTES_PER_VALUE)):
            return GpuRowAverager(adjacency)
        return super().make_row_averager(adjacency, dim, n_threads)


def _has_room(n_bytes: int) -> bool:
    """Whether the card has room for smoothing. If not, the log says that the CPU does it."""
    spare = max(0, runtime.spare_bytes())
    if n_bytes > spare:
        log.info("smoothing runs on the CPU, since it needs %s of GPU memory and has %s", size(n_bytes), size(spare))
    return n_bytes <= spare
