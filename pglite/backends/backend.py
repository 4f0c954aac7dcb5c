"""The Backend seam: where tables live and work runs, and what happens when a part is lost."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import smoothing
from pglite._support.arrays import Floats, Rows, zero_matrix
from pglite._support.machine import thread_count
from pglite.backends.local_table import LocalTable
from pglite.backends.threads import ThreadAverager, ThreadRowAverager, ThreadRunner
from pglite.graph.adjacency import Adjacency
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes
from pglite.options.run import RunOptions
from pglite.scratch.arrays import Scratch
from pglite.scratch.files import DiskScratch
from pglite.training.relations.rows import NodeRows, rows_in_memory
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.task import Runner, SkipGramTask
from pglite.training.skipgram.trainer import SkipGramTrainer
from pglite.training.table_group import TableGroup
from pglite.training.tables import Table
from pglite.training.trainer import Trainer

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
    last_edges: int  # A warm start reads them, renumbers them, and joins them with today's.
    from_disk: int  # This is all that this process needs if the graph lies in a scratch.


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


class NarrowRows(Protocol):
    """A matrix in bfloat16, which halves what a step of smoothing reads."""

    def __getitem__(self, nodes: slice | NDArray[np.integer]) -> Floats:
        """The rows as the last call of `average` left them."""

    def __setitem__(self, nodes: slice, rows: Floats) -> None: ...

    def average(self, n_steps: int, own_share: float, sharpness: float, after_step: Callable[[], None]) -> None:
        """Take steps as a RowAverager does. All rows must have been set since the last call."""


class _Halves:
    """A row of floats has room for two narrow ones, so the rows before and after a step lie in the vectors' matrix."""

    def __init__(self, vectors: Floats, averager: RowAverager) -> None:
        self._halves = vectors.view(np.uint16).reshape(len(vectors), 2, -1)
        self._averager = averager
        self._result = 0  # The last call of `average` left the rows in this half.

    def __getitem__(self, nodes: slice | NDArray[np.integer]) -> Floats:
        return smoothing.widen(self._halves[nodes], self._result)

    def __setitem__(self, nodes: slice, rows: Floats) -> None:
        smoothing.narrow(rows, self._halves[nodes], 0)

    def average(self, n_steps: int, own_share: float, sharpness: float, after_step: Callable[[], None]) -> None:
        self._result = self._averager.run(self._halves, n_steps, own_share, sharpness, after_step)


class Backend:
    """This one keeps tables in this process, and works on its threads. Others replace what they do elsewhere."""

    has_plain_tables = True  # If so, any thread may write one out.
    files_vectors = False  # If so, the vectors are made in files, though the graph is in memory.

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
        throughout = parts.merged_edges + parts.slot_tables + parts.bookkeeping + parts.last_edges + threads
        return max(merging, training, exporting) + throughout

    def check_workers(self, parts: MemoryParts) -> None:
        """Refuse a run that would not fit the memory of other machines."""

    def scratch(self, folder: Path) -> Scratch:
        """The place for what does not fit in this process. It may use files in `folder`."""
        return DiskScratch(folder, thread_count(self._options.threads))

    def suited(self, scratch: Scratch | None) -> "Backend":
        """The backend for a graph that has been loaded into that scratch, or into memory."""
        if not isinstance(scratch, DiskScratch):
            return self
        from pglite.backends.partitioned.backend import DiskBackend

        return DiskBackend(self._options, scratch)

    def report(self) -> dict[str, Any]:
        """Its own keys of report.json."""
        return {}

    def open(self) -> AbstractContextManager[None]:
        """Take hold of the hardware for the length of a run. It fails at once if that is not there."""
        return nullcontext()

    def run(self, work: Callable[[], Result], on_loss: Callable[[str], None]) -> Result:
        """Call `work`, which loads its own graph. If a part of that is lost, tell `on_loss` why, and unless that
        raises, call it again.
        """
        return work()

    def make_table(self, options: RunOptions, space: str, role: str, run: int) -> Table:
        return LocalTable(options, space, role, run)

    def make_matrix(self, n_rows: int, dim: int) -> Floats:
        return zero_matrix(n_rows, dim)

    def make_trainer(
        self, graph: TypedGraph, routes: Routes, options: SkipGramOptions, warn: Callable[[str], None]
    ) -> Trainer:
        return SkipGramTrainer(graph, routes, options, warn, self.make_runner)

    def make_node_rows(self, graph: TypedGraph, tables: TableGroup, spare_bytes: int) -> NodeRows:
        """The rows for a trainer of operators, which is still to take `spare_bytes`."""
        return rows_in_memory(tables.addresses("center").rows, self._options.dim)

    def make_runner(self, task: SkipGramTask) -> Runner:
        return ThreadRunner(task)

    def make_averager(self, adjacency: Adjacency, n_threads: int) -> Averager:
        return ThreadAverager(adjacency, n_threads)

    def make_row_averager(self, adjacency: Adjacency, dim: int, n_threads: int) -> RowAverager:
        return ThreadRowAverager(adjacency, n_threads)

    def narrow_rows(self, vectors: Floats, adjacency: Adjacency, n_threads: int) -> NarrowRows:
        """Room for the vectors in 16 bits. Setting a row there may overwrite that of `vectors`, and the reverse."""
        return _Halves(vectors, self.make_row_averager(adjacency, vectors.shape[1], n_threads))

    def neighbor_means(
        self, rows: Floats, known: NDArray[np.bool_], adjacency: Adjacency, n_threads: int
    ) -> Callable[[Rows], Floats]:
        """Gives the weighted mean of any nodes' neighbours, up to a factor for each. Rows not `known` are zeros."""
        lists = (adjacency.offsets, adjacency.neighbors, adjacency.weights)
        return lambda nodes: smoothing.average_known(*lists, rows, known.view(np.uint8), nodes)[0]
