"""The Backend seam: where tables live and work runs, and what happens when a part is lost."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, zero_matrix
from pglite._support.machine import thread_count
from pglite.backends.local_table import LocalTable
from pglite.backends.threads import ThreadAverager, ThreadRowAverager, ThreadRunner
from pglite.graph.adjacency import Adjacency
from pglite.options.run import RunOptions
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.task import Runner, SkipGramTask
from pglite.training.tables import Table

Result = TypeVar("Result")


@dataclass(frozen=True)
class MemoryParts:
    """The bytes that the parts of a run take. Its backend knows which of them are in this process at the same time."""

    n_nodes: int
    keeps_tables: bool  # A run without an output folder returns its tables, so it cannot free them.
    node_tables: int
    slot_tables: int
    vectors: int
    merged_edges: int  # This is twice as much while the edge types are being merged.
    trainer_scratch: int  # The trainer frees this before the export.
    walked_edges: int  # This is a copy of the edges with their step tables.
    export_scratch: int
    each_thread: int
    bookkeeping: int


class Averager(Protocol):
    """Averages columns of a matrix over each node's neighbours."""

    width: int  # It takes at most this many columns at once.

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        """`columns` after `n_steps` steps. The next call may overwrite the result."""


class RowAverager(Protocol):
    """Averages whole rows of bfloat16 over each node's neighbours. `halves` has two such rows for each node."""

    def run(
        self,
        halves: NDArray[np.uint16],
        n_steps: int,
        own_share: float,
        sharpness: float,
        after_step: Callable[[], None],
    ) -> int:
        """Take `n_steps` steps from halves[:, 0], each into the other half. Returns the half that holds the result.

        A node keeps `own_share` of its row. A neighbour's weight is multiplied by exp(sharpness * their dot product).
        """


class Backend:
    """This one keeps tables in this process, and works on its threads. Others replace what they do elsewhere."""

    has_local_tables = True  # If so, freeing the tables makes room for the exported vectors.
    has_plain_tables = True  # If so, they lie in this process's own memory, and any thread may write one out.

    def __init__(self, options: RunOptions) -> None:
        self._options = options

    @property
    def kernel(self) -> str:
        """The name of the training kernel, for the report."""
        return chosen_kernel()

    def memory_needed(self, parts: MemoryParts) -> int:
        """The bytes of this machine's memory at the run's peak. It works without `open`."""
        merging = 2 * parts.merged_edges
        training = parts.node_tables + parts.trainer_scratch
        exporting = parts.vectors + parts.export_scratch
        if parts.keeps_tables:
            exporting += parts.node_tables
        threads = thread_count(self._options.threads) * parts.each_thread
        throughout = parts.merged_edges + parts.slot_tables + parts.bookkeeping + threads
        return max(merging, training, exporting) + throughout

    def open(self) -> AbstractContextManager[None]:
        """Take hold of the hardware for the length of a run. It fails at once if that is not there."""
        return nullcontext()

    def run(self, work: Callable[[], Result], on_lost_tables: Callable[[str], None]) -> Result:
        """Call `work`, which makes its own tables. If those are lost, tell `on_lost_tables` why and call it again."""
        return work()

    def make_table(self, options: RunOptions, space: str, role: str, run: int) -> Table:
        return LocalTable(options, space, role, run)

    def make_matrix(self, n_rows: int, dim: int) -> Floats:
        return zero_matrix(n_rows, dim)

    def make_runner(self, task: SkipGramTask) -> Runner:
        return ThreadRunner(task)

    def make_averager(self, adjacency: Adjacency, n_threads: int) -> Averager:
        return ThreadAverager(adjacency, n_threads)

    def make_row_averager(self, adjacency: Adjacency, dim: int, n_threads: int) -> RowAverager:
        return ThreadRowAverager(adjacency, n_threads)
