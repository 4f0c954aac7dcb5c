"""The backend of --device cuda: tables in this process, trained and smoothed on one GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from pglite.backends.backend import Averager, MemoryParts
from pglite.backends.cuda.round_sizes import pinned_bytes
from pglite.backends.cuda.runner import GpuRunner
from pglite.backends.threads import ThreadBackend
from pglite.cuda import runtime
from pglite.cuda.smoothing import GpuAverager
from pglite.graph.adjacency import Adjacency
from pglite.training.skipgram.task import Runner, SkipGramTask


class CudaBackend(ThreadBackend):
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
        return GpuAverager(adjacency, n_threads)
